"""Passwords stay out of experiments, and local workers take no work from strangers."""

import copy
import json
import socket
import sqlite3
import ssl
import subprocess
import sys
from contextlib import closing, suppress

import psutil
import pytest
import yaml
from msgspec.structs import replace

from kindred.api.experiments.store import Store
from kindred.model.errors import InputError
from kindred.sandbox import objects
from kindred.simulator.files import read_experiment
from kindred.simulator.objects import snapshot_of
from kindred.simulator.results import as_json
from kindred.simulator.schema import Experiment, Objects
from kindred.simulator.trace import read_trace
from tests.simulator.servers import TOKEN, create, ended, serving
from tests.simulator.support import EXAMPLES, collected, document, prepared_of, write

PASSWORD = "hunter2"


def dump():
    """A Deployment that is being rolled back, with a password wherever people leave one."""
    web = objects.deployment("web", replicas=2, annotations={"kindred/max-share": "0.9"})
    web["metadata"].setdefault("annotations", {})["example.test/login"] = PASSWORD
    template = web["spec"]["template"]
    template["metadata"].setdefault("annotations", {})["vault.test/secret"] = PASSWORD
    header = {"name": "Authorization", "value": PASSWORD}
    template["spec"]["volumes"] = [{"name": "v", "flexVolume": {"options": {"key": PASSWORD}}}]
    template["spec"]["containers"][0] |= {
        "env": [{"name": "DB_URL", "value": f"postgres://me:{PASSWORD}@db:80/shop"}],
        "livenessProbe": {"httpGet": {"port": 80, "httpHeaders": [header]}},
        "lifecycle": {"preStop": {"httpGet": {"path": f"/quit?key={PASSWORD}"}}},
        "fieldOfALaterRelease": PASSWORD,
    }

    def replica_set(revision, image):
        made = copy.deepcopy(web) | {"kind": "ReplicaSet"}
        made["metadata"] |= {
            "name": f"web-r{revision}",
            "annotations": {"deployment.kubernetes.io/revision": str(revision)},
            "ownerReferences": [{"kind": "Deployment", "name": "web", "controller": True}],
        }
        made["spec"]["template"]["metadata"]["labels"]["pod-template-hash"] = f"r{revision}"
        made["spec"]["template"]["spec"]["containers"][0] |= image
        return made

    pod = objects.pod("lone", spec={"nodeName": "a"})
    pod["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true", "note": PASSWORD}
    pod["status"] = {"conditions": [{"type": "Ready", "status": "True", "message": PASSWORD}]}
    others = [
        {"apiVersion": "v1", "kind": "ConfigMap", "data": {"key": PASSWORD}},
        {"apiVersion": "example.test/v1", "kind": "Login", "spec": {"value": PASSWORD}},
    ]
    nodes = [objects.node(name) for name in "ab"]
    kept = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    nodes[0]["metadata"]["annotations"] = kept | {"bmc.test/login": PASSWORD}
    return [
        *nodes,
        *(web, replica_set(1, {}), replica_set(2, {"image": "broken"}), pod),
        *(objects.deployment("db"), objects.service("db")),
        *(one | {"metadata": {"name": "other"}} for one in others),
    ]


def holding(items):
    return document() | {"topologies": [{"dump": {"objects": items}}], "failures": []}


def simulated(source):
    """All that a simulation takes from objects."""
    found = snapshot_of(source, "dump")
    nodes = [replace(node, addresses=()) for node in found.nodes.values()]
    calls = [(e.source, e.target, e.weight, e.routing) for e in found.graph.edges]
    return nodes, found.workloads, found.pods, found.namespaces, found.quotas, calls


def check(definition):
    assert PASSWORD not in definition
    kept = simulated(Experiment.model_validate_json(definition).topologies[0].dump)
    assert kept == simulated(Objects(objects=dump()))
    assert kept[1]["default/web"].outdated == {"r2"}
    assert [call[:2] for call in kept[-1]] == [("default/web", "default/db")]


@pytest.mark.parametrize("source", ["dump.yaml", {"objects": dump()}], ids=["path", "inline"])
def test_what_is_sent_has_no_password_and_simulates_the_same(tmp_path, source):
    (tmp_path / "dump.yaml").write_text(yaml.safe_dump_all(dump()))
    file = write(tmp_path, f"topologies: [dump: {json.dumps(source)}]")
    check(read_experiment(file, warn=lambda _: None).as_json())


def test_a_trace_is_sent_without_the_columns_that_nothing_reads(tmp_path):
    rows = (EXAMPLES / "experiments/morning.csv").read_text().splitlines()
    text = "\n".join([f"{rows[0]},command", *(f"{row},-p {PASSWORD}" for row in rows[1:])])
    (tmp_path / "trace.csv").write_text(text)
    sent = read_experiment(write(tmp_path, "workload: {trace: trace.csv}"), warn=lambda _: None)
    assert PASSWORD not in sent.as_json()
    assert read_trace(sent.workload.trace.text, name="") == read_trace(text, name="")


def test_an_inline_secret_is_refused_before_it_is_sent(tmp_path):
    file = write(tmp_path, "topologies: [dump: {objects: [kind: Secret], calls: []}]")
    with pytest.raises(InputError, match=r"dump.objects\[0\]: a Secret has no place"):
        read_experiment(file, warn=lambda _: None)


def test_the_example_shop_simulates_the_same(tmp_path):
    files = sorted((EXAMPLES / "shop").glob("*.yaml"))
    items = [one for file in files for one in yaml.safe_load_all(file.read_text()) if one]
    items = [each for one in items for each in one.get("items", [one])]
    file = write(tmp_path, f"topologies: [dump: {json.dumps({'objects': items})}]")
    sent = read_experiment(file, warn=lambda _: None).topologies[0].dump
    assert simulated(sent) == simulated(Objects(objects=items))
    assert sent.calls


def test_what_other_parts_decode_is_not_allowed_with_it():
    code = "import kindred.doctor.scheduling, kindred.simulator.redaction as r; print(*r._FIELDS)"
    allowed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert ("conditions" in allowed, "message" in allowed) == (True, False)


def test_the_server_neither_stores_nor_serves_what_another_client_sends(environment, tmp_path):
    with serving(tmp_path / "db", environment) as server:
        posted = f"/experiments/{server.post('/experiments', json=holding(dump())).json()['id']}"
        server.put(replaced := create(server), json=holding(dump()))
        cloned = f"/experiments/{server.post(f'{posted}/clone').json()['id']}"
        (definition,) = {server.get(f"{p}/definition").text for p in (posted, replaced, cloned)}
        check(definition)
        assert not any(PASSWORD.encode() in file.read_bytes() for file in tmp_path.glob("db*"))


def test_a_database_of_format_1_loses_its_passwords_and_nothing_else(tmp_path):
    Store(tmp_path / "db").close()
    unloadable = [*dump(), objects.pod("wrong", cpu="much")]
    with closing(sqlite3.connect(tmp_path / "db")) as db, db:
        db.execute("PRAGMA user_version = 1")
        db.execute("PRAGMA secure_delete = OFF")
        for key, items in (("a", dump()), ("unloadable", unloadable), ("deleted", dump() * 9)):
            db.execute("INSERT INTO experiments VALUES (?, 'x', 'new', '', '', 0, 6)", [key])
            db.execute("INSERT INTO definitions VALUES (?, ?)", [key, json.dumps(holding(items))])
        db.execute("DELETE FROM definitions WHERE experiment = 'deleted'")
    with closing(Store(tmp_path / "db")) as store:
        check(store.definition("a").as_json())
        assert "wrong" in store.definition("unloadable").as_json()
        assert not any(PASSWORD.encode() in file.read_bytes() for file in tmp_path.glob("db*"))


def first_words(port, *, tls):
    """What a port says to a client with no credentials. Dask greets whoever may send it work."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        suppress(ssl.SSLError, ConnectionError),
        socket.create_connection(("127.0.0.1", port), timeout=60) as plain,
        context.wrap_socket(plain) if tls else plain as connection,
    ):
        connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        reply = connection.recv(12)
        # A TLS alert is a refusal.
        return b"" if reply.startswith(b"\x15\x03") else reply
    return b""


def test_no_port_of_a_server_or_its_workers_answers_without_credentials(environment, tmp_path):
    with serving(tmp_path / "db", environment, token=TOKEN, pool="--workers=2") as server:
        parent = psutil.Process(server.process.pid)
        addresses = {
            connection.laddr
            for process in (parent, *parent.children(recursive=True))
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert len(addresses) > 3
        assert {address.ip for address in addresses} == {"127.0.0.1"}
        ports = {address.port for address in addresses} - {server.base_url.port}
        for port in ports:
            reply = first_words(port, tls=False) or first_words(port, tls=True)
            assert reply in (b"", b"HTTP/1.1 404")
        seeds = {create(server, f"seed: {seed}"): seed for seed in range(3)}
        for path in seeds:
            server.post(f"{path}/run")
        for path, seed in seeds.items():
            assert ended(server, path)["state"] == "completed"
            here = collected(prepared_of(f"seed: {seed}")).results()
            assert server.get(f"{path}/results").json() == json.loads(as_json(here))
