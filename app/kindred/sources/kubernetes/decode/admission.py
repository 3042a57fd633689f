"""What the API server adds to a pod when it is created: LimitRange defaults and a priority."""

from collections.abc import Mapping

from msgspec import Raw, Struct, field, json
from msgspec.structs import replace

from kindred.model.pod import PodSpec
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.quantity import Quantity, parse_all
from kindred.sources.kubernetes.decode.requests import Demand
from kindred.sources.kubernetes.decode.specs import pod_spec

_BUILT_IN = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class PriorityClass(Struct, frozen=True):
    value: int
    global_default: bool
    preemption_policy: str


class _PriorityClass(wire.Object):
    value: wire.Int32 = 0
    global_default: bool = False
    preemption_policy: str = ""


class _Limit(wire.Wire):
    type: str = ""
    default: dict[str, Quantity] = field(default_factory=dict)
    default_request: dict[str, Quantity] = field(default_factory=dict)
    max: dict[str, Quantity] = field(default_factory=dict)
    min: dict[str, Quantity] = field(default_factory=dict)


class _Limits(wire.Wire):
    limits: tuple[_Limit, ...] = ()


class _LimitRange(wire.Object):
    spec: _Limits = field(default_factory=_Limits)


def decode_priority_class(raw: bytes | Raw) -> tuple[str, PriorityClass]:
    decoded = json.decode(raw, type=_PriorityClass)
    return decoded.metadata.name, PriorityClass(
        decoded.value, decoded.global_default, decoded.preemption_policy
    )


def decode_limit_range(raw: bytes | Raw) -> tuple[str, Demand]:
    decoded = json.decode(raw, type=_LimitRange)
    requests: dict[str, int] = {}
    limits: dict[str, int] = {}
    for limit in decoded.spec.limits:
        if limit.type == "Container":
            default = parse_all(limit.max, "max") | parse_all(limit.default, "default")
            limits |= default
            requests |= parse_all(limit.min, "min") | default
            requests |= parse_all(limit.default_request, "defaultRequest")
    return decoded.metadata.key, Demand(requests, limits)


class Admission:
    def __init__(self) -> None:
        self._ranges: dict[str, dict[str, Demand]] = {}
        self._priorities: Mapping[str, PriorityClass] = {}
        self._default_class = ""

    def set_limit_range(self, key: str, defaults: Demand | None) -> None:
        namespace = key.partition("/")[0]
        ranges = self._ranges.pop(namespace, {})
        ranges.pop(key, None)
        if defaults:
            ranges[key] = defaults
        if ranges:
            self._ranges[namespace] = ranges

    def set_priorities(self, classes: Mapping[str, PriorityClass]) -> None:
        self._priorities = classes
        defaults = ((each.value, name) for name, each in classes.items() if each.global_default)
        self._default_class = min(defaults, default=(0, ""))[1]

    def admit(self, spec: wire.PodSpec, namespace: str, labels: Mapping[str, str]) -> PodSpec:
        defaults = Demand()
        for _, each in sorted(self._ranges.get(namespace, {}).items()):
            defaults = Demand(each.requests | defaults.requests, each.limits | defaults.limits)
        name = spec.priority_class_name or self._default_class
        priority = _BUILT_IN.get(name, 0)
        if named := self._priorities.get(name):
            priority, policy = named.value, spec.preemption_policy or named.preemption_policy
            spec = replace(spec, priority_class_name=name, preemption_policy=policy)
        return pod_spec(
            spec, namespace=namespace, labels=labels, defaults=defaults, priority=priority
        )
