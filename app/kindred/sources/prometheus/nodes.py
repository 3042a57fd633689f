"""node-exporter's figures, as each node's load."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from frozendict import frozendict

from kindred.model.load import NodeLoad
from kindred.model.node import Node
from kindred.model.resources import CLASSES, ResourceClass
from kindred.sources.prometheus.client import Query, Reply
from kindred.sources.prometheus.promql import PART, Scope, by, smoothed, union

# Bytes a second, assumed where a node does not tell: a 10 Gbit link, and a small cloud disk.
LINK_SPEED = 1.25e9
DISK_SPEED = 125e6
# Below this share of time, a disk's throughput says little about its limit.
_BUSY_ENOUGH = 0.05

VIRTUAL_LINKS = (
    "lo|(veth|cali|lxc|cilium|cni|flannel|docker|br-|tun|tap|vnet|virbr|vxlan|eni|azv|gke).*"
)
VIRTUAL_DISKS = "(z?ram|loop|sr|fd)[0-9]+"
IDLE_MODES = "idle|iowait"
PRESSURES: dict[ResourceClass, str] = {
    "cpu": "node_pressure_cpu_waiting_seconds_total",
    "memory": "node_pressure_memory_waiting_seconds_total",
    "storage": "node_pressure_io_waiting_seconds_total",
}
# What `MemAvailable` is made of on kernels that lack it.
FREE_MEMORY = tuple(f"node_memory_{name}_bytes" for name in ("MemFree", "Buffers", "Cached"))

SCRAPES = "node scrapes"
NAMES = "node names"
_TARGET = ("instance", "node")
_DEVICE = (*_TARGET, "device")


class Figure(NamedTuple):
    value: float
    # Unix time of the scrape that it ends with.
    at: float


# By name: cpu, memory, network, storage and pressure_* are shares. link_speed and disk_bytes are
# bytes a second, of the very devices that network and storage describe.
Figures: TypeAlias = dict[str, Figure]


def queries(scope: Scope, window: float) -> dict[str, Query]:
    def most(expression: str) -> str:
        return by("max", _TARGET, expression)

    def mean(expression: str) -> str:
        return smoothed(most(expression), window)

    def by_device(expression: str) -> str:
        return smoothed(by("max", _DEVICE, expression), window)

    def of_busiest(expression: str, shares: str) -> str:
        busiest = f"topk by ({','.join(_TARGET)}) (1,{shares})"
        return most(f"({expression}) and on ({','.join(_DEVICE)}) {busiest}")

    cores, total = scope.series("node_cpu_seconds_total", 'mode="idle"'), _memory(scope, "MemTotal")
    # The inner aggregates undo a second job that scrapes the same exporter.
    per_core = (*_TARGET, "cpu")
    waiting = scope.latest_rate("node_cpu_seconds_total", f'mode=~"{IDLE_MODES}"')
    idle = by("avg", _TARGET, by("sum", per_core, by("max", (*per_core, "mode"), waiting)))
    free = f"({_memory(scope, 'MemAvailable')} or {'+'.join(map(scope.series, FREE_MEMORY))})"
    link, disk = f'device!~"{VIRTUAL_LINKS}"', f'device!~"{VIRTUAL_DISKS}"'
    network = union(
        received=scope.latest_rate("node_network_receive_bytes_total", link),
        sent=scope.latest_rate("node_network_transmit_bytes_total", link),
    )
    moved = "+".join(
        scope.latest_rate(f"node_disk_{way}_bytes_total", disk) for way in ("read", "written")
    )
    told = by("max", _DEVICE, f"{scope.series('node_network_speed_bytes', link)}>0")
    links = by("count", _DEVICE, scope.series("node_network_receive_bytes_total", link))
    speed = f"({told} or 0*{links}+{LINK_SPEED:.0f})"
    link_use = f"{by_device(network)}/{speed}"
    disk_use = by_device(scope.latest_rate("node_disk_io_time_seconds_total", disk))
    expressions = {
        SCRAPES: f"{most(f'timestamp({cores})')} or {most(f'timestamp({total})')}",
        NAMES: by("count", (*_TARGET, "nodename"), scope.series("node_uname_info")),
        "node cpu": union(cpu=smoothed(f"clamp_min(1-{idle},0)", window)),
        "node memory": union(memory=mean(f"1-{free}/{total}")),
        "node network": union(network=most(link_use), link_speed=of_busiest(speed, link_use)),
        "node storage": union(
            storage=most(disk_use), disk_bytes=of_busiest(by_device(moved), disk_use)
        ),
        "node pressure": union(
            **{f"pressure_{kind}": mean(scope.latest_rate(m)) for kind, m in PRESSURES.items()}
        ),
    }
    return {name: Query(expression) for name, expression in expressions.items()}


def _memory(scope: Scope, name: str) -> str:
    return scope.series(f"node_memory_{name}_bytes")


class NodeFinder:
    """Finds a series' node by `node`, then `instance` as a name or an address, then uname."""

    def __init__(self, nodes: Iterable[Node], unames: Reply | None) -> None:
        self._names = {node.name: node for node in nodes}
        owners: dict[str, set[str]] = {}
        for node in self._names.values():
            for alias in (*node.addresses, node.name.partition(".")[0]):
                owners.setdefault(alias.lower(), set()).add(node.name)
        self._aliases = {alias: min(names) for alias, names in owners.items() if len(names) == 1}
        self._unames = {
            _target(one.labels): one.labels.get("nodename", "")
            for one in (unames.series if unames else ())
        }

    def find(self, labels: Mapping[str, str]) -> str | None:
        instance, node = target = _target(labels)
        host = instance.rpartition(":")[0].strip("[]")
        for name in map(str.lower, (node, instance, host, self._unames.get(target, ""))):
            if found := name if name in self._names else self._aliases.get(name):
                return found
        return None


def _target(labels: Mapping[str, str]) -> tuple[str, str]:
    return labels.get("instance", ""), labels.get("node", "")


def read_figures(
    reply: Reply, scrapes: Reply, finder: NodeFinder
) -> tuple[dict[str, Figures], int]:
    """Each node's figures in one reply, and how many series belong to no node.

    A rate outlives its exporter by minutes, so each figure is dated by its exporter's last scrape.
    """
    scraped_at = {_target(one.labels): one.value for one in scrapes.series}
    figures: dict[str, Figures] = {}
    unmatched = 0
    for one in sorted(reply.series, key=lambda one: scraped_at.get(_target(one.labels), 0.0)):
        if not (node := finder.find(one.labels)):
            unmatched += 1
        elif at := scraped_at.get(_target(one.labels)):
            figure = Figure(one.value, min(at, one.points[-1][0]))
            figures.setdefault(node, {})[one.labels.get(PART, "")] = figure
    return figures, unmatched


def node_load(figures: Figures, *, lag: float, source: str) -> NodeLoad | None:
    """`lag` is how long a new pod takes to start and show fully in a smoothed figure."""
    values = {name: figure.value for name, figure in figures.items()}
    capacity: dict[ResourceClass, float] = {}
    if "network" in values:
        capacity["network"] = values.get("link_speed") or LINK_SPEED
    if "storage" in values:
        busy = values["storage"]
        reached = values.get("disk_bytes", 0.0) / busy if busy > _BUSY_ENOUGH else 0.0
        capacity["storage"] = max(reached, DISK_SPEED)
    used = {kind: min(values[kind], 1.0) for kind in CLASSES if kind in values}
    if not used:
        return None
    measured_at = min(figures[kind].at for kind in used)
    pressure = {k: min(values[f"pressure_{k}"], 1.0) for k in used if f"pressure_{k}" in values}
    return NodeLoad(
        used=frozendict(used),
        sampled_at=measured_at - lag,
        capacity=frozendict(capacity),
        pressure=frozendict(pressure),
        source=source,
    )
