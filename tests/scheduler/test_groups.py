import json
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from kindred.kube.client import ApiError
from kindred.kube.events import EventRecorder
from kindred.model.group import Membership
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Effort
from kindred.sandbox import objects
from kindred.scheduler.extender.retries import HELD_FOR_GROUP, RetryController
from kindred.scheduler.groups.controller import MAX_KINDS, PRECEDENCE_SECONDS, PodGroupController
from kindred.sources.kubernetes.decode.membership import membership
from tests.scheduler.rig import NODES, Rig, pod


class Gates(Rig):
    """Three nodes of 4 CPUs, and an API server that only records patches."""

    def __init__(self, strategy):
        super().__init__()
        self.documents, self.opened, self.events, self.refusing = {}, [], [], set()
        self.leadership, self.strategy = SimpleNamespace(confirm=lambda: True), strategy
        self.searches, self.search_seconds = 0, 0.0
        self.recorder = EventRecorder(None, clock=self.cache.clock)
        self.recorder.send = lambda event: self.events.append((event.reason, event.message))
        self.keeper = PodGroupController(
            self.manager,
            self,
            self.cache,
            self.recorder,
            strategy=self._search_for_room,
            leadership=self.leadership,
        )

    def request(self, method, path, body, **_):
        if (name := body["metadata"]["uid"]) in self.refusing:
            raise ApiError("forbidden", status=403)
        self.opened.append(name)

    def _search_for_room(self, task, _):
        action, self.meanwhile = self.meanwhile, None
        if action:
            action()
        self.searches += 1
        self.now += self.search_seconds
        return STRATEGIES[self.strategy](task, Effort(steps=5000))

    def add_pool(self, pool, count):
        """Returns the spec of a pod that runs there alone."""
        taints = [{"key": "pool", "value": pool, "effect": "NoSchedule"}]
        for number in range(count):
            self.load(objects.node(f"{pool}{number}", labels={"pool": pool}, taints=taints))
        return {"nodeSelector": {"pool": pool}, "tolerations": [{"key": "pool", "value": pool}]}

    def group(self, name, count, *, size=None, age=0, start=0, cpu="4", spec=None, **settings):
        labels = {"kindred/group": name, "kindred/group-size": str(size or count)}
        labels |= {f"kindred/group-{k.replace('_', '-')}": v for k, v in settings.items()}
        created = datetime.fromtimestamp(time.time() - age, UTC).isoformat()
        for number in range(start, start + count):
            member = pod(f"{name}-{number}", cpu=cpu)
            member["metadata"]["labels"] |= labels
            member["metadata"]["creationTimestamp"] = created
            member["spec"] |= {"schedulingGates": [{"name": "kindred/group"}], **(spec or {})}
            self.documents[f"{name}-{number}"] = member
            self.load(member)

    def step(self, seconds=0.0):
        """One pass, after which the watch shows its patches. Returns the pods released so far."""
        self.now += seconds
        self.cache.expire()
        self.manager.step(self.keeper)
        self.recorder.flush()
        assert not self.metric("errors_total", part="groups")
        for name in self.opened:
            self.documents[name]["spec"]["schedulingGates"] = []
            self.load(self.documents[name])
        return sorted(self.opened)


@pytest.fixture(params=["kindred", "greedy"])
def gates(request):
    return Gates(request.param)


def test_a_group_waits_for_its_last_pod(gates):
    gates.group("a", 2, size=3)
    assert gates.step() == gates.step(3) == []
    assert gates.events[0] == (
        "GroupWaiting",
        "Holding group default/a: only 2 of its 3 pods exist",
    )
    gates.group("a", 1, size=3, start=2)
    assert gates.step() == ["a-0", "a-1", "a-2"]


@pytest.mark.parametrize(("late", "winner"), [({}, "b"), ({"priority": 5}, "a")])
def test_the_higher_priority_and_then_the_older_group_gets_the_room(gates, late, winner):
    gates.group("a", 2, spec=late)
    gates.group("b", 2, age=5)
    # The second pass comes after the holds ran out, with the winner still unbound.
    assert gates.step() == gates.step() == gates.step(60) == [f"{winner}-0", f"{winner}-1"]


def test_a_group_that_does_not_fit_holds_nothing_and_blocks_nobody(gates):
    gates.group("big", 4, age=400)
    gates.group("small", 3)
    assert gates.step() == ["small-0", "small-1", "small-2"]
    assert gates.events[0] == (
        "GroupTimedOut",
        "Still holding group default/big after 300 s: no room for 1 of its 4 pods "
        "(default/big: 3 nodes: not enough cpu)",
    )
    told = len(gates.events)
    gates.step(1)
    assert len(gates.events) == told


def test_a_group_can_ask_to_be_released_at_its_timeout(gates):
    gates.group("late", 4, age=61, timeout="1m", on_timeout="release")
    gates.group("early", 4, age=30, timeout="1m", on_timeout="release")
    assert gates.step() == gates.step() == [f"late-{n}" for n in range(4)]


def test_the_room_is_held_against_other_pods(gates):
    gates.group("a", 2)
    gates.step()
    held = {gates.ledger.pods[uid].node for uid in gates.opened}
    assert gates.choose(pod("other-1"), sorted(held)).outcome == "room_held"
    assert {gates.choose(pod("other-1")).decision.node} == set(NODES) - held
    assert {gates.choose(gates.documents[uid]).decision.node for uid in gates.opened} == held
    assert gates.decisions.get("default/a-0").reason == "room was held here for its group default/a"


def test_the_hold_gives_way_to_a_higher_priority_and_runs_out(gates):
    gates.group("a", 3)
    gates.step()
    urgent = pod("urgent-1")
    urgent["spec"]["priority"] = 5
    assert gates.choose(urgent).outcome == "narrowed"
    gates.step(31)
    assert gates.choose(pod("other-1")).decision


def test_unlike_pods_of_one_workload_each_get_a_node_that_suits_them(gates):
    gates.load(objects.node("gpu", cpu="1", labels={"gpu": "yes"}))
    gates.group("a", 3, size=4)
    gates.group("a", 1, size=4, start=3, cpu="1", spec={"nodeSelector": {"gpu": "yes"}})
    assert len(gates.step()) == 4
    assert gates.ledger.pods["a-3"].node == "gpu"


def test_a_group_is_not_released_if_a_pod_that_shuns_it_was_bound_during_the_search(gates):
    term = {"labelSelector": {"matchLabels": {"app": "a"}}, "topologyKey": "kubernetes.io/hostname"}
    loner = pod("loner-1", "n1", cpu="1m")
    loner["spec"]["affinity"] = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    }
    gates.group("a", 3, cpu="3")
    gates.meanwhile = lambda: gates.load(loner)
    assert (gates.step(), gates.state.assumed) == ([], {})
    gates.delete(loner)
    assert len(gates.step()) == 3


def test_a_lasting_wait_is_told_twice_an_hour(gates):
    gates.group("big", 4, age=400)
    for _ in range(60):
        gates.step(60)
    assert len(gates.events) == 2 * 4


def test_a_group_waits_for_other_gates(gates):
    gates.group(
        "a", 1, age=400, spec={"schedulingGates": [{"name": "kindred/group"}, {"name": "q"}]}
    )
    assert gates.step() == []
    assert gates.events[0][1].endswith("it is also gated by q")


@pytest.mark.parametrize("deposed", ["in memory", "by the API server"])
def test_only_the_leader_releases(gates, deposed):
    gates.leading = deposed != "in memory"
    gates.leadership.confirm = lambda: None if gates.leading else True
    gates.group("a", 2)
    assert (gates.step(), gates.state.assumed) == ([], {})


def test_a_group_that_cannot_bind_holds_up_only_those_who_want_its_room(gates):
    pool = gates.add_pool("gpu", 1)
    gates.group("stuck", 4, cpu="3", age=61, timeout="1m", on_timeout="release")
    assert len(gates.step()) == 4
    gates.group("apart", 1, spec=pool)
    gates.group("crumb", 1, cpu="500m")
    gates.group("rival", 1, cpu="3")
    assert {"apart-0", "crumb-0", "rival-0"}.intersection(gates.step()) == {"apart-0", "crumb-0"}
    assert "rival-0" not in gates.step(PRECEDENCE_SECONDS - 40)
    assert "rival-0" in gates.step(41)


def test_groups_without_room_cost_no_search_and_no_look_until_their_nodes_change(
    gates, monkeypatch
):
    pool = gates.add_pool("gpu", 1)
    gates.load(busy := pod("busy-1", "gpu0", cpu="4"))
    for number in range(100):
        gates.group(f"big{number}", 1, age=500 - number, spec=pool)
    for number in range(10):
        gates.group(f"tiny{number}", 2, cpu="10m")
    assert (len(gates.step()), gates.searches) == (20, 10)
    looks, look = [], gates.keeper._consider
    monkeypatch.setattr(gates.keeper, "_consider", lambda wait: looks.append(look(wait)))
    gates.load(elsewhere := pod("other-1", "n1"))
    gates.delete(elsewhere)
    assert (len(gates.step(1)), looks) == (20, [])
    gates.delete(busy)
    assert [name for name in gates.step() if "big" in name] == ["big0-0"]


def test_groups_whose_searches_fail_use_up_only_their_own_time(gates):
    pool, gates.search_seconds = gates.add_pool("gpu", 2), 0.1
    for number in range(100):
        # There is CPU enough for each kind of pod, and in all, but three pods need three nodes.
        gates.group(f"hard{number}", 2, size=3, age=9, cpu="2500m", spec=pool)
        gates.group(f"hard{number}", 1, size=3, age=9, cpu="2", spec=pool, start=2)
    for number in range(10):
        gates.group(f"tiny{number}", 1, cpu="10m")
    while len(gates.step()) < 10 and gates.searches < 110:
        pass
    assert gates.searches < 20


@pytest.mark.parametrize("topology", ["kubernetes.io/hostname", "pool"])
def test_a_group_that_shuns_itself_needs_no_search_to_lack_nodes(gates, topology):
    term = {"labelSelector": {"matchLabels": {"app": "a"}}, "topologyKey": topology}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    gates.group("a", 3, age=400, cpu="1m", spec=gates.add_pool("x", 2) | {"affinity": apart})
    assert (gates.step(), gates.searches) == ([], 0)
    assert f"2 nodes: pod anti-affinity on {topology}" in gates.events[0][1]


def test_a_large_group_is_released_in_parts(gates, monkeypatch):
    monkeypatch.setattr("kindred.scheduler.groups.controller._GATES_AT_ONCE", 2)
    gates.group("a", 5, age=5, cpu="1")
    gates.group("b", 1, cpu="1")
    assert gates.step() == ["a-0", "a-1", "b-0"]
    assert (len(gates.step()), len(gates.step())) == (5, 6)


def test_a_group_that_is_over_a_limit_is_released_whole_with_a_warning(gates):
    gates.group("a", 1, size=2, spec={"tolerations": [{"key": f"k{n}"} for n in range(101)]})
    assert gates.step() == []
    gates.group("a", 1, size=2, start=1)
    for number in range(MAX_KINDS + 1):
        gates.group("b", 1, size=MAX_KINDS + 1, start=number, cpu=f"{number + 1}m")
    assert (len(gates.step()), gates.searches) == (2 + MAX_KINDS + 1, 0)
    assert {reason for reason, _ in gates.events} == {"OverLimit"}


def test_a_refused_pod_is_tried_again_once_when_the_hold_ends(gates):
    gates.group("a", 3)
    gates.step()
    gates.load(other := pod("other-1"))
    assert gates.choose(other).outcome == "room_held"
    # An earlier Kindred refused one of these two.
    said = {"old": f"0/3 nodes are available: 3 {HELD_FOR_GROUP}.", "big": "Insufficient cpu"}
    pending = [
        {
            "metadata": {"namespace": "a", "name": name},
            "status": {"conditions": [{"message": text}]},
        }
        for name, text in said.items()
    ]
    patched = []

    def request(method, path, body=None, **_):
        if method == "PATCH":
            patched.append((path.rpartition("/")[2], *body["metadata"]["annotations"]))
        return json.dumps({"metadata": {"resourceVersion": "1"}, "items": pending}).encode()

    client = SimpleNamespace(request=request)
    retries = RetryController(gates.manager, client, gates.cache, ready=lambda: True)
    for seconds, count in ((1, 0), (19, 1), (11, 2), (5, 2)):
        gates.step(seconds)
        retries.reconcile()
        assert patched == [("old", "kindred/retry"), ("other-1", "kindred/retry")][:count]


def test_a_refusal_leaves_the_group_whole_and_holds_nothing(gates):
    gates.refusing = {"a-0"}
    gates.group("a", 3)
    assert (gates.step(), gates.state.assumed) == ([], {})
    assert gates.events[0] == ("GroupReleaseFailed", "Cannot remove the gate: forbidden")


def test_a_release_that_was_cut_short_is_finished_before_another_starts(gates):
    gates.refusing = {"a-1"}
    gates.group("a", 2, age=5)
    gates.group("b", 2)
    assert gates.step() == gates.step(60) == gates.step(1) == ["a-0"]
    gates.refusing = set()
    assert gates.step(10) == gates.step() == ["a-0", "a-1"]


def test_a_patch_that_changes_nothing_does_not_stop_other_groups(gates):
    gates.group("a", 1, age=5)
    gates.keeper.reconcile()
    gates.opened, gates.refusing = [], {"a-0"}
    gates.group("b", 1)
    assert gates.step(31) == ["b-0"]


@pytest.mark.parametrize("mistake", [{"size": "many"}, {"spec": {"schedulerName": ""}}])
def test_a_mistake_never_stops_a_pod(gates, mistake):
    gates.group("a", 1, **{"size": 5} | mistake)
    assert gates.step() == ["a-0"]
    assert gates.events[0][0] == "BadSetting"


def test_the_pods_of_another_kindred_are_left_alone(gates):
    gates.group("a", 1, spec={"schedulerName": "kindred-2"})
    assert gates.step() == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"size": "4"}, Membership("g", 4)),
        (
            {"size": " 4 ", "timeout": "1.5h", "on-timeout": "Release"},
            Membership("g", 4, 5400, True),
        ),
        ({"size": "4", "timeout": "90"}, Membership("g", 4, 90)),
        ({}, "kindred/group-size is missing"),
        *(({"size": bad}, "kindred/group-size is '") for bad in ("0", "-1", "2.5", "1e9", "")),
        *(({"size": "4", "timeout": bad}, "kindred/group-timeout") for bad in ("", "m", "1y")),
        ({"size": "4", "on-timeout": "fail"}, "kindred/group-on-timeout"),
    ],
)
def test_settings(settings, expected):
    annotations = {f"kindred/group-{key}": value for key, value in settings.items()}
    found = membership({"kindred/group": "g"}, annotations)
    assert found.mistake.startswith(expected) if isinstance(expected, str) else found == expected


@pytest.mark.parametrize(("on_timeout", "released"), [("release", 3), ("wait", 0)])
def test_a_group_times_out_although_every_search_finds_room(gates, on_timeout, released):
    gates.group("a", 3, age=61, timeout="1m", on_timeout=on_timeout)
    gates.meanwhile = lambda: gates.load(pod("other-1", "n1", cpu="4"))
    assert len(gates.step()) == released
    assert gates.events[0][0] == "GroupTimedOut"
    assert "the room that was found did not pass the last check" in gates.events[0][1]
