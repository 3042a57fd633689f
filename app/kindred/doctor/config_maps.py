"""The edges that `kindred graph` finds in ConfigMaps, and that the service would not."""

from collections.abc import Iterator

from kindred.doctor.findings import Finding
from kindred.doctor.rights import Right, is_allowed
from kindred.doctor.setup import Setup
from kindred.model.graph import Graph
from kindred.report.wording import count
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.decode.kinds import KINDS
from kindred.sources.kubernetes.watch import read_kind

_FIX = (
    "Turn on --config-maps, which is settings.config-maps in the chart, or declare the calls with "
    "kindred/depends-on."
)


def unread_config_maps(setup: Setup, cluster: Cluster, graph: Graph) -> Iterator[Finding]:
    """`graph` is the service's. This adds the ConfigMaps to `cluster`. Raises ApiError."""
    if setup.config_maps or not (readers := cluster.config_map_readers()):
        return
    right = Right("read ConfigMaps", "list", resource="configmaps", group="")
    # Asked first, since a denied request would stand in the cluster's audit log.
    if not is_allowed(setup.client, right):
        # The chart's own account may not look, so this can only say where the two may differ.
        told = {edge.source for edge in graph.edges if edge.origin != "inferred"}
        ours = [key for key in readers if cluster.workloads[key].spec.scheduler == setup.scheduler]
        if unsure := sorted(set(ours) - told):
            message = (
                f"Kindred does not read the ConfigMaps of {count(len(unsure), 'workload')}, such "
                f"as {unsure[0]}. `kindred graph` does, and may show edges that Kindred lacks."
            )
            yield Finding("warning", message, _FIX)
        return
    read_kind(setup.client, cluster, KINDS["ConfigMap"])
    known = {(edge.source, edge.target) for edge in graph.edges}
    edges = cluster.located(cluster.graph).edges
    if missed := [edge for edge in edges if (edge.source, edge.target) not in known]:
        first = missed[0]
        message = (
            f"Kindred reads no ConfigMaps, so it lacks {count(len(missed), 'edge')} that `kindred "
            f"graph` shows, such as {first.source} to {first.target} ({first.evidence})."
        )
        yield Finding("warning", message, _FIX)
