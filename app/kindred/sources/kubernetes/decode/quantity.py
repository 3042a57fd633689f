"""Quantities such as `250m`, `1.5Gi` and `12e6`, parsed exactly."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from frozendict import frozendict

from kindred.model.errors import InputError
from kindred.model.resources import CPU, Resources

Quantity: TypeAlias = str | int | float

# Larger amounts count as this one (1Ei), which leaves room to add them up in 64 bits.
LARGEST = 1 << 60
MAX_LENGTH = 64

_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:([KMGTPE])i|([numkMGTPE])|[eE]([+-]?[0-9]+))?"
)
_POWERS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


@lru_cache(maxsize=4096, typed=True)
def thousandths(quantity: Quantity) -> int:
    """Rounded up, as the API server stores a resource. Raises InputError."""
    text = str(quantity).strip()
    match = _QUANTITY.fullmatch(text) if len(text) <= MAX_LENGTH else None
    if match is None:
        raise InputError(f"{text[:MAX_LENGTH]!r} is not a quantity such as 250m, 2 or 512Mi")
    number, binary, decimal, exponent = match.groups()
    value = Fraction(number)
    if value < 0:
        raise InputError(f"{text!r} is negative")
    if binary:
        value *= 1024 ** ("KMGTPE".index(binary) + 1)
    else:
        power = _POWERS[decimal] if decimal else int(exponent or 0)
        # Beyond these bounds the result is the same: the largest amount, or the smallest.
        value *= Fraction(10) ** max(-2 * MAX_LENGTH, min(power, 2 * MAX_LENGTH))
    return min(math.ceil(value * 1000), LARGEST * 1000)


def amount(resource: str, quantity: Quantity) -> int:
    """In the model's unit: millicores for CPU, else whole units. Raises InputError."""
    return _in_unit(resource, thousandths(quantity))


def parse_all(quantities: Mapping[str, Quantity], field: str) -> dict[str, int]:
    """Thousandths of each resource, so that a sum is rounded only once."""
    parsed = {}
    for resource, quantity in quantities.items():
        try:
            parsed[resource] = thousandths(quantity)
        except InputError as error:
            raise InputError(f"{field}.{resource}: {error}") from None
    return parsed


def to_resources(parsed: Mapping[str, int]) -> Resources:
    return frozendict({name: _in_unit(name, value) for name, value in sorted(parsed.items())})


def _in_unit(resource: str, value: int) -> int:
    return min(value if resource == CPU else -(-value // 1000), LARGEST)
