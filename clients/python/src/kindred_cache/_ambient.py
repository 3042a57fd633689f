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

from kindred_cache import _native
from kindred_cache._errors import warn_once

T = TypeVar("T")
Getter = Callable[[], Any]
# The values in a source, each under the name by which it can be ignored.
Entries = list[tuple[str, object]]
Source = tuple[str, Callable[[], Entries]]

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
_MOST_OWNERS = 1024


class Ambient:
    """One for each memoized function."""

    def __init__(self, name: str, ignore: Collection[str]) -> None:
        self._name, self._ignore = name, frozenset(ignore)
        # Sorted by name, and replaced whole, so that any thread may read it.
        self.found: tuple[Source, ...] = ()
        # How often a run could not be watched.
        self.unwatched = 0
        self._sources: dict[object, Source] = {}
        # By ID, since a code object is slow to hash: those that need no second look.
        self._plain: dict[int, CodeType] = {}
        # Likewise the types and validators whose native methods read no context variable.
        self._inert: dict[int, object] = {}

    def add(self, name: str, source: object) -> None:
        """A context variable, a thread-local, an environment variable's name or a getter."""
        identity = source if type(source) is str else id(source)
        if identity in self._sources or name in self._ignore:
            return
        get: Callable[[], Entries]
        if isinstance(source, ContextVar):
            name = "baggage" if _is_tracing(current(source)) else source.name
            get = functools.partial(self._of_variable, source)
        elif isinstance(source, str):
            get = functools.partial(_of_environment, source)
        elif isinstance(source, types.FunctionType):
            get = functools.partial(self._of_getter, source)
        elif source is copy_context:
            get = self._whole_context
        else:
            get = functools.partial(self._of_thread, source)
        if name not in self._ignore:
            self._sources[identity] = name, get
            self.found = tuple(sorted(self._sources.values(), key=lambda each: each[0]))

    def knows(self, variable: ContextVar[Any]) -> bool:
        return id(variable) in self._sources or variable.name in self._ignore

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
            owner = getattr(called, "__self__", None)
            if id(type(owner)) not in self._inert:
                self._examine_method(frame, called.__name__, owner)
            if called is copy_context:
                self._examine_copy(frame)

    def _examine_method(self, frame: FrameType, name: str, owner: object) -> None:
        if type(owner) is ContextVar:
            if name == "get" and id(owner) not in self._sources and _may_reach_result(frame):
                names = (n for n in self._ignore if frame.f_globals.get(n) is owner)
                self._saw(frame, next(names, owner.name), owner)
        elif id(owner) not in self._inert:
            inert: object = type(owner)
            if _native.is_model(owner):
                inert, found = owner, [*_native.held(owner)]
                for variable in found:
                    self._saw(frame, variable.name, variable)
                if not all(map(self.knows, found)):
                    return
            if len(self._inert) > _MOST_OWNERS:
                self._inert = {}
            self._inert[id(inert)] = inert

    def _examine_copy(self, frame: FrameType) -> None:
        where, caller = frame.f_code.co_name, frame.f_back
        if _package(frame) not in _TOOLS or where.endswith("_thread"):
            # It goes to another thread, which is not watched.
            self._saw(frame, "context", copy_context)
        elif (_package(frame), where) == ("structlog", "get_contextvars"):
            if caller and caller.f_code.co_name == "get_merged_contextvars":
                caller = caller.f_back
            self._saw(caller, "structlog", frame.f_globals[where])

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
        found = [] if _package(frame) in _TOOLS else [*_unseen_sources(frame)]
        for name, source in found:
            self._saw(frame, name, source)
        settled = all(type(each) is ContextVar and self.knows(each) for _, each in found)
        if settled and dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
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

    def _of_variable(self, variable: ContextVar[Any]) -> Entries:
        value: Any = current(variable)
        if not _is_tracing(value):
            return [(variable.name, value)]
        found: Entries = []
        for key, item in value.items():
            # A key ends in a UUID, which differs by process.
            name = str(key).rsplit("-", 5)[0]
            if name == "baggage" and type(item) is dict:
                found += (each for each in item.items() if each[0] not in self._ignore)
            elif name not in self._ignore and not _of_a_tool(item):
                found.append((name, (key, item)))
        return found

    def _of_getter(self, get: Callable[[], dict[str, object]]) -> Entries:
        values = get()
        return [(name, values[name]) for name in sorted(values.keys() - self._ignore)]

    def _of_thread(self, local: object) -> Entries:
        return self._of_getter(local.__dict__.copy)

    def _whole_context(self) -> Entries:
        found = [
            entry
            for variable, value in copy_context().items()
            if ("baggage" if _is_tracing(value) else variable.name) not in self._ignore
            and not variable.name.startswith(_TOOL_VARIABLES)
            and (_is_tracing(value) or not _of_a_tool(value))
            for entry in self._of_variable(variable)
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


def _of_environment(name: str) -> Entries:
    return [(name, os.environ.get(name))]


def _of_a_tool(value: object) -> bool:
    package = str(type(value).__module__).partition(".")[0]
    return package in _TOOLS and package not in sys.stdlib_module_names


def _is_tracing(value: object) -> bool:
    """OpenTelemetry's context holds the span, and also baggage and the application's own values."""
    return type(value).__module__ == "opentelemetry.context.context"


def _may_reach_result(frame: FrameType) -> bool:
    """Whether a context variable that this frame reads is more than a tool's own."""
    while frame.f_back and _module(frame).startswith("opentelemetry.context"):
        frame = frame.f_back
        if _module(frame).startswith("opentelemetry.baggage") or _package(frame) not in _TOOLS:
            return True
    # A tool that does not name `get` was handed it, as with a default factory.
    handed = _package(frame) != "opentelemetry" and "get" not in frame.f_code.co_names
    return handed or _package(frame) not in _TOOLS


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


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _package(frame: FrameType) -> str:
    return _module(frame).partition(".")[0]


def _unseen_sources(frame: FrameType) -> Iterator[tuple[str, object]]:
    """The thread-locals and natively read variables that its names lead to. No event shows them."""
    names, scope = set(frame.f_code.co_names), frame.f_globals
    level = [*frame.f_locals.items(), *((name, scope[name]) for name in names if name in scope)]
    for deeper in (True, True, False):
        yield from (each for each in level if issubclass(type(each[1]), threading.local))
        for name, value in level:
            yield from ((each.name, each) for each in _native.held(value))
            if type(value) is ContextVar and "get" in names:  # as in map(variable.get, ...)
                yield name, value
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
