"""Where the default scheduler would put the pods that do not run yet."""

from random import Random

from msgspec.structs import replace

from kindred.model.pod import Pod, PodSpec
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags
from kindred.planner.reference.common import by_priority, place_each
from kindred.planner.task import Board, Effort, Task
from kindred.simulator.default_scheduler import DefaultScheduler
from kindred.simulator.world import World


def by_default_scheduler(task: Task, seed: int) -> Board:
    board = Board(replace(task, node_only=False))
    world = World(board.ledger)
    scheduler = DefaultScheduler(world, Random(seed))
    effort = Effort(seed=seed)

    def choose(ledger: Ledger, key: str, spec: PodSpec, rows: Flags) -> int:
        row = scheduler.choose(Pod("", "", key, spec), rows)
        world.assume(spec, ledger.table.names[row], 1)
        return row

    by_priority(board, effort, lambda keys: place_each(board, effort, choose, keys, spread=False))
    return board
