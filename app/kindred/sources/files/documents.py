"""The objects in a text of YAML or JSON, each with its line."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from kindred.formats import yaml_stream
from kindred.model.errors import InputError

_JSON_START = re.compile(r'\s*(\{\s*["}]|\[)')
_SPACE = re.compile(r"\s*")

# Finding a line in JSON takes a second, slower reading, so it waits until someone asks.
Line = Callable[[], int]


class Location(NamedTuple):
    file: str
    line: Line

    def __str__(self) -> str:
        return f"{self.file}, line {self.line()}"


def items(text: str, name: str) -> Iterator[tuple[Any, Location]]:
    """Every document, or what it lists. Raises InputError, naming the line."""
    values = _json_values(text, name) if _JSON_START.match(text) else None
    if values is None:
        for value, line, lines, _ in yaml_stream.documents(text, name=name):
            for item in _items(value):
                yield item, Location(name, partial(int, lines.get(id(item), line)))
        return
    for start, end, value in values:
        lines_of = cache(partial(_json_lines, text, start, end))
        for index, item in enumerate(_items(value)):
            yield item, Location(name, partial(_nth, lines_of, index))


def _items(value: Any) -> Iterator[Any]:
    """What is inside any `List`, `PodList` or plain array."""
    pending = [(value, "", "")]
    while pending:
        value, kind, version = pending.pop()
        if isinstance(value, list):
            pending += [(item, kind, version) for item in reversed(value)]
        elif not isinstance(value, dict):
            yield value
        elif "items" in value and str(value.get("kind") or "List").endswith("List"):
            kind = str(value.get("kind") or "").removesuffix("List")
            pending.append((value["items"], kind, value.get("apiVersion", "")))
        else:
            # The API server leaves these out of a typed list's items.
            if kind:
                value.setdefault("kind", kind)
                value.setdefault("apiVersion", version)
            yield value


def _json_values(text: str, name: str) -> list[tuple[int, int, Any]] | None:
    """Each value of a JSON stream with its span, or None if the text is YAML after all."""
    decoder, values, position = json.JSONDecoder(parse_constant=str), [], 0
    try:
        while (position := _skip_space(text, position)) < len(text):
            value, end = decoder.raw_decode(text, position)
            values.append((position, end, value))
            position = end
    except json.JSONDecodeError as error:
        try:
            for _ in yaml_stream.documents(text, name=name):
                pass
        except InputError:
            raise InputError(f"{name}, line {error.lineno}: not valid JSON: {error.msg}") from None
        return None
    except (RecursionError, ValueError):
        # Nested too deeply, or a number too long: the YAML reader says where.
        return None
    return values


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _json_lines(text: str, start: int, end: int) -> list[int]:
    first = text.count("\n", 0, start) + 1
    if text.find("\n", start, end) < 0:
        return [first]
    try:
        # Escapes say nothing about lines, and YAML refuses JSON's surrogate pairs.
        source = re.sub(r"\\.", "", text[start:end])
        value, line, lines, _ = next(yaml_stream.documents(source, name=""))
    except InputError:
        return [first]
    return [first - 1 + lines.get(id(item), line) for item in _items(value)] or [first]


def _nth(lines_of: Callable[[], list[int]], index: int) -> int:
    lines = lines_of()
    return lines[min(index, len(lines) - 1)]
