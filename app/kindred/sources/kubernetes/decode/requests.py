"""What a pod asks of a node, counted as the API server and the scheduler count it."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from kindred.model.quota import Charge
from kindred.model.resources import CPU, MEMORY, Resources
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.quantity import parse_all, to_resources

# Thousandths of each resource.
Amounts: TypeAlias = dict[str, int]
Qos: TypeAlias = Literal["Guaranteed", "Burstable", "BestEffort"]


class Demand(Struct, frozen=True):
    """A container's resources, or a LimitRange's defaults for them."""

    requests: Amounts = {}
    limits: Amounts = {}


class Resize(Struct, frozen=True):
    """What the kubelet reports. While a pod is resized in place it differs from the spec."""

    statuses: tuple[wire.ContainerStatus, ...] = ()
    infeasible: bool = False


def count(spec: wire.PodSpec, defaults: Demand, resize: Resize) -> tuple[Resources, Qos]:
    """Raises InputError for a bad quantity."""
    statuses = {status.name: status for status in resize.statuses}
    demands = []

    def held_by(container: wire.Container, field: str) -> Amounts:
        own = _parse(container.resources, f"{field}[{container.name}].resources")
        # A limit becomes the request before a LimitRange has its say.
        demand = Demand(defaults.requests | own.limits | own.requests, defaults.limits | own.limits)
        demands.append(demand)
        status = statuses.get(container.name)
        if status is None or status.resources is None:
            return demand.requests
        actual = _parse(status.resources, "status.resources").requests
        allocated = parse_all(status.allocated_resources, "status.allocatedResources")
        return largest([actual, allocated, {} if resize.infeasible else demand.requests])

    sidecars: Amounts = {}
    peaks = []
    for container in spec.init_containers:
        peaks.append(_sum([sidecars, held_by(container, "initContainers")]))
        if container.is_sidecar:
            sidecars = peaks[-1]
    running = _sum([sidecars, *(held_by(each, "containers") for each in spec.containers)])
    total = largest([running, *peaks])

    whole = _parse(spec.resources, "resources")
    if whole.requests or whole.limits:
        total = whole.limits | total | whole.requests
        demands = [Demand(total, whole.limits)]
    total = _sum([total, parse_all(spec.overhead, "overhead")])
    return to_resources({name: value for name, value in total.items() if value}), _qos(demands)


def charge(spec: wire.PodSpec, defaults: Demand) -> Charge:
    """Raises InputError for a bad quantity."""
    running: Amounts = {}
    peaks = []
    unset: set[str] = set()
    for position, container in enumerate((*spec.init_containers, *spec.containers)):
        own = _parse(container.resources, "resources")
        limits = defaults.limits | own.limits
        given = {"limits": limits, "requests": limits | defaults.requests | own.requests}
        unset.update(f"{k}.{name}" for k in given for name in (CPU, MEMORY) if name not in given[k])
        peaks.append(_sum([running, limits]))
        if container.is_sidecar or position >= len(spec.init_containers):
            running = peaks[-1]
    whole = _parse(spec.resources, "resources")
    return Charge(
        limits=to_resources(largest(peaks) | whole.limits),
        unset=() if whole.requests or whole.limits else tuple(sorted(unset)),
        priority_class=spec.priority_class_name,
        has_deadline=spec.active_deadline_seconds is not None,
    )


def largest(parts: Iterable[Mapping[str, int]]) -> Amounts:
    result: Amounts = {}
    for part in parts:
        for name, value in part.items():
            result[name] = max(result.get(name, 0), value)
    return result


def _sum(parts: Iterable[Amounts]) -> Amounts:
    result: Amounts = {}
    for part in parts:
        for name, value in part.items():
            result[name] = result.get(name, 0) + value
    return result


def _parse(resources: wire.Requirements | None, field: str) -> Demand:
    if resources is None:
        return Demand()
    return Demand(
        parse_all(resources.requests, f"{field}.requests"),
        parse_all(resources.limits, f"{field}.limits"),
    )


def _qos(demands: list[Demand]) -> Qos:
    pairs = [
        (demand.requests.get(name, 0), demand.limits.get(name, 0))
        for demand in demands
        for name in (CPU, MEMORY)
    ]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return "Guaranteed" if all(0 < request == limit for request, limit in pairs) else "Burstable"
