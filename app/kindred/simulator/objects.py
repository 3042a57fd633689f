"""The Kubernetes objects inside an experiment, as a snapshot."""

from msgspec.structs import replace

from kindred.formats.text_file import printable
from kindred.model.errors import InputError
from kindred.model.graph import Edge, Graph
from kindred.model.snapshot import Snapshot
from kindred.simulator.schema import Objects
from kindred.sources.kubernetes.cluster import Cluster

NO_PATHS = "a path is not read here; give the content, as `kindred experiment submit` does"


def snapshot_of(source: Objects | str, field: str) -> Snapshot:
    if isinstance(source, str):
        raise InputError(f"{field}: {NO_PATHS}")
    cluster = Cluster()
    for index, item in enumerate(source.objects):
        try:
            if not isinstance(item.get("kind"), str):
                raise InputError("the object has no kind")
            if item["kind"] == "Secret":
                raise InputError("a Secret has no place in an experiment")
            cluster.load(item)
        except InputError as error:
            raise InputError(f"{field}.objects[{index}]: {printable(str(error))}") from None
    snapshot = cluster.snapshot()
    if source.calls is None:
        inside = tuple(edge for edge in snapshot.graph.edges if not edge.outside)
        return replace(snapshot, graph=replace(snapshot.graph, edges=inside))
    edges = {}
    for index, call in enumerate(source.calls):
        ends = call.source, call.target
        if len(snapshot.workloads.keys() & ends) != 2:
            raise InputError(f"{field}.calls[{index}]: expected two workloads of the objects")
        edges[ends] = Edge(*ends, call.weight, "declared", call.routing, call.bytes_per_second)
    return replace(snapshot, graph=Graph(tuple(edges[ends] for ends in sorted(edges))))
