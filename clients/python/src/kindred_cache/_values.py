"""Python values to bytes and back. Only JSON and raw bytes: reading never runs code."""

import math
from typing import Any

import msgspec

from kindred_cache._errors import InputError
from kindred_cache._format import BYTES, JSON, MAX_VALUE_BYTES, CorruptError, Entry

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def encode(key: str, value: object) -> tuple[bytes, bytes]:
    """Kind and data, refusing whatever would be read back as something else."""
    if isinstance(value, bytes | bytearray):
        return BYTES, _within_limit(key, bytes(value))
    try:
        data = _encode(value)
        if len(data) <= MAX_VALUE_BYTES and _decode(data) != value:
            _require_json(value, "value")
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        raise InputError(f"key {key!r}: the value is not JSON or bytes: {error}") from None
    return JSON, _within_limit(key, data)


def _within_limit(key: str, data: bytes) -> bytes:
    if len(data) > MAX_VALUE_BYTES:
        raise InputError(
            f"key {key!r}: the value takes {len(data):,} bytes; the limit is {MAX_VALUE_BYTES:,}"
        )
    return data


def _require_json(value: object, path: str) -> None:
    if isinstance(value, dict):
        for name, item in value.items():
            if not isinstance(name, str):
                raise TypeError(f"{path} has a key of type {type(name).__name__}")
            _require_json(item, f"{path}[{name!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _require_json(item, f"{path}[{index}]")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{path} is {value}")
    elif not isinstance(value, str | int | None):
        raise TypeError(f"{path} is of type {type(value).__name__}")


def decode(entry: Entry) -> Any:
    if entry.kind == BYTES:
        return entry.data
    try:
        return _decode(entry.data)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise CorruptError("not readable as JSON") from None
