"""Before: the pods that run, and where the default scheduler would put those that do not yet."""

from random import Random
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from kindred.model.plan import Placement, Plan
from kindred.model.pod import Pod, PodSpec
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags
from kindred.placement.policy import Policy
from kindred.planner.reference.common import by_priority, place_each
from kindred.planner.task import Board, Effort, Task
from kindred.simulator.cluster import SimulatedCluster
from kindred.simulator.default_scheduler import DefaultScheduler

# The running pods, a model of the default scheduler, or some of each.
BaselineKind: TypeAlias = Literal["running", "modelled", "mixed"]


class Baseline(NamedTuple):
    snapshot: Snapshot
    # Its policy manages no routing.
    ledger: Ledger
    plan: Plan
    running: Placement
    kind: BaselineKind


def baseline_of(snapshot: Snapshot, policy: Policy, seed: int) -> Baseline:
    task = Task(snapshot=snapshot, policy=replace(policy, manage_routing=False))
    board = by_default_scheduler(task, seed)
    running = {key: held for key, held in board.before.items() if board.ledger.is_tenant(key)}
    plan = board.plan()
    modelled = any(plan.placement.get(key, {}) != running.get(key, {}) for key in board.demands)
    kind: BaselineKind = "modelled" if not running else "mixed" if modelled else "running"
    return Baseline(snapshot, board.ledger, plan, running, kind)


def by_default_scheduler(task: Task, seed: int) -> Board:
    board = Board(replace(task, node_only=False))
    simulated = SimulatedCluster(board.ledger)
    scheduler = DefaultScheduler(simulated, Random(seed))
    effort = Effort(seed=seed)

    def choose(ledger: Ledger, key: str, spec: PodSpec, rows: Flags) -> int:
        row = scheduler.choose(Pod("", "", key, spec), rows)
        simulated.assume(spec, ledger.table.names[row], 1)
        return row

    by_priority(board, effort, lambda keys: place_each(board, effort, choose, keys, spread=False))
    return board
