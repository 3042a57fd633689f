"""A ledger on its way to a target placement, on which moves are tried and taken back."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kindred.model.plan import Placement
from kindred.model.pod import Pod
from kindred.placement import nesting, node_only
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags, Floats
from kindred.placement.objective import PARTS, step_costs
from kindred.placement.weights import AT_SMALLER_SIZE, SPREAD
from kindred.rebalance.proven import open_kinds

_SPREAD = PARTS.index("spread")
ROUNDING = 1e-3


class Tried(NamedTuple):
    # As it was before the move.
    pod: Pod
    target: str
    # For each of the objective's PARTS.
    gain: Floats
    # The workload whose pod needs the room, if that is why this one moves.
    gives_way_to: str = ""
    # Whether it starts together with the move before.
    joined: bool = False


class Options(NamedTuple):
    """Where one pod could go. Each has a column for each row of the ledger's table."""

    gains: Floats
    # Whether the move keeps the spread rule as well as it is kept now.
    spread: Flags
    # Likewise after any scale-down, unless it mends the rule for the present size.
    nested: Flags
    # Whether the node is of a kind that the workload is known to run on.
    proven: Flags

    @property
    def allowed(self) -> Flags:
        return self.spread & self.nested & self.proven


class Draft:
    def __init__(self, ledger: Ledger, target: Placement) -> None:
        self.ledger = ledger
        self.log: list[Tried] = []
        # Replicas that the target has more (or fewer, below zero) than the ledger.
        self.by_workload: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.by_node: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._movable: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
        for key, wanted in target.items():
            if wanted == (now := ledger.placement_of(key)):
                continue
            for node in sorted({*wanted, *now}):
                self._note(key, node, wanted.get(node, 0) - now.get(node, 0))
            for pod in ledger.members.get(key, {}).values():
                if not (pod.immovable or pod.terminating):
                    self._movable[key, pod.node].append(pod)

    def wanted_on(self, node: str) -> list[str]:
        return [key for key, count in self.by_node[node].items() if count > 0]

    def spare_on(self, node: str) -> list[Pod]:
        """One pod of each workload of which the node has too many."""
        spare = (self.spare(key, node) for key in self.by_node[node])
        return [pod for pod in spare if pod]

    def spare(self, key: str, node: str) -> Pod | None:
        """Of a StatefulSet, the highest ordinal: it counts at the fewest sizes."""
        if not (pods := self._movable[key, node]) or self.by_node[node][key] >= 0:
            return None
        return max(reversed(pods), key=lambda pod: nesting.ordinal_key(self.ledger, pod))

    @contextmanager
    def lifted(self, *pods: Pod) -> Iterator[None]:
        for pod in pods:
            self.ledger.place(pod, "")
        try:
            yield
        finally:
            for pod in pods:
                self.ledger.put_pod(pod)

    def costs(self, pod: Pod) -> Floats:
        return step_costs(self.ledger, pod.workload, pod.spec)

    def options(self, pod: Pod) -> Options:
        ledger, table = self.ledger, self.ledger.table
        with self.lifted(pod):
            costs = self.costs(pod)
            smaller = AT_SMALLER_SIZE * nesting.breaches_step(ledger, pod.workload)
        row = table.rows[pod.node]
        gains, present = costs[:, [row]] - costs, costs[_SPREAD] - smaller
        ordinals = nesting.breaches_of_ordinal(ledger, pod)
        mends = present < present[row] - SPREAD / 2
        kinds = open_kinds(ledger, pod)
        return Options(
            gains,
            spread=present <= present[row] + ROUNDING,
            nested=(gains[_SPREAD] >= 0) & (mends | (ordinals <= ordinals[row])),
            proven=table.each(kinds, lambda node: not kinds.refusal(node), np.bool_),
        )

    def open_to(self, pod: Pod) -> Flags:
        """Where the replacement can start, both while the pod still counts and once it does not."""
        ledger = self.ledger
        rows = feasible(ledger, pod.spec)
        if pod.spec.peer_rules:
            rows &= feasible(ledger, pod.spec, [pod])
        if pod.workload in ledger.node_only:
            rows &= node_only.open_to_move(ledger, pod)
        rows[ledger.table.rows[pod.node]] = False
        return rows

    def apply(self, tried: Tried) -> None:
        self._shift(tried.pod, replace(tried.pod, node=tried.target))
        self.log.append(tried)

    def undo(self, length: int) -> list[Tried]:
        """Takes back all but the first moves, and returns those taken back."""
        undone = self.log[length:]
        del self.log[length:]
        for tried in reversed(undone):
            self._shift(replace(tried.pod, node=tried.target), tried.pod)
        return undone

    def _shift(self, old: Pod, new: Pod) -> None:
        key = old.workload
        self.ledger.put_pod(new)
        self._movable[key, old.node].remove(old)
        self._movable[key, new.node].append(new)
        self._note(key, old.node, 1)
        self._note(key, new.node, -1)

    def _note(self, key: str, node: str, change: int) -> None:
        self.by_workload[key][node] += change
        self.by_node[node][key] += change
