"""YAML documents with their lines, built straight from libyaml's events.

PyYAML's own loader is several times slower on a cluster dump, knows no limit on aliases, and
overflows the stack on deep nesting.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from kindred.model.errors import InputError

MAX_DEPTH = 200
# How many values all the aliases of a file may stand for.
MAX_ALIASED = 1_000_000
TEMPLATE_HINT = "an unrendered template; render it first: helm template CHART | kindred plan -"

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, object] = {"": None, "~": None} | {
    spelling: value
    for value, words in ((True, "true yes on"), (False, "false no off"), (None, "null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,30}|0x[0-9a-fA-F]{1,16}|0o?[0-7]{1,22})")
_FLOAT = re.compile(r"[-+]?([0-9]{1,30}\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_HELM = re.compile(r"\{\{[^{}]{0,200}(\.(Values|Release|Chart)\.|include \")")
# Under these keys a rendered manifest may still hold templates, for some other program.
_FREE_TEXT = {"annotations", "args", "command", "data", "description", "stringData", "values"}
_TYPED_TAGS = (":int", ":float", ":bool", ":null")
_NO_KEY: Any = object()


class Document(NamedTuple):
    value: Any
    line: int
    # The line of each mapping near the top, by `id`, so that a list's items can be located.
    lines: dict[int, int]
    # The outermost mapping's keys with their lines, repeats included.
    keys: list[tuple[str, int]]


@dataclass(slots=True)
class _Open:
    value: Any
    anchor: str | None
    start: int
    key: Any = _NO_KEY
    merges: list[Any] = field(default_factory=list)


class _BadYamlError(Exception):
    def __init__(self, mark: Any, cause: str) -> None:
        self.line: int = mark.line + 1
        self.cause = cause


def documents(
    text: str, *, name: str, unique_keys: bool = False, as_text: bool = False
) -> Iterator[Document]:
    """Raises InputError with the line. It never quotes the text, which may hold a Secret.

    Of a repeated key the later counts, as with kubectl, unless `unique_keys` refuses it.
    `as_text` leaves every scalar but null as it is written.
    """
    try:
        loader = LOADER(text)
        yield from _build(loader, unique_keys, as_text)
        return
    except _BadYamlError as error:
        line, cause = error.line, error.cause
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"not valid YAML: {error.problem}"
        if error.context_mark and error.context_mark.line + 1 != line:
            cause += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        cause = "not valid YAML: a control character"
    if cause.startswith("not valid"):
        lines = text.split("\n", line)[:line]
        for number in (line, line - 1):
            content = lines[number - 1] if 0 < number <= len(lines) else ""
            if "{{" in content.partition("#")[0]:
                line, cause = number, TEMPLATE_HINT
            elif number == line and "\t" in content[: len(content) - len(content.lstrip())]:
                cause = "not valid YAML: indented with a tab; use spaces"
            elif ":\xa0" in content or content.lstrip(" -").startswith("\xa0"):
                line, cause = number, "not valid YAML: a no-break space; use a plain one"
    raise InputError(f"{name}, line {line}: {cause}")


def single(text: str, *, name: str, **options: bool) -> Document:
    """The one document that is not empty, or else one whose value is None. Raises InputError."""
    found = [one for one in documents(text, name=name, **options) if one.value is not None]
    if len(found) > 1:
        raise InputError(f"{name}: expected one YAML document, found {len(found)}")
    return found[0] if found else Document(None, 1, {}, [])


def _build(loader: Any, unique_keys: bool, as_text: bool) -> Iterator[Document]:
    root = top = _Open([], None, 0)
    stack: list[_Open] = []
    anchors: dict[str, tuple[Any, int]] = {}
    lines: dict[int, int] = {}
    keys: list[tuple[str, int]] = []
    count = aliased = line = 0
    value: Any
    for event in iter(loader.get_event, None):
        kind = type(event)
        count += 1
        if kind is yaml.ScalarEvent:
            value = event.value
            if "{{" in value and not as_text and _is_helm(event, (*stack, top)):
                raise _BadYamlError(event.start_mark, TEMPLATE_HINT)
            typed = event.implicit[0] or (event.tag and event.tag.endswith(_TYPED_TAGS))
            if typed and not (top.key is _NO_KEY and type(top.value) is dict):
                value = value if as_text and _plain(value) is not None else _plain(value)
            if as_text and (event.anchor or event.tag) and not event.value:
                # Such as a password that starts so, which would otherwise count as not set.
                raise _BadYamlError(event.start_mark, "quote a value that starts with ! or &")
            if event.anchor:
                anchors[event.anchor] = value, 1 + len(event.value) // 100
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            stack.append(top)
            top = _Open({} if kind is yaml.MappingStartEvent else [], event.anchor, count)
            if len(stack) <= 5:
                lines[id(top.value)] = event.start_mark.line + 1
                line = line or event.start_mark.line + 1
            elif len(stack) > MAX_DEPTH:
                raise _BadYamlError(event.start_mark, f"nested deeper than {MAX_DEPTH} levels")
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            value = top.value
            if top.merges:
                _merge(top, event)
            if top.anchor:
                anchors[top.anchor] = value, count - top.start
            top = stack.pop()
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                cause = "an alias with no finished anchor before it; is it text that needs quotes?"
                raise _BadYamlError(event.start_mark, cause)
            value, size = anchors[event.anchor]
            count, aliased = count + size, aliased + size
            if aliased > MAX_ALIASED:
                cause = f"aliases expand to more than the limit of {MAX_ALIASED:,} values"
                raise _BadYamlError(event.start_mark, cause)
        else:
            if kind is yaml.DocumentEndEvent:
                yield Document(root.value.pop(), line or event.start_mark.line, lines, keys)
                lines, keys, line = {}, [], 0
            continue

        if type(top.value) is list:
            top.value.append(value)
        elif top.key is _NO_KEY:
            if isinstance(value, dict | list):
                raise _BadYamlError(event.start_mark, "not valid YAML: a key must be text")
            if len(stack) == 1 and value in ("apiVersion", "kind") and value in top.value:
                cause = f"a second {value}; put --- between objects"
                raise _BadYamlError(event.start_mark, cause)
            top.key = str(value)
            if len(stack) == 1:
                keys.append((top.key, event.start_mark.line + 1))
            if unique_keys and top.key in top.value:
                raise _BadYamlError(event.start_mark, "this key is set twice")
        else:
            if top.key == "<<":
                top.merges += value if type(value) is list else [value]
            else:
                top.value[top.key] = value
            top.key = _NO_KEY


def _merge(mapping: _Open, event: Any) -> None:
    for other in mapping.merges:
        if type(other) is not dict:
            raise _BadYamlError(event.start_mark, "<< takes only mappings")
        for key, value in other.items():
            mapping.value.setdefault(key, value)


def _is_helm(event: Any, parents: tuple[_Open, ...]) -> bool:
    if event.style in ("|", ">") or any(parent.key in _FREE_TEXT for parent in parents):
        return False
    return bool(_HELM.search(event.value))


@lru_cache(maxsize=4096)
def _plain(text: str) -> object:
    """As kubectl reads it: dates and times stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        digits = text.replace("_", "")
        return int(digits, 16 if "x" in text else 8 if digits.lstrip("+-")[0] == "0" else 10)
    return float(text) if _FLOAT.fullmatch(text) else text
