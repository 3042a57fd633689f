"""Durations that a caller gives."""

import math

from kindred_cache._errors import InputError

_MAX_SECONDS = 10**9


def check_seconds(name: str, seconds: float, *, zero: bool = False) -> float:
    number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if not number or not 0 <= seconds <= _MAX_SECONDS or (seconds == 0 and not zero):
        least = "from 0" if zero else "above 0"
        raise InputError(f"{name}={seconds!r}: must be seconds, {least} and up to {_MAX_SECONDS:,}")
    return seconds


def milliseconds(ttl: float | None) -> bytes:
    return b"0" if ttl is None else b"%d" % math.ceil(check_seconds("ttl", ttl) * 1000)
