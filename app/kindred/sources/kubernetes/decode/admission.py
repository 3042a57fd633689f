"""What the API server's default admission plugins add to a pod, and why they would refuse it."""

from collections.abc import Collection, Iterator, Mapping

from msgspec import Raw, Struct, field, json
from msgspec.structs import replace

from kindred.model.pod import PodSpec
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.few import FewPerScope
from kindred.sources.kubernetes.decode.quantity import Quantity, parse_all
from kindred.sources.kubernetes.decode.requests import (
    Amounts,
    Demand,
    aggregate,
    container_demands,
    pod_level,
)
from kindred.sources.kubernetes.decode.specs import pod_spec

_BUILT_IN = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_TOLERATED_AWHILE = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class PriorityClass(Struct, frozen=True):
    value: int
    global_default: bool
    preemption_policy: str


class RuntimeClass(Struct, frozen=True):
    overhead: dict[str, Quantity]
    node_selector: dict[str, str]
    tolerations: tuple[wire.Toleration, ...]


class Bounds(Struct, frozen=True):
    # "Container" or "Pod".
    of: str
    least: Amounts
    most: Amounts
    # Of a limit to its request, in thousandths.
    ratio: Amounts

    def broken_by(self, demand: Demand) -> Iterator[str]:
        requests, limits = demand.requests, demand.limits
        for name, least in self.least.items():
            if min(requests.get(name, -1), limits.get(name, least)) < least:
                yield f"the minimum of {name}"
        for name, most in self.most.items():
            if name not in limits or max(limits[name], requests.get(name, 0)) > most:
                yield f"the maximum of {name}"
        for name, ratio in self.ratio.items():
            if not 0 < limits.get(name, 0) * 1000 <= ratio * requests.get(name, 0):
                yield f"the largest ratio of limit to request for {name}"


class LimitRange(Struct, frozen=True):
    defaults: Demand
    bounds: tuple[Bounds, ...]


class _PriorityClass(wire.Object):
    value: wire.Int32 = 0
    global_default: bool = False
    preemption_policy: str = ""


class _Overhead(wire.Wire):
    pod_fixed: dict[str, Quantity] = field(default_factory=dict)


class _Scheduling(wire.Wire):
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[wire.Toleration, ...] = ()


class _RuntimeClass(wire.Object):
    overhead: _Overhead = field(default_factory=_Overhead)
    scheduling: _Scheduling = field(default_factory=_Scheduling)


class _Limit(wire.Wire):
    type: str = ""
    default: dict[str, Quantity] = field(default_factory=dict)
    default_request: dict[str, Quantity] = field(default_factory=dict)
    max: dict[str, Quantity] = field(default_factory=dict)
    min: dict[str, Quantity] = field(default_factory=dict)
    max_limit_request_ratio: dict[str, Quantity] = field(default_factory=dict)


class _Limits(wire.Wire):
    limits: tuple[_Limit, ...] = ()


class _LimitRange(wire.Object):
    spec: _Limits = field(default_factory=_Limits)


def decode_priority_class(raw: bytes | Raw) -> tuple[str, PriorityClass]:
    decoded = json.decode(raw, type=_PriorityClass)
    return decoded.metadata.name, PriorityClass(
        decoded.value, decoded.global_default, decoded.preemption_policy
    )


def decode_runtime_class(raw: bytes | Raw) -> tuple[str, RuntimeClass]:
    decoded = json.decode(raw, type=_RuntimeClass)
    overhead, scheduling = decoded.overhead.pod_fixed, decoded.scheduling
    # A bad quantity is refused now, while its object can be named.
    parse_all(overhead, "overhead.podFixed")
    return decoded.metadata.name, RuntimeClass(
        overhead, scheduling.node_selector, scheduling.tolerations
    )


def decode_limit_range(raw: bytes | Raw) -> tuple[str, LimitRange]:
    decoded = json.decode(raw, type=_LimitRange)
    requests: dict[str, int] = {}
    limits: dict[str, int] = {}
    bounds = []
    for limit in decoded.spec.limits:
        least, most = parse_all(limit.min, "min"), parse_all(limit.max, "max")
        ratio = parse_all(limit.max_limit_request_ratio, "maxLimitRequestRatio")
        bounds.append(Bounds(limit.type, least, most, ratio))
        if limit.type == "Container":
            default = most | parse_all(limit.default, "default")
            limits |= default
            requests |= least | default | parse_all(limit.default_request, "defaultRequest")
    return decoded.metadata.key, LimitRange(Demand(requests, limits), tuple(bounds))


class Admission:
    """A class that is missing refuses a pod only if its kind is `listed`, and so known whole."""

    def __init__(self, runtimes: Mapping[str, RuntimeClass], listed: Collection[str]) -> None:
        self._runtimes, self._listed = runtimes, listed
        self._ranges = FewPerScope[LimitRange]("LimitRanges")
        self._priorities: Mapping[str, PriorityClass] = {}
        self._default_class = ""

    def set_limit_range(self, key: str, new: LimitRange | None) -> bool:
        """Returns whether its namespace's pods may now be admitted otherwise."""
        return self._ranges.set(key.partition("/")[0], key, new)

    def set_priorities(self, classes: Mapping[str, PriorityClass]) -> None:
        self._priorities = classes
        defaults = ((each.value, name) for name, each in classes.items() if each.global_default)
        self._default_class = min(defaults, default=(0, ""))[1]

    def admit(self, spec: wire.PodSpec, namespace: str, labels: Mapping[str, str]) -> PodSpec:
        defaults, ranges = Demand(), self._ranges.of(namespace)
        for each in (ranges[key].defaults for key in sorted(ranges)):
            defaults = Demand(each.requests | defaults.requests, each.limits | defaults.limits)
        refusal = next(self._refusals(spec, ranges, defaults), "")
        name = spec.priority_class_name or self._default_class
        priority = _BUILT_IN.get(name, 0)
        if named := self._priorities.get(name):
            priority, policy = named.value, spec.preemption_policy or named.preemption_policy
            spec = replace(spec, priority_class_name=name, preemption_policy=policy)
        spec = replace(spec, tolerations=(*spec.tolerations, *_default_tolerations(spec)))
        if runtime := self._runtimes.get(spec.runtime_class_name):
            more = (each for each in runtime.tolerations if each not in spec.tolerations)
            spec = replace(
                spec,
                overhead=runtime.overhead,
                node_selector=spec.node_selector | runtime.node_selector,
                tolerations=(*spec.tolerations, *more),
            )
        return pod_spec(
            spec,
            namespace=namespace,
            labels=labels,
            defaults=defaults,
            priority=priority,
            blocked=refusal and f"the API server would refuse it: {refusal}",
        )

    def _refusals(
        self, spec: wire.PodSpec, ranges: Mapping[str, LimitRange], defaults: Demand
    ) -> Iterator[str]:
        for kind, name, known in (
            ("PriorityClass", spec.priority_class_name, {*self._priorities, *_BUILT_IN}),
            ("RuntimeClass", spec.runtime_class_name, self._runtimes),
        ):
            if name and name not in known and kind in self._listed:
                yield f"there is no {kind} {name}"
        if runtime := self._runtimes.get(spec.runtime_class_name):
            for key, value in runtime.node_selector.items():
                if spec.node_selector.get(key, value) != value:
                    yield f"its RuntimeClass selects another {key}"
        if ranges:
            yield from _out_of_range(spec, ranges, defaults)


def _default_tolerations(spec: wire.PodSpec) -> Iterator[wire.Toleration]:
    for key in _TOLERATED_AWHILE:
        if not any(t.key in ("", key) and t.effect in ("", "NoExecute") for t in spec.tolerations):
            yield wire.Toleration(key, "Exists", effect="NoExecute")


def _out_of_range(
    spec: wire.PodSpec, ranges: Mapping[str, LimitRange], defaults: Demand
) -> Iterator[str]:
    containers, whole = container_demands(spec, defaults), pod_level(spec)
    requests = aggregate(spec, (each.requests for each in containers))
    limits = aggregate(spec, (each.limits for each in containers))
    pairs = [(each.requests, each.limits) for each in containers] + [(requests, whole.requests)]
    pairs += [(each.limits, whole.limits) for each in containers[len(spec.init_containers) :]]
    for smaller, larger in pairs:
        for name in (name for name, value in smaller.items() if value > larger.get(name, value)):
            yield f"with the LimitRange's defaults, its amounts of {name} contradict each other"
    pod = Demand(requests | whole.requests, limits | whole.limits)
    for key, each in sorted(ranges.items()):
        for bounds in each.bounds:
            for demand in {"Container": containers, "Pod": [pod]}.get(bounds.of, ()):
                for broken in bounds.broken_by(demand):
                    yield f"it breaks {broken} for a {bounds.of} in the LimitRange {key}"
