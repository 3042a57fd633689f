"""Each mesh's series, as calls between two ends."""

import re
from collections.abc import Callable, Hashable, Mapping
from typing import Literal, NamedTuple, TypeAlias

from kindred.sources.prometheus.owners import End
from kindred.sources.prometheus.promql import (
    COPIES,
    HOST,
    PART,
    Scope,
    by,
    sum_once,
    union,
    with_host,
)

Measure: TypeAlias = Literal["requests", "bytes"]
_Labels: TypeAlias = Mapping[str, str]


class Call(NamedTuple):
    source: End
    target: End
    # Series of one view add up. Different views saw the same traffic, so the largest counts.
    view: Hashable = None
    share: float = 1.0
    # A proxy in a pod of its own, which makes two calls of this one.
    via: End | None = None


class Mesh(NamedTuple):
    name: str
    measure: Measure
    # From a rate's range in seconds to PromQL that gives the measure per second.
    expression: Callable[[float], str]
    # It is given labels that read as "" when missing.
    read: Callable[[_Labels], Call]

    @property
    def key(self) -> str:
        return f"{self.name} {self.measure}"


def known_meshes(scope: Scope) -> list[Mesh]:
    """In order of trust: where several see one pair, the first counts."""

    def total(labels: tuple[str, ...], *metrics: str, where: str = "") -> Callable[[float], str]:
        def expression(over: float) -> str:
            matchers = [where] if where else []
            rates = {metric: scope.rate(metric, *matchers, over=over) for metric in metrics}
            return f"{sum_once(labels, union(**rates))}>0"

        return expression

    def istio(*metrics: str) -> Callable[[float], str]:
        ends = total(_ISTIO, *metrics, where='reporter!="waypoint"')
        waypoints = total((*_ISTIO, *_NAMESPACE, *_POD), *metrics, where='reporter="waypoint"')
        return lambda over: f"{ends(over)} or {waypoints(over)}"

    def beyla(over: float) -> str:
        metrics = ("beyla_network_flow_bytes_total", "obi_network_flow_bytes_total")
        rates = " or ".join(scope.rate(metric, over=over) for metric in metrics)
        agent = (*_BEYLA, "beyla_ip", "obi_ip")
        copies = with_host(by("sum", (*agent, "instance", *COPIES), rates))
        per_agent = f"{by('max', (*agent, HOST), copies)}>0"
        return union(all=by("sum", _BEYLA, per_agent), one=by("max", _BEYLA, per_agent))

    istio_bytes = (
        *("istio_request_bytes_sum", "istio_response_bytes_sum"),
        *("istio_tcp_sent_bytes_total", "istio_tcp_received_bytes_total"),
    )
    tcp, outbound = ("tcp_write_bytes_total", "tcp_read_bytes_total"), 'direction="outbound"'
    flows = total(_HUBBLE, "hubble_flows_processed_total", where='verdict!~"DROPPED|ERROR"')
    return [
        Mesh("istio", "requests", istio("istio_requests_total"), _istio),
        Mesh("istio", "bytes", istio(*istio_bytes), _istio),
        Mesh("linkerd", "requests", total(_LINKERD, "request_total", where=outbound), _linkerd),
        Mesh("linkerd", "bytes", total(_LINKERD, *tcp, where=f'{outbound},peer="dst"'), _linkerd),
        Mesh("hubble", "requests", total(_HUBBLE, "hubble_http_requests_total"), _hubble),
        Mesh("beyla", "bytes", beyla, _beyla),
        Mesh("caretta", "bytes", total(_CARETTA, "caretta_links_observed"), _caretta),
        # Traces are often sampled, and flows are events rather than requests.
        Mesh("traces", "requests", total(_TRACES, "traces_service_graph_request_total"), _traces),
        Mesh("hubble flows", "requests", flows, _hubble),
    ]


def own_query(measure: Measure, expression: str) -> Mesh:
    return Mesh("own query", measure, lambda _: expression, _own)


def _both(sides: tuple[str, str], *patterns: str) -> tuple[str, ...]:
    return tuple(pattern.format(side) for side in sides for pattern in patterns)


def _first(labels: _Labels, *names: str) -> str:
    return next((labels[name] for name in names if labels[name]), "")


_ENDS = ("source", "destination")
_ISTIO = (
    *_both(_ENDS, "{}_workload", "{}_workload_namespace", "{}_cluster"),
    "reporter",
    "destination_service",
)
_NO_HOST = ("", "unknown", "BlackHoleCluster")
# The scraped pod, as the usual scrape configurations label it.
_NAMESPACE = ("namespace", "kubernetes_namespace", "k8s_namespace_name")
_POD = ("pod", "kubernetes_pod_name", "pod_name", "k8s_pod_name")


def _istio(labels: _Labels) -> Call:
    source, target = (
        End(labels[f"{side}_workload_namespace"], labels[f"{side}_workload"])
        if labels[f"{side}_workload"] != "unknown"
        else End()
        for side in _ENDS
    )
    if len({labels[f"{side}_cluster"] for side in _ENDS} - {"", "unknown"}) > 1:
        # One end is in another cluster, where it may well have a namesake of ours.
        return Call(End(), End())
    if not target.name and labels["destination_service"] not in _NO_HOST:
        target = End(host=re.sub(r":[0-9]+$", "", labels["destination_service"]))
    waypoint = None
    if labels["reporter"] == "waypoint":
        namespace = _first(labels, *_NAMESPACE, "destination_workload_namespace")
        waypoint = End(namespace, pod=_first(labels, *_POD))
    return Call(source, target, labels["reporter"], via=waypoint)


_LINKERD_KINDS = ("deployment", "statefulset", "daemonset", "cronjob", "k8s_job", "replicaset")
_LINKERD = (
    *(side + name for side in ("", "dst_") for name in ("namespace", *_LINKERD_KINDS)),
    "dst_service",
)


def _linkerd(labels: _Labels) -> Call:
    callee = _first(labels, *(f"dst_{kind}" for kind in (*_LINKERD_KINDS, "service")))
    return Call(
        End(labels["namespace"], _first(labels, *_LINKERD_KINDS)),
        End(labels["dst_namespace"], callee),
    )


_HUBBLE = (
    *_both(_ENDS, "{}", "{}_namespace", "{}_workload", "{}_pod", "{}_app"),
    *("reporter", "type", "subtype"),
)


def _hubble(labels: _Labels) -> Call:
    def end(side: str) -> End:
        # An agent knows the workload only of pods on its own node.
        namespace, _, context = labels[side].rpartition("/")
        name = _first(labels, f"{side}_workload", f"{side}_app") or context
        return End(labels[f"{side}_namespace"] or namespace, name, labels[f"{side}_pod"])

    # One packet is a flow at each point that it passes.
    view = labels["reporter"], labels["type"], labels["subtype"]
    return Call(end("source"), end("destination"), view)


_BEYLA = (
    *_both(("src", "dst"), "k8s_{}_namespace", "k8s_{}_owner_name", "k8s_{}_owner_type"),
    "direction",
)


def _beyla(labels: _Labels) -> Call:
    """A flow is seen under its Service on the caller's node, and under its owner on both nodes.

    So the truth is at least each of: all that went through the Service, what any one agent saw,
    and half of what all agents saw.
    """
    sides = ("dst", "src") if labels["direction"] == "response" else ("src", "dst")
    source, target = (
        End(labels[f"k8s_{side}_namespace"], labels[f"k8s_{side}_owner_name"])
        if labels[f"k8s_{side}_namespace"]
        else End()
        for side in sides
    )
    service = "Service" in (labels["k8s_src_owner_type"], labels["k8s_dst_owner_type"])
    share = 0.5 if labels[PART] == "all" and not service else 1.0
    return Call(source, target, (labels[PART], service, source, target), share)


_PEERS = ("client", "server")
_CARETTA = _both(_PEERS, "{}_name", "{}_namespace")


def _caretta(labels: _Labels) -> Call:
    # Each role counts only the bytes that it sent, so the two add up.
    source, target = (End(labels[f"{side}_namespace"], labels[f"{side}_name"]) for side in _PEERS)
    return Call(source, target)


_TRACES = (*_both(_PEERS, "{}", "{}_k8s_namespace_name"), "connection_type")


def _traces(labels: _Labels) -> Call:
    source, target = (End(labels[f"{side}_k8s_namespace_name"], labels[side]) for side in _PEERS)
    # "user" stands for a caller that sent no span, unless a real service has that name.
    outside = source.name == "user" and labels["connection_type"] == "virtual_node"
    return Call(End() if outside else source, target)


def _own(labels: _Labels) -> Call:
    source, target = (
        End(labels[f"{side}_namespace"], labels[side]) for side in ("source", "target")
    )
    return Call(source, target)
