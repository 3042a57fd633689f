"""What the plan wants, and how far the cluster has moved on since it was made."""

from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from kindred.model.graph import Notice
from kindred.model.plan import Plan
from kindred.model.pod import Pod
from kindred.model.workload import Workload, is_current
from kindred.placement.claims import behind_gates
from kindred.placement.decision import free_slots, overfilled
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener
from kindred.scheduler.planning.batcher import Batcher
from kindred.scheduler.planning.target import Target

# Past either, something changes all the time, and one change has little bearing on the next.
LARGE_PODS, LARGE_NODES = 5000, 250


class Version(Struct, frozen=True):
    """Counters of change. A plan is as fresh as the version of its snapshot."""

    # What there is to place, or where it could go: worth a short wait for a new plan.
    demand: int = 0
    # Pods that came or went against the plan: worth a repair when there is time.
    drift: int = 0


class PlanState(CacheListener):
    """It changes in step with the cache, inside `read`, so its methods are atomic too."""

    def __init__(self, cache: SchedulerCache) -> None:
        self._cache = cache
        with cache.read() as self._state:
            cache.subscribe(self)
        # These are replaced whole, so any thread may read them.
        self.plan, self.version = Plan(), Version()
        self.batcher, self.target = Batcher(cache.clock), Target(cache)
        # Whether the plan is another Kindred's, and has yet to be repaired.
        self._inherited = False
        self._waiting: dict[str, int] = {}
        # Workloads whose number in `_waiting` may be out of date.
        self._touched: set[str] = set()
        # Workloads whose slots are only where their pods used to run, and since which demand.
        self._void: dict[str, int] = {}
        # Workloads that have changed in a way that the plan has not seen, and at which demand.
        self._unseen: dict[str, int] = {}
        # Workloads whose first pods have yet to be placed.
        self._new: set[str] = set()

    @property
    def is_large(self) -> bool:
        state = self._state
        return len(state.ledger.pods) > LARGE_PODS or len(state.index.nodes) > LARGE_NODES

    def has_changed(self, key: str) -> bool:
        """Whether the workload has, since the plan was made."""
        return key in self._unseen

    def is_arriving(self, key: str) -> bool:
        """Whether an apply that may bear on the workload is still going on."""
        return self.batcher.includes(key) if self.is_large else self.batcher.is_open()

    def is_quiet(self) -> bool:
        """On a large cluster, one apply does not hold up the plan for everything else."""
        with self._cache.read():
            others = self.is_large and not all(map(self.batcher.includes, self._unseen))
            return others or not self.batcher.is_open()

    def lacks_slot(self, key: str) -> bool:
        """Whether the workload has changed, and its next pod has no slot that it can trust."""
        with self._cache.read() as state:
            return key in self._unseen and (
                self._inherited or not free_slots(state.ledger, key, self.plan_for(key))
            )

    def expecting(self) -> list[str]:
        """The newcomers that name a partner which is not there yet."""
        with self._cache.read():
            return sorted(self._new & self.target.incomplete)

    def follows_target(self, key: str) -> bool:
        """Whether the workload's next pod can take a slot of the target at once."""
        with self._cache.read() as state:
            if not self.target.is_settled(key):
                return False
            table, spec = state.ledger.table, state.ledger.workloads[key].spec
            slots = free_slots(state.ledger, key, Plan(self.target.placement))
            rows = (table.rows[name] for name in slots)
            return any(table.fits(row, spec) and table.allowed(spec)[row] for row in rows)

    def rolls_alone(self, key: str) -> bool:
        """Whether it has been released, and has no partners, so that a plan would add little."""
        with self._cache.read() as state:
            workload, alone = state.ledger.workloads.get(key), key not in state.ledger.edges_of
            return bool(workload and workload.outdated and alone and not self.batcher.is_open())

    def waiting(self) -> dict[str, int]:
        """How many replicas of each of our workloads have no node yet."""
        with self._cache.read() as state:
            ledger = state.ledger
            for key in self._touched:
                missing = ledger.size(key) - sum(ledger.counts.get(key, {}).values())
                missing -= behind_gates(ledger, key) if missing > 0 else 0
                if missing > 0 and self._is_ours(key) and ledger.is_tenant(key):
                    self._waiting[key] = missing
                else:
                    self._waiting.pop(key, None)
                    self._new.discard(key)
            self._touched.clear()
            return dict(self._waiting)

    def plan_for(self, key: str) -> Plan:
        """As much of the plan as still holds for one workload."""
        with self._cache.read():
            if self.follows_target(key):
                plan = Plan(self.target.placement)
            elif key in self._void or key not in self.plan.placement:
                return Plan()
            else:
                plan = self.plan
            if off_plan := self._off_plan(key, plan):
                # More slots than replicas, so `decide` checks each against the spread rule.
                return Plan({key: {**plan.placement[key], **off_plan}}, plan.unplaced)
            return plan

    def publish(
        self, plan: Plan, version: Version, *, placed_meanwhile: Iterable[str] = ()
    ) -> None:
        """Follows a plan from now on, whose snapshot was taken at `version`.

        Workloads that were `placed_meanwhile` followed the last plan, so may be off this one.
        """
        with self._cache.read():
            self.plan, self._inherited = plan, False
            self._void = {key: at for key, at in self._void.items() if at > version.demand}
            self._unseen = {key: at for key, at in self._unseen.items() if at > version.demand}
            for key in placed_meanwhile:
                if self._off_plan(key, plan):
                    self._departed(key)

    def inherit(self, plan: Plan) -> None:
        """It was made from another cache, so it is repaired before any pod follows it."""
        with self._cache.read():
            self.publish(plan, self.version)
            self._inherited = True
            self.outdate()

    def outdate(self) -> None:
        """Asks for a new plan for everything that waits."""
        with self._cache.read():
            self._demand(self.waiting())
            self.target.outdate()

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        key = new.workload if new else old.workload if old else ""
        ours = self._is_ours(key)
        if _claim(old) != _claim(new):
            self._touched.add(key)
            self._demand([key]) if ours else self._drift()
        if old and new and _standing(old) == _standing(new):
            return
        if ours:
            self._touched.add(key)
        if old and old.workload != key:
            self._touched.add(old.workload)
            self._demand([key, old.workload]) if ours else self._drift()
        workload = self._state.ledger.workloads.get(key)
        left = old and old.node and is_current(old, workload) and (not new or new.terminating)
        off_slot = new and new.node and not self._on_slot(new)
        if left or (new and off_slot and is_current(new, workload)):
            self._departed(key)
        elif off_slot or (old and old.node):
            self._drift()
        if ours and (left or resized):
            self._demand([key])
            if left:
                self._void[key] = self.version.demand

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if old and not new:
            # A standby publishes no plan, which would drop these.
            self.batcher.remove(old.key)
            self._touched.discard(old.key)
            self._new.discard(old.key)
            for by_workload in (self._waiting, self._void, self._unseen):
                by_workload.pop(old.key, None)
        scheduler = self._cache.scheduler
        if not (ours := [one for one in (old, new) if one and one.spec.scheduler == scheduler]):
            return
        self._demand([ours[0].key])
        if new is None:
            return
        self._touched.add(new.key)
        if old is None or old.spec.scheduler != scheduler:
            self.batcher.add(new.key)
            self._new.add(new.key)
        # A new workload must not inherit the slots of an earlier one with its name.
        if old is None or new.outdated - old.outdated:
            self._void[new.key] = self.version.demand

    def quota_resized(self, keys: Collection[str]) -> None:
        self._touched.update(keys)
        self._demand(keys) if any(map(self._is_ours, keys)) else self._drift()

    def nodes_changed(self) -> None:
        self._demand(())

    def namespaces_changed(self) -> None:
        self._drift()

    def graph_outdated(self) -> None:
        self.batcher.extend()

    def graph_rebuilt(self, keys: Collection[str] | None, notices: Sequence[Notice]) -> None:
        if keys is not None:
            self._demand(keys)
        self.batcher.note_missing(n.workload for n in notices if n.reason == "UnknownDependency")

    def resynced(self) -> None:
        self._touched.update(self._state.ledger.workloads, self._waiting)
        self.outdate()

    def _departed(self, key: str) -> None:
        """A replica is not where the plan has it. Partners that still wait, wait for the repair."""
        edges = self._state.ledger.edges_of.get(key, ()) if self._waiting else ()
        partners = {e.partner_of(key) for e in edges} & self._waiting.keys()
        self._demand({key, *partners}) if partners else self._drift()

    def _demand(self, keys: Iterable[str]) -> None:
        self.version = Version(self.version.demand + 1, self.version.drift)
        self._unseen |= dict.fromkeys(filter(self._is_ours, keys), self.version.demand)

    def _drift(self) -> None:
        self.version = Version(self.version.demand, self.version.drift + 1)

    def _is_ours(self, key: str) -> bool:
        workload = self._state.ledger.workloads.get(key)
        return workload is not None and workload.spec.scheduler == self._cache.scheduler

    def _off_plan(self, key: str, plan: Plan) -> dict[str, int]:
        return overfilled(self._state.ledger, key, plan.placement.get(key, {}))

    def _on_slot(self, pod: Pod) -> bool:
        ledger = self._state.ledger
        there = ledger.counts.get(pod.workload, {}).get(ledger.table.rows[pod.node], 0)
        return 0 < there <= self.plan.placement.get(pod.workload, {}).get(pod.node, 0)


def _claim(pod: Pod | None) -> object:
    """What decides whether, and where, a plan keeps room for a pod with no node."""
    return (pod.gated, pod.nominated_node) if pod and not pod.node else (False, "")


def _standing(pod: Pod) -> object:
    return pod.node, pod.workload, pod.terminating, pod.revision, pod.spec.requests
