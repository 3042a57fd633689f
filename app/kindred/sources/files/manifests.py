"""Kubernetes objects from files, folders and standard input."""

import gc
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from kindred.formats import yaml_stream
from kindred.formats.text_file import STDIN, name_of, printable, quoted, read_text
from kindred.model.errors import InputError
from kindred.sources.files.autoscaling import Autoscaling
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.decode.kinds import KINDS

MAX_MIB = 512

_SUFFIXES = (".yaml", ".yml", ".json")
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "Rollout", "Pod")
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[)')
_SPACE = re.compile(r"\s*")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")
_KUSTOMIZE_HINT = "render it first: kubectl kustomize FOLDER | kindred plan -"

# Finding a line in JSON takes a second, slower reading, so it waits until someone asks.
Line = Callable[[], int]


class Location(NamedTuple):
    file: str
    line: Line

    def __str__(self) -> str:
        return f"{self.file}, line {self.line()}"


class Loaded(NamedTuple):
    # Where each workload is defined, by `namespace/name`.
    places: dict[str, Location]
    warnings: list[str]


def load_manifests(paths: Iterable[Path], cluster: Cluster) -> Loaded:
    """Adds every object to `cluster`. Of two with one name, the later counts."""
    loaded = Loaded({}, [])
    seen: dict[tuple[str, str], Location] = {}
    autoscaling = Autoscaling()
    # A dump is millions of containers without a cycle, which the collector would scan in vain.
    collecting = gc.isenabled()
    gc.disable()
    try:
        for path in dict.fromkeys(paths):
            found = 0
            for file in _files(path):
                if file.name in _KUSTOMIZATIONS:
                    loaded.warnings.append(f"{name_of(file)} is not applied; {_KUSTOMIZE_HINT}")
                for item, place in _objects(file):
                    found += 1
                    if _is_helm_test(item):
                        continue
                    autoscaling.note(item, _key(item))
                    if _load(item, place, cluster):
                        _record(item, place, loaded, seen)
                    elif _is_missed(item):
                        what = f"{quoted(item['kind'])} of {quoted(str(item.get('apiVersion')))}"
                        loaded.warnings.append(f"{place}: {what} is not a known kind; left out")
            if not found:
                unrendered = any(file.name in _KUSTOMIZATIONS for file in _files(path))
                hint = f"; {_KUSTOMIZE_HINT}" * unrendered
                raise InputError(f"{name_of(path)}: no Kubernetes objects found{hint}")
        for item in autoscaling.raised():
            cluster.load(item)
    finally:
        if collecting:
            gc.enable()
    return loaded


def _files(path: Path) -> Iterator[Path]:
    if path == STDIN or not path.is_dir():
        yield path
        return

    def refuse(error: OSError) -> None:
        raise InputError(f"{name_of(Path(error.filename))}: {error.strerror}")

    for folder, folders, files in os.walk(path, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(folder, name)


def _load(item: dict[str, Any], place: Location, cluster: Cluster) -> bool:
    if item["kind"] == "Secret":
        return False
    if "{{" in _key(item):
        raise InputError(f"{place}: {yaml_stream.TEMPLATE_HINT}")
    try:
        return cluster.load(item)
    except InputError as error:
        raise InputError(f"{place}: {printable(str(error))}") from None


def _is_helm_test(item: dict[str, Any]) -> bool:
    """`helm template` prints a chart's tests, which `helm install` does not run."""
    match item:
        case {"metadata": {"annotations": {"helm.sh/hook": str(hooks)}}} if "status" not in item:
            return all(hook.strip().startswith("test") for hook in hooks.split(","))
    return False


def _is_missed(item: dict[str, Any]) -> bool:
    """Whether an object of an unused kind runs pods, or has a used kind misspelt."""
    match item:
        case {"spec": {"template": {"spec": {"containers": _}}}}:
            return True
    return _is_misspelt(item["kind"][:100])


@lru_cache(maxsize=256)
def _is_misspelt(kind: str) -> bool:
    known = [name.lower() for name in KINDS]
    return kind not in KINDS and bool(get_close_matches(kind.lower(), known, cutoff=0.88))


def _record(
    item: dict[str, Any], place: Location, loaded: Loaded, seen: dict[tuple[str, str], Location]
) -> None:
    kind, key = item["kind"], _key(item)
    if kind not in _WORKLOADS or key.endswith("/"):
        return
    if not _NAMESPACE.fullmatch(namespace := key.partition("/")[0]):
        loaded.warnings.append(
            f"{place}: Kubernetes would refuse the namespace {quoted(namespace)}"
        )
    if (kind, key) in seen:
        loaded.warnings.append(f"{place}: {kind} {key} replaces the one at {seen[kind, key]}")
    seen[kind, key] = loaded.places[key] = place


def _key(item: dict[str, Any]) -> str:
    metadata = item.get("metadata")
    if not isinstance(metadata, dict):
        return "/"
    return f"{metadata.get('namespace') or 'default'}/{metadata.get('name') or ''}"


def _objects(path: Path) -> Iterator[tuple[dict[str, Any], Location]]:
    name, text = name_of(path), read_text(path, max_mib=MAX_MIB)
    values = _json_values(text, name) if _JSON_START.match(text) else None
    if values is None:
        for value, line, lines, _ in yaml_stream.documents(text, name=name):
            for item in _items(value):
                place = Location(name, partial(int, lines.get(id(item), line)))
                yield from _checked(item, place)
        return
    for start, end, value in values:
        lines_of = cache(partial(_json_lines, text, start, end))
        for index, item in enumerate(_items(value)):
            yield from _checked(item, Location(name, partial(_nth, lines_of, index)))


def _items(value: Any) -> Iterator[Any]:
    """What is inside any `List`, `PodList` or plain array."""
    pending = [(value, "", "")]
    while pending:
        value, kind, version = pending.pop()
        if isinstance(value, list):
            pending += [(item, kind, version) for item in reversed(value)]
        elif not isinstance(value, dict):
            yield value
        elif "items" in value and str(value.get("kind", "List")).endswith("List"):
            kind = str(value.get("kind", "")).removesuffix("List")
            pending.append((value["items"], kind, value.get("apiVersion", "")))
        else:
            # The API server leaves these out of a typed list's items.
            if kind:
                value.setdefault("kind", kind)
                value.setdefault("apiVersion", version)
            yield value


def _checked(item: Any, place: Location) -> Iterator[tuple[dict[str, Any], Location]]:
    """Passes over what is no Kubernetes object at all, such as a chart's values."""
    if not isinstance(item, dict):
        return
    if isinstance(item.get("kind"), str) and item["kind"]:
        yield item, place
    elif "metadata" in item and ("apiVersion" in item or "spec" in item):
        raise InputError(f"{place}: the object has no kind")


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
