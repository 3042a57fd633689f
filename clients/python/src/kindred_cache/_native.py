"""The context variables that native code may read, since a profile function sees no such read."""

import functools
import gc
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from types import BuiltinFunctionType, GenericAlias, UnionType
from typing import Any

_MODELS = ("pydantic_core", "msgspec")
_PARTS = (dict, list, tuple, GenericAlias, UnionType)


def is_model(value: object) -> bool:
    """A validator, decoder or struct class, which calls its fields' default factories."""
    return str(type(value).__module__).startswith(_MODELS)


def held(root: object) -> Iterator[ContextVar[Any]]:
    """Those whose `get` it is or holds. None of its own code runs."""
    pending: list[tuple[Any, bool]] = [(root, False)]
    seen: dict[int, object] = {}
    while pending:
        value, in_model = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)], kind = value, type(value)
        if kind is BuiltinFunctionType:
            if type(value.__self__) is ContextVar and value.__name__ == "get":
                yield value.__self__
            elif is_model(value.__self__):
                pending.append((value.__self__, True))
        elif kind is functools.partial:
            parts = (value.func, *value.args, *value.keywords.values())
            yield from (part for part in parts if type(part) is ContextVar)
            pending += ((part, False) for part in parts)
        elif kind is defaultdict:
            pending.append((value.default_factory, False))
        elif is_model(value) or (in_model and kind in _PARTS):
            pending += ((part, True) for part in gc.get_referents(value))
