"""What memoize needs to know of a function: a key for each call, and its result as bytes."""

import inspect
import typing
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import msgspec

from kindred_cache._errors import InputError
from kindred_cache._format import BYTES, JSON
from kindred_cache._keys import Keys

UNUSABLE: Any = object()


class Calls:
    def __init__(
        self, function: Callable[..., Any], key: Callable[..., str] | None, ignore: Collection[str]
    ) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        self._keys = Keys(function, key, ignore)
        self.name = self._keys.name

    def key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        return self._keys.identify(args, kwargs).key

    def encode(self, result: object) -> tuple[bytes, bytes]:
        """Kind and data, provided that a hit would equal this result."""
        if isinstance(result, bytes):
            return BYTES, result
        try:
            data = msgspec.json.encode(result)
            if self.decode(JSON, data) == result:
                return JSON, data
        except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
            pass
        raise InputError(
            f"{self.name}: its result, of type {type(result).__name__}, would not come back equal "
            "from JSON; return JSON data, or annotate the return type"
        )

    def decode(self, kind: bytes, data: bytes) -> Any:
        """The result, or UNUSABLE if it does not fit the type that the function returns now."""
        if kind == BYTES:
            return data
        try:
            return self._decoder.decode(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return UNUSABLE

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[Any]:
        # Resolved at first use and alone, since other annotations may exist only for type checkers.
        def returns() -> None: ...

        function = inspect.unwrap(self._function)
        returns.__annotations__ = {"return": self._signature.return_annotation}
        try:
            hint = typing.get_type_hints(returns, getattr(function, "__globals__", {}))["return"]
            return msgspec.json.Decoder(Any if hint is inspect.Signature.empty else hint)
        except (NameError, TypeError):
            return msgspec.json.Decoder()
