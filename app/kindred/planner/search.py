"""Kindred's own strategy: look ahead, and place all waiting replicas together."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from frozendict import frozendict

from kindred.model.node import Node
from kindred.model.plan import Plan
from kindred.model.pod import PodSpec
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload
from kindred.planner.cooling import enough_steps, solve
from kindred.planner.matching import fewest_moves
from kindred.planner.pace import Pace
from kindred.planner.pieces import pieces, rows_for, trim
from kindred.planner.problem import Problem
from kindred.planner.steering import Steering
from kindred.planner.task import Board, Effort, Task


def search(task: Task, effort: Effort) -> Plan:
    """Never worse than `task.previous` repaired, or than leaving running pods where they are.

    The plan's `steps` is zero if steps were skipped, for then no count repeats it.
    """
    with ThreadPoolExecutor(effort.workers) if effort.workers > 1 else nullcontext() as pool:
        pace = Pace(effort, pool)
        board = Board(task)
        trim(board)
        hint = task.previous.placement if task.previous else board.before
        steering = task.steering or Steering()
        # A previous plan must also beat leaving running pods, or steered ones, at home.
        has_homes = steering.homes or (task.move_running and task.previous)
        hints = [hint, {**hint, **board.homes}] if has_homes else [hint]
        pods = sum(demand.replicas for demand in board.demands.values())
        pace.limit(enough_steps(pods))
        for number, keys in enumerate(pieces(board)):
            if not len(rows := rows_for(board, keys, hints)):
                continue
            problem = Problem(board, keys, rows)
            share, seed = len(problem.state.order) / pods, (effort.seed % (1 << 64), number)
            starts, least = [problem.nodes_in(each) for each in hints], steering.least_gain * share
            best = solve(problem.state, starts, pace, share=share, seed=seed, least_gain=least)
            for key, counts in problem.placed(best).items():
                for node, count in counts.items():
                    board.place(key, node, count)
    if any(demand.running for demand in board.demands.values()):
        found, board = board.ledger.placement(), Board(task)
        board.follow(Plan(fewest_moves(board, found)))
    return board.plan(steps=0 if pace.skipped else pace.steps)


def warm_up() -> None:
    """Compiles the search, or loads it from the cache."""
    nodes = {"node": Node("node", frozendict())}
    workloads = {"default/pod": Workload("default/pod", 1, PodSpec())}
    search(Task(snapshot=Snapshot(nodes, workloads)), Effort(steps=1))
