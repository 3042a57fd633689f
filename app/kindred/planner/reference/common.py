"""The rules and the order of work that every reference strategy keeps."""

import random
from collections.abc import Callable
from itertools import groupby

import numpy as np

from kindred.model.plan import Plan
from kindred.model.pod import PodSpec
from kindred.model.resources import CPU, MEMORY
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags, Floats, Ints
from kindred.placement.spread import spread_caps
from kindred.planner.matching import fewest_moves
from kindred.planner.task import Board, Effort, Task

# Chooses one of the rows, of which there is at least one, for a pending replica of a workload.
Step = Callable[[Ledger, str, PodSpec, Flags], int]


def breaches(ledger: Ledger, key: str, more: int = 1) -> Ints:
    """For each row, whether so many more replicas break the spread rule: by node, plus by zone."""
    counts = ledger.counts.get(key, {})
    caps = spread_caps(ledger, key)
    by_row = np.zeros(len(ledger.table), np.int64)
    if sum(counts.values()) + more <= caps.node:
        return by_row
    by_row[list(counts)] = list(counts.values())
    broken = (by_row + more > caps.node).astype(np.int64)
    zone_of, zones = ledger.table.zones
    if len(zones) > 1:
        broken += np.bincount(zone_of, by_row)[zone_of] + more > caps.zone
    return broken


def keep_spread(ledger: Ledger, key: str, rows: Flags) -> Flags:
    """Those of the rows that keep the spread rule or, if none does, that break it least."""
    if sum(ledger.counts.get(key, {}).values()) < spread_caps(ledger, key).node:
        return rows
    broken = breaches(ledger, key)
    kept: Flags = rows & (broken == 0)
    return kept if np.count_nonzero(kept) else rows & (broken == broken.min(where=rows, initial=2))


def open_rows(ledger: Ledger, key: str, spec: PodSpec) -> Flags:
    return keep_spread(ledger, key, feasible(ledger, spec))


def size_of(spec: PodSpec) -> Floats:
    return np.array([spec.requests.get(CPU, 0), spec.requests.get(MEMORY, 0)], np.float64)


def allocated(ledger: Ledger, added: Floats) -> Floats:
    """The shares of each node's CPU and memory that are requested, with so much more."""
    table = ledger.table
    capacity = table.derived("divisor", lambda: np.maximum(table.capacity[:, :2], 1))
    shares: Floats = (table.requested[:, :2] + added) / capacity
    return shares


def load_with(ledger: Ledger, key: str, spec: PodSpec) -> Floats:
    """Each node's load by class with one more replica: measured if known, otherwise requested."""
    table = ledger.table
    if ledger.load.nodes:
        return table.utilization + ledger.use_of(key, spec) * table.utilization_per_unit
    load = np.zeros(table.utilization.shape)
    load[:, :2] = allocated(ledger, size_of(spec))
    return load


def least(rows: Flags, *scores: Floats) -> int:
    """The row with the lowest first score. Later scores, and then the row's number, break ties."""
    (found,) = rows.nonzero()
    for score in scores:
        if len(found) > 1:
            values = score[found]
            found = found[values <= values[values.argmin()] + 1e-12]
    return int(found[0])


def by_priority(board: Board, effort: Effort, place: Callable[[list[str]], list[str]]) -> None:
    """Hands `place` the replicas that have no node yet, one priority at a time, shuffled.

    It returns those it found no room for. They are offered again while anything changes, since
    a required affinity or spread constraint may have been waiting for another pod.
    """
    shuffle = random.Random(effort.seed).shuffle

    def rank(key: str) -> int:
        return -board.demands[key].spec.priority

    left: list[str] = []
    for _, keys in groupby(sorted(board.demands, key=rank), rank):
        batch = [key for key in keys for _ in range(board.demands[key].replicas)]
        shuffle(batch)
        left += batch
        while left and not effort.stopped():
            before, left = len(left), place(left)
            if len(left) == before:
                break


def place_each(
    board: Board, effort: Effort, step: Step, keys: list[str], *, spread: bool = True
) -> list[str]:
    """Places one replica for each of the keys, in order, and returns those left over."""
    ledger = board.ledger
    left: list[str] = []
    refused: set[str] = set()
    for key in keys:
        spec = board.demands[key].spec
        if key in refused or effort.stopped() or not (rows := feasible(ledger, spec)).any():
            refused.add(key)
            left.append(key)
        else:
            rows = keep_spread(ledger, key, rows) if spread else rows
            board.place(key, ledger.table.names[step(ledger, key, spec, rows)])
    return left


def finish(task: Task, board: Board) -> Plan:
    """The board's placement as a plan for the task, matched to where the pods run now."""
    fresh = Board(task)
    fresh.follow(Plan(fewest_moves(fresh, board.ledger.placement())))
    return fresh.plan()
