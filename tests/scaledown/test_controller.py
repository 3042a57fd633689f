"""The controller on a clock of its own. tests/chart has its patches on a real API server."""

import logging

import pytest

from kindred.kube.client import ApiError
from kindred.model.graph import Edge, Graph
from kindred.model.load import Load
from kindred.sandbox import objects
from kindred.scaledown.controller import WRITES_PER_SECOND, DeletionOrderController
from kindred.scheduler.cache.listener import CacheListener
from kindred.sources.kubernetes.decode.deletion_cost import COST, MARK
from tests.scheduler.rig import Rig

NINE = [zone + number for zone in "abc" for number in "123"]


class Site(Rig):
    """It stands in for the API server too, whose writes the watch shows at once unless it lags."""

    def __init__(self):
        super().__init__()
        self.load(*(objects.node(name, zone=name[0]) for name in NINE))
        self.pods, self.requests, self.error, self.lagging = {}, [], lambda _: None, False
        self.restart()

    def restart(self):
        self.manager.metrics = self.metrics = type(self.metrics)()
        self.controller = DeletionOrderController(
            self.manager, self, self.cache, ready=lambda: True
        )

    def request(self, method, path, patch, **_):
        self.requests.append(name := path.partition("?")[0].rpartition("/")[2])
        if error := self.error(name):
            raise error
        annotations = self.pods[name]["metadata"]["annotations"]
        for step in patch:
            key = step["path"].rpartition("/")[2].replace("~1", "/")
            if step["op"] == "test" and key == COST:
                assert annotations.get(key) == step["value"]
            elif step["op"] == "add":
                annotations |= step["value"] if key == "annotations" else {key: step["value"]}
            elif step["op"] == "remove":
                del annotations[key]
        if not self.lagging:
            self.load(self.pods[name])

    def add(self, app, nodes, *, kind="ReplicaSet", revision="1", pending_first=False, **fields):
        owner = {"kind": kind, "name": f"{app}-{revision}", "uid": app + revision}
        for node in nodes:
            name = f"{app}-{len(self.pods)}"
            labels = {"app": app, "pod-template-hash": revision}
            pod = self.pods[name] = objects.pod(name, labels=labels, **fields)
            pod["metadata"] |= {"uid": name, "ownerReferences": [owner | {"controller": True}]}
            if pending_first:
                self.load(pod)
            pod["spec"]["nodeName"] = node
            pod["status"] = {"conditions": [{"type": "Ready", "status": "True"}]}
            self.load(pod)

    def annotate(self, name, value):
        self.pods[name]["metadata"]["annotations"][COST] = value
        self.load(self.pods[name])

    def costs(self):
        found = {name: pod["metadata"]["annotations"].get(COST) for name, pod in self.pods.items()}
        return {name: int(cost) for name, cost in found.items() if cost}

    def kept(self, app, size):
        names = sorted(self.costs(), key=self.costs().get, reverse=True)
        return {self.pods[n]["spec"]["nodeName"] for n in [n for n in names if app in n][:size]}

    def writes_in(self, seconds):
        earlier, end = len(self.requests), self.now + seconds
        while self.now < end:
            self.now += max(self.manager.step(self.controller), 0.01)
        assert not self.metric("errors_total", part="deletion-order")
        return len(self.requests) - earlier


@pytest.fixture
def site():
    site = Site()
    site.writes_in(1)
    return site


def test_changes_are_merged_and_only_what_changed_is_written(site):
    for nodes in (NINE[:3], NINE[3:]):
        site.add("web", nodes)
        assert site.writes_in(1) == 0
    assert site.writes_in(3) == 9
    assert {node[0] for node in site.kept("web", 3)} == set("abc")
    assert site.writes_in(600) == 0
    site.add("web", ["b2"])
    assert site.writes_in(600) == 1
    site.restart()
    assert site.writes_in(60) == 0


def test_its_own_writes_change_nothing_for_others(site):
    site.add("web", NINE)
    heard = []

    class Spy(CacheListener):
        def pod_changed(self, *change, resized):
            heard.append(change)

        workload_changed = graph_outdated = pod_bound = pod_changed

    site.cache.refresh(force=True)
    site.cache.subscribe(Spy())
    version = site.plans.version
    assert site.writes_in(4) == 9
    assert not site.metric("deletion_order_backlog")
    assert (heard, site.plans.version, site.state.needs_resync) == ([], version, False)
    assert (
        len({record.shape for record in site.state.index.records_of("default/web").values()}) == 1
    )


def test_a_watch_that_lags_causes_no_second_write(site):
    site.lagging = True
    site.add("web", NINE)
    assert site.writes_in(4) == 9
    site.add("web", ["a1"])
    assert site.writes_in(60) == 1


def test_only_kindreds_replica_sets_get_costs(site):
    site.add("other", NINE, scheduler="default-scheduler")
    site.add("ledger", NINE, kind="StatefulSet")
    site.add("batch", NINE, kind="Job")
    site.add("solo", ["a1"])
    site.add("template", NINE, annotations={COST: "5"})
    site.add("copied", NINE, annotations={COST: "990", MARK: "v1 990 another-pod"})
    assert site.writes_in(60) == 0


def test_a_cost_of_someone_elses_stays_and_keeps_its_meaning(site):
    site.add("web", NINE)
    site.writes_in(4)
    site.annotate("web-0", "100")
    site.annotate("web-4", "-1")
    site.writes_in(4)
    site.restart()
    assert site.writes_in(60) == 0
    costs = site.costs()
    assert (costs.pop("web-0"), costs.pop("web-4")) == (100, -1)
    assert all(-1 < cost < 100 for cost in costs.values())
    assert {node[0] for node in site.kept("web", 3)} == set("abc")
    site.annotate("web-0", "1")
    site.writes_in(4)
    assert site.costs() == {"web-0": 1, "web-4": -1}


def test_the_order_follows_partners_and_measured_traffic_but_not_noise(site):
    def measure(db, mq):
        weights = {"default/db": db, "default/mq": mq}
        edges = (Edge("default/web", to, weight, "measured") for to, weight in weights.items())
        site.cache.set_measured(Graph(tuple(edges)), Load())
        return site.writes_in(15)

    site.add("web", NINE)
    site.add("db", ["a3"], scheduler="default-scheduler")
    site.add("mq", ["b2"], scheduler="default-scheduler")
    measure(10, 9)
    assert site.kept("web", 1) == {"a3"}
    assert measure(8, 11) == measure(12, 8) == 0
    assert measure(3, 11) > 0
    assert site.kept("web", 1) == {"b2"}
    site.delete(site.pods.pop("mq-10"))
    site.add("mq", ["c3"], scheduler="default-scheduler")
    site.writes_in(15)
    assert site.kept("web", 1) == {"c3"}


def test_a_rollouts_old_pods_go_where_new_ones_are_ready(site):
    for revision in "12":
        made = objects.deployment(f"web-{revision}", labels={"pod-template-hash": revision})
        parent = {"kind": "Deployment", "name": "web", "controller": True}
        numbered = {"deployment.kubernetes.io/revision": revision}
        made["metadata"] |= {"ownerReferences": [parent], "annotations": numbered}
        site.load(made | {"kind": "ReplicaSet"})
    site.add("web", ["a1", "b1", "c1"])
    site.writes_in(4)
    (first,) = site.kept("web", 1)
    site.add("web", [first[0] + "2"], revision="2")
    site.writes_in(4)
    assert first not in site.kept("web", 2)


def test_only_the_leader_writes(site):
    site.leading = False
    site.add("web", NINE)
    assert site.writes_in(60) == 0
    site.leading = True
    assert site.writes_in(1) == 9


def burst(site, seconds):
    writes = 0
    for _ in range(2 * seconds):
        site.add("batch", NINE, kind="Job", pending_first=True)
        writes += site.writes_in(0.5)
    return writes


def test_it_gives_way_to_a_burst_but_is_not_starved(site):
    site.add("web", NINE * 10)
    assert burst(site, 9) == 0
    assert 0 < burst(site, 5) <= 30
    site.writes_in(2)
    assert len(site.costs()) == 90


def test_another_tenants_endless_jobs_do_not_hold_up_the_order(site):
    burst(site, 60)
    site.add("web", NINE * 10)
    burst(site, 6)
    assert len(site.costs()) == 90


def test_a_backlog_is_paced_and_holds_up_no_change(site):
    for number in range(150):
        site.add(f"old{number}", NINE)
    site.restart()
    assert site.writes_in(2) <= 200 + 2 * WRITES_PER_SECOND
    site.add("web", NINE)
    site.writes_in(5)
    assert len(site.kept("web", 9)) == 9
    assert site.metric("deletion_order_backlog") > 50


@pytest.mark.parametrize(
    ("error", "result", "most"),
    [
        (ApiError('User "kindred" cannot patch resource "pods"', status=403), "forbidden", 11),
        (ApiError("a webhook denied the request", status=400), "refused", 40),
        (ApiError("no answer"), "failed", 300),
    ],
)
def test_refusals_cause_no_flood_and_are_outlasted(site, caplog, error, result, most):
    site.error = lambda _: error
    for number in range(20):
        site.add(f"web{number}", NINE)
    with caplog.at_level(logging.INFO, "kindred"):
        assert 0 < site.writes_in(600) <= most
    assert len(caplog.records) == 1
    assert site.metric("deletion_cost_writes_total", result=result) == len(site.requests)
    site.error = lambda _: None
    site.writes_in(320)
    assert len(site.costs()) == 180


def test_one_workloads_refusal_stops_no_other(site):
    site.error = lambda name: "strict" in name and ApiError("a policy denied it", status=422)
    site.add("strict", NINE)
    site.add("web", NINE)
    assert site.writes_in(5) == 10


def test_room_that_comes_and_goes_causes_under_ten_writes_a_second(site):
    for number in range(20):
        site.add(f"web{number}", NINE * 3, cpu="10m")
    site.writes_in(120)
    writes, seconds = 0, 400
    for second in range(0, seconds, 4):
        # All of a node's room goes, and comes back as that of another goes.
        job = objects.pod("job", cpu="4000")
        job["metadata"]["uid"], job["spec"]["nodeName"] = "job", NINE[second % 9]
        site.load(job)
        writes += site.writes_in(4)
    assert 0 < writes < 10 * seconds
