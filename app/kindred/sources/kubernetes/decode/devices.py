"""Decodes the objects of dynamic resource allocation, in `resource.k8s.io/v1`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from frozendict import frozendict
from msgspec import Raw, Struct, field, json

from kindred.model.errors import InputError
from kindred.model.pod import NODE_NAME_FIELD
from kindred.model.resources import Resources
from kindred.model.selectors import Requirement, Terms
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.quantity import Quantity, thousandths
from kindred.sources.kubernetes.decode.specs import node_terms

if TYPE_CHECKING:
    from cel import Program

# As the API server bounds it.
_MAX_EXPRESSION = 10 * 1024
# What Kubernetes adds to CEL for quantities, which are whole thousandths here.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity": thousandths,
    "compareTo": lambda one, other: (one > other) - (one < other),
    "isGreaterThan": lambda one, other: one > other,
    "isLessThan": lambda one, other: one < other,
}

# The driver, the pool and the device's name.
DeviceId: TypeAlias = tuple[str, str, str]
# By counter set and counter: what the partitions of one device draw on.
Counters: TypeAlias = Mapping[tuple[str, str], int]


class Device(Struct, frozen=True):
    id: DeviceId
    # The variable `device` of a selector.
    facts: dict[str, Any]
    # The nodes that reach it, unless its slice names one. Empty means all.
    terms: Terms
    tainted: bool
    consumes: Counters


class Slice(Struct, frozen=True):
    pool: tuple[str, str]
    generation: int
    slices_in_pool: int
    node: str
    devices: tuple[Device, ...]
    counters: Counters


class DeviceClass(Struct, frozen=True):
    selectors: tuple[str, ...]
    extended_resource: str
    created: str

    def selects(self, device: Device) -> bool:
        """A selector that cannot be evaluated selects nothing."""
        from cel import Context

        try:
            context = Context({"device": device.facts}, dict(_FUNCTIONS))
            return all(_compiled(each).execute(context) is True for each in self.selectors)
        except Exception:
            return False


class DeviceClaim(Struct, frozen=True):
    """A ResourceClaim, or a template for one."""

    # How many devices, by class.
    wanted: Resources
    # None until it is allocated. Then the nodes that reach its devices; empty means all.
    terms: Terms | None = None
    devices: tuple[DeviceId, ...] = ()
    # The UIDs of the pods that it is reserved for.
    holders: tuple[str, ...] = ()


class _Amount(wire.Wire):
    value: Quantity = 0


class _CounterSet(wire.Wire):
    name: str = ""
    counter_set: str = ""
    counters: dict[str, _Amount] = field(default_factory=dict)


class _Taint(wire.Wire):
    effect: str = ""


class _Reach(wire.Wire):
    node_name: str = ""
    node_selector: wire.NodeSelector | None = None


class _Device(_Reach):
    name: str = ""
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    capacity: dict[str, _Amount] = field(default_factory=dict)
    allow_multiple_allocations: bool = False
    taints: tuple[_Taint, ...] = ()
    consumes_counters: tuple[_CounterSet, ...] = ()


class _Pool(wire.Wire):
    name: str = ""
    generation: wire.Int64 = 0
    resource_slice_count: wire.Int64 = 1


class _SliceSpec(_Reach):
    driver: str = ""
    pool: _Pool = field(default_factory=_Pool)
    devices: tuple[_Device, ...] = ()
    shared_counters: tuple[_CounterSet, ...] = ()


class _Slice(wire.Object):
    spec: _SliceSpec = field(default_factory=_SliceSpec)


class _Cel(wire.Wire):
    expression: str = "true"


class _Selector(wire.Wire):
    cel: _Cel = field(default_factory=_Cel)


class _ClassSpec(wire.Wire):
    selectors: tuple[_Selector, ...] = ()
    extended_resource_name: str = ""


class _Class(wire.Object):
    spec: _ClassSpec = field(default_factory=_ClassSpec)


class _Exactly(wire.Wire):
    device_class_name: str = ""
    count: wire.Int32 = 1
    admin_access: bool = False


class _Request(wire.Wire):
    exactly: _Exactly | None = None
    first_available: tuple[_Exactly, ...] = ()


class _Result(wire.Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False


class _Devices(wire.Wire):
    requests: tuple[_Request, ...] = ()
    results: tuple[_Result, ...] = ()


class _ClaimSpec(wire.Wire):
    devices: _Devices = field(default_factory=_Devices)
    # In a template.
    spec: "_ClaimSpec | None" = None


class _Allocation(_Reach):
    devices: _Devices = field(default_factory=_Devices)


class _Holder(wire.Wire):
    uid: str = ""


class _ClaimStatus(wire.Wire):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Holder, ...] = ()


class _Claim(wire.Object):
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


def decode_slice(raw: bytes | Raw) -> tuple[str, Slice]:
    found = json.decode(raw, type=_Slice)
    spec, pool = found.spec, (found.spec.driver, found.spec.pool.name)
    devices = tuple(
        Device(
            (*pool, each.name),
            _facts(spec.driver, each),
            _terms(each) or node_terms(spec.node_selector),
            any(taint.effect in ("NoSchedule", "NoExecute") for taint in each.taints),
            _counters(each.consumes_counters),
        )
        for each in spec.devices
    )
    return found.metadata.name, Slice(
        pool,
        spec.pool.generation,
        spec.pool.resource_slice_count,
        spec.node_name,
        devices,
        _counters(spec.shared_counters),
    )


def decode_device_class(raw: bytes | Raw) -> tuple[str, DeviceClass]:
    found = json.decode(raw, type=_Class)
    selectors = tuple(each.cel.expression for each in found.spec.selectors)
    for index, expression in enumerate(selectors):
        try:
            _compiled(expression)
        except ValueError:
            cause = f"is not CEL of at most {_MAX_EXPRESSION:,} characters"
            raise InputError(f"spec.selectors[{index}].cel.expression {cause}") from None
    created = found.metadata.creation_timestamp or "~"
    return found.metadata.name, DeviceClass(selectors, found.spec.extended_resource_name, created)


def decode_device_claim(raw: bytes | Raw) -> tuple[str, DeviceClaim]:
    found = json.decode(raw, type=_Claim)
    wanted: Counter[str] = Counter()
    for request in (found.spec.spec or found.spec).devices.requests:
        # Of several alternatives, only the first is planned for.
        exactly = request.exactly or next(iter(request.first_available), None)
        if exactly and not exactly.admin_access:
            wanted[exactly.device_class_name] += max(exactly.count, 1)
    if (allocation := found.status.allocation) is None:
        return found.metadata.key, DeviceClaim(frozendict(wanted))
    results = allocation.devices.results
    return found.metadata.key, DeviceClaim(
        frozendict(wanted),
        _terms(allocation),
        tuple((each.driver, each.pool, each.device) for each in results if not each.admin_access),
        tuple(each.uid for each in found.status.reserved_for),
    )


@lru_cache(maxsize=256)
def _compiled(expression: str) -> "Program":
    # Most clusters have no DeviceClass, and need not wait for this import.
    import cel

    if len(expression) > _MAX_EXPRESSION:
        raise ValueError(expression)
    return cel.compile(expression)


def _terms(reach: _Reach) -> Terms:
    if reach.node_name:
        return ((Requirement(NODE_NAME_FIELD, "In", (reach.node_name,)),),)
    return node_terms(reach.node_selector)


def _counters(sets: tuple[_CounterSet, ...]) -> Counters:
    return {
        (each.name or each.counter_set, name): thousandths(counter.value)
        for each in sets
        for name, counter in each.counters.items()
    }


def _facts(driver: str, device: _Device) -> dict[str, Any]:
    def by_domain(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = defaultdict(dict, {driver: {}})
        for name, value in values.items():
            domain, _, short = name.rpartition("/")
            found[domain or driver][short] = value
        return dict(found)

    # An attribute is one of `int`, `bool`, `string` and `version`.
    attributes = {name: v for name, one in device.attributes.items() for v in one.values()}
    return {
        "driver": driver,
        "attributes": by_domain(attributes),
        "capacity": by_domain({name: thousandths(c.value) for name, c in device.capacity.items()}),
        "allowMultipleAllocations": device.allow_multiple_allocations,
    }
