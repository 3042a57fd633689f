"""Label selectors, as Kubernetes evaluates them."""

import re
from collections.abc import Mapping
from typing import Literal, TypeAlias

from frozendict import frozendict
from msgspec import Struct

Labels: TypeAlias = frozendict[str, str]
Operator: TypeAlias = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Struct, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1:
            return False
        if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
            return False
        difference = int(value) - int(self.values[0])
        return difference > 0 if self.operator == "Gt" else difference < 0


# Every requirement must hold, so the empty selector matches everything.
Selector: TypeAlias = tuple[Requirement, ...]

# Any one must match a node. Where a field holds none, every node will do.
Terms: TypeAlias = tuple[Selector, ...]

NOTHING: Selector = (Requirement("", "In"),)


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


def equal_to(labels: Mapping[str, str]) -> Selector:
    """The selector that `matchLabels` or `nodeSelector` stands for."""
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))
