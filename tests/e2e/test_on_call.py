"""What the page, `explain` and `doctor` say, against a real control plane's own account."""

import json
import random
import sys
import time
from collections import Counter
from contextlib import closing, suppress

import httpx
import pytest

from kindred.cli.main import main
from kindred.doctor.checks import run_checks
from kindred.doctor.setup import Setup
from kindred.kube.client import Client
from kindred.model.errors import KindredError
from kindred.sandbox import objects
from kindred.sandbox.client import key_of
from kindred.sandbox.processes import free_port, wait_for
from tests.browser import Browser
from tests.e2e.stack import Stack, needs, on, patient, zoned
from tests.waiting import becomes

NODES = ("a1", "a2", "b1", "b2")


@pytest.fixture(scope="module")
def status():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture(scope="module")
def running_stack(control_plane, status):
    try:
        yield Stack(control_plane, f"--status-listen={status}", "--debug-access=kubernetes")
    finally:
        control_plane.reset()


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        yield browser


@pytest.fixture
def explain(stack, monkeypatch, capsys):
    def explain(*arguments):
        monkeypatch.setattr(sys, "argv", ["kindred", "explain", *arguments])
        monkeypatch.setenv("KINDRED_URL", stack.kindred.url)
        with pytest.raises(SystemExit):
            main()
        return "".join(capsys.readouterr())

    return explain


def findings(stack, check, *, later=0):
    address = httpx.URL(stack.kindred.url)
    with closing(Client.connect(stack.cluster.kubeconfig)) as client:
        setup = Setup(client, (address.host, address.port))
        return run_checks(setup, clock=lambda: time.time() + later)[check].findings


def limit_pods(api, space, pods):
    """Until a quota is counted, pods are refused for that, and a ReplicaSet keeps that reason."""
    about = {"metadata": {"namespace": space, "name": "few"}, "spec": {"hard": {"pods": pods}}}
    api.apply({"apiVersion": "v1", "kind": "ResourceQuota", **about})
    wait_for(lambda: api.get("ResourceQuota", f"{space}/few")["status"].get("used"), "its use")


def truth(api):
    """From the API server alone. None while a controller has yet to see a change."""
    deployments, pods, nodes = (api.list(kind) for kind in ("Deployment", "Pod", "Node"))
    if any(
        d["status"].get("observedGeneration") != d["metadata"]["generation"] for d in deployments
    ):
        return None

    def app(pod):
        return f"{pod['metadata']['namespace']}/{pod['metadata']['labels']['app']}"

    held = Counter((p["spec"]["nodeName"], app(p)) for p in pods if p["spec"].get("nodeName"))
    live = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    have = Counter(map(app, live))
    absent = sum(max(d["spec"]["replicas"] - have[key_of(d)], 0) for d in deployments)
    used = {node for node, _ in held}
    return {
        "pods": dict(held),
        "nodes": {
            key_of(n): "closed"
            if n["spec"].get("unschedulable")
            else "free" * (key_of(n) not in used)
            for n in nodes
        },
        "Nodes in use": len(used),
        "Kindred's pods": held.total(),
        "Replicas waiting": absent + sum(not pod["spec"].get("nodeName") for pod in live),
    }


def drawn(browser):
    browser.poll()
    now = "[data-key=Now]"
    chip = "[one.closest('.node').dataset.key, one.dataset.key, one.textContent.split('\u00d7')[1]]"
    states = browser.each(f"{now} .node", "[one.dataset.key, one.classList[1] ?? '']")
    figures = browser.figures()
    return {
        "pods": {(node, key): int(n or 1) for node, key, n in browser.each(f"{now} .chip", chip)},
        "nodes": dict(states),
        **{
            title: int(figures.get(title, -1))
            for title in ("Nodes in use", "Kindred's pods", "Replicas waiting")
        },
    }


def test_the_page_equals_the_api_server_through_a_seeded_script(stack, browser):
    api, chance = stack.api, random.Random(20)
    stack.add_nodes(*zoned(*NODES, "a3", "b3"))
    api.create_all(map(objects.namespace, ("one", "two")))
    keys = ["one/web", "one/api", "two/web", "two/db"]
    for key in keys:
        calls = needs("two/db") if key != "two/db" else {}
        api.create(objects.deployment(key, replicas=chance.randint(1, 4), **calls))
    browser.open(stack.kindred.url)

    def template(key, **spec):
        stamp = {"annotations": {"stamp": str(chance.random())}}
        api.patch("Deployment", key, {"spec": {"template": {"metadata": stamp, "spec": spec}}})

    def rollout():
        template(chance.choice(keys), nodeSelector=None)

    def stuck_rollout():
        template(key := chance.choice(keys), nodeSelector={"disk": "none"})
        browser.shows("#mistakes", key)

    def over_quota():
        key = chance.choice(keys)
        space = key.partition("/")[0]
        limit_pods(api, space, len(api.list("Pod", space)) + 1)
        api.patch("Deployment", key, {"spec": {"replicas": 9}})
        browser.shows("#mistakes", "exceeded quota")

    def cordon():
        name = chance.choice(api.list("Node"))
        api.patch(
            "Node", key_of(name), {"spec": {"unschedulable": not name["spec"].get("unschedulable")}}
        )

    def scale():
        api.patch("Deployment", chance.choice(keys), {"spec": {"replicas": chance.randint(0, 4)}})

    def slow_rollout():
        """New pods stay unready, and deleted ones keep their room."""
        stack.kubelet.pause()
        live = [pod for pod in api.list("Pod") if "deletionTimestamp" not in pod["metadata"]]
        bound = [pod for pod in live if pod["spec"].get("nodeName")]
        # Unlike `choice`, it leaves the later draws the same however many pods there are.
        api.delete("Pod", key_of(bound[int(chance.random() * len(bound))]))
        rollout()

    script = [rollout, stuck_rollout, over_quota, cordon, cordon, scale, slow_rollout]
    script.append(stack.restart_kindred)
    chance.shuffle(script)
    seen = []
    for step in (lambda: None, *script, rollout):
        step()

        def agree():
            before = truth(api)
            return before and before == drawn(browser) == truth(api) and before

        # Twice, so that the page cannot agree just by being as far behind as the controllers.
        with suppress(KindredError):
            wait_for(agree, "the page", timeout=60, interval=0.3)
        seen.append(wait_for(agree, f"{step.__name__}: {drawn(browser)} {truth(api)}", timeout=20))
        stack.kubelet.resume()
    assert max(one["Replicas waiting"] for one in seen) > 1
    assert any("closed" in one["nodes"].values() for one in seen)
    assert len({json.dumps(sorted(one["pods"].items())) for one in seen}) > 3
    assert [one for one in browser.complaints() if "ERR_" not in str(one)] == []


def test_each_replica_that_does_not_run_has_its_real_cause(stack, browser, explain):
    api = stack.api
    stack.add_nodes(*zoned(*NODES))
    api.create(objects.namespace("capped"))
    limit_pods(api, "capped", 1)
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    api.create({**kind, "metadata": {"name": "unbound"}, "spec": wanted})

    def claiming(name):
        return {"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]}}

    causes = {
        "no-claim": (claiming("absent"), 'persistentvolumeclaim "absent" not found'),
        "unbound": (claiming("unbound"), "unbound immediate PersistentVolumeClaims"),
        "gated": ({"spec": {"schedulingGates": [{"name": "a.io/wait"}]}}, "gated by a.io/wait"),
        "misspelt": ({"scheduler": "kindrde"}, "o scheduler called kindrde has placed or refused"),
        "huge": ({"cpu": "99"}, "4 Insufficient cpu"),
    }
    api.create_all(objects.pod(name, **fields) for name, (fields, _) in causes.items())
    api.create(objects.deployment("capped/many", replicas=3))
    (name,) = (key_of(pod) for pod in (stack.deploy("typo") and api.list("Pod", labels="app=typo")))
    waiting = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}
    container = {"name": "main", "image": "pause", "ready": False, "state": waiting}
    status = {
        "conditions": [{"type": "Ready", "status": "False"}],
        "containerStatuses": [container],
    }
    api.patch("Pod", name, {"status": status}, subresource="status")

    browser.open(stack.kindred.url)
    for words in ("exceeded quota: few", "ImagePullBackOff", *(w for _, w in causes.values())):
        browser.shows("#mistakes", words)
    becomes(lambda: browser.poll() or browser.figures()["Replicas waiting"], "7")
    becomes(lambda: browser.poll() or browser.text(".total").split()[0], "7")
    # It also counts the one that has a node but no image.
    becomes(lambda: stack.metric("kindred_replicas_pending"), 8)
    assert stack.metric("kindred_replicas_pending", cause="claim") == 2
    wait_for(lambda: "1 of 3 replicas Ready" in explain("capped/many"), "the admitted replica")

    found = findings(stack, "pending", later=60)
    for pod, (_, words) in causes.items():
        text = explain(pod)
        assert (words in text, "would go to" in text) == (True, False), text
        (finding,) = (one for one in found if f"default/{pod}" in one.message)
        assert words in finding.message
        assert ("add a node" in finding.fix) == (pod == "huge")
    assert "It is not running. The kubelet says: ImagePullBackOff: no such image" in explain(name)
    for arguments in (["capped/many"], ["deploy/many", "-n", "capped"], ["capped/deployment/many"]):
        text = explain(*arguments)
        assert "1 of 3 replicas Ready" in text
        assert "2 replicas held up. The controller says: pods" in text
    assert "knows no statefulset capped/many" in explain("sts/many", "-n", "capped")


# The page's clock stands still until `badgeAfter` moves it, and runs the timers that were due.
STOPPED_CLOCK = """{
  const [start, timers] = [Date.now(), []];
  Date.now = () => start;
  setInterval = (run, every) => timers.push([run, every]);
  badgeAfter = (ms) => {
    for (const [run, every] of timers) {
      // At worst, its last turn was almost a whole period ago.
      Date.now = () => start + ms - every + 1;
      run();
    }
    Date.now = () => start;
    return document.querySelector("#status").textContent;
  };
}"""


def test_a_frozen_api_server_shows_within_ten_seconds(stack, browser, status):
    stack.add_nodes(*zoned("a1"))
    browser.open("about:blank")
    browser.call("Page.enable")
    browser.call("Page.addScriptToEvaluateOnNewDocument", source=STOPPED_CLOCK)
    browser.call("Page.navigate", url=stack.kindred.url)
    browser.shows("#status", "Live")
    stack.cluster.api_server.pause()
    try:
        # Kindred may repeat its last answer for one second, and the page has the other nine.
        assert browser.run("badgeAfter(9000)").startswith("Stale")
        unknown = httpx.get(f"http://{status}/", auth=("me", "new"), trust_env=False, timeout=30)
        assert unknown.json()["detail"].endswith("review the token: it does not answer")
        assert stack.get("/debug/page/status").json()["state"] == "stale"
        browser.shows("#alerts", "API server")
        assert browser.run("badgeAfter(1000)") == "Stale"
        assert stack.metric("kindred_watch_problems") == 0
    finally:
        stack.cluster.api_server.resume()
    browser.shows("#status", "Live")


def test_a_scheduler_that_goes_round_kindred_is_noticed(stack, browser, explain):
    api = stack.api
    stack.add_nodes(*zoned("a1", "a2"))
    earlier = stack.metric("kindred_pods_bypassed_total")
    stack.deploy("asked")
    api.create(objects.pod("db", spec={"nodeName": "a1"}))
    wait_for(lambda: stack.metric("kindred_pods") == 2, "a pod that no scheduler bound")
    assert stack.metric("kindred_pods_bypassed_total") == earlier
    assert findings(stack, "service") == []

    stack.scheduler.kill()
    stack.scheduler = stack.cluster.start_scheduler(patient(f"{stack.kindred.url}/wrong"))
    try:
        api.create(objects.pod("web", **needs("db"), **on("a1")))
        becomes(lambda: stack.metric("kindred_pods_bypassed_total"), earlier + 1)
    finally:
        stack.scheduler.kill()
        stack.scheduler = stack.cluster.start_scheduler(patient(stack.kindred.url))
    (finding,) = findings(stack, "service")
    assert (finding.level, "bound 1 pod without asking" in finding.message) == ("problem", True)
    text = explain("web")
    assert "is on a1: the scheduler bound it without asking Kindred" in text
    assert "went to" not in text
    browser.open(stack.kindred.url)
    browser.shows("#alerts", "without asking Kindred")
    stack.deploy("later")
    assert findings(stack, "service") == []


def test_names_can_be_looked_up_and_reasons_outlast_a_restart(stack, browser, explain):
    api = stack.api
    stack.add_nodes(*zoned(*NODES))
    stack.deploy("db", **on("b1"))
    stack.deploy("web", **needs("db"))
    (web,) = map(key_of, api.list("Pod", labels="app=web"))
    why = stack.events(reason="Placed", involvedObject_name=web[8:])[0]["message"].partition(": ")[
        2
    ]
    stack.deploy("bulk", replicas=105, cpu="10m")
    api.create(objects.pod("brief"))
    stack.events(reason="Placed", involvedObject_name="brief")
    api.delete("Pod", "brief", grace=0)

    browser.open(stack.kindred.url)
    browser.shows("#decisions .gone", "default/brief")
    assert web not in browser.text("#decisions")
    browser.click("input")
    browser.type(web[8:])
    browser.shows("#decisions", why)
    browser.click(".node-name", "b1")
    browser.shows(".more", "default/db-")
    on_node = sorted(map(key_of, api.list("Pod", fields="spec.nodeName=b1")))
    becomes(lambda: browser.each(".more td:first-child"), on_node)

    def debug(route):
        return stack.get(f"/debug/{route}").json()

    assert [one["pod"] for one in debug("decisions?workload=default/web")["decisions"]] == [web]
    assert {one["node"] for one in debug("decisions?node=a1")["decisions"]} == {"a1"}
    assert [one["name"] for one in debug(f"nodes?pod={web}")["nodes"]] == ["b1"]
    assert list(debug("plan?workload=default/db")["placement"]) == ["default/db"]
    assert [len(debug(f"graph?{only}")["edges"]) for only in ("node=b1", "workload=bulk")] == [1, 0]
    assert debug("routing?node=b1")["services"] == {}
    assert debug("rebalance?pod=x")["moves"] == []

    stack.restart_kindred()
    wait_for(lambda: debug(f"explain/{web}")["basis"] == "recorded", "the Events to be read")
    text = explain(web)
    assert f"went to b1: {why}" in text
    assert "as they would be scored now" in text
    assert "keeps less traffic local" in text
