"""Cuts an experiment's Kubernetes objects down to the fields that a simulation reads.

Passwords turn up in annotations, probes, volumes and fields that do not exist yet, so this names
what stays and not what goes.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar, get_origin

from msgspec.structs import FieldInfo, fields

from kindred.model.errors import InputError
from kindred.model.graph import Graph
from kindred.simulator.objects import snapshot_of
from kindred.simulator.schema import Call, Experiment, Family, Objects, Text, Topology
from kindred.simulator.trace import without_other_columns
from kindred.sources.kubernetes import decode
from kindred.sources.kubernetes.decode.declarations import PREFIXES
from kindred.sources.kubernetes.decode.kinds import decode_document
from kindred.sources.kubernetes.decode.wire import Wire

_Section = TypeVar("_Section", Topology, Family)


def _decoded_fields(base: type[Wire]) -> Iterator[FieldInfo]:
    for struct in base.__subclasses__():
        if struct.__module__.startswith(decode.__name__):
            yield from fields(struct)
            yield from _decoded_fields(struct)


_DECODED = list(_decoded_fields(Wire))
# These are decoded only to find edges and exporters, and `calls` has the edges.
_ADDRESSES = {"env", "envFrom", "command", "args", "data", "configMap", "projected", "addresses"}
_FIELDS = {field.encode_name for field in _DECODED} - _ADDRESSES
# Labels and amounts, whose keys are the user's own.
_MAPS = {field.encode_name for field in _DECODED if get_origin(field.type) is dict}
_ANNOTATIONS = (
    *PREFIXES,
    "autoscaling.cast.ai/removal-disabled",
    "autoscaling.keda.sh/paused-replicas",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "controller.kubernetes.io/pod-deletion-cost",
    "deployment.kubernetes.io/",
    "descheduler.alpha.kubernetes.io/prefer-no-eviction",
    "karpenter.sh/do-not-",
    "kubernetes.io/config.mirror",
    "networking.istio.io/traffic-distribution",
    "rollout.argoproj.io/",
    "service.kubernetes.io/topology-",
    "spotinst.io/restrict-scale-down",
    "storageclass.beta.kubernetes.io/is-default-class",
    "storageclass.kubernetes.io/is-default-class",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
)
_TEMPLATE_NUMBER = "experiment.kindred/template"


def redacted(experiment: Experiment, *, strict: bool = True) -> Experiment:
    """It gives the same results. If `strict`, objects that do not load raise InputError."""

    def each(sections: list[_Section], path: str, key: str) -> Iterator[_Section]:
        for index, section in enumerate(sections):
            if isinstance(source := getattr(section, key), Objects):
                kept = _redacted(source, f"{path}[{index}].{key}", strict)
                section = section.model_copy(update={key: kept})
            yield section

    stream = experiment.workload
    if stream.families:
        families = list(each(stream.families, "workload.families", "manifests"))
        stream = stream.model_copy(update={"families": families})
    if strict and isinstance(stream.trace, Text):
        text = without_other_columns(stream.trace.text, name="workload.trace")
        stream = stream.model_copy(update={"trace": Text(text=text)})
    topologies = list(each(experiment.topologies, "topologies", "dump"))
    return experiment.model_copy(update={"topologies": topologies, "workload": stream})


def calls_of(graph: Graph) -> list[Call]:
    return [Call(**{name: getattr(e, name) for name in Call.model_fields}) for e in graph.edges]


def _redacted(source: Objects, field: str, strict: bool) -> Objects:
    calls = source.calls
    with suppress(*(() if strict else (InputError,))):
        graph = snapshot_of(source, field).graph
        calls = calls_of(graph) if calls is None else calls
    objects = []
    templates: dict[int, str] = {}
    for document in source.objects:
        kept = _allowed(document)
        with suppress(InputError):
            item = decode_document(document, "default")
            if item is None or item.kind == "ConfigMap":
                continue
            if item.kind in ("Deployment", "Rollout", "ReplicaSet") and item.value.template:
                # A ReplicaSet is current if its template is its parent's, image and all.
                # A hash would let a password be guessed, so unlike templates are numbered.
                number = templates.setdefault(item.value.template.fingerprint, str(len(templates)))
                template = kept["spec"]["template"]
                meta = template["metadata"] = template.get("metadata") or {}
                meta["annotations"] = (meta.get("annotations") or {}) | {_TEMPLATE_NUMBER: number}
        objects.append(kept)
    return Objects(objects=objects, calls=calls)


def _allowed(value: Any, name: str = "") -> Any:
    if isinstance(value, list):
        return [_allowed(item) for item in value]
    if not isinstance(value, dict):
        return value
    if name == "annotations":
        return {key: text for key, text in value.items() if str(key).startswith(_ANNOTATIONS)}
    if name in _MAPS:
        return value
    return {key: _allowed(item, key) for key, item in value.items() if key in _FIELDS}
