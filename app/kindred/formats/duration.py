"""Lengths of time such as `90s`, `10m` and `1.5h`."""

import re

MAX_NUMBER = 1e15

_DURATION = re.compile(r"(\+?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)\s*(ms|s|m|h|d|)")
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float | None:
    """In seconds, which a bare number also counts. None if it is no duration."""
    match = _DURATION.fullmatch(text.strip())
    if not match or (number := float(match[1])) > MAX_NUMBER:
        return None
    return number * _SECONDS[match[2]]
