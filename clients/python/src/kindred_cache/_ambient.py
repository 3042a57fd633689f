"""The state of a request or thread that a function is seen to read while it runs.

Reading its code cannot tell what a library or an object's method will read. So each miss runs under
a profile function, and whatever that finds is part of every later key. A result is stored only if
its run found nothing new, so its key always covers all that it read.
"""

import asyncio
import dis
import functools
import os
import sys
import sysconfig
import threading
import types
from collections.abc import Awaitable, Callable, Collection, Coroutine, Generator, Iterator
from contextlib import suppress
from contextvars import ContextVar, copy_context
from types import CodeType, FrameType
from typing import Any, TypeVar

from kindred_cache._errors import warn_once

T = TypeVar("T")
Getter = Callable[[], Any]

UNSET = ("<unset>",)
LIBRARIES = ("<frozen ", *(sysconfig.get_path(n) + os.sep for n in ("stdlib", "purelib")))
# What these keep for each request or thread is for their own work, and reaches no result.
_TOOLS = sys.stdlib_module_names | {
    *("anyio", "sniffio", "pydantic", "numpy", "structlog", "loguru"),
    *("opentelemetry", "sentry_sdk", "ddtrace", "newrelic", "elasticapm"),
}
_TOOL_VARIABLES = ("current_async_library_cvar", "decimal_context", "structlog_", "loguru_")
# The same holds for all that these call, such as a log filter that adds a request's ID.
_ASIDE = ("logging", "structlog", "loguru", "importlib")
_READS_ENVIRONMENT = type(os.environ).__getitem__.__code__
_MOST_CODES = 50_000


class Ambient:
    """One for each memoized function."""

    def __init__(self, name: str, ignore: Collection[str]) -> None:
        self._name, self._ignore = name, frozenset(ignore)
        # Sorted by name, and replaced whole, so that any thread may read it.
        self.found: tuple[tuple[str, Getter], ...] = ()
        # How often a run could not be watched.
        self.unwatched = 0
        self._sources: dict[object, tuple[str, Getter]] = {}
        # By ID, since a code object is slow to hash: those that reach no thread-local.
        self._plain: dict[int, CodeType] = {}

    def add(self, name: str, source: object) -> None:
        """A context variable, a thread-local, an environment variable's name or `copy_context`."""
        identity = source if type(source) is str else id(source)
        if identity in self._sources or name in self._ignore:
            return
        get: Getter
        if isinstance(source, ContextVar):
            name, get = source.name, functools.partial(current, source)
        elif isinstance(source, str):
            get = functools.partial(os.environ.get, source)
        elif source is copy_context:
            get = self._whole_context
        else:
            get = functools.partial(self._of_thread, source)
        if name not in self._ignore:
            self._sources[identity] = name, get
            self.found = tuple(sorted(self._sources.values(), key=lambda each: each[0]))

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        before = sys.getprofile()
        if before is not None and not callable(before):
            # One that is written in C could not be put back.
            warn_once(f"Not storing results of {self._name} while a profiler runs")
            self.unwatched += 1
            return function(*args, **kwargs)
        sys.setprofile(self._observe)
        try:
            return function(*args, **kwargs)
        finally:
            sys.setprofile(before)

    async def run_async(self, pending: Awaitable[T]) -> T:
        """Watches its own steps and those of the tasks that it starts, and no others."""
        loop, running = asyncio.get_running_loop(), True

        def start(factory: Any, _: object, coroutine: Coroutine[Any, Any, Any], **more: Any) -> Any:
            child = watched(coroutine)
            task = factory(loop, child, **more) if factory else asyncio.Task(child, **more)
            task.add_done_callback(lambda _: coroutine.close())  # if cancelled before it began
            return task

        def step(resume: Callable[[Any], Any], value: Any) -> Any:
            if not running:
                return resume(value)
            factory = loop.get_task_factory()
            loop.set_task_factory(functools.partial(start, factory))
            try:
                return self.run(resume, value)
            finally:
                loop.set_task_factory(factory)

        async def watched(awaitable: Awaitable[T]) -> T:
            result: T = await _stepwise(_awaiting(awaitable), step)
            return result

        try:
            return await watched(pending)
        finally:
            running = False

    def _observe(self, frame: FrameType, event: str, called: Any) -> None:
        if event == "return":
            if id(frame.f_code) not in self._plain:
                self._examine(frame)
        elif event == "c_call":
            if type(variable := getattr(called, "__self__", None)) is ContextVar:
                if called.__name__ == "get" and _package(frame) not in _TOOLS:
                    names = (n for n in self._ignore if frame.f_globals.get(n) is variable)
                    self._saw(frame, next(names, variable.name), variable)
            elif called is copy_context:
                # It goes to another thread, which is not watched.
                where = frame.f_code.co_name
                if _package(frame) not in _TOOLS or where.endswith("_thread"):
                    self._saw(frame, "context", copy_context)

    def _examine(self, frame: FrameType) -> None:
        code = frame.f_code
        if code is _READS_ENVIRONMENT:
            reader = frame
            while reader.f_back and _package(reader) in ("os", "collections"):
                reader = reader.f_back
            own = not reader.f_code.co_filename.startswith(LIBRARIES)
            if own or _package(reader) == __package__:
                name = os.fsdecode(frame.f_locals["key"])
                self._saw(frame, name, name)
            return
        found = [] if _package(frame) in _TOOLS else [*_thread_locals(frame)]
        for name, local in found:
            self._saw(frame, name, local)
        if not found and dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
            if len(self._plain) > _MOST_CODES:
                self._plain = {}
            self._plain[id(code)] = code

    def _saw(self, frame: FrameType | None, name: str, source: object) -> None:
        if id(source) in self._sources:
            return
        while frame and frame.f_code is not Ambient.run.__code__:
            if _package(frame) in _ASIDE:
                return
            frame = frame.f_back
        self.add(name, source)

    def _of_thread(self, local: object) -> dict[str, object]:
        return {name: vars(local)[name] for name in sorted(vars(local).keys() - self._ignore)}

    def _whole_context(self) -> list[tuple[str, object]]:
        found = [
            (variable.name, current(variable))
            for variable, value in copy_context().items()
            if variable.name not in self._ignore
            and not variable.name.startswith(_TOOL_VARIABLES)
            and type(value).__module__.partition(".")[0] not in _TOOLS - sys.stdlib_module_names
        ]
        for name, _ in found:
            warn_once(
                f"{self._name} hands its context to a thread, so the context variable {name!r} is "
                f"part of its key. Pass ignore=[{name!r}] if it cannot affect the result"
            )
        return sorted(found, key=lambda each: each[0])


def current(variable: ContextVar[Any]) -> object:
    try:
        return variable.get()
    except LookupError:
        return UNSET


async def _awaiting(awaitable: Awaitable[T]) -> T:
    return await awaitable


@types.coroutine
def _stepwise(
    coroutine: Coroutine[Any, Any, T], step: Callable[[Callable[[Any], Any], Any], Any]
) -> Generator[Any, Any, T]:
    resume: Callable[[Any], Any] = coroutine.send
    value = None
    while True:
        try:
            awaited = step(resume, value)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            resume, value = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, value = coroutine.throw, error


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _thread_locals(frame: FrameType) -> Iterator[tuple[str, object]]:
    """Reading one calls nothing, so these are the ones that the frame's names lead to."""
    names, scope = set(frame.f_code.co_names), frame.f_globals
    level = [*frame.f_locals.items(), *((name, scope[name]) for name in names if name in scope)]
    for deeper in (True, True, False):
        yield from (each for each in level if issubclass(type(each[1]), threading.local))
        level = [each for _, value in level if deeper for each in _attributes(value, names)]


def _attributes(value: Any, names: set[str]) -> Iterator[tuple[str, object]]:
    """Without running any of the object's own code."""
    cls = value if issubclass(type(value), type) else type(value)
    tables = [vars(base) for base in cls.__mro__]
    if type(value).__dictoffset__ and cls is not value:
        with suppress(Exception):
            tables.append(dict(object.__getattribute__(value, "__dict__")))
    for table in tables:
        for name in table.keys() & names:
            found = table.get(name)
            if type(found) is types.MemberDescriptorType:
                with suppress(AttributeError, TypeError):
                    found = found.__get__(value)
            yield name, found
