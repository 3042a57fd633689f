"""The key of a memoized call. Calls share one only if the function cannot tell them apart."""

import datetime
import hashlib
import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple

from kindred_cache import _bytecode
from kindred_cache._ambient import Ambient
from kindred_cache._classes import label, module_name, stable_repr
from kindred_cache._errors import InputError, warn_once
from kindred_cache._exact import Flattener, NotDataError
from kindred_cache._repeats import Read
from kindred_cache._surroundings import FUNCTIONS, Surroundings, is_marker

_MOST_SIGNATURES = 256


class Identity(NamedTuple):
    """`family` is the function's name, arguments and captured data, and so outlasts a deployment.

    `key` adds its code and whatever else it sees. `inputs` must be the same after the call.
    `ambient` counts what it had been seen to read. Unless that is all data, nothing is `shared`.
    `read` has a hash of each such value, by name.
    """

    key: str
    family: str = ""
    inputs: object = None
    ambient: tuple[int, int] = (0, 0)
    shared: bool = True
    read: Read = frozenset()


class _Describer(Flattener):
    """Keeps `aside` what differs between processes that mean the same call."""

    def __init__(self) -> None:
        super().__init__()
        self.aside: list[object] = []

    def parts(self, kind: Any, value: Any) -> list[Any]:
        if kind.base not in (set, frozenset):
            return super().parts(kind, value)
        if all(type(item) is str for item in value):
            return sorted(map(ascii, value))
        # A set of numbers has an order that follows from how it was built. Others have none.
        if all(isinstance(item, int | float) for item in value):
            self.aside.append(super().parts(kind, value))
        members = [_Describer() for _ in value]
        texts = [each.text(item) for each, item in zip(members, value, strict=True)]
        self.aside += sorted(ascii(each.aside) for each in members if each.aside)
        return sorted(texts)

    def instance(self, value: Any) -> Any:
        if isinstance(value, type):
            return ("class", self.place(value))
        if isinstance(value, datetime.tzinfo):
            # Those of pytz and dateutil hold whole tables, and name themselves.
            if type(value).__repr__ is not object.__repr__:
                return ("zone", self.place(type(value)), stable_repr(value))
            return ("zone", self.place(type(value)), self.flatten(getattr(value, "__dict__", {})))
        return super().instance(value)

    def attributes(self, found: dict[str, Any], cached: frozenset[str]) -> dict[str, Any]:
        # The call itself may fill a cached property, which is no change to its input.
        self.aside += [_Describer().text(found[name]) for name in sorted(cached & found.keys())]
        kept = super().attributes(found, cached)
        return {name: item for name, item in kept.items() if name not in cached}

    def place(self, cls: type) -> Any:
        name, *rest = label(cls)
        self.aside.append(rest)
        return name

    def text(self, value: object) -> str:
        return ascii(self.flatten(value))


class _Seen(NamedTuple):
    surroundings: Surroundings
    functions: str
    digest: str


class Keys:
    def __init__(
        self, function: Callable[..., Any], key: Callable[..., str] | None, ignore: Collection[str]
    ) -> None:
        self._function = function
        self._key = key
        self._ignore = frozenset(ignore)
        self._seen: dict[tuple[type, ...], _Seen] = {}
        qualified = getattr(function, "__qualname__", "<lambda>")
        self.name = f"{module_name(getattr(function, '__module__', ''))}.{qualified}"
        self.ambient = Ambient(self.name, ignore)
        if key is not None:
            return
        if qualified.endswith("<lambda>") or type(function) not in FUNCTIONS:
            raise InputError(f"{self.name}: its name does not identify it; give memoize a key=")
        self._signature = inspect.signature(function)
        self._wrapped = hasattr(function, "__wrapped__")
        parameters = self._signature.parameters.values()
        simple = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
        self._positions = tuple(self._signature.parameters) if simple else None
        if isinstance(function, FunctionType):
            _bytecode.source_digest(function)  # now, since the file may be replaced later

    def identify(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], *, partial: bool = False
    ) -> Identity:
        """With `partial`, ignored arguments and FastAPI's defaults may be left out."""
        if self._key is not None:
            return Identity(self._key(*args, **kwargs))
        given = self._arguments(args, kwargs, partial)
        classes = tuple(type(value) for name, value in given.items() if name not in self._ignore)
        seen = self._seen.get(classes)
        if seen is None or not seen.surroundings.unchanged():
            if len(self._seen) > _MOST_SIGNATURES:
                self._seen = {}
            seen = self._seen[classes] = self._look(classes)
        describer = _Describer()
        arguments = self._describe(describer, "argument", given.items())
        captured = self._describe(describer, "captured variable", seen.surroundings.captured)
        context = [(name, get()) for name, get in seen.surroundings.context]
        rest = seen.digest + self._describe(describer, "context variable", context)
        found, shared = self.ambient.found, True
        read: list[tuple[str, int]] = []
        for name, get in found:
            try:
                texts = [(entry, describer.text(value)) for entry, value in get()]
                rest += ascii((name, texts))
                read += ((entry, hash(text)) for entry, text in texts)
            except (NotDataError, RecursionError):
                rest, shared = f"{rest} private", False
                self._warn_of_state(name)
        family = f"memo:{self.name[:200]}:{_digest(seen.functions + arguments + captured)}"
        manner = self._manner(args, kwargs) if self._wrapped else ()
        key = f"{family}:{_digest(rest + ascii((describer.aside, manner)))}"
        ambient = (len(found), self.ambient.unwatched)
        return Identity(key, family, (family, rest), ambient, shared, frozenset(read))

    def _warn_of_state(self, name: str) -> None:
        advice = "Pass what it needs as arguments, and give memoize a key="
        if name != "context":
            advice += f", or ignore=[{name!r}] if that cannot affect the result"
        warn_once(
            f"Not storing results of {self.name}: it reads {name!r}, which differs by request or "
            f"thread and is not data. {advice}"
        )

    def _arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], partial: bool
    ) -> dict[str, Any]:
        if not kwargs and self._positions is not None and len(args) == len(self._positions):
            return dict(zip(self._positions, args, strict=True))
        try:
            if partial:
                kwargs = {**self._left_out(args, kwargs), **kwargs}
            bound = self._signature.bind(*args, **kwargs)
        except TypeError:
            if not self._wrapped:
                raise
            return {"*": args, **kwargs}  # its decorator supplies or takes some
        bound.apply_defaults()
        return bound.arguments

    def _manner(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[object]:
        """A decorator sees which arguments were given, and which of them by name."""
        found: list[object] = [len(args), *kwargs]
        # If it supplies the ignored argument itself, the data in that place is another argument.
        for name, value in zip(self._signature.parameters, args, strict=False):
            if name in self._ignore:
                with suppress(NotDataError, RecursionError):
                    found.append(_Describer().text(value))
        return found

    def _left_out(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """What stands for the arguments that a call of `invalidate` need not give."""
        given = self._signature.bind_partial(*args, **kwargs).arguments
        found: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items():
            default = parameter.default
            if name in given or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if name in self._ignore:
                found[name] = None
            elif is_marker(default) and hasattr(default, "get_default"):
                if default.is_required():
                    raise TypeError(f"missing a required argument: {name!r}")
                found[name] = default.get_default(call_default_factory=True)  # as in Query(10)
        return found

    def _look(self, classes: tuple[type, ...]) -> _Seen:
        found = Surroundings(self._function, self._ignore, self.ambient, classes)
        describer = _Describer()
        constants = self._describe(describer, "global", found.constants)
        rest = ascii((found.code, describer.aside))
        return _Seen(found, ascii(found.functions), _digest(constants + rest))

    def _describe(self, describer: _Describer, role: str, values: Collection[Any]) -> str:
        trees = []
        for name, value in values:
            if name in self._ignore:
                continue
            try:
                trees.append((name, describer.flatten(value)))
            except (NotDataError, RecursionError) as error:
                cause = error if isinstance(error, NotDataError) else "it is nested too deeply"
                raise InputError(
                    f"{self.name}: the {role} {name!r} cannot be part of a key: {cause}. Pass "
                    f"ignore=[{name!r}] if it cannot affect the result, or give memoize a key= "
                    "that says all that does"
                ) from None
        return ascii(trees)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
