"""A memoized function's results as stored bytes, such that a hit cannot be told from the miss.

Under a default key the value is the result's tree. Under the caller's own key, others may read it,
so it is plain JSON, and the tree goes in the notes if JSON would alter anything.
"""

import inspect
import typing
from collections import deque
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import msgspec

from kindred_cache._classes import find, label, stable_repr
from kindred_cache._errors import InputError, warn_once
from kindred_cache._exact import Flattener, NotDataError, rebuild
from kindred_cache._format import BYTES, JSON

UNUSABLE: Any = object()

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


class Results:
    def __init__(
        self, function: Callable[..., Any], name: str, *, public: bool, secrets: bool
    ) -> None:
        self._function = function
        self._name = name
        self._public = public
        self._secrets = secrets

    def encode(self, result: object) -> tuple[bytes, bytes, bytes] | None:
        """The kind, the value, and the tree for the notes. None if it must not be stored."""
        if type(result) is bytes:
            return BYTES, result, b""
        try:
            flattener = Flattener()
            tree = flattener.flatten(result)
            if not self._secrets and (cls := next(filter(_is_secret, flattener.classes), None)):
                warn_once(
                    f"Not storing a result of {self._name}: {cls.__qualname__} holds a secret or "
                    "an excluded field. Pass secrets=True if Redis may hold that"
                )
                return None
            plain = type(tree) is not tuple
            labels = None if plain else [*map(label, flattener.classes)]
            annotation = self._annotation if self._public else ""
            exact = _encode((annotation, labels, tree))
            if not plain:
                hit, loose = self._rebuild(*_decode(exact)[1:]), _Unordered()
                if flattener.flatten(hit) != tree and loose.flatten(hit) != loose.flatten(result):
                    raise NotDataError("it would not come back the same")
            if not self._public:
                return JSON, exact, b""
            data = msgspec.json.encode(result, enc_hook=_as_json)
            if plain and repr(self.decode(JSON, data, b"")) == repr(tree):
                exact = b""
        except Exception as error:  # building an instance may raise anything
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(
                f"{self._name}: its result, of type {type(result).__qualname__}, cannot be stored: "
                f"{cause}. Return data, such as dicts, dataclasses or pydantic models"
            ) from None
        return JSON, data, exact

    def decode(self, kind: bytes, data: bytes, exact: bytes) -> Any:
        """The result, or UNUSABLE if it does not fit the types that the function returns now."""
        if kind == BYTES:
            return data
        try:
            if exact or not self._public:
                annotation, labels, tree = _decode(exact or data)
                # A function that shares the key but returns another type reads the plain value.
                if not self._public or annotation == self._annotation:
                    return self._rebuild(labels, tree)
                if self._decoder.type is Any and self._hint is not Any:
                    return UNUSABLE
            return self._decoder.decode(data)
        except Exception:
            return UNUSABLE

    def _rebuild(self, labels: list[list[str]] | None, tree: Any) -> Any:
        if labels is None:
            return tree
        return rebuild(tree, [find(each, self._hint) for each in labels])

    @cached_property
    def _hint(self) -> Any:
        # Resolved at first use and alone, since other annotations may exist only for type checkers.
        def returns() -> None: ...

        function = inspect.unwrap(self._function)
        try:
            returns.__annotations__ = {"return": inspect.signature(function).return_annotation}
            hint = typing.get_type_hints(returns, getattr(function, "__globals__", {}))["return"]
        except (NameError, TypeError, ValueError):
            return Any
        return Any if hint is inspect.Signature.empty else hint

    @cached_property
    def _annotation(self) -> str:
        return stable_repr(self._hint)

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[Any]:
        try:
            return msgspec.json.Decoder(self._hint, dec_hook=_from_json)
        except (NameError, TypeError):
            return msgspec.json.Decoder()


class _Unordered(Flattener):
    """Building a set again does not always keep its order."""

    def parts(self, kind: Any, value: Any) -> list[Any]:
        parts = super().parts(kind, value)
        return sorted(parts, key=repr) if kind.base in (set, frozenset) else parts


def _is_secret(cls: type) -> bool:
    """Whether pydantic would keep part of it out of JSON."""
    fields = getattr(cls, "__pydantic_fields__", None) or getattr(cls, "model_fields", {})
    return hasattr(cls, "get_secret_value") or any(
        getattr(field, "exclude", None) is True for field in fields.values()
    )


def _as_json(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    bases: tuple[Any, ...] = (str, int, float, bytes)
    for base in bases:
        if isinstance(value, base):
            return base(value)
    if type(value) is tuple:  # it comes here only as a dict's key
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, list | tuple | set | frozenset | deque) else str(value)


def _from_json(cls: Any, value: Any) -> Any:
    return cls.model_validate_json(_encode(value))
