"""`kindred serve` on a real API server, with the tests in the scheduler's place."""

import http.client
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from kindred.api.verbs import MAX_BODY_BYTES
from kindred.sandbox import objects
from kindred.sandbox.processes import free_port, wait_for

NODES = ["n1", "n2", "n3"]
KINDRED = [sys.executable, "-c", "from kindred.cli.main import main; main()"]


@pytest.fixture(scope="module")
def api(control_plane):
    control_plane.api.create_all(
        [
            *(objects.node(name, cpu="64") for name in NODES),
            objects.node("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}]),
        ]
    )
    control_plane.api.create(objects.pod("db", spec={"nodeName": "n2"}))
    yield control_plane.api
    control_plane.reset()


@pytest.fixture(scope="module")
def web(api, control_plane):
    traffic = control_plane.directory / "traffic.csv"
    traffic.write_text("source,target,weight\nmeasured,db,5\n")
    kindred = control_plane.start_kindred("--traffic", str(traffic))
    with httpx.Client(base_url=kindred.url, trust_env=False, timeout=30) as client:
        yield client
    assert kindred.terminate() == 0
    assert {json.loads(line)["level"] for line in kindred.log().splitlines()} <= {"info", "warning"}


@pytest.fixture
def client_of_db(api, request):
    name = re.sub("[^a-z]+", "-", request.node.name)[5:55].strip("-")
    return api.create(objects.pod(name, annotations={"kindred/depends-on": "db"}))


def post(web, verb, **body):
    return web.post(f"/{verb}", json=body).raise_for_status().json()


def bind(web, pod, node):
    meta = pod["metadata"]
    asked = {"PodName": meta["name"], "PodNamespace": "default", "PodUID": meta["uid"]}
    return post(web, "bind", **asked, Node=node)["Error"]


def explain(web, pod):
    return web.get(f"/debug/explain/default/{pod['metadata']['name']}").json()


def events(api, pod):
    return api.list("Event", fields=f"involvedObject.uid={pod['metadata']['uid']}")


def run(*arguments):
    return subprocess.run([*KINDRED, *arguments], capture_output=True, text=True, timeout=60)


def test_filter_and_prioritize_by_name(web, client_of_db):
    scores = post(web, "prioritize", Pod=client_of_db, Nodes=None, NodeNames=[*NODES, "new"])
    assert [each["Host"] for each in scores] == [*NODES, "new"]
    assert [each["Score"] == 10 for each in scores] == [False, True, False, False]
    assert all(type(each["Score"]) is int and each["Score"] >= 0 for each in scores)
    assert post(web, "filter", Pod=client_of_db, Nodes=None, NodeNames=NODES) == {
        "Nodes": None,
        "NodeNames": ["n2"],
        "FailedNodes": {},
        "FailedAndUnresolvableNodes": {},
        "Error": "",
    }


def test_the_trial_of_a_native_pod_group_leaves_no_trace(web, client_of_db):
    def held():
        return sum(node["provisional_pods"] for node in web.get("/debug/nodes").json()["nodes"])

    before = held()
    for field in ("schedulingGroup", "workloadRef"):
        pod = client_of_db | {"spec": client_of_db["spec"] | {field: {"podGroupName": "train"}}}
        assert post(web, "filter", Pod=pod, NodeNames=NODES)["NodeNames"] == NODES
        scores = post(web, "prioritize", Pod=pod, NodeNames=NODES)
        assert len({each["Score"] for each in scores}) == 1
    assert held() <= before


def test_whole_nodes_come_back_whole(web, api, client_of_db):
    items = [api.get("Node", name) for name in NODES]
    asked = {"Pod": client_of_db, "Nodes": {"metadata": {}, "items": items}, "NodeNames": None}
    reply = post(web, "filter", **asked)
    assert (reply["Nodes"], reply["NodeNames"]) == ({"items": [items[1]]}, None)
    assert max(post(web, "prioritize", **asked), key=lambda each: each["Score"])["Host"] == "n2"


def test_five_thousand_whole_nodes_are_accepted(web, api, client_of_db):
    node = api.get("Node", "n2")
    node["status"]["images"] = [{"names": ["x" * 200] * 2, "sizeBytes": 1}] * 30
    items = [node | {"metadata": {"name": f"n{number}"}} for number in range(5000)]
    assert post(web, "filter", Pod=client_of_db, Nodes={"items": items})["Nodes"]["items"] == [
        items[2]
    ]


def test_a_traffic_file_pulls_too(web, api):
    pod = api.create(objects.pod("measured"))
    assert post(web, "filter", Pod=pod, NodeNames=NODES)["NodeNames"] == ["n2"]
    edges = web.get("/debug/graph").json()["edges"]
    assert [e["origin"] for e in edges if e["source"] == "default/measured"] == ["measured"]


def test_bind_is_idempotent_and_only_our_pods_get_an_event(web, api, client_of_db):
    other = api.create(objects.pod("other", scheduler="default-scheduler"))
    assert post(web, "filter", Pod=other, NodeNames=NODES)["NodeNames"] == NODES
    assert {each["Score"] for each in post(web, "prioritize", Pod=other, NodeNames=NODES)} == {0}
    assert bind(web, other, "n1") == ""
    assert api.get("Pod", "other")["spec"]["nodeName"] == "n1"

    post(web, "filter", Pod=client_of_db, NodeNames=NODES)
    assert [bind(web, client_of_db, "n2") for _ in range(2)] == ["", ""]
    assert "409" in bind(web, client_of_db, "n3")
    # Events go out in order, so the last one's arrival shows that no other is on its way.
    last = api.create(objects.pod("last"))
    post(web, "filter", Pod=last, NodeNames=["n1"])
    bind(web, last, "n1")
    (event,) = wait_for(lambda: events(api, last), "the last Event")
    assert event["message"] == "Placed on n1: the only node that the scheduler offered"
    assert [event["message"] for event in events(api, client_of_db)] == [
        "Placed on n2: next to default/db; 100% of its traffic stays local"
    ]
    assert events(api, other) == []


def test_a_failed_bind_gives_the_place_back(web):
    def held():
        nodes = web.get("/debug/nodes").json()["nodes"]
        return [node["name"] for node in nodes if "default/ghost" in node["workloads"]]

    ghost = objects.pod("ghost")
    ghost["metadata"]["uid"] = "never-created"
    post(web, "filter", Pod=ghost, NodeNames=["n3"])
    assert held() == ["n3"]
    assert "not found" in bind(web, ghost, "n3")
    assert held() == []


def test_explain_before_and_after(web, client_of_db):
    name = client_of_db["metadata"]["name"]
    wait_for(lambda: f"default/{name}" in web.get("/debug/plan").json()["placement"], "a plan")
    before = explain(web, client_of_db)
    assert (before["basis"], before["node"], before["bound"]) == ("now", "n2", False)
    post(web, "filter", Pod=client_of_db, NodeNames=["n1", "n2"])
    bind(web, client_of_db, "n2")

    after = explain(web, client_of_db)
    assert (after["basis"], after["node"], after["bound"]) == ("recorded", "n2", True)
    best, other = after["candidates"]
    assert (best["node"], best["score"], other["node"]) == ("n2", 10, "n1")
    assert best["parts"]["traffic"] < other["parts"]["traffic"]
    assert best["cost"] == pytest.approx(sum(best["parts"].values()))
    assert after["refused"] == {
        "n3": "not offered by the scheduler",
        "tainted": "untolerated taint gpu",
    }
    (latest,) = web.get("/debug/decisions?limit=1").json()["decisions"]
    assert (latest["pod"], latest["node"]) == (f"default/{name}", "n2")

    url = ("--url", str(web.base_url))
    assert json.loads(run("explain", f"default/{name}", *url, "-o", "json").stdout) == after
    table = run("explain", name, "-n", "default", *url).stdout
    assert f"default/{name} went to n2" in table
    assert "untolerated taint gpu: tainted" in table
    missing = run("explain", "nobody", *url)
    assert (missing.returncode, missing.stderr) == (
        2,
        "kindred: Kindred knows no pod or workload default/nobody\n",
    )


def test_a_pod_that_fits_nowhere_is_explained(web, api):
    pod = api.create(objects.pod("huge", cpu="100"))
    found = wait_for(lambda: (e := explain(web, pod)).get("basis") and e, "the pod")
    assert (found["node"], found["candidates"]) == (None, [])
    assert "3 nodes: not enough cpu" in found["reason"]
    wait_for(lambda: web.get("/debug/plan").json()["unplaced"] == {"default/huge": 1}, "a plan")


POD = '{"metadata": {"name": "a"}, "spec": {}}'


@pytest.mark.parametrize(
    ("verb", "body", "cause"),
    [
        ("filter", "", "not JSON"),
        ("filter", '{"Pod": ', "not JSON"),
        ("filter", b'{"Pod": {}, "NodeNames": ["\xff"]}', "not JSON"),
        ("filter", "[]", "Expected `object`"),
        ("filter", '{"NodeNames": []}', "`Pod`"),
        ("filter", '{"Pod": null, "NodeNames": []}', "Pod is not valid"),
        ("filter", f'{{"Pod": {POD}}}', "neither Nodes nor NodeNames"),
        ("prioritize", f'{{"Pod": {POD}, "NodeNames": [1]}}', "$.NodeNames[0]"),
        ("prioritize", f'{{"Pod": {POD}, "Nodes": {{"items": [{{}}]}}}}', "Nodes is not valid"),
        pytest.param("filter", '{"Pod": ' + "[" * 1_000_000, "nested too deeply", id="deep"),
        ("bind", "{}", "PodName"),
        ("bind", '{"PodName": "a/b", "PodNamespace": "c", "Node": "n1"}', "$.PodName"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(web, verb, body, cause):
    reply = web.post(f"/{verb}", content=body)
    assert reply.status_code == 400
    assert cause in reply.json()["Error"]
    assert web.get("/readyz").status_code == 200


@pytest.mark.parametrize("announced", [True, False])
def test_an_oversized_body_is_refused(web, announced):
    connection = http.client.HTTPConnection(web.base_url.host, web.base_url.port, timeout=30)
    if announced:
        connection.request("POST", "/filter", headers={"Content-Length": MAX_BODY_BYTES + 1})
    else:
        connection.request("POST", "/filter", iter([b" " * (1 << 20)] * 129))
    reply = connection.getresponse()
    assert (reply.status, b"larger than 128 MiB" in reply.read()) == (413, True)
    connection.close()


def test_the_manual_lists_every_metric(web):
    families = text_string_to_metric_families(web.get("/metrics").text)
    served = {f.name + "_total" * (f.type == "counter") for f in families if "kindred" in f.name}
    page = (Path(__file__).parents[2] / "docs/metrics.md").read_text()
    assert served == set(re.findall(r"^\| `(kindred_\w+)`", page, re.MULTILINE))


def test_without_its_api_server_it_is_alive_but_not_ready(api, control_plane, client_of_db):
    kubeconfig = control_plane.write_kubeconfig("wrong", token="wrong")
    address = f"127.0.0.1:{free_port()}"
    flags = ["serve", "--kubeconfig", str(kubeconfig), "--listen", address]
    kindred = control_plane.start("kindred", [*KINDRED, *flags])
    kindred.wait_until(lambda: "listening" in kindred.log())
    with httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=30) as web:
        assert web.get("/healthz").status_code == 200
        wait_for(lambda: "401" in web.get("/readyz").text, "the cause")
        assert web.get("/readyz").status_code == 503
        assert post(web, "filter", Pod=client_of_db, NodeNames=NODES)["NodeNames"] == NODES
    second = run(*flags)
    assert second.returncode == 2
    assert re.fullmatch("kindred: cannot listen on .*: Address already in use\n", second.stderr)
    kindred.kill()
