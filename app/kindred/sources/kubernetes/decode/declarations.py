"""Kindred's labels and annotations on a workload."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Literal, TypeAlias

from msgspec import Struct

from kindred.formats import text_file
from kindred.model.resources import CLASSES, ResourceClass

DEPENDS_ON = "kindred/depends-on"
WEIGHT_PREFIX = "depends-on.kindred/"
CLASS = "kindred/class"
MAX_SHARE = "kindred/max-share"
PIN = "kindred/pin"
# Of the keys that are meant for Kindred, rightly spelt or not.
PREFIXES = ("kindred/", "kindred.io/", WEIGHT_PREFIX, "depends-on.kindred.io/")
# All that mean something anywhere, after "kindred/".
_KEYS = (
    *("depends-on", "class", "max-share", "pin", "surge", "move", "moved-at", "monthly-price"),
    *("group", "group-size", "group-timeout", "group-on-timeout", "rebalance", "schedule"),
    *("routing", "retry", "data-plane", "zone"),
)
_UNKNOWN_REPORTED = 5
_BAD_WEIGHTS_REPORTED = 10

MAX_DEPENDENCIES = 1000
MAX_WEIGHT = 1e15

_NUMBER = re.compile(r"\+?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_ENTRY = re.compile(r"[^,\n]+")

Mistake: TypeAlias = tuple[Literal["BadWeight", "BadSetting"], str]


class Dependency(Struct, frozen=True):
    name: str
    weight: float
    evidence: str


class Declared(Struct, frozen=True, cache_hash=True):
    dependencies: tuple[Dependency, ...] = ()
    max_share: float | None = None
    pinned: bool | None = None
    resource_class: ResourceClass | None = None
    mistakes: tuple[Mistake, ...] = ()

    def over(self, other: "Declared") -> "Declared":
        """Both together. Where they disagree, this one wins."""
        if other is NONE or other == self:
            return self
        if self is NONE:
            return other
        by_name = {each.name: each for each in other.dependencies + self.dependencies}
        return Declared(
            tuple(by_name.values())[-2 * MAX_DEPENDENCIES :],
            self.max_share or other.max_share,
            other.pinned if self.pinned is None else self.pinned,
            self.resource_class or other.resource_class,
            tuple(dict.fromkeys(other.mistakes + self.mistakes)),
        )


NONE = Declared()


def number(text: str) -> float | None:
    """A plain decimal from 0 to MAX_WEIGHT, or None."""
    text = text.strip()
    if len(text) > 64 or not _NUMBER.fullmatch(text):
        return None
    return value if (value := float(text)) <= MAX_WEIGHT else None


def quoted(text: str) -> str:
    """In single quotes, which need no escaping in the JSON logs that these messages reach."""
    return text_file.quoted(text, mark="'")


def declared(labels: Mapping[str, str], annotations: Mapping[str, str]) -> Declared:
    """Never raises: a mistake is recorded, and the rest still counts."""
    mistakes: list[Mistake] = []
    dependencies: dict[str, Dependency] = {}
    for position, (name, text, evidence) in enumerate(_entries(labels, annotations)):
        if position == MAX_DEPENDENCIES:
            mistakes.append(("BadSetting", f"only the first {position} dependencies are used"))
            break
        weight = number(text)
        if weight is None and len(mistakes) < _BAD_WEIGHTS_REPORTED:
            problem = f"weight {quoted(text)} for {quoted(name)} is not a number from 0 to 1e15"
            mistakes.append(("BadWeight", f"{problem}; using 1"))
        dependencies[name] = Dependency(name, 1.0 if weight is None else weight, evidence)

    def refuse(key: str, text: str, expected: str) -> None:
        mistakes.append(("BadSetting", f"{key} is {quoted(text)}, not {expected}; ignored"))

    # Each is taken from either place, since the two are easily mixed up.
    settings = {**labels, **annotations}
    mistakes += (("BadSetting", text) for text in islice(_unknown(settings), _UNKNOWN_REPORTED))
    max_share = pinned = resource_class = None
    if (setting := settings.get(MAX_SHARE)) is not None:
        max_share = number(setting)
        if not max_share or max_share > 1:
            max_share = None
            refuse(MAX_SHARE, setting, "a number above 0 and at most 1")
    if (setting := settings.get(PIN)) is not None:
        pinned = {"true": True, "false": False}.get(setting.strip().lower())
        if pinned is None:
            refuse(PIN, setting, "true or false")
    if (setting := settings.get(CLASS)) is not None:
        resource_class = next((each for each in CLASSES if each == setting.strip().lower()), None)
        if resource_class is None:
            refuse(CLASS, setting, f"one of {', '.join(CLASSES)}")
    result = Declared(
        tuple(dependencies.values()), max_share, pinned, resource_class, tuple(mistakes)
    )
    return NONE if result == NONE else result


def _unknown(settings: Mapping[str, str]) -> Iterator[str]:
    for key in sorted(key for key in settings if key.startswith(PREFIXES)):
        prefix, _, name = key.partition("/")
        if key.startswith(WEIGHT_PREFIX) or (prefix == "kindred" and name in _KEYS):
            continue
        if prefix.startswith("depends-on."):
            meant = [WEIGHT_PREFIX + name]
        else:
            meant = [f"kindred/{one}" for one in get_close_matches(name[:63].lower(), _KEYS, n=1)]
        hint = f"; did you mean {quoted(meant[0])}?" if meant else ""
        yield f"the key {quoted(key)} is unknown, and ignored{hint}"


def _entries(
    labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Iterator[tuple[str, str, str]]:
    """Name, weight and evidence. A later entry for a name replaces an earlier one."""
    if name := labels.get(DEPENDS_ON, "").strip():
        yield name, "1", f"label {DEPENDS_ON}"
    for place, values in (("label", labels), ("annotation", annotations)):
        for key in sorted(key for key in values if key.startswith(WEIGHT_PREFIX)):
            yield key.removeprefix(WEIGHT_PREFIX), values[key] or "1", f"{place} {key}"
    for entry in _ENTRY.finditer(annotations.get(DEPENDS_ON, "")):
        name, equals, weight = entry[0].partition("=")
        if name.strip() or equals:
            yield name.strip(), weight.strip() if equals else "1", f"annotation {DEPENDS_ON}"
