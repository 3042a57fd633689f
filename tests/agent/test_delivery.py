"""From an agent to two Kindreds, with the chart's objects and rights on a real API server."""

import json
import logging
import re
import socket
import ssl
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import msgspec
import pytest
from msgspec.structs import replace

from kindred.agent.delivery import Delivery, post
from kindred.agent.protocol import MAX_REPORT_BYTES, PATH, Health, Receiver
from kindred.cli.agent import agent
from kindred.cli.flags import flags_of, load
from kindred.cli.measuring import Agents
from kindred.doctor.agents import check_agents
from kindred.doctor.setup import Setup
from kindred.model.errors import InputError, KindredError
from kindred.sandbox import objects
from kindred.sandbox.kubelet import mark_ready
from kindred.sandbox.processes import free_port, wait_for
from kindred.scheduler.agents.port import MAX_PER_PEER
from kindred.scheduler.agents.registration import new_identity
from kindred.sources.agents.remote import fetch_traffic
from testing import agents
from tests.chart.support import render, token_of
from tests.manual import ROOT

CALL = ("10.0.0.1", "10.0.0.2", "", 60_000_000)
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


@pytest.fixture(scope="module")
def world(control_plane, tmp_path_factory):
    api, chart = control_plane.api, render({"agent": {"enabled": True}})
    try:
        api.create(objects.namespace("kindred", labels=RESTRICTED))
        api.create(chart.pop("Namespace/kindred-agent"))
        for item in chart.values():
            api.create(item)
        for number, (name, node) in enumerate((("web", "a"), ("cart", "b")), 1):
            api.create(objects.node(node, zone=node))
            pod = api.create(objects.pod(name, spec={"nodeName": node}))
            mark_ready(api, pod, f"10.0.0.{number}")
        # The pod that the DaemonSet would have, which its namespace must admit.
        template = chart["DaemonSet/kindred-agent"]["spec"]["template"]
        metadata = {"namespace": "kindred-agent", "name": "agent"}
        spec = template["spec"] | {"nodeName": "a"}
        api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        (source,) = next(v for v in spec["volumes"] if v["name"] == "token")["projected"]["sources"]
        request = {
            "audiences": [source["serviceAccountToken"]["audience"]],
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "agent"},
        }
        path = api.path("ServiceAccount", agents.KEY) + "/token"
        token = api.request("POST", path, {"spec": request})["status"]["token"]

        crashed = Receiver(1, "10.0.0.99", 8891, "", in_pod=True)
        api.patch(
            "ConfigMap", agents.KEY, {"data": {"old.json": msgspec.json.encode(crashed).decode()}}
        )
        own = control_plane.write_kubeconfig("own", token=token_of(api, "kindred/kindred"))
        kindreds = [
            control_plane.start_kindred(
                f"--agent-listen=127.0.0.1:{free_port()}", "--poll-interval=0.1", kubeconfig=own
            )
            for _ in range(2)
        ]
        wait_for(lambda: "old.json" not in agents.receivers(api, 2), "the old entry to go")
        yield SimpleNamespace(
            plane=control_plane,
            api=api,
            token=token,
            kindreds=kindreds,
            listed=(listed := agents.receivers(api, 2)),
            receiver=next(iter(listed.values())),
            folder=tmp_path_factory.mktemp("agent"),
        )
        assert not any("Traceback" in each.log() or token in each.log() for each in kindreds)
    finally:
        control_plane.reset()


@pytest.fixture(scope="module")
def reported(world):
    """The first report is made before the agent can reach anybody."""
    (token := world.folder / "token").write_text(world.token + "\n")
    delivery, bypassed = Delivery(world.folder, token), Health(link_bytes=1 << 40)
    delivery.send(agents.report([CALL], seconds=120, sequence=1))
    agents.mount(world.listed, world.folder)
    delivery.send(agents.report([CALL], seconds=120, sequence=2, health=bypassed))
    delivery.wait(60)

    def figures(kindred):
        found = fetch_traffic(kindred.url)
        complete = found.learned and any(p.reason == "bypassed" for p in found.measured.problems)
        return complete and found.measured

    return [wait_for(lambda k=k: figures(k), "the figures") for k in world.kindreds]


def refusal(world, token=None, body=b"", receiver=None):
    """A caller whose token was refused is turned away for a second."""

    def attempt():
        with pytest.raises(KindredError) as refused:
            post(receiver or world.receiver, token or world.token, body)
        return not str(refused.value).startswith("429") and str(refused.value)

    return wait_for(attempt, "an answer", interval=0.2)


def test_every_replica_gets_every_report(world, reported):
    for kindred, traffic in zip(world.kindreds, reported, strict=True):
        assert [(e.source, e.target) for e in traffic.edges] == [("default/web", "default/cart")]
        metrics = httpx.get(f"{kindred.url}/metrics", trust_env=False, timeout=30).text
        assert 'kindred_measured_bytes_total{scope="cross_zone"} 1.2e+08' in metrics


def test_the_manual_lists_the_metrics(world, reported):
    metrics = httpx.get(f"{world.kindreds[0].url}/metrics", trust_env=False, timeout=30).text
    served = set(re.findall(r"^# TYPE (kindred_\w+)", metrics, re.MULTILINE))
    usual, own = (
        set(re.findall(r"^\| `(kindred_\w+)`", (ROOT / "docs" / page).read_text(), re.MULTILINE))
        for page in ("metrics.md", "agent.md")
    )
    assert served - usual == own


def test_doctor_says_where_tracking_is_bypassed_and_where_no_agent_is(world, reported):
    port = httpx.URL(world.kindreds[0].url).port
    outcome = check_agents(Setup(None, agents_at=("127.0.0.1", port)))
    missing, bypassed = outcome.findings
    assert (outcome.status, outcome.summary) == ("problem", "1 of 2 nodes report")
    assert "No agent reports from b" in missing.message
    assert "Most traffic on a bypasses connection tracking" in bypassed.message
    assert check_agents(Setup(None, agents_at=("127.0.0.1", free_port()))).status == "warning"


def test_a_laptop_plans_with_the_traffic_of_the_running_kindred(world, reported):
    flags = [f"--kubeconfig={world.plane.kubeconfig}", f"--kindred-url={world.kindreds[0].url}"]
    done = subprocess.run(
        [*agents.KINDRED, "plan", "--steps=100", *flags, "-ojson"], capture_output=True, text=True
    )
    assert "the running Kindred: Most traffic on a bypasses" in done.stderr
    assert json.loads(done.stdout)["before"]["cross_zone_bytes_per_second"] > 100_000


def test_the_agents_token_is_worthless_to_the_api_server(world):
    trust = ssl.create_default_context(cafile=world.plane.ca_file)
    headers = {"Authorization": f"Bearer {world.token}"}
    reply = httpx.get(
        f"{world.plane.url}/api", headers=headers, verify=trust, trust_env=False, timeout=30
    )
    assert reply.status_code == 401


def test_no_other_token_may_report(world):
    for token in (
        world.plane.token,
        agents.token_for(world.api, "a", audience=""),
        agents.token_for(world.api, "a", account="kindred/kindred"),
        agents.token_for(world.api, ""),
    ):
        assert refusal(world, token).startswith("401 expected a pod's token")


def test_nothing_is_sent_to_a_server_with_another_key(world):
    other = replace(world.receiver, certificate=new_identity()[1])
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(world, receiver=other)


def test_bad_reports_are_refused_with_the_cause(world):
    newer = msgspec.msgpack.encode({"version": 2, "interval": 30})
    for body in (b"", b"\xc1", newer, b"\x91" * 100_000):
        assert refusal(world, body=body) == "400 expected a report of version 1"
    assert refusal(world, body=bytes(MAX_REPORT_BYTES + 1)).startswith("413")


def test_the_port_shows_nothing_and_speaks_only_tls(world):
    address = f"{world.receiver.host}:{world.receiver.port}"
    trust = ssl.create_default_context(cadata=world.receiver.certificate)
    trust.check_hostname, trust.verify_flags = False, ssl.VERIFY_DEFAULT
    with httpx.Client(verify=trust, trust_env=False, timeout=30) as http:
        assert http.get(f"https://{address}/debug/traffic").status_code == 501
        assert http.post(f"https://{address}{PATH}").status_code == 401
        for url, size in ((f"http://{address}{PATH}", 1), (f"https://{address}{PATH}", 40_000)):
            with pytest.raises(httpx.TransportError):
                http.post(url, headers={"X": "x" * size})


def test_one_peer_cannot_take_all_the_connections(world):
    address = world.receiver.host, world.receiver.port
    with ExitStack() as stack:
        *_, last = (
            stack.enter_context(socket.create_connection(address, 4, ("127.0.0.2", 0)))
            for _ in range(MAX_PER_PEER + 1)
        )
        assert last.recv(1) == b""
        assert refusal(world).startswith("400")


def test_damaged_files_are_named_once(tmp_path, caplog):
    (tmp_path / "bad.json").write_bytes(b"\xff")
    agents.mount({"empty.json": Receiver(1, "127.0.0.1", free_port(), "")}, tmp_path)
    (tmp_path / "token").write_text("one\ntwo")
    delivery = Delivery(tmp_path, tmp_path / "token")
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            delivery.send(agents.report())
            delivery.wait(60)
    first, second = caplog.messages
    assert ("bad.json" in first, "must hold one token" in second) == (True, True)


@pytest.mark.parametrize("text", [":8891", "[::]:8891", "kindred:8891", "10.0.0.1"])
def test_agent_listen_must_be_an_address_that_nodes_can_reach(text):
    with pytest.raises(InputError, match="--agent-listen: expected"):
        load(Agents, agent_listen=text)


@pytest.mark.parametrize("url", ["", "ftp://127.0.0.1", "http://me:secret@127.0.0.1:1"])
def test_a_bad_url_is_refused_without_showing_it(url):
    with pytest.raises(
        InputError, match=r"^--kindred-url: expected http://HOST:PORT, with no password$"
    ):
        fetch_traffic(url)


def test_the_chart_has_agents_only_if_asked_and_with_one_capability():
    assert not [name for name in render() if "agent" in name]
    chart = render({"agent": {"enabled": True, "namespace": "mine"}})
    assert not [name for name in chart if name.startswith("Namespace/")]
    daemons = chart["DaemonSet/kindred-agent"]
    (container,) = daemons["spec"]["template"]["spec"]["containers"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["NET_ADMIN"]}
    flags = {name: flag.default for name, (_, flag) in flags_of(agent).items()}
    flags |= dict(each.removeprefix("--").split("=") for each in container["args"])
    paths = {flags["receivers"], flags["token_file"].removesuffix("/token"), flags["sysctls"]}
    assert {each["mountPath"] for each in container["volumeMounts"]} == paths
    variables = chart["Deployment/kindred"]["spec"]["template"]["spec"]["containers"][1]["env"]
    assert {
        "name": "KINDRED_AGENT_NAMESPACE",
        "value": daemons["metadata"]["namespace"],
    } in variables


def test_a_kindred_that_stops_takes_itself_off_the_list(world, reported):
    assert world.kindreds[1].terminate() == 0
    assert len(agents.receivers(world.api)) == 1
