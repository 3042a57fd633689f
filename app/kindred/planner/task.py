"""What every strategy is given, and the steps that they share."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.plan import Placement, Plan
from kindred.model.pod import Pod, PodSpec
from kindred.model.snapshot import Snapshot
from kindred.model.workload import is_current
from kindred.placement import node_only
from kindred.placement.claims import assume_nominated, behind_gates, forbid_preempting
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.objective import evaluate
from kindred.placement.policy import Policy
from kindred.placement.quotas import within_quotas
from kindred.placement.spread import on_spot
from kindred.planner.steering import Steering

# More replicas than Kubernetes supports pods cannot be meant, and are reported as unplaced.
MAX_REPLICAS = 150_000


class Task(Struct, frozen=True, kw_only=True):
    snapshot: Snapshot
    policy: Policy = Policy()
    # Only these schedulers' workloads are planned. None means all.
    schedulers: Collection[str] | None = None
    # Whether running pods may move, at the price of a move. Pinned and immovable ones never do.
    move_running: bool = False
    # A plan to repair and improve, in place of a fresh start.
    previous: Plan | None = None
    # Workloads that keep their slots of `previous` without a search, while those have room.
    kept: Collection[str] = ()
    # If the snapshot is an excerpt, all that it leaves out.
    rest: Ledger | None = None
    # Whether node-only Services are a hard rule. The default scheduler knows nothing of them.
    node_only: bool = True
    # Only Kindred's own search follows it.
    steering: Steering | None = None


class Effort(Struct, frozen=True, kw_only=True):
    """How long a search may run. It ends sooner on a problem too small to need it."""

    seed: int = 0
    # With `steps`, the plan depends on the task and the seed alone. Otherwise the search takes
    # `seconds` on `clock`.
    steps: int | None = None
    seconds: float = 1.0
    clock: Callable[[], float] | None = None
    # Threads to use. It changes the speed, not the result of a given number of steps.
    workers: int = 1
    # Asked every few milliseconds, on any thread; True ends the search with the best so far.
    stop: Callable[[], bool] | None = None
    # Told the share of the work that is done.
    progress: Callable[[float], None] | None = None

    def stopped(self) -> bool:
        return self.stop is not None and self.stop()


Strategy: TypeAlias = Callable[[Task, Effort], Plan]


class Demand(NamedTuple):
    """Interchangeable replicas that need a node."""

    spec: PodSpec
    replicas: int
    # Where those that are running are now, by node.
    running: dict[str, int]


class Board:
    """A ledger of the pods that stay put, and the replicas to be placed around them.

    A strategy calls `place` for each replica it finds room for, and then `plan`.
    """

    def __init__(self, task: Task) -> None:
        self.ledger = ledger = Ledger(within_quotas(task.snapshot), task.policy, task.rest)
        self.before: Placement = ledger.placement()
        self.steering = task.steering
        # The nodes on which a replica is spared the price of a move.
        self.homes = task.steering.homes if task.steering else self.before
        self.demands: dict[str, Demand] = {}
        self._waiting: dict[str, Iterator[Pod]] = {}
        ours = [
            key
            for key, workload in sorted(ledger.workloads.items())
            if task.schedulers is None or workload.spec.scheduler in task.schedulers
            if ledger.is_tenant(key)
        ]
        assume_nominated(ledger)
        if task.move_running:
            forbid_preempting(ledger, ours)
            ledger.ran_on_spot = {key for key in ours if on_spot(ledger, key) == ledger.size(key)}
            if task.node_only:
                node_only.pin(ledger)
        for key in ours:
            self._lift(key, task.move_running and not ledger.workloads[key].pinned)
        if task.node_only and ledger.node_only:
            self._serve_callers()
        for key in task.kept:
            if task.previous and key in self.demands:
                self._keep(key, task.previous.placement.get(key, {}))

    def place(self, key: str, node: str, count: int = 1) -> None:
        spec = self.demands[key].spec
        for _ in range(count):
            self.ledger.put_pod(replace(next(self._waiting[key]), node=node, spec=spec))

    def follow(self, plan: Plan) -> None:
        """Places the replicas as a plan for the same task says."""
        for key in self.demands:
            staying = self.ledger.placement_of(key)
            for node, count in plan.placement.get(key, {}).items():
                self.place(key, node, count - staying.get(node, 0))

    def plan(self, *, steps: int = 0) -> Plan:
        ledger = self.ledger
        placement = {key: dict(sorted(c.items())) for key, c in sorted(ledger.placement().items())}
        missing = {
            key: ledger.size(key) - sum(placement.get(key, {}).values()) - behind_gates(ledger, key)
            for key in self.demands
        }
        return Plan(
            placement=placement,
            unplaced={key: count for key, count in missing.items() if count},
            cost=evaluate(ledger, before=self.before).total,
            steps=steps,
        )

    def _serve_callers(self) -> None:
        """Ties callers to their node-only Services, and gives new endpoints to those cut off."""
        ledger = self.ledger
        for key, links in node_only.binding_links(ledger, self.demands).items():
            demand = self.demands[key]
            self.demands[key] = demand._replace(
                spec=node_only.with_rules(ledger, demand.spec, links)
            )
        for key in sorted(ledger.node_only.keys() & self.demands.keys()):
            spec, left, running = self.demands[key]
            while left > sum(running.values()):
                if not (rows := node_only.cut_off(ledger, key) & feasible(ledger, spec)).any():
                    break
                # Not by the objective, so that a plan can be followed under another policy.
                zone_of, _ = ledger.table.zones
                held = Counter(zone_of[row] for row in ledger.counts.get(key, ()))
                row = min(rows.nonzero()[0], key=lambda row: held[zone_of[row]])
                self.place(key, ledger.table.names[row])
                left -= 1
            self.demands[key] = Demand(spec, left, running)
            if not left:
                del self.demands[key]

    def _keep(self, key: str, planned: Mapping[str, int]) -> None:
        table, staying, demand = self.ledger.table, self.ledger.placement_of(key), self.demands[key]
        slots = {name: n - staying.get(name, 0) for name, n in planned.items()}
        slots = {name: count for name, count in slots.items() if count > 0}
        if sum(slots.values()) != demand.replicas or sum(planned.values()) != self.ledger.size(key):
            return
        rows = feasible(self.ledger, demand.spec)
        for name, count in slots.items():
            row = table.rows.get(name)
            if row is None or not rows[row] or not table.fits(row, demand.spec, count):
                return
        for name, count in slots.items():
            self.place(key, name, count)
        del self.demands[key]

    def _lift(self, key: str, move_running: bool) -> None:
        ledger = self.ledger
        workload = ledger.workloads[key]
        pods = [pod for pod in ledger.members.get(key, {}).values() if is_current(pod, workload)]
        waiting = [pod for pod in pods if not (pod.node or pod.gated)]
        to_come = min(ledger.size(key), MAX_REPLICAS) - len(pods)
        if to_come > 0 and behind_gates(ledger, key):
            to_come = 0
        spec = workload.spec
        if waiting and to_come <= 0 and all(pod.spec == waiting[0].spec for pod in waiting):
            spec = waiting[0].spec
        running: dict[str, int] = {}
        for pod in pods if move_running else ():
            # One that differs from its siblings, by a volume or its size, is no mere count.
            if pod.node and not pod.immovable and _interchangeable(pod.spec, spec):
                running[pod.node] = running.get(pod.node, 0) + 1
                ledger.place(pod, "")
                waiting.append(pod)
        if count := len(waiting) + max(to_come, 0):
            self.demands[key] = Demand(spec, count, running)
            self._waiting[key] = _replicas(key, spec, waiting, to_come)


def _interchangeable(one: PodSpec, other: PodSpec) -> bool:
    return one is other or replace(one, labels=other.labels) == other


def _replicas(key: str, spec: PodSpec, existing: list[Pod], to_come: int) -> Iterator[Pod]:
    yield from existing
    for number in range(to_come):
        yield Pod(uid=f"{key}#{number}", name=f"{key}#{number}", workload=key, spec=spec)
