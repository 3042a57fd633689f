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
    # For the pod as a whole.
    whole: wire.ContainerStatus | None = None


def count(spec: wire.PodSpec, defaults: Demand, resize: Resize) -> tuple[Resources, Qos]:
    """Raises InputError for a bad quantity."""
    statuses = {status.name: status for status in resize.statuses}

    def held_by(container: wire.Container, demand: Demand) -> Amounts:
        status = statuses.get(container.name)
        if status is None or status.resources is None:
            return demand.requests
        return _resized(demand.requests, status, infeasible=resize.infeasible)

    demands = container_demands(spec, defaults)
    total = aggregate(spec, map(held_by, (*spec.init_containers, *spec.containers), demands))
    whole = pod_level(spec)
    if whole.requests or whole.limits:
        demands = [Demand(total | whole.requests, whole.limits)]
    asked = whole.requests
    if asked and resize.whole:
        asked = _resized(asked, resize.whole, infeasible=resize.infeasible)
    total |= {name: value for name, value in asked.items() if _is_pod_level(name)}
    total = _sum([total, parse_all(spec.overhead, "overhead")])
    return to_resources({name: value for name, value in total.items() if value}), _qos(demands)


def charge(spec: wire.PodSpec, defaults: Demand) -> Charge:
    """Raises InputError for a bad quantity."""
    demands, whole = container_demands(spec, defaults), pod_level(spec)
    unset = {
        f"{field}.{name}"
        for each in demands
        for field, given in (("limits", each.limits), ("requests", each.requests | each.limits))
        for name in (CPU, MEMORY)
        if name not in given
    }
    return Charge(
        limits=to_resources(aggregate(spec, (each.limits for each in demands)) | whole.limits),
        unset=() if whole.requests or whole.limits else tuple(sorted(unset)),
        priority_class=spec.priority_class_name,
        has_deadline=spec.active_deadline_seconds is not None,
    )


def container_demands(spec: wire.PodSpec, defaults: Demand) -> list[Demand]:
    """Of the init containers and then the others. Raises InputError."""
    demands = []
    for field, some in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for container in some:
            own = _parse(container.resources, f"{field}[{container.name}].resources")
            # A limit becomes the request before a LimitRange has its say.
            requests = defaults.requests | own.limits | own.requests
            demands.append(Demand(requests, defaults.limits | own.limits))
    return demands


def aggregate(spec: wire.PodSpec, parts: Iterable[Amounts]) -> Amounts:
    """The most that the containers need at any one time. `parts` are as `container_demands`."""
    running: Amounts = {}
    peak: Amounts = {}
    for position, part in enumerate(parts):
        stays = position >= len(spec.init_containers) or spec.init_containers[position].is_sidecar
        for name, value in part.items():
            total = running.get(name, 0) + value
            peak[name] = max(peak.get(name, 0), total)
            if stays:
                running[name] = total
    return peak


def pod_level(spec: wire.PodSpec) -> Demand:
    """With the requests that its limits imply. Those are set before a LimitRange has its say."""
    whole = _parse(spec.resources, "resources")
    if not whole.limits:
        return whole
    own = aggregate(spec, (each.requests for each in container_demands(spec, Demand())))
    implied = {name: value for name, value in own.items() if name in (CPU, MEMORY)}
    return Demand(whole.limits | implied | whole.requests, whole.limits)


def _is_pod_level(resource: str) -> bool:
    return resource in (CPU, MEMORY) or resource.startswith("hugepages-")


def _resized(asked: Amounts, status: wire.ContainerStatus, *, infeasible: bool) -> Amounts:
    actual = _parse(status.resources, "status.resources").requests
    allocated = parse_all(status.allocated_resources, "status.allocatedResources")
    return largest([actual, allocated, {} if infeasible else asked])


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
