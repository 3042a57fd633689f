"""Which series are this cluster's, in a Prometheus that holds several."""

from collections import defaultdict
from collections.abc import Collection, Mapping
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
# Their targets are nodes, which tells whose they are. Only a kubelet's prove a cluster.
_EXPORTER, _KUBELET = "node_cpu_seconds_total", "container_cpu_usage_seconds_total"
_OF_NODES = ((_EXPORTER, 'mode="idle"'), (_KUBELET, 'pod!=""'))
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

    @property
    def is_machine(self) -> bool:
        """It may be another cluster's node, or belong to no cluster."""
        return self.metric == _EXPORTER and not self.node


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
        proven = _values(targets, label, (_KUBELET, _EXPORTER) if any(ours) else (_KUBELET,))
        if guessed := (others & _values(targets, label, _OF_MESHES)) - proven:
            warning = _left_out(label, guessed)
        targets = [one for one in targets if one.labels[label] not in others]
    scope, targets, guess = _without_foreign(scope, targets, found)
    suspects = [(label, targets) for label in (*LABELS, *sorted(found.twins))]
    if not any(one.node for one in targets):
        suspects += [(label, _telling(targets, label)) for label in _LIKELY]
    if not scope.selects(ISTIO_CLUSTER):
        named = [one for one in targets if one.labels[ISTIO_CLUSTER] not in ("", "unknown")]
        suspects.append((ISTIO_CLUSTER, named))
    for label, among in suspects:
        for split in _splits(among, label):
            raise KindredError(
                f"it holds several clusters ({_listed(label, split)}) or copies of one, so its "
                f"series are not used; name this one with --prometheus-match {label}=NAME"
            )
    return scope, warning or guess


def _without_foreign(
    scope: Scope, targets: list[_Target], found: Found
) -> tuple[Scope, list[_Target], str]:
    """Leaves out what is labelled like other clusters' nodes, and unlike any of ours."""

    def reach(label: str) -> tuple[int, str]:
        return -len({one.metric for one in targets if one.labels[label]}), label

    warning = ""
    for label in sorted(found.foreign.keys() - set(LABELS), key=reach):
        own, others = found.foreign[label]
        with_own = {one.metric for one in targets if one.labels[label] == own}
        # Some jobs may just lack the label.
        if any(
            not one.labels[label] and (one.node or one.metric not in with_own) for one in targets
        ):
            others -= {""}
        kubelets = _values(targets, label, (_KUBELET,))
        seen = others & kubelets
        # A machine may share a label with our pods. It hints at a cluster only if a mesh has both.
        if doubtful := (others - seen - {""}) & _values(targets, label, with_own & {*_OF_MESHES}):
            if own:
                seen |= doubtful
                warning = _left_out(label, doubtful)
            elif not kubelets:
                warning = (
                    f"series with {_listed(label, doubtful)} count as this cluster's; if they are "
                    f"another's, set --prometheus-match '{label}=\"\"'"
                )
        if seen:
            scope = scope.outside(label, seen)
            targets = [one for one in targets if one.labels[label] not in seen]
    return scope, targets, warning


def _telling(targets: list[_Target], label: str) -> list[_Target]:
    """For a label that pods and machines have of their own: a pod may also just lack it."""
    return [
        one
        for one in targets
        if one.metric == _KUBELET or (one.labels[label] and not one.is_machine)
    ]


def _values(targets: list[_Target], label: str, metrics: Collection[str]) -> set[str]:
    return {one.labels[label] for one in targets if one.metric in metrics}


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
        if one.labels[label] or not one.is_machine:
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


def _left_out(label: str, values: Collection[str]) -> str:
    return f"series with {_listed(label, values)} are left out, as another cluster's"


def _listed(label: str, values: Collection[str]) -> str:
    shown = [f"{label}={quoted(value)}" for value in sorted(values)[:_NAMES_SHOWN]]
    return ", ".join(shown + ["…"] * (len(values) > _NAMES_SHOWN))
