"""A cluster in memory, on a clock that only waiting moves."""

from frozendict import frozendict
from msgspec.structs import replace

from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.rebalance.client import DryRunClient
from kindred.rebalance.eviction_filter import OPT_IN, EvictionFilter, marked
from kindred.rebalance.evictor import Evictor
from kindred.rebalance.journal import Journal
from kindred.rebalance.limits import Limits
from kindred.rebalance.proposal import propose
from kindred.scheduler.replication.cooldowns import Cooldowns
from tests import builders as b

# A Monday, at midnight UTC.
MONDAY = 1_767_571_200.0


def cluster(nodes, placed, edges=(), **fields):
    """`placed` pairs each workload with its pods' nodes."""
    pods = [pod for owner, where in placed for pod in b.pods(owner, *where.split(), ready=True)]
    fields.setdefault("namespaces", {"shop": frozendict({OPT_IN: "enabled"})})
    return b.snapshot(nodes, [owner for owner, _ in placed], pods, edges, **fields)


def apart(pairs=1):
    """Each `web` calls a pinned `db` on two other nodes."""
    placed, edges = [], []
    for i in range(pairs):
        placed += [(b.workload(f"web{i}", 2), "n1 n2")]
        placed += [(b.workload(f"db{i}", 2, pinned=True), "n3 n4")]
        edges.append(b.edge(f"web{i}", f"db{i}"))
    return cluster([b.node(f"n{i}") for i in range(1, 5)], placed, edges)


def filter_for(snapshot, **fields):
    fields.setdefault("surges", dict.fromkeys(snapshot.workloads, ""))
    return EvictionFilter(scheduler="kindred", **fields)


def steps_for(snapshot, *, policy=None, limits=None, eviction_filter=None, most=1000, **more):
    policy, eviction_filter = policy or Policy(), eviction_filter or filter_for(snapshot)
    problem = marked(snapshot, Ledger(snapshot, policy), eviction_filter)
    return propose(problem, policy, eviction_filter, limits or Limits(), most=most, **more)


class Slow(DryRunClient):
    """An evicted pod takes a second to go, and its replacement another to be Ready."""

    def __init__(self, snapshot, policy=None):
        super().__init__(Ledger(snapshot, policy or Policy()), MONDAY)
        self.snapshot, self.marks = snapshot, Cooldowns(clock=self.now)
        self.journal = Journal(self.marks, cooldown=600)
        self.evicted, self.under_way, self.peaks, self.undone = [], {}, [], []
        # For tests to set: where replacements go instead, and whether they ever start.
        self.detour, self.starts, self.start_seconds = None, True, 1

    def evict(self, pod, *, only_ask=False):
        if not only_ask:
            self.evicted.append(pod)
            self.ledger.put_pod(replace(pod, terminating=True))
            self.under_way[pod] = self.now(), self.detour or self.slots[pod.uid]
            self.peaks.append(list(self.under_way))

    def undo_surge(self, pod):
        self.undone.append(pod.workload)

    def pause(self, seconds):
        super().pause(max(seconds, 0.5))
        for pod, (since, node) in list(self.under_way.items()):
            ready = self.starts and self.now() >= since + 1 + self.start_seconds
            if self.now() >= since + 1:
                self.ledger.remove_pod(pod.uid)
                self.ledger.put_pod(replace(pod, uid=pod.uid + "+", node=node, ready=ready))
            if ready:
                del self.under_way[pod]
        table = self.ledger.table
        assert (table.requested <= table.capacity)[table.present].all()

    def run(self, steps, *, limits=None, eviction_filter=None, hourly=1000, **hooks):
        eviction_filter = eviction_filter or filter_for(self.snapshot)
        self.evictor = Evictor(
            self, eviction_filter, limits or Limits(), self.journal, hourly=hourly, **hooks
        )
        before = Ledger(self.snapshot, self.ledger.policy).placement()
        return [event for event in self.evictor.run(steps, before) if event.result != "started"]

    def after(self):
        return replace(self.snapshot, pods=dict(self.ledger.pods))
