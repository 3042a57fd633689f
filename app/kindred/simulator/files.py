"""Reads an experiment file, and puts the files that it names inside it.

No other part of the laboratory opens a file, so what is sent to a server or a worker is whole.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kindred.formats import yaml_stream
from kindred.formats.text_file import name_of, read_text
from kindred.model.errors import InputError
from kindred.simulator.fields import describe
from kindred.simulator.redaction import calls_of, redacted
from kindred.simulator.schema import Experiment
from kindred.simulator.trace import read_trace, without_other_columns
from kindred.sources.files.manifests import load_manifests
from kindred.sources.files.traffic import read_traffic
from kindred.sources.graph import traffic_graph
from kindred.sources.kubernetes.cluster import Cluster

MAX_MIB = 32

_SCALAR_ERRORS = ("int_type", "float_type", "bool_type")


def read_experiment(path: Path, *, warn: Callable[[list[str]], None]) -> Experiment:
    """Paths are relative to the file. Raises InputError."""
    name = name_of(path)
    text = read_text(path, max_mib=MAX_MIB)
    if (value := yaml_stream.single(text, name=name, unique_keys=True).value) is None:
        raise InputError(f"{name}: expected one experiment, but the file is empty")
    try:
        _validated(value := _as_meant(value))
        return redacted(_validated(_inlined(value, path.parent, warn)))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _as_meant(value: Any) -> Any:
    if isinstance(value, dict):
        if value.get("search", {}) is None:
            value["search"] = {}
        if value.get("version") == "1":
            value["version"] = 1
    return value


def _validated(value: Any) -> Experiment:
    """A number may be in quotes. Lax validation alone would also take `yes` for 1."""
    try:
        return Experiment.model_validate(value)
    except ValidationError as error:
        problems = [
            one
            for one in error.errors()
            if one["type"] not in _SCALAR_ERRORS or type(one["input"]) not in (str, float)
        ]
    try:
        if not problems:
            return Experiment.model_validate(value, strict=False)
    except ValidationError as error:
        problems = error.errors()
    raise InputError(describe(problems))


def _inlined(value: Any, folder: Path, warn: Callable[[list[str]], None]) -> Any:
    def with_objects(section: dict[str, Any], key: str, field: str) -> dict[str, Any]:
        if not isinstance(section.get(key), str):
            return section
        # A copy, since YAML aliases may share the section.
        section = dict(section)
        traffic = section.pop("traffic", None)
        try:
            found = _objects(folder / section[key], traffic and folder / traffic, warn)
        except InputError as error:
            raise InputError(f"{field}.{key}: {error}") from None
        return section | {key: found}

    stream = value["workload"]
    value["topologies"] = [
        with_objects(one, "dump", f"topologies[{i}]") for i, one in enumerate(value["topologies"])
    ]
    if stream.get("families"):
        stream["families"] = [
            with_objects(one, "manifests", f"workload.families[{i}]")
            for i, one in enumerate(stream["families"])
        ]
    if isinstance(stream.get("trace"), str):
        path = folder / stream["trace"]
        try:
            text = without_other_columns(read_text(path, max_mib=MAX_MIB), name=name_of(path))
            read_trace(text, name=name_of(path))
            stream["trace"] = {"text": text}
        except InputError as error:
            raise InputError(f"workload.trace: {error}") from None
    return value


class _Recorder(Cluster):
    def __init__(self) -> None:
        super().__init__()
        self.recorded: list[Any] = []

    def load(self, document: Any, *, namespace: str = "default") -> bool:
        used = super().load(document, namespace=namespace)
        if used and document["kind"] != "ConfigMap":
            self.recorded.append(document)
        return used


def _objects(path: Path, traffic: Path | None, warn: Callable[[list[str]], None]) -> object:
    cluster = _Recorder()
    loaded = load_manifests([path], cluster)
    graph = cluster.snapshot().graph
    if traffic:
        graph = traffic_graph(graph, file=read_traffic(traffic).resolve(cluster.names, strict=True))
    warn([*loaded.warnings, *(f"{one.workload}: {one.message}" for one in graph.notices)])
    return {"objects": cluster.recorded, "calls": calls_of(graph)}
