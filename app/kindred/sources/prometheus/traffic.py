"""The histories of all meshes, as one weighted graph."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from kindred.model.graph import Edge, Graph
from kindred.model.outside import is_outside
from kindred.model.workload import Workload
from kindred.sources.kubernetes.dependencies.names import Names
from kindred.sources.prometheus.history import History, Pair, Trace
from kindred.sources.prometheus.meshes import Measure, Mesh

Weighing: TypeAlias = Literal["requests", "bytes", "blend"]

# Blended weights add up to this, so they read as percentages.
_BLEND_TOTAL = 100.0


class _Seen(NamedTuple):
    trace: Trace
    mesh: str
    at: float


def measured_graph(
    histories: Sequence[tuple[Mesh, History]],
    workloads: Mapping[str, Workload],
    names: Names,
    weighing: Weighing,
) -> Graph:
    requests, sizes = (_choose(histories, m, workloads) for m in ("requests", "bytes"))
    wanted = {"requests": [requests], "bytes": [sizes], "blend": [requests, sizes]}[weighing]
    # A measure that nobody reports gives way to the other.
    counted = [seen for seen in wanted if seen] or [requests or sizes]
    weights: dict[Pair, float] = {}
    for seen in counted:
        scale = 1.0
        if len(counted) > 1:
            scale = _BLEND_TOTAL / len(counted) / sum(one.trace.level for one in seen.values())
        for pair, one in seen.items():
            weights[pair] = weights.get(pair, 0.0) + one.trace.level * scale
    edges = []
    for pair in sorted(weights):
        witnesses = [seen[pair] for seen in (requests, sizes) if pair in seen]
        edge = Edge(
            *pair,
            weight=weights[pair],
            origin="measured",
            bytes_per_second=sizes[pair].trace.mean if pair in sizes else None,
            evidence=", ".join(dict.fromkeys(one.mesh for one in witnesses)),
            sampled_at=min(one.at for one in witnesses),
        )
        edges.append(names.routed(edge))
    return Graph(tuple(edges))


def _choose(
    histories: Sequence[tuple[Mesh, History]], measure: Measure, workloads: Mapping[str, Workload]
) -> dict[Pair, _Seen]:
    """Gives each two workloads to one mesh: the first that sees them talk, or ever did.

    Both directions go together, since some meshes report replies as calls the other way.
    """
    candidates = [
        _Seen(trace, mesh.name, history.at)
        for mesh, history in histories
        if mesh.measure == measure
        for trace in history.traces
        if trace.level and trace.source in workloads
        if trace.target in workloads or is_outside(trace.target)
    ]
    witness: dict[frozenset[str], str] = {}
    chosen = {}
    for seen in sorted(candidates, key=lambda seen: not seen.trace.latest):
        pair = seen.trace.source, seen.trace.target
        if witness.setdefault(frozenset(pair), seen.mesh) == seen.mesh:
            chosen[pair] = seen
    return chosen
