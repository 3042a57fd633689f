"""Tells that a call cannot reach unknown state of a request or thread, so it need not be watched.

Code can reach only what its arguments and names lead to. The answer is no for anything that is not
listed here, and it is found anew for each miss, since a global dict may have gained a function.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import date, timedelta
from decimal import Decimal
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any
from uuid import UUID

from kindred_cache import _bytecode
from kindred_cache._ambient import LIBRARIES, current

_SCALARS = {NoneType, bool, int, float, complex, str, bytes, range, date, timedelta, Decimal, UUID}
_COLLECTIONS = {list, tuple, set, frozenset}
_MODULES = {
    *("builtins", "math", "cmath", "statistics", "decimal", "fractions", "datetime", "time"),
    *("itertools", "collections", "heapq", "bisect", "re", "json", "base64", "hashlib", "zlib"),
}
# Like the special names, these lead to frames, modules or attributes by name.
_ESCAPES = {
    *("getattr", "vars", "globals", "eval", "exec", "breakpoint", "print", "input"),
    *("gi_frame", "cr_frame", "ag_frame", "tb_frame"),
}
# Past this many values, looking would cost more than watching.
_MOST_VALUES = 10_000


def self_contained(
    function: object, arguments: list[object], known: Callable[[ContextVar[Any]], bool]
) -> bool:
    # The key has already cost a walk through the arguments.
    return _closed([function], known, _MOST_VALUES) and _closed(arguments, known, math.inf)


def _closed(pending: list[Any], known: Callable[[ContextVar[Any]], bool], budget: float) -> bool:
    seen: dict[int, object] = {}
    while pending:
        value = pending.pop()
        kind = type(value)
        if type(kind) is not type:
            return False
        if kind in _SCALARS or id(value) in seen:
            continue
        seen[id(value)] = value
        if kind in _COLLECTIONS or kind is dict:
            if (budget := budget - len(value)) < 0:
                return False
            pending += value.copy().items() if kind is dict else value
        elif kind is ContextVar and known(value):
            pending.append(current(value))
        elif kind is FunctionType and not _standard(value.__globals__.get("__name__")):
            try:
                pending += _reach(value)
            except (LookupError, ValueError):  # also a name or cell that is not bound yet
                return False
        elif not _computes(value):
            return False
    return True


def _standard(module: object) -> bool:
    if type(module) is not str or module.removeprefix("_") not in _MODULES:
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    return file is None or file.startswith(LIBRARIES)  # not the application's own statistics.py


def _computes(value: Any) -> bool:
    """Whether it is a standard function or class that works only on what it is given."""
    if type(value) is BuiltinFunctionType:
        owner = value.__self__
        module = owner.__name__ if type(owner) is ModuleType else None
    elif type(value) is FunctionType:
        module = None if value.__closure__ else value.__globals__["__name__"]
    elif issubclass(type(value), type):
        named = getattr(sys.modules.get(str(value.__module__)), value.__name__, None)
        module = value.__module__ if named is value else None
    else:
        return False
    return _standard(module) and not _escapes(value.__name__)


def _escapes(name: str) -> bool:
    return name in _ESCAPES or name.startswith("__")


def _reach(function: Any) -> Iterator[object]:
    reading = _bytecode.read(function.__code__)
    if reading.imports or reading.assigned or any(map(_escapes, reading.names)):
        raise LookupError
    yield from (function.__defaults__, function.__kwdefaults__, vars(function))
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    scope = function.__globals__
    for first, *attributes in reading.globals:
        value = scope[first] if first in scope else function.__builtins__[first]
        while attributes and type(value) is ModuleType:
            value = vars(value)[attributes.pop(0)]
        yield value
