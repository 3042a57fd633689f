"""Sets one value in YAML or JSON text, and leaves its comments and layout as they are."""

import json
import re
from collections.abc import Sequence
from typing import Any

import yaml

from kindred.formats.yaml_stream import LOADER
from kindred.model.errors import InputError


def with_value(text: str, path: Sequence[str], key: str, value: str) -> str:
    """`path` leads to a mapping that is not empty. In a list, it picks an item by its `name`."""
    try:
        node: Any = next(yaml.compose_all(text, LOADER))
        for step in path:
            if isinstance(node, yaml.SequenceNode):
                node = next(item for item in node.value if _fields(item)["name"].value == step)
            else:
                node = _fields(node)[step]
        first = node.value[0][0].start_mark
        old = _fields(node).get(key)
    except (yaml.YAMLError, LookupError, StopIteration):
        raise InputError(f"found no {'.'.join(path)} in which to save the {key}") from None
    if old is None:
        gap = ", " if node.flow_style else "\n" + " " * first.column
        return f'{text[: first.index]}"{key}": {json.dumps(value)}{gap}{text[first.index :]}'
    before, after = text[: old.start_mark.index], text[old.end_mark.index :]
    span = text[old.start_mark.index : old.end_mark.index]
    # Others may refer to its anchor, and a block of text ends with its line break.
    lead = f"{anchor[0]} " if (anchor := re.match(r"&\S+", span)) else " " * (not span)
    return before + lead + json.dumps(value) + span[len(span.rstrip()) :] + after


def _fields(mapping: Any) -> dict[str, Any]:
    if not isinstance(mapping, yaml.MappingNode):
        return {}
    yaml.constructor.SafeConstructor().flatten_mapping(mapping)
    return {key.value: value for key, value in mapping.value}
