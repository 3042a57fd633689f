"""Relabels a fresh plan's nodes so that the fewest running pods move."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from kindred.model.plan import Placement
from kindred.placement import peers, rules
from kindred.placement.flows import traffic_of
from kindred.placement.ledger import Ledger
from kindred.planner.task import Board

# Replicas by workload, on one node.
_Contents = Mapping[str, int]


def fewest_moves(board: Board, placement: Placement) -> Placement:
    """Exchanges the planned contents of interchangeable nodes, by the Hungarian method.

    `board` is the task's board before any replica is placed, and is left so. Both placements
    include the pods that stay put, as a plan's does. Only the cost of moves changes.
    """
    if not any(demand.running for demand in board.demands.values()):
        return placement
    # Importing it takes a fifth of the service's start, and only moving pods needs it.
    from scipy.optimize import linear_sum_assignment

    planned: defaultdict[str, dict[str, int]] = defaultdict(dict)
    running: defaultdict[str, dict[str, int]] = defaultdict(dict)
    result = {key: Counter(counts) for key, counts in placement.items()}
    for key, demand in board.demands.items():
        for node, count in demand.running.items():
            running[node][key] = count
        if key in placement:
            staying = Counter(board.ledger.placement_of(key))
            for node, count in (result[key] - staying).items():
                planned[node][key] = count

    for group in _interchangeable(board):
        sources = [node for node in group if node in planned]
        targets = [node for node in group if node in planned or node in running]
        kept = _kept([planned[n] for n in sources], [running.get(n, {}) for n in targets])
        # Less than one pod in all, so that it only settles ties: in favour of changing nothing.
        column = {node: index for index, node in enumerate(targets)}
        kept[range(len(sources)), [column[node] for node in sources]] += 1 / (len(sources) + 1)
        for source, target in zip(*linear_sum_assignment(kept, maximize=True), strict=True):
            for key, count in planned[sources[source]].items():
                result[key][sources[source]] -= count
                result[key][targets[target]] += count
    return {key: dict(sorted((+counts).items())) for key, counts in result.items()}


def _kept(planned: Sequence[_Contents], running: Sequence[_Contents]) -> np.ndarray:
    """How many pods stay where they are if each of the contents goes to each of the nodes."""
    kept = np.zeros((len(planned), len(running)))
    now = _by_workload(running)
    for key, counts in _by_workload(planned).items():
        if key in now:
            both = np.minimum.outer(list(counts.values()), list(now[key].values()))
            kept[np.ix_(list(counts), list(now[key]))] += both
    return kept


def _by_workload(nodes: Sequence[_Contents]) -> dict[str, dict[int, int]]:
    found: dict[str, dict[int, int]] = {}
    for index, contents in enumerate(nodes):
        for key, count in contents.items():
            found.setdefault(key, {})[index] = count
    return found


def _interchangeable(board: Board) -> list[list[str]]:
    """Groups of nodes that no rule and no part of the objective can tell apart."""
    table = board.ledger.table
    groups: defaultdict[Hashable, list[str]] = defaultdict(list)
    for row, traits in enumerate(zip(*_traits(board), strict=True)):
        if table.nodes[row]:
            groups[traits].append(table.names[row])
    return [group for group in groups.values() if len(group) > 1]


def _traits(board: Board) -> Iterator[Sequence[Hashable]]:
    """Each trait has a value for every row."""
    ledger, table = board.ledger, board.ledger.table
    for array in (table.capacity, table.requested, table.classed, table.utilization_per_unit):
        yield [tuple(row) for row in array.tolist()]
    # Lifting pods off a node leaves rounding errors in its utilization.
    yield [tuple(row) for row in table.utilization.round(9).tolist()]
    yield (table.tenants > 0).tolist()
    yield table.zones[0].tolist()
    yield table.spot.tolist()
    yield table.each("prices", ledger.policy.prices.of_node, np.float64).tolist()
    for spec in {rules.node_demands(d.spec): d.spec for d in board.demands.values()}.values():
        yield table.allowed(spec).tolist()
        yield table.preference_penalty(spec).tolist()
        if any(rule.kind == "spread" and not rule.weight for rule in spec.peer_rules):
            # These decide whether the constraint counts a node that is closed to its own pods.
            yield [
                n and (rules.selects(spec, n), not rules.blocking_taint(spec, n))
                for n in table.nodes
            ]
    for spec in {d.spec for d in board.demands.values() if d.spec.host_ports}:
        yield np.isin(np.arange(len(table)), table.blocked(spec)).tolist()
    yield _fixed_replicas(board)
    yield from _peer_traits(board)


def _fixed_replicas(board: Board) -> list[Hashable]:
    """The pods that stay put and count in the traffic or the spread of those being placed."""
    ledger = board.ledger
    found: list[set[tuple[str, int]]] = [set() for _ in ledger.table.nodes]
    for key in {*board.demands, *traffic_of(ledger, board.demands).workloads}:
        for row, count in ledger.counts.get(key, {}).items():
            found[row].add((key, count))
    return [frozenset(replicas) for replicas in found]


def _peer_traits(board: Board) -> Iterator[Sequence[Hashable]]:
    ledger = board.ledger
    in_force = {
        rule for demand in board.demands.values() for rule in peers.rules_about(ledger, demand.spec)
    }
    for topology_key in {rule.topology_key for rule in in_force}:
        yield _domains(ledger, topology_key)
    found: list[Counter[Hashable]] = [Counter() for _ in ledger.table.nodes]
    for rule in in_force:
        owners, matching = ledger.peers.owners.get(rule, set()), set(ledger.peers.selected_by(rule))
        for spec in owners | matching:
            for (row, state), count in ledger.peers.places[spec].items():
                found[row][rule, spec in owners, spec in matching, state] += count
    yield [frozenset(roles.items()) for roles in found]


def _domains(ledger: Ledger, topology_key: str) -> list[int]:
    """A domain of one node, such as a hostname, travels with the contents: all those are alike."""
    domain_of = ledger.table.domains(topology_key)
    alone = (np.bincount(domain_of)[domain_of] == 1) & (domain_of > 0)
    return [int(domain) for domain in np.where(alone, -1, domain_of)]
