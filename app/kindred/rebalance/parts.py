"""Takes a large cluster a part at a time, so that a round costs the same whatever its size."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from kindred.placement.ledger import Ledger
from kindred.planner.pieces import by_heaviest_edges

# Up to this many pods, each round takes the whole cluster.
WHOLE_PODS = 5000
PART_PODS = 400

Reading = Callable[[], AbstractContextManager[Ledger]]


class Parts:
    """Every workload has its turn in each pass. The ledger is read only briefly each time."""

    def __init__(self) -> None:
        # What the present pass has yet to reach: workloads that should be moved together.
        self._to_do: deque[list[str]] = deque()

    def next(self, reading: Reading, candidates: Iterable[str]) -> set[str]:
        """Of the workloads that may be moved, those of the next round."""
        keys, part, pods = dict.fromkeys(candidates), set[str](), 0
        if not self._to_do:
            self._to_do.extend(_groups(reading, keys))
        while self._to_do and pods < PART_PODS:
            new = {key for key in self._to_do.popleft() if key in keys} - part
            with reading() as ledger:
                size = sum(map(ledger.size, new))
            if pods and pods + size > PART_PODS:
                self._to_do.appendleft(sorted(new))
                break
            part, pods = part | new, pods + size
        return part


def _groups(reading: Reading, keys: dict[str, None]) -> list[list[str]]:
    with reading() as ledger:
        goal = ledger.policy.goal
    return _by_node(reading, keys) if goal == "cost" else _by_traffic(reading, keys)


def _by_traffic(reading: Reading, keys: dict[str, None]) -> list[list[str]]:
    """Applications. One that is larger than a part is cut along its lighter edges."""
    groups: list[list[str]] = []
    walk, partners, pods = None, set[str](), 0
    while True:
        with reading() as ledger:
            walk = walk or by_heaviest_edges(ledger, keys)
            if (key := next(walk, None)) is None:
                return groups
            if key not in partners or pods + ledger.size(key) > PART_PODS:
                groups.append([])
                pods = 0
            partners.update(edge.partner_of(key) for edge in ledger.edges_of.get(key, ()))
            pods += ledger.size(key)
        groups[-1].append(key)


def _by_node(reading: Reading, keys: dict[str, None]) -> list[list[str]]:
    """The tenants of each node, since it is emptied only if all leave. The emptiest come first."""
    tenants: defaultdict[str, list[str]] = defaultdict(list)
    for key in keys:
        with reading() as ledger:
            for node in ledger.placement_of(key):
                tenants[node].append(key)
    groups, seen = [], set[str]()
    for group in sorted(tenants.values(), key=len):
        # A pass ends once every workload has had a turn.
        if not seen.issuperset(group):
            groups.append(group)
            seen.update(group)
    return groups
