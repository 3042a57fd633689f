"""What each workload uses, from cAdvisor's series, and the class that follows from it."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from statistics import fmean, median

from frozendict import frozendict

from kindred.model.load import NodeLoad, Usage
from kindred.model.node import Node
from kindred.model.resources import CLASSES, CPU, MEMORY, ResourceClass
from kindred.sources.prometheus.client import Query, Reply
from kindred.sources.prometheus.nodes import DISK_SPEED, LINK_SPEED
from kindred.sources.prometheus.owners import Owners
from kindred.sources.prometheus.promql import PART, Scope, by, smoothed, union

SOURCE = "cadvisor"
POD = ("namespace", "pod")
# The pod's own cgroup and its sandbox would count everything twice.
_CONTAINERS = 'container!="",container!="POD"'
_WHOLE_POD = 'container="",pod!=""'
CPU_SECONDS = "container_cpu_usage_seconds_total"
WORKING_SET = "container_memory_working_set_bytes"
# Only a pod in the host's network sees these, and its counters are then the whole node's.
_HOST_LINKS = "cni.*|cali.*|cilium.*|lxc.*|flannel.*|eni.*|azv.*|gke.*|kube-.*|vxlan.*|ovn.*"

_TIME_CONSTANT = 300.0
# Shares of a typical node, for one replica: where a class begins, and where it ends again.
_HEAVY, _LIGHT = 0.10, 0.07
# How far another resource must lead to take a workload's class.
_LEAD = 1.5
# Millicores. Below this, a pod's CPU says little about its calls.
_BUSY = 100.0


def query_name(kind: ResourceClass) -> str:
    return f"workload {kind}"


def per_pod(expression: Callable[[str], str], *labels: str) -> str:
    """Summed over a pod's containers, or else from its own cgroup. It gives `expression` matchers.

    The inner aggregate undoes a second job that scrapes the same kubelet.
    """
    containers, whole = (
        by("sum", POD, by("max", (*POD, "container", *labels), expression(matchers)))
        for matchers in (_CONTAINERS, _WHOLE_POD)
    )
    return f"({containers} or {whole})"


def queries(scope: Scope, window: float) -> dict[str, Query]:
    def disk(matchers: str) -> str:
        metrics = {way: f"container_fs_{way}_bytes_total" for way in ("reads", "writes")}
        return union(**{way: scope.latest_rate(one, matchers) for way, one in metrics.items()})

    cpu = per_pod(partial(scope.latest_rate, CPU_SECONDS))
    ways = {way: f"container_network_{way}_bytes_total" for way in ("receive", "transmit")}
    network = union(**{way: scope.latest_rate(metric, 'pod!=""') for way, metric in ways.items()})
    busier_way = by("max", POD, network)
    on_host = scope.series(ways["receive"], f'interface=~"{_HOST_LINKS}"')
    expressions: dict[ResourceClass, str] = {
        "cpu": f"1000*{smoothed(cpu, window)}",
        "memory": per_pod(partial(scope.series, WORKING_SET)),
        "network": f"{smoothed(busier_way, window)} unless on (namespace,pod) {on_host}",
        "storage": smoothed(per_pod(disk, PART), window),
    }
    return {query_name(kind): Query(expression) for kind, expression in expressions.items()}


def read_use(reply: Reply, owners: Owners) -> tuple[dict[str, float], int]:
    """The mean over each workload's replicas, and how many series belong to no workload."""
    running: dict[str, list[float]] = {}
    others: dict[str, list[float]] = {}
    unmatched = 0
    for series in reply.series:
        namespace, name = (series.labels.get(label, "") for label in POD)
        if key := owners.of_pod(namespace, name):
            pod = owners.pods.get(f"{namespace}/{name}")
            group = running if pod and not pod.terminating else others
            group.setdefault(key, []).append(series.value)
        else:
            unmatched += 1
    return {key: fmean(values) for key, values in (others | running).items()}, unmatched


def read_skews(reply: Reply | None, owners: Owners, *, ready_by: float) -> dict[str, float]:
    """Each workload's busiest pod as a multiple of the mean, among those that are warmed up."""
    use: dict[str, list[float]] = {}
    for series in reply.series if reply else ():
        pod = owners.pods.get("/".join(series.labels.get(label, "") for label in POD))
        if pod and pod.ready and not pod.terminating and pod.ready_at <= ready_by:
            use.setdefault(pod.workload, []).append(series.value)
    return {key: max(each) / fmean(each) for key, each in use.items() if max(each) >= _BUSY}


def typical_node(nodes: Collection[Node], loads: Iterable[NodeLoad]) -> dict[ResourceClass, float]:
    capacities = [load.capacity for load in loads]

    def middle(values: Iterable[float | None], otherwise: float) -> float:
        return median([value for value in values if value] or [otherwise])

    return {
        "cpu": middle((node.allocatable.get(CPU) for node in nodes), math.inf),
        "memory": middle((node.allocatable.get(MEMORY) for node in nodes), math.inf),
        "network": middle((capacity.get("network") for capacity in capacities), LINK_SPEED),
        "storage": middle((capacity.get("storage") for capacity in capacities), DISK_SPEED),
    }


def learn(
    old: Usage | None,
    sample: Mapping[ResourceClass, float],
    at: float,
    node: Mapping[ResourceClass, float],
) -> Usage:
    """A moving average. A resource that is missing from the sample keeps its figure."""
    use = dict(old.per_pod) if old else {}
    pull = 1 - math.exp(-max(at - old.sampled_at, 0.0) / _TIME_CONSTANT) if old else 1.0
    for kind, value in sample.items():
        use[kind] = use[kind] + (value - use[kind]) * pull if kind in use else value
    shares = {kind: use.get(kind, 0.0) / node[kind] for kind in CLASSES}
    resource_class = _classify(shares, old.resource_class if old else None)
    return Usage(frozendict(use), resource_class, at, SOURCE)


def _classify(
    shares: Mapping[ResourceClass, float], before: ResourceClass | None
) -> ResourceClass | None:
    top = max(CLASSES, key=lambda kind: shares[kind])
    overtaken = before and shares[top] >= max(_LEAD * shares[before], _HEAVY)
    if before and shares[before] >= _LIGHT and not overtaken:
        return before
    return top if shares[top] >= _HEAVY else None
