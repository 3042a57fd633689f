from collections import Counter

import pytest
from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.errors import KindredError
from kindred.model.node import HOSTNAME_LABEL, Taint
from kindred.model.pod import PeerRule
from kindred.model.selectors import equal_to
from kindred.placement.quotas import QuotaCap, capped
from kindred.rebalance.checks import choose_pods
from kindred.rebalance.client import Refused
from kindred.rebalance.eviction_filter import Budget
from kindred.rebalance.journal import Journal
from kindred.rebalance.limits import PER_NODE, Limits, parse_windows
from kindred.rebalance.moves import Move
from tests import builders as b
from tests.rebalance.support import MONDAY, Slow, apart, cluster, filter_for, steps_for

WEB = "shop/web0"
OF_WEB = equal_to({"app": "web0"})
AVOIDS_WEB = PeerRule("anti-affinity", HOSTNAME_LABEL, OF_WEB, ("shop",))


def results(events):
    return [each.result for each in events]


def with_web(snapshot, pods=None, spec=None, **fields):
    spec = replace(snapshot.workloads[WEB].spec, **(spec or {}))
    web = replace(snapshot.workloads[WEB], spec=spec, **fields)
    changed = {
        uid: replace(pod, **{"spec": spec, **(pods or {})})
        for uid, pod in snapshot.pods.items()
        if pod.workload == WEB
    }
    return replace(
        snapshot, workloads=snapshot.workloads | {WEB: web}, pods=snapshot.pods | changed
    )


def without_node(snapshot, name):
    return replace(snapshot, nodes={k: node for k, node in snapshot.nodes.items() if k != name})


def needed_by_another(snapshot):
    rule = PeerRule("affinity", HOSTNAME_LABEL, OF_WEB, ("shop",))
    other = b.workload("other", spec={"peer_rules": (rule,)}, pinned=True)
    pods = snapshot.pods | {pod.uid: pod for pod in b.pods(other, "n1", ready=True)}
    return replace(snapshot, workloads=snapshot.workloads | {other.key: other}, pods=pods)


OLDER = replace(apart().workloads[WEB].spec, labels=frozendict(app="web0", hash="old"))
FORBIDDEN = {
    "lacks the label": (replace(apart(), namespaces={}), {}),
    "another scheduler": (with_web(apart(), spec={"scheduler": "default-scheduler"}), {}),
    "kindred/pin": (with_web(apart(), pinned=True), {}),
    "no owner": (with_web(apart(), kind="Pod"), {}),
    "owned by a Job": (with_web(apart(), kind="Job"), {}),
    "owned by a DaemonSet": (with_web(apart(), kind="DaemonSet"), {}),
    "system-critical": (with_web(apart(), spec={"priority": 2_000_000_000}), {}),
    "that may move": (with_web(apart(), pods={"immovable": "local data"}), {}),
    "replicas are ready": (with_web(apart(), pods={"ready": False}), {}),
    "not all its replicas": (with_web(apart(), replicas=3), {}),
    "a node that is gone": (without_node(apart(), "n2"), {}),
    "rollout is unfinished": (with_web(apart(), pods={"spec": OLDER}), {}),
    "required pod affinity": (needed_by_another(apart()), {}),
    "allows none": (apart(), {"budgets": {"shop": [Budget("a", OF_WEB, 0)]}}),
    "several": (apart(), {"budgets": {"shop": [Budget("a", OF_WEB, 1), Budget("b", (), 1)]}}),
    "moved recently": (apart(), {"cooling": {WEB}}),
}


@pytest.mark.parametrize("why", FORBIDDEN)
def test_what_may_not_move_is_neither_proposed_nor_evicted(why):
    snapshot, fields = FORBIDDEN[why]
    eviction_filter, client = filter_for(snapshot, **fields), Slow(snapshot)
    assert not steps_for(snapshot, eviction_filter=eviction_filter)
    events = client.run(steps_for(apart()), eviction_filter=eviction_filter)
    assert why in events[0].why
    assert not client.evicted


def singles():
    placed = [(b.workload("web0"), "n1"), (b.workload("db", pinned=True), "n2")]
    return cluster([b.node("n1"), b.node("n2")], placed, [b.edge("web0", "db")])


def test_an_only_replica_moves_only_by_opt_in():
    assert not steps_for(singles(), eviction_filter=filter_for(singles(), surges={}))
    assert not steps_for(
        singles(), eviction_filter=filter_for(singles(), surges={WEB: "it is paused"})
    )
    assert steps_for(singles(), eviction_filter=filter_for(singles(), surges={WEB: ""}))


def test_a_surge_that_never_gets_ready_is_undone():
    client = Slow(singles())
    client.starts = False
    assert results(client.run(steps_for(singles()))) == ["not_ready"]
    assert client.undone == [WEB]


@pytest.fixture(scope="module")
def many():
    return steps_for(apart(10))


@pytest.mark.parametrize("at_once", [1, 4, 20])
def test_moves_overlap_within_the_caps(many, at_once):
    client = Slow(apart(10))
    client.start_seconds = 10
    assert results(client.run(many, limits=Limits(at_once=at_once))) == ["moved"] * 20
    assert [len(pods) for pods in client.peaks[:2]] == [1, 1]
    assert max(map(len, client.peaks)) == min(at_once, 2 * PER_NODE)
    for pods in client.peaks:
        assert len({pod.workload for pod in pods}) == len(pods)
        assert max(Counter(pod.node for pod in pods).values()) <= PER_NODE
    assert not client.slots


def test_the_hourly_cap_and_the_cooldown_run_out(many):
    client = Slow(apart(10))
    client.run(many, hourly=5)
    assert len(client.evicted) == client.journal.moves_this_hour() == 5
    assert client.journal.cooling() >= {pod.workload for pod in client.evicted}
    client.pause(601)
    assert (client.journal.cooling(), client.journal.moves_this_hour()) == (set(), 5)
    client.pause(3000)
    assert client.journal.moves_this_hour() == 0


@pytest.mark.parametrize(
    ("fault", "result"), [({"starts": False}, "not_ready"), ({"detour": "n1"}, "elsewhere")]
)
def test_a_bad_replacement_stops_the_round_for_ever_longer(many, fault, result):
    client = Slow(apart(10))
    vars(client).update(fault)
    assert results(client.run(many)) == [result]
    assert (len(client.evicted), client.slots, client.journal.paused_for()) == (1, {}, 600)
    client.pause(601)
    client.journal.back_off(600)
    assert client.journal.paused_for() == 1200


def test_a_good_round_ends_the_doubling():
    client = Slow(apart())
    client.journal.back_off(600)
    client.pause(601)
    assert results(client.run(steps_for(apart()))) == ["moved"] * 2
    for pause in (600, 1200):
        client.pause(601)
        client.journal.back_off(600)
        assert client.journal.paused_for() == pause


@pytest.mark.parametrize("change", ["scaled down", "deleted"])
def test_a_workload_that_shrinks_during_its_move_is_no_failure(change):
    client = Slow(apart())
    ledger = client.ledger

    def evict_and_shrink(pod):
        ledger.remove_pod(pod.uid)
        if change == "deleted":
            ledger.remove_workload(WEB)
        else:
            ledger.put_workload(replace(ledger.workloads[WEB], replicas=1))

    client.evict = evict_and_shrink
    [event] = client.run(steps_for(apart())[:1])
    assert (event.result, change in event.why) == ("skipped", True)
    assert (client.slots, client.journal.paused_for()) == ({}, 0)
    assert client.now() < MONDAY + Limits().timeout


def test_a_replacement_that_a_quota_bars_stops_the_round(many):
    client = Slow(apart(10))
    ledger = client.ledger

    def evict_for_good(pod):
        ledger.remove_pod(pod.uid)
        ledger.put_workload(capped(ledger.workloads[pod.workload], QuotaCap(1, "no room")))

    client.evict = evict_for_good
    assert results(client.run(many)) == ["not_ready"]
    assert client.journal.paused_for() == 600


def test_replacements_that_stop_coming_in_mid_round_cost_one_pod(many):
    client = Slow(apart(10))
    evict, lost = client.evict, []

    def evict_until_it_breaks(pod):
        if len(client.evicted) < 6:
            return evict(pod)
        lost.append(pod)
        return client.ledger.remove_pod(pod.uid)

    client.evict = evict_until_it_breaks
    assert sorted(results(client.run(many))) == ["moved"] * 6 + ["not_ready"]
    assert len(lost) == 1


def test_a_move_is_stored_before_it_starts_or_does_not_start(many):
    client, stored = Slow(apart(10)), []

    def store(pending):
        if len(stored) == 2:
            raise KindredError("forbidden")
        stored.append((len(client.evicted), [key.split(":")[1] for key in sorted(pending)]))

    client.journal = Journal(client.marks, cooldown=600, store=store)
    client.run(many)
    assert stored == [(done, ["move", "node", "workload"]) for done in (0, 1)]
    assert len(client.evicted) == 2
    assert "could not be recorded" in client.evictor.halted


def test_a_refused_eviction_is_skipped_and_the_rest_go_on():
    client = Slow(apart(2))
    evict = client.evict

    def refuse_one(pod, **how):
        if pod.workload == WEB:
            raise Refused("429", passing=True)
        evict(pod, **how)

    client.evict = refuse_one
    events = client.run(steps_for(apart(2)))
    assert {(n.move.workload, n.result) for n in events} == {
        (WEB, "skipped"),
        ("shop/web1", "moved"),
    }
    assert (client.slots, client.journal.paused_for()) == ({}, 0)


@pytest.mark.parametrize("change", ["cordon", "room", "port", "anti-affinity", "pin"])
def test_it_checks_again_once_the_slot_is_held(change):
    port = {"host_ports": ("TCP/80",)}
    client = Slow(with_web(apart(), spec=port))
    ledger, hold = client.ledger, client.hold

    def hold_and_change(pod, node, seconds):
        hold(pod, node, seconds)
        if change == "cordon":
            ledger.put_node(b.node(node, taints=(Taint("node.kubernetes.io/unschedulable"),)))
        elif change == "room":
            ledger.put_pod(*b.pods(b.workload(f"hog-{node}", cpu=3850), node))
        elif change in ("port", "anti-affinity"):
            spec = port if change == "port" else {"peer_rules": (AVOIDS_WEB,)}
            ledger.put_pod(*b.pods(b.workload(f"new-{node}", spec=spec), node))
        else:
            ledger.put_workload(replace(ledger.workloads[WEB], pinned=True))

    client.hold = hold_and_change
    assert set(results(client.run(steps_for(apart())))) == {"skipped"}
    assert (client.evicted, client.slots) == ([], {})


def test_checking_a_move_changes_nothing_and_its_own_slot_is_not_in_its_way():
    snapshot = with_web(apart(), spec={"peer_rules": (AVOIDS_WEB,), "host_ports": ("TCP/80",)})
    ledger, batch = Slow(snapshot).ledger, (Move(WEB, "n1", "n3"),)
    mover = ledger.pods["uid-web0-0"]
    ledger.put_pod(replace(mover, uid=mover.placeholder_uid, node="n3", terminating=True))
    ledger.put_pod = ledger.remove_pod = None
    assert choose_pods(ledger, filter_for(snapshot), batch, MONDAY) == [mover]


def test_it_does_not_chase_a_partner_that_has_left():
    client = Slow(apart())
    client.ledger.place(client.ledger.pods["uid-db0-0"], "n1")
    events = client.run(steps_for(apart()))
    assert next(n.result for n in events if n.move.target == "n3") == "skipped"


def test_only_the_leader_evicts_and_only_in_a_window():
    client, steps = Slow(apart()), steps_for(apart())
    client.run(steps, leads=lambda: False)
    client.run(steps, limits=Limits(windows=parse_windows("Tue 00:00-24:00")))
    assert (client.evicted, client.evictor.halted) == ([], "the time window is closed")
    client.run(steps, limits=Limits(windows=parse_windows("Sun 22:00-06:00")))
    assert len(client.evicted) == 2


@pytest.mark.parametrize(
    ("text", "open_at", "closed_at"),
    [
        ("09:00-17:00", [9, 16.9, 6 * 24 + 9], [8.9, 17]),
        ("mon-fri  22:00-06:00", [22, 24 + 5, 5 * 24 + 5], [5, 5 * 24 + 22]),
        ("Sat-Mon 0:00-24:00, Wed 1:00-2:00 utc", [0, 23.9, 49, 5 * 24], [24, 48]),
        ("09:00-10:00 Asia/Tokyo", [0.5], [9.5]),
    ],
)
def test_windows(text, open_at, closed_at):
    limits = Limits(windows=parse_windows(text))
    assert all(limits.is_open(MONDAY + 3600 * hour) for hour in open_at)
    assert not any(limits.is_open(MONDAY + 3600 * hour) for hour in closed_at)


@pytest.mark.parametrize(
    "text",
    ["night", "9-17", "25:00-26:00", "9:00-9:00", "1:00-2:00,", "1:00-2:00 Mars/X", "1:00-2:00 /"],
)
def test_a_bad_window_is_refused(text):
    with pytest.raises(ValueError, match="expected"):
        parse_windows(text)
