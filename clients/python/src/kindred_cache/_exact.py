"""Data as a tree of plain values that keeps all that a function could see of it.

JSON data is its own tree. Anything else is a tuple that starts with its kind. Rebuilding sets
attributes directly, so that no validator or default runs a second time.
"""

import datetime as dt
import enum
import functools
import math
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from kindred_cache._views import VIEWS, thaw

_TEXT, _PLAIN = {str}, {str, bool, type(None)}
_IMMUTABLE_TYPE = 1 << 8  # a flag of classes written in C


class NotDataError(TypeError):
    """A value has state that cannot be written down."""


class _Kind(NamedTuple):
    """How to take a built-in type apart, and build it or a subclass again."""

    base: type
    parts: Callable[[Any], Iterable[Any]]
    build: Callable[..., Any]


def _made(base: Any, parts: Callable[[Any], Iterable[Any]]) -> _Kind:
    return _Kind(base, parts, base.__new__)


def _frozen(base: Any) -> _Kind:
    return _Kind(base, base.__iter__, lambda cls, *items: base.__new__(cls, items))


def _filled(base: Any, parts: Callable[[Any], Iterable[Any]], init: Callable[..., Any]) -> _Kind:
    def build(cls: type, *found: Any) -> Any:
        value = base.__new__(cls)
        init(value, *found)
        return value

    return _Kind(base, parts, build)


def _pairs(items: Iterable[tuple[Any, Any]]) -> list[Any]:
    return [part for pair in items for part in pair]


def _put(base: Any, mapping: Any, *parts: Any) -> None:
    for key, item in zip(parts[::2], parts[1::2], strict=True):
        base.__setitem__(mapping, key, item)


def _put_default(mapping: Any, factory: object, *parts: Any) -> None:
    mapping.default_factory = factory
    _put(dict, mapping, *parts)


def _clock(base: Any) -> _Kind:
    def build(cls: Any, text: str, zone: dt.tzinfo | None, fold: int) -> Any:
        value = cls.fromisoformat(text)
        if cls is dt.datetime and not fold:  # several times faster than replace()
            return cls.combine(value, value.time(), zone)
        return value.replace(tzinfo=zone, fold=fold)

    return _Kind(base, lambda v: (base.isoformat(v.replace(tzinfo=None)), v.tzinfo, v.fold), build)


def _zone_key(zone: ZoneInfo) -> tuple[str]:
    if zone.key is None:
        raise NotDataError("a ZoneInfo that was read from a file has no name")
    return (zone.key,)


# These names are part of the stored format. Each uses the base's methods, which a subclass
# cannot mask.
_KINDS = {
    "str": _made(str, lambda v: (str.__str__(v),)),
    "int": _Kind(int, lambda v: (hex(int.__int__(v)),), lambda c, text: int.__new__(c, text, 16)),
    "float": _made(float, lambda v: (float.__repr__(v),)),
    "complex": _made(complex, lambda v: (v.real, v.imag)),
    "bytes": _Kind(
        bytes, lambda v: (bytes.hex(v),), lambda c, text: bytes.__new__(c, bytes.fromhex(text))
    ),
    "bytearray": _filled(bytearray, lambda v: (bytes(memoryview(v)),), bytearray.extend),
    "decimal": _made(Decimal, lambda v: (Decimal.__str__(v),)),
    "date": _made(dt.date, lambda v: (v.year, v.month, v.day)),
    "datetime": _clock(dt.datetime),
    "time": _clock(dt.time),
    "timedelta": _made(dt.timedelta, lambda v: (v.days, v.seconds, v.microseconds)),
    "timezone": _made(dt.timezone, lambda v: v.__getinitargs__()),
    "zone": _made(ZoneInfo, _zone_key),
    "range": _made(range, lambda v: (v.start, v.stop, v.step)),
    "tuple": _frozen(tuple),
    "frozenset": _frozen(frozenset),
    "list": _filled(list, list.__iter__, lambda v, *items: list.extend(v, items)),
    "set": _filled(set, set.__iter__, lambda v, *items: set.update(v, items)),
    "deque": _filled(
        deque,
        lambda v: (v.maxlen, *deque.__iter__(v)),
        lambda v, most, *items: deque.__init__(v, items, most),
    ),
    "dict": _filled(dict, lambda v: _pairs(dict.items(v)), functools.partial(_put, dict)),
    "ordered": _filled(
        OrderedDict, lambda v: _pairs(OrderedDict.items(v)), functools.partial(_put, OrderedDict)
    ),
    "defaultdict": _filled(
        defaultdict, lambda v: (v.default_factory, *_pairs(dict.items(v))), _put_default
    ),
}
_NAMES = {kind.base: name for name, kind in _KINDS.items()}
_FACTORIES = {cls.__name__: cls for cls in (*_NAMES, bool)}

# Classes that their text describes. They go by name, so that pydantic need not be imported.
_TEXTS = {
    ("fractions", "Fraction"),
    ("ipaddress", "_IPAddressBase"),
    ("pathlib", "PurePath"),
    ("pydantic_core", "MultiHostUrl"),
    ("pydantic_core", "Url"),
    ("uuid", "UUID"),
}
_OBJECT = _made(object, lambda _: ())
_PLANS = {
    "enum": _Kind(
        object,
        lambda v: (v._name_,) if v._name_ in type(v).__members__ else (None, v._value_),
        lambda cls, name, value=None: cls(value) if name is None else cls[name],
    ),
    "text": _Kind(object, lambda v: (str(v),), lambda cls, text: cls(text)),
    "offset": _Kind(
        object, lambda v: (int(v.utcoffset(None).total_seconds()),), lambda cls, n: cls(n)
    ),
    # A struct cannot be made without its __post_init__, so its fields are set again afterwards.
    "struct": _Kind(
        object,
        msgspec.structs.astuple,
        lambda cls, *fields: cls(**dict(zip(cls.__struct_fields__, fields, strict=True))),
    ),
}


class _Plan(NamedTuple):
    """What the instances of a class consist of."""

    kind: _Kind
    has_dict: bool = False
    slots: dict[str, Any] = {}  # noqa: RUF012
    cached: frozenset[str] = frozenset()


@functools.lru_cache(maxsize=1024)
def _plan(cls: type) -> _Plan:
    names = {(base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__}
    if issubclass(cls, enum.Enum):
        return _Plan(_PLANS["enum"])
    if ("pydantic_core", "TzInfo") in names:
        return _Plan(_PLANS["offset"])
    if names & _TEXTS:
        return _Plan(_PLANS["text"])
    native = next(base for base in cls.__mro__ if base.__flags__ & _IMMUTABLE_TYPE)
    record = hasattr(cls, "__dataclass_fields__") or hasattr(cls, "__attrs_attrs__")
    if issubclass(cls, msgspec.Struct):
        kind = _PLANS["struct"]
    elif native in _NAMES:
        kind = _KINDS[_NAMES[native]]
    elif native is types.SimpleNamespace:
        kind = _made(native, _OBJECT.parts)
    elif native is object and (record or any(module == "pydantic" for module, _ in names)):
        kind = _OBJECT
    else:
        raise NotDataError(f"a value of type {cls.__qualname__} is not data")
    members = {
        name: member
        for base in reversed(cls.__mro__)
        if not base.__flags__ & _IMMUTABLE_TYPE
        for name, member in vars(base).items()
        if name not in ("__dict__", "__weakref__")
    }
    slots = {k: v for k, v in members.items() if isinstance(v, types.MemberDescriptorType)}
    cached = frozenset(k for k, v in members.items() if isinstance(v, functools.cached_property))
    return _Plan(kind, cls.__dictoffset__ != 0, slots, cached)


class Flattener:
    """Trees refer to classes by their place in `classes`."""

    def __init__(self) -> None:
        self.classes: list[type] = []

    def flatten(self, value: Any) -> Any:
        """The tree, which is a tuple unless `value` is JSON data."""
        cls = type(value)
        if cls in _PLAIN:
            return value
        if (cls is int and abs(value) < 2**63) or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            items = list(map(self.flatten, value))
            plain = tuple not in map(type, items)
            return items if plain else ("list", *map(_nested, items))
        if cls is dict and _TEXT.issuperset(map(type, value)):
            fields = {k: v if type(v) in _PLAIN else self.flatten(v) for k, v in value.items()}
            if tuple not in map(type, fields.values()):
                return fields
            return ("fields", {name: _nested(item) for name, item in fields.items()})
        if name := _NAMES.get(cls):
            return (name, *self.parts(_KINDS[name], value))
        if cls in VIEWS:
            return self.flatten(thaw(value))
        if isinstance(value, type) and _FACTORIES.get(value.__name__) is value:
            return ("type", value.__name__)
        return self.instance(value)

    def parts(self, kind: _Kind, value: Any) -> list[Any]:
        return [p if type(p) in _PLAIN else _nested(self.flatten(p)) for p in kind.parts(value)]

    def instance(self, value: Any) -> Any:
        cls: type = type(value)
        plan = _plan(cls)
        slots = {}
        for name, slot in plan.slots.items():
            try:
                slots[name] = slot.__get__(value)
            except AttributeError:
                continue
        state = self.attributes(vars(value), plan.cached) if plan.has_dict else {}
        return (
            "object",
            self.place(cls),
            state and self.flatten(state),
            slots and self.flatten(slots),
            *self.parts(plan.kind, value),
        )

    def attributes(self, found: dict[str, Any], cached: frozenset[str]) -> dict[str, Any]:
        # typing notes `Page[int]` on an instance, for type checkers.
        return {name: item for name, item in found.items() if name != "__orig_class__"}

    def place(self, cls: type) -> int:
        if cls not in self.classes:
            self.classes.append(cls)
        return self.classes.index(cls)


def _nested(tree: Any) -> Any:
    """In JSON a tuple looks like a list, so a list among a tuple's parts is marked."""
    return ("json", tree) if type(tree) is list else tree


def rebuild(tree: Any, classes: Sequence[type]) -> Any:
    """The value of a tree that is not JSON data, after a trip through JSON."""
    name = tree[0]
    if name == "object":
        cls = classes[tree[1]]
        (_, _, build), has_dict, slots, _ = _plan(cls)
        value = build(cls, *_rebuild_each(tree[4:], classes)) if len(tree) > 4 else build(cls)
        if has_dict:
            value.__dict__.update(rebuild(tree[2], classes) if type(tree[2]) is list else tree[2])
        for key, item in (rebuild(tree[3], classes) if type(tree[3]) is list else tree[3]).items():
            slots[key].__set__(value, item)
        return value
    if name == "fields":
        fields = tree[1]
        for key, item in fields.items():
            if type(item) is list:
                fields[key] = item[1] if item[0] == "json" else rebuild(item, classes)
        return fields
    if name == "json":
        return tree[1]
    if name == "type":
        return _FACTORIES[tree[1]]
    base, _, build = _KINDS[name]
    parts = _rebuild_each(tree[1:], classes)
    return base(parts) if base is set or base is list else build(base, *parts)


def _rebuild_each(parts: list[Any], classes: Sequence[type]) -> list[Any]:
    if list not in map(type, parts):
        return parts
    return [rebuild(part, classes) if type(part) is list else part for part in parts]
