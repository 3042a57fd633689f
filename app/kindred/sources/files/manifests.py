"""Kubernetes objects from files, folders and standard input."""

import gc
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from kindred.formats import yaml_stream
from kindred.formats.text_file import STDIN, NotTextError, name_of, printable, quoted, read_text
from kindred.model.errors import InputError
from kindred.sources.files import documents, dumps
from kindred.sources.files.documents import Location
from kindred.sources.files.operators import Operators
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.decode.kinds import KINDS

MAX_MIB = 512

_SUFFIXES = (".yaml", ".yml", ".json")
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "Rollout", "Pod")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")
_KUSTOMIZE_HINT = "render it first: kubectl kustomize FOLDER | kindred plan -"
_FILES_SHOWN = 5


class Loaded(NamedTuple):
    # Where each workload is defined, by `namespace/name`.
    places: dict[str, Location]
    warnings: list[str]


def load_manifests(
    paths: Iterable[Path], cluster: Cluster, *, namespace: str = "default"
) -> Loaded:
    """Adds every object to `cluster`. Of two with one name, the later counts.

    `namespace` is for those that name none.
    """
    paths, loader = list(dict.fromkeys(paths)), _Loader(cluster, namespace)
    # A dump is millions of containers without a cycle, which the collector would scan in vain.
    collecting = gc.isenabled()
    gc.disable()
    try:
        for path in paths:
            # A shell's * brings in unrelated files, as a folder does.
            loader.read(path, among_others=len(paths) > 1 and path != STDIN and path.is_file())
        return loader.finish(paths)
    finally:
        if collecting:
            gc.enable()


class _Loader:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._namespace = namespace
        self._cluster, self._operators = cluster, Operators()
        self._places: dict[str, Location] = {}
        self._warnings: list[str] = []
        # By kind and key: where the object was, and a hash of it.
        self._seen: dict[tuple[str, str], tuple[Location, int]] = {}
        self._found = 0
        self._lists: Counter[str] = Counter()
        self._unrelated: list[str] = []
        self._unreadable: list[str] = []

    def read(self, path: Path, *, among_others: bool) -> None:
        found, unreadable, files = self._found, len(self._unreadable), list(_files(path))
        for file in files:
            if file.name in _KUSTOMIZATIONS:
                self._warnings.append(f"{name_of(file)} is not applied; {_KUSTOMIZE_HINT}")
            self._read_file(file, among_others=among_others or file != path)
        if self._found == found and not among_others:
            causes = self._unreadable[unreadable:][:1]
            causes += [_KUSTOMIZE_HINT] * any(file.name in _KUSTOMIZATIONS for file in files)
            raise InputError("; ".join([f"{name_of(path)}: no Kubernetes objects found", *causes]))

    def finish(self, paths: list[Path]) -> Loaded:
        if paths and not self._found:
            raise InputError(f"{name_of(paths[0])} and the rest: no Kubernetes objects found")
        for item in self._operators.changes(self._cluster):
            self._cluster.load(item)
        self._warnings += [f"{cause}; passed over" for cause in self._unreadable]
        if dumps.lacks_namespaces(self._lists):
            self._warnings.append(
                "the dump has only some namespaces, so its nodes look emptier than they are; "
                "make it with --all-namespaces"
            )
        if names := self._unrelated:
            more = f" and {len(names) - _FILES_SHOWN:,} more" * (len(names) > _FILES_SHOWN)
            listed = ", ".join(names[:_FILES_SHOWN]) + more
            self._warnings.append(f"{listed}: no Kubernetes objects found; passed over")
        return Loaded(self._places, self._warnings)

    def _read_file(self, file: Path, *, among_others: bool) -> None:
        name, found, kindless, other_data = name_of(file), self._found, 0, False
        if among_others and not file.is_file():
            self._unreadable.append(f"{name}: a broken link, or no regular file")
            return
        try:
            text = read_text(file, max_mib=MAX_MIB, with_logs=True)
        except NotTextError as error:
            if not among_others:
                raise
            self._unreadable.append(str(error))
            return
        text, problems = dumps.objects_only(text)
        self._lists.update(dumps.count_lists(text))
        self._warnings += [f"{name}, line {line}: {problem}" for line, problem in problems]
        for item, place in self._items(text, name, among_others=among_others):
            if isinstance(item, dict) and _has_kind(item, file):
                self._found += 1
                self._add(item, place)
            elif isinstance(item, dict) and "metadata" in item and {"apiVersion", "spec"} & {*item}:
                if not among_others or ("apiVersion" in item and "spec" in item):
                    raise InputError(f"{place}: the object has no kind")
                kindless += 1
            else:
                other_data = other_data or item is not None
        if kindless:
            self._unreadable.append(f"{name}: {kindless:,} of its objects name no kind")
        elif other_data and self._found == found and file.name not in _KUSTOMIZATIONS:
            self._unrelated.append(name)

    def _items(self, text: str, name: str, *, among_others: bool) -> Iterator[tuple[Any, Location]]:
        """A manifest with a mistake in it is for its author to mend, so that stays an error."""
        try:
            yield from documents.items(text, name)
        except InputError as error:
            if not among_others or (dumps.names_used_kind(text) and not dumps.is_redacted(text)):
                raise
            self._unreadable.append(str(error))

    def _add(self, item: dict[str, Any], place: Location) -> None:
        if _is_helm_test(item):
            return
        if isinstance(metadata := item.get("metadata"), dict) and not metadata.get("namespace"):
            item = item | {"metadata": metadata | {"namespace": self._namespace}}
        try:
            used = _load(item, place, self._cluster)
        except InputError as error:
            if not dumps.is_redacted(repr(item)):
                raise
            self._warnings.append(f"{error}; the object is redacted, and left out")
            return
        self._operators.note(item, _key(item))
        if used:
            self._record(item, place)
        elif _is_missed(item):
            what = f"{quoted(item['kind'])} of {quoted(str(item.get('apiVersion')))}"
            self._warnings.append(f"{place}: {what} is not a known kind; left out")

    def _record(self, item: dict[str, Any], place: Location) -> None:
        kind, key = item["kind"], _key(item)
        namespace, _, name = key.partition("/")
        if kind in _WORKLOADS:
            self._places[key] = place
            if not _NAMESPACE.fullmatch(namespace):
                self._warnings.append(
                    f"{place}: Kubernetes would refuse the namespace {quoted(namespace)}"
                )
        # Namespaces and the like are often repeated word for word, which loses nothing.
        content = 0 if kind in _WORKLOADS else hash(repr(item))
        key = key if KINDS[kind].namespaced else name
        if (earlier := self._seen.get((kind, key))) and (not content or content != earlier[1]):
            self._warnings.append(
                f"{place}: {kind} {printable(key)} replaces the one at {earlier[0]}"
            )
        self._seen[kind, key] = place, content


def _files(path: Path) -> Iterator[Path]:
    if path == STDIN or not path.is_dir():
        yield path
        return

    def refuse(error: OSError) -> None:
        raise InputError(f"{name_of(Path(error.filename))}: {error.strerror}")

    visited = set()
    for folder, folders, files in os.walk(path, onerror=refuse, followlinks=True):
        # A link may lead to a folder that has been read, or back up the tree.
        real = Path(folder).resolve()
        if real in visited or real in path.resolve().parents:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(folder, name)


def _has_kind(item: dict[str, Any], file: Path) -> bool:
    match item:
        case {"kind": str(kind)} if kind:
            return True
        # The API server gave it a UID, so it is no manifest whose author forgot the kind.
        case {"metadata": {"uid": _}} if known := dumps.kind_by_path(file):
            item.update(kind=known.name, apiVersion=known.api_version)
            return True
    return False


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


def _key(item: dict[str, Any]) -> str:
    metadata = item.get("metadata")
    if not isinstance(metadata, dict):
        return "/"
    name = metadata.get("name") or metadata.get("generateName") or ""
    return f"{metadata.get('namespace') or 'default'}/{name}"
