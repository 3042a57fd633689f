"""The result of a poll."""

from collections.abc import Mapping

from frozendict import frozendict
from msgspec import Struct

from kindred.model.graph import Graph
from kindred.model.load import Load

# How much must change before a new plan is worth making: a share of all traffic, or of a node.
_TRAFFIC_SHIFT = 0.1
_LOAD_SHIFT = 0.1
# A node must pass the ceiling by this much, so that one hovering there causes no plans.
_CEILING_MARGIN = 0.02


class Status(Struct, frozen=True):
    query: str
    # The Prometheus address, without credentials, or "node-exporter".
    source: str
    # Unix time of the last good reply, or None if there has been none.
    answered_at: float | None = None
    # Why the last attempt failed, or empty.
    error: str = ""
    warning: str = ""
    # In the last good reply, and those of them that name no known node or workload.
    series: int = 0
    unmatched: int = 0


class Measurements(Struct, frozen=True):
    load: Load = Load()
    # Measured edges only; `sources.graph` lays them over the rest.
    graph: Graph = Graph()
    statuses: tuple[Status, ...] = ()
    # By node: Unix time of the oldest scrape behind its load.
    scraped_at: Mapping[str, float] = frozendict()
    # By workload: the CPU of its busiest pod, as a multiple of the mean.
    skews: Mapping[str, float] = frozendict()

    @property
    def problems(self) -> list[str]:
        """One line for each distinct error or warning."""
        affected: dict[tuple[str, str], list[str]] = {}
        for status in self.statuses:
            if problem := status.error or status.warning:
                affected.setdefault((status.source, problem), []).append(status.query)
        lines = []
        for (source, problem), names in affected.items():
            which = ", ".join(names) if len(names) < 4 else f"{len(names)} queries"
            lines.append(f"{source}: {problem} ({which})")
        measured = self.load.nodes or self.load.workloads or self.graph.edges
        if self.statuses and not lines and not measured:
            found = any(status.series for status in self.statuses)
            why = "no series names a known node or workload" if found else "no known series"
            lines.append(f"{self.statuses[0].source}: {why}")
        return lines


def traffic_differs(old: Graph, new: Graph) -> bool:
    """Whether an edge came or went, or much of the traffic or of one workload's has shifted."""
    before, after = _shares(old), _shares(new)
    if before.keys() != after.keys():
        return True
    moved: dict[str, float] = {}
    total: dict[str, float] = {}
    for pair, share in after.items():
        for end in pair:
            moved[end] = moved.get(end, 0.0) + abs(share - before[pair])
            total[end] = total.get(end, 0.0) + share + before[pair]
    if sum(moved.values()) > _TRAFFIC_SHIFT * sum(total.values()):
        return True
    return any(moved[end] > 3 * _TRAFFIC_SHIFT * total[end] for end in total)


def _shares(graph: Graph) -> dict[tuple[str, str], float]:
    total = sum(edge.weight for edge in graph.edges) or 1.0
    return {(edge.source, edge.target): edge.weight / total for edge in graph.edges}


def load_differs(old: Load, new: Load, *, ceiling: float) -> bool:
    """Whether a class changed, or a node became known, unknown, hot, cool or much busier."""
    classes = [
        {key: usage.resource_class for key, usage in load.workloads.items() if usage.resource_class}
        for load in (old, new)
    ]
    before, after = (
        {
            (name, kind): share + node.pressure.get(kind, 0.0)
            for name, node in load.nodes.items()
            for kind, share in node.used.items()
        }
        for load in (old, new)
    )
    if classes[0] != classes[1] or before.keys() != after.keys():
        return True
    return any(
        high - low > _LOAD_SHIFT or (low <= ceiling < high and high - low > 2 * _CEILING_MARGIN)
        for low, high in (sorted((share, after[key])) for key, share in before.items())
    )
