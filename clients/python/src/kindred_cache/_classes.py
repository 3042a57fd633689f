"""How a class is named in a key or a stored result, and found again without importing anything."""

import enum
import hashlib
import inspect
import os
import re
import sys
import typing
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Label(NamedTuple):
    """`shape` changes with the fields. `token` tells apart classes that no import reaches."""

    name: str
    shape: str
    token: str


_labels: "weakref.WeakKeyDictionary[type, Label]" = weakref.WeakKeyDictionary()
_by_token: "weakref.WeakValueDictionary[str, type]" = weakref.WeakValueDictionary()


def module_name(name: str) -> str:
    """multiprocessing gives the main script another name in its children."""
    return "__main__" if name == "__mp_main__" else name


def stable_repr(value: object) -> str:
    return re.sub(r" at 0x\w+|:\d{6,}\b", "", repr(value)).replace("__mp_main__", "__main__")


def label(cls: type) -> Label:
    if (found := _labels.get(cls)) is None:
        name = f"{module_name(cls.__module__)}:{cls.__qualname__}"
        token = "" if _imported(name) is cls else os.urandom(8).hex()
        fields: list[object] = [getattr(cls, "_fields", None)]
        fields += [(base.__name__, _annotations(base)) for base in cls.__mro__]
        if issubclass(cls, enum.Enum):
            fields.append({name: member.value for name, member in cls.__members__.items()})
        shape = hashlib.sha256(stable_repr(fields).encode()).hexdigest()[:12]
        found = _labels.setdefault(cls, Label(name, shape, token))
        if found.token:
            _by_token[found.token] = cls
    return found


def find(wanted: Sequence[str], hint: object) -> type:
    """The class with this label. One made in a function is looked for in the annotation `hint`."""
    name, shape, token = wanted
    cls = _by_token.get(token) if token else _imported(name)
    if isinstance(cls, type) and label(cls).shape == shape:
        return cls
    if token:
        for cls in _mentioned(hint, set()):
            if label(cls)[:2] == (name, shape):
                return cls
    raise LookupError(name)


def _annotations(cls: type) -> dict[str, Any]:
    try:
        return inspect.get_annotations(cls)
    except NameError:  # from Python 3.14, one may name what only type checkers import
        return dict.fromkeys(getattr(cls, "__dataclass_fields__", ()))


def _imported(name: str) -> object:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _mentioned(hint: object, seen: set[type]) -> Iterator[type]:
    inner: list[object] = [*typing.get_args(hint)]
    if isinstance(cls := typing.get_origin(hint) or hint, type) and cls not in seen:
        seen.add(cls)
        yield cls
        inner += getattr(cls, "__pydantic_generic_metadata__", {}).get("args", ())
        inner += [each for base in cls.__mro__ for each in _annotations(base).values()]
    for each in inner:
        yield from _mentioned(each, seen)
