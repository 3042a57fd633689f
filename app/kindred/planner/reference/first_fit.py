"""From the present placement, joins the ends of each edge, heaviest first."""

from collections import Counter

import numpy as np

from kindred.model.plan import Plan
from kindred.model.pod import Pod
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.planner.reference.common import breaches, by_priority, least, open_rows, place_each
from kindred.planner.reference.steps import spread
from kindred.planner.task import Board, Effort, Task


def first_fit(task: Task, effort: Effort) -> Plan:
    board = Board(task)
    ledger = board.ledger
    fixed = {uid for uid, pod in ledger.pods.items() if pod.node}
    _start(board, effort)
    free = {
        key: {uid for uid, pod in ledger.members.get(key, {}).items() if pod.node} - fixed
        for key in board.demands
        if not _required_by_other_pods(board, key)
    }
    for edge in sorted(ledger.edges, key=lambda edge: -edge.weight):
        if effort.stopped():
            break
        ends = (edge.source, edge.target), (edge.target, edge.source)
        for key, partner in ends:
            for pod in _select(ledger, key, partner, free.get(key, set()), needed=False):
                _move_to_partner(ledger, pod, partner)
        for key, partner in ends:
            joined = _select(ledger, key, partner, free.get(key, set()), needed=True)
            free.get(key, set()).difference_update(pod.uid for pod in joined)
    return board.plan()


def _start(board: Board, effort: Effort) -> None:
    """Running pods stay where the rules let them, and the others are spread."""
    ledger = board.ledger
    running = {key: dict(demand.running) for key, demand in board.demands.items()}

    def stay(key: str) -> bool:
        if running[key] and not effort.stopped():
            rows = open_rows(ledger, key, board.demands[key].spec)
            for node, count in running[key].items():
                if count and node in ledger.table.rows and rows[ledger.table.rows[node]]:
                    running[key][node] -= 1
                    board.place(key, node)
                    return True
        return False

    by_priority(
        board,
        effort,
        lambda keys: place_each(board, effort, spread, [key for key in keys if not stay(key)]),
    )


def _required_by_other_pods(board: Board, key: str) -> bool:
    """Whether taking a replica away could break another pod's affinity or spread constraint."""
    rules = board.ledger.peers.selecting(board.demands[key].spec)
    return any(not rule.weight and rule.kind != "anti-affinity" for rule in rules)


def _select(ledger: Ledger, key: str, partner: str, uids: set[str], *, needed: bool) -> list[Pod]:
    """Those of the pods that the partner's replicas on their node need, or those they do not."""
    theirs = ledger.counts.get(partner, {})
    size, their_size = ledger.size(key), ledger.size(partner)
    seen: Counter[int] = Counter()
    found = []
    # Pods that cannot move come first, so that they meet the need.
    for pod in sorted(ledger.members.get(key, {}).values(), key=lambda pod: pod.uid in uids):
        if pod.node:
            row = ledger.table.rows[pod.node]
            wanted = seen[row] * their_size < theirs.get(row, 0) * size
            seen[row] += 1
            if pod.uid in uids and wanted == needed:
                found.append(pod)
    return found


def _move_to_partner(ledger: Ledger, pod: Pod, partner: str) -> None:
    """Moves the pod to the node where its workload is furthest short of the partner's share."""
    key = pod.workload
    short = np.zeros(len(ledger.table))
    for row, count in ledger.counts.get(partner, {}).items():
        ours = ledger.counts[key].get(row, 0)
        short[row] = count / ledger.size(partner) - ours / ledger.size(key)
    ledger.place(pod, "")
    rows = feasible(ledger, pod.spec) & (breaches(ledger, key) == 0) & (short > 0)
    ledger.place(pod, ledger.table.names[least(rows, -short)] if rows.any() else pod.node)
