"""What a function can see besides its arguments: its code, captured variables and globals."""

import _thread
import asyncio
import datetime
import enum
import functools
import importlib.util
import inspect
import logging
import os
import sys
import threading
import weakref
from collections.abc import Collection
from contextlib import suppress
from contextvars import ContextVar, copy_context
from decimal import Decimal
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from types import MemberDescriptorType as Slot
from typing import Any
from uuid import UUID

from kindred_cache import _bytecode
from kindred_cache._ambient import LIBRARIES, UNSET, Ambient, Getter, current
from kindred_cache._classes import label, module_name

# Memoized functions, each of which stands for the function that it wraps.
WRAPPERS: "weakref.WeakSet[Any]" = weakref.WeakSet()

_LRU_CACHE = type(functools.cache(abs))
FUNCTIONS = (FunctionType, BuiltinFunctionType, _LRU_CACHE)
_SCALARS = (str, bytes, int, float, type(None), enum.Enum, Decimal, UUID, PurePath)
_TIMES = (datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo)
_HOLD_NO_DATA = (
    *(logging.Logger, _thread.LockType, type(threading.RLock()), threading.Semaphore),
    *(asyncio.Lock, asyncio.Semaphore),
)
_TO_THREAD = frozenset({"to_thread", "run_in_threadpool", "run_sync"})


class Surroundings:
    """One look around a function. It stands while `unchanged()`.

    What was captured tells one closure from another, so all of it counts, and must be data. Of the
    globals, constants, context variables and named environment variables count. The rest is the
    outside world, like a database. `ambient` is told in advance what a run would find, which saves
    a miss. `classes` are those of the arguments, whose methods the function may call.
    """

    def __init__(
        self, function: Any, ignore: Collection[str], ambient: Ambient, classes: Collection[type]
    ) -> None:
        self._ambient = ambient
        self.functions: list[str] = []
        self.code: list[object] = []
        self.constants: list[tuple[str, object]] = []
        # These can change in place, so each call reads them anew.
        self.captured: list[tuple[str, object]] = []
        self.context: list[tuple[str, Getter]] = []
        self._ignore = frozenset(ignore)
        self._package = str(function.__module__).partition(".")[0]
        self._probes: list[tuple[Getter, object]] = []
        self._visited: dict[tuple[object, bool], int] = {}
        self._methods: set[tuple[int, FunctionType]] = set()
        self._value("function", function, own=True)
        inner = inspect.unwrap(function)
        for name in _bytecode.read(inner.__code__).names if type(inner) is FunctionType else ():
            for cls in () if name in self._ignore else classes:
                self._member(cls, name, inspect.getattr_static(cls, name, None))

    def unchanged(self) -> bool:
        for get, value in self._probes:  # noqa: SIM110 (a generator would double the cost)
            if get() is not value:
                return False
        return True

    def _probe(self, get: Getter) -> Any:
        self._probes.append((get, value := get()))
        return value

    def _value(self, name: str, value: Any, *, own: bool) -> None:
        """`own` values were captured by the memoized function, or by a function that it holds."""
        if isinstance(value, _LRU_CACHE) or (type(value) is FunctionType and value in WRAPPERS):
            self._value(name, vars(value)["__wrapped__"], own=own)
        elif type(value) is FunctionType:  # not a proxy for one, which has state of its own
            self._function(value, own=own)
        elif isinstance(value, MethodType):
            self._value(name, value.__func__, own=own)
            self._value(name, value.__self__, own=own)
            self._member(value.__self__, name, value.__func__)
        elif isinstance(value, functools.partial):
            self.code.append([*value.keywords])
            for part in (value.func, *value.args, *value.keywords.values()):
                self._value(name, part, own=own)
        elif isinstance(value, BuiltinFunctionType):
            self.code.append((value.__module__, value.__qualname__))
            if not isinstance(value.__self__, ModuleType | None):
                self._value(name, value.__self__, own=own)
        elif isinstance(value, ContextVar):
            if value.name not in self._ignore:
                self.context.append((name, functools.partial(current, value)))
                self._ambient.add(name, value)
        elif isinstance(value, ModuleType):
            self.code.append(module_name(value.__name__))
        elif not own:
            if _constant(value):
                self.constants.append((name, value))
        elif isinstance(value, type):
            self.code.append(label(value))
        elif not isinstance(value, _HOLD_NO_DATA):
            self.captured.append((name, value))

    def _function(self, function: FunctionType, *, own: bool) -> None:
        if (function, own) in self._visited:
            self.code.append(self._visited[function, own])
            return
        self._visited[function, own] = len(self._visited)
        code, scope = function.__code__, function.__globals__
        module = module_name(str(scope.get("__name__")))
        library = self._is_library(function)
        if own:
            self.functions.append(f"{module}.{code.co_qualname}")
            script = scope.get("__file__") if module == "__main__" else None
            self.code.append((_bytecode.source_digest(function), script))
        if own or not library:
            reading = _bytecode.read(code)
            self.code.append((module, code.co_qualname, reading.digest))
            # The memoized function's own defaults are among its arguments.
            if len(self._visited) > 1:
                self._defaults(function, own=own)
            self._cells(function, reading, own=own)
            for name in () if library else reading.environment:
                self.context.append((name, functools.partial(os.environ.get, name)))
                self._ambient.add(name, name)
            if not library:
                self._imports(reading, scope.get("__package__"))
                if not _TO_THREAD.isdisjoint(reading.names):
                    self._ambient.add("context", copy_context)
            for path in () if library else reading.globals:
                if path[0] in scope and path[0] not in self._ignore:
                    value = self._probe(functools.partial(scope.get, path[0]))
                    self._value(path[0], value, own=False)
                    self._attributes(value, path)
        # A decorator may hold its function in an object that is ignored.
        if (wrapped := vars(function).get("__wrapped__")) is not None:
            self._value("__wrapped__", wrapped, own=own)

    def _imports(self, reading: _bytecode.Reading, package: str | None) -> None:
        """What a function imports for itself counts as its globals do."""
        for imported in reading.imports:
            if imported.partition(".")[0] in sys.stdlib_module_names:
                continue
            with suppress(ImportError):
                full = importlib.util.resolve_name(imported, package)
                module = self._probe(functools.partial(sys.modules.get, full))
                for name in reading.names:
                    if name in getattr(module, "__dict__", ()):
                        for attribute in reading.names:
                            self._attributes(module, (full, name, attribute))

    def _is_library(self, function: FunctionType) -> bool:
        module = module_name(str(function.__globals__.get("__name__")))
        foreign = module.partition(".")[0] != self._package
        return foreign and function.__code__.co_filename.startswith(LIBRARIES)

    def _defaults(self, function: FunctionType, *, own: bool) -> None:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        for name, default in {**defaults, **(function.__kwdefaults__ or {})}.items():
            if name not in self._ignore:
                self._value(name, default, own=own and not is_marker(default))

    def _cells(self, function: FunctionType, reading: _bytecode.Reading, *, own: bool) -> None:
        names = function.__code__.co_freevars
        for name, cell in zip(names, function.__closure__ or (), strict=True):
            if name in self._ignore:
                continue
            if name in reading.counted and type(_content(cell)) is int:
                continue
            value = self._probe(functools.partial(_content, cell))
            if not (type(value) is list and name in reading.appended):
                self._value(name, value, own=own)
            for path in reading.captured:
                if path[0] == name:
                    self._attributes(value, path)

    def _attributes(self, value: Any, path: tuple[str, ...]) -> None:
        """Follow `settings.region`, without calling a method or a property."""
        for index, name in enumerate(path[1:], 1):
            if isinstance(value, _HOLD_NO_DATA) or name in self._ignore:
                return
            if issubclass(type(value), threading.local):
                self._ambient.add(path[index - 1], value)
            found = inspect.getattr_static(value, name, UNSET)
            self._member(value, name, found)
            if found is UNSET and not isinstance(value, threading.local):
                if hasattr(type(value), "__getattr__") and self._ignore.isdisjoint(path):
                    self.context.append((name, functools.partial(_proxied, value, path[index:])))
                    self._member(value, name, inspect.getattr_static(value, "__getattr__", None))
                return
            if hasattr(type(found), "__get__") and not isinstance(found, Slot):
                return
            value = self._probe(functools.partial(getattr, value, name, UNSET))
            self._value(name, value, own=False)

    def _member(self, owner: object, name: str, member: object) -> None:
        """Follow a method, and what its owner keeps for each request or thread."""
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, staticmethod | classmethod):
            member = member.__func__
        if type(member) is not FunctionType or (id(owner), member) in self._methods:
            return
        self._methods.add((id(owner), member))
        self._value(name, member, own=False)
        function = inspect.unwrap(member)
        if type(function) is not FunctionType or self._is_library(function):
            return
        if isinstance(owner, ModuleType):
            return
        names = [each for each in function.__code__.co_names if each not in self._ignore]
        for each in names:
            found = inspect.getattr_static(owner, each, UNSET)
            if type(found) is Slot:
                found = getattr(owner, each, UNSET)
            if type(found) is ContextVar:
                self._value(each, self._probe(functools.partial(getattr, owner, each)), own=False)
            elif issubclass(type(found), threading.local):
                for attribute in names:
                    self._attributes(found, (each, attribute))
            else:
                self._member(owner, each, found)


def is_marker(default: object) -> bool:
    """A default such as `Depends(...)` stands for an argument that is always given."""
    return type(default) is object or type(default).__module__.startswith("fastapi.")


def _constant(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_constant, value))
    return isinstance(value, _SCALARS + _TIMES)


def _proxied(value: object, names: tuple[str, ...]) -> object:
    """The first constant along a path such as Flask's `g.user.id`, which only `getattr` finds."""
    with suppress(Exception):  # a proxy may raise anything outside a request
        for name in names:
            if _constant(value := getattr(value, name)):
                return value
    return UNSET


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return UNSET
