"""Which series are this cluster's, in a Prometheus that holds several."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from kindred.formats.text_file import quoted
from kindred.model.errors import KindredError
from kindred.sources.prometheus.client import Query, Reply
from kindred.sources.prometheus.cluster_labels import Found
from kindred.sources.prometheus.nodes import NodeFinder
from kindred.sources.prometheus.promql import ISTIO_CLUSTER, PART, Scope, by, union

QUERY = "clusters"
LABELS = (
    *("cluster", "cluster_name", "clusterName", "cluster_id", "k8s_cluster", "k8s_cluster_name"),
    *("kube_cluster", "kube_cluster_name", "kubernetes_cluster", "kubernetes_cluster_name"),
)
# Pods carry these too, so they are taken for a cluster's only where no node can tell.
_LIKELY = ("env", "environment", "deployment_environment", "region", "site", "datacenter", "dc")
# Their targets are nodes, which tells whose they are.
_OF_NODES = (
    ("node_cpu_seconds_total", 'mode="idle"'),
    ("container_cpu_usage_seconds_total", 'pod!=""'),
)
_OF_MESHES = (
    *("istio_requests_total", "istio_request_bytes_sum", "istio_tcp_sent_bytes_total"),
    *("request_total", "tcp_write_bytes_total", "caretta_links_observed"),
    *("hubble_http_requests_total", "hubble_flows_processed_total"),
    *("beyla_network_flow_bytes_total", "obi_network_flow_bytes_total"),
    "traces_service_graph_request_total",
)
_NAMES_SHOWN = 5


class _Target(NamedTuple):
    metric: str
    labels: defaultdict[str, str]
    # Empty unless it is one of this cluster's nodes.
    node: str


def query(scope: Scope, found: Found) -> Query:
    labels = tuple(dict.fromkeys((*LABELS, *_LIKELY, *sorted({*found.foreign, *found.twins}))))
    on_nodes = union(**{one[0]: scope.series(*one) for one in _OF_NODES})
    where = {"request_total": 'direction="outbound"'}
    in_meshes = union(**{m: scope.series(m, *filter(None, [where.get(m)])) for m in _OF_MESHES})
    istio = (ISTIO_CLUSTER, "destination_cluster", "reporter")
    nodes = by("count", (*labels, PART, "instance", "node"), on_nodes)
    return Query(f"{nodes} or {by('count', (*labels, PART, *istio), in_meshes)}")


def narrowed(scope: Scope, reply: Reply, finder: NodeFinder, found: Found) -> tuple[Scope, str]:
    """The scope that leaves out other clusters, and a warning if that is only a guess.

    This cluster is the one whose series name its nodes. Raises KindredError if that is unclear.
    """
    targets = [
        _Target(one.labels.get(PART, ""), _labels(one.labels), finder.find(one.labels) or "")
        for one in reply.series
    ]
    warning = ""
    for label in LABELS:
        values, ours = {one.labels[label] for one in targets}, _naming_our_nodes(targets, label)
        others = {v for split in _splits(targets, label) if split & ours for v in split - ours}
        if not any(values) or scope.selects(label):
            continue
        # Also with no other in sight, since the last day may hold one.
        scope = scope.among(label, (values | {""}) - others)
        with_nodes = {one.labels[label] for one in targets if one.metric in dict(_OF_NODES)}
        if guessed := others - with_nodes:
            warning = f"series with {_listed(label, guessed)} are left out, as another cluster's"
        targets = [one for one in targets if one.labels[label] not in others]
    scope, targets = _without_foreign(scope, targets, found)
    unsure = () if any(one.node for one in targets) else _LIKELY
    suspect = (*LABELS, *sorted(found.twins), *unsure)
    named = [one for one in targets if one.labels[ISTIO_CLUSTER] not in ("", "unknown")]
    if scope.selects(ISTIO_CLUSTER):
        named = []
    for label, among in (*((label, targets) for label in suspect), (ISTIO_CLUSTER, named)):
        for split in _splits(among, label):
            raise KindredError(
                f"it holds several clusters ({_listed(label, split)}) or copies of one, so its "
                f"series are not used; name this one with --prometheus-match {label}=NAME"
            )
    return scope, warning


def _without_foreign(
    scope: Scope, targets: list[_Target], found: Found
) -> tuple[Scope, list[_Target]]:
    """Leaves out what is labelled like other clusters' nodes, and unlike any of ours."""

    def reach(label: str) -> tuple[int, str]:
        return -len({one.metric for one in targets if one.labels[label]}), label

    for label in sorted(found.foreign.keys() - set(LABELS), key=reach):
        own, others = found.foreign[label]
        with_own = {one.metric for one in targets if one.labels[label] == own}
        # Some jobs may just lack the label.
        if any(
            not one.labels[label] and (one.node or one.metric not in with_own) for one in targets
        ):
            others -= {""}
        if seen := others & {one.labels[label] for one in targets}:
            scope = scope.outside(label, seen)
            targets = [one for one in targets if one.labels[label] not in seen]
    return scope, targets


def _labels(given: Mapping[str, str]) -> defaultdict[str, str]:
    labels = defaultdict(str, given)
    # Of a call between two clusters, only the reporter's end says where the series is from.
    if labels["reporter"] != "source":
        labels[ISTIO_CLUSTER] = labels["destination_cluster"]
    return labels


def _splits(targets: list[_Target], label: str) -> list[set[str]]:
    """The label's values in each metric that has several. Some jobs may just lack the label."""
    values = defaultdict(set)
    for one in targets:
        values[one.metric].add(one.labels[label])
    return [found for _, found in sorted(values.items()) if len(found) > 1]


def _naming_our_nodes(targets: list[_Target], label: str) -> set[str]:
    """Clusters in like subnets share a few names and addresses by chance."""
    nodes = defaultdict(set)
    for one in targets:
        if one.node:
            nodes[one.labels[label]].add(one.node)
    most = max(map(len, nodes.values()), default=0)
    return {value for value, found in nodes.items() if 2 * len(found) > most}


def _listed(label: str, values: set[str]) -> str:
    shown = [f"{label}={quoted(value)}" for value in sorted(values)[:_NAMES_SHOWN]]
    return ", ".join(shown + ["…"] * (len(values) > _NAMES_SHOWN))
