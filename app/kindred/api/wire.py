"""The extender protocol's JSON. Only the fields in use are decoded."""

from collections.abc import Collection, Mapping
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from kindred.placement.preemption import Victims
from kindred.scheduler.extender.extender import ExtenderArgs
from kindred.scheduler.extender.preemption import PreemptionArgs

_T = TypeVar("_T")
_Name = Annotated[str, Meta(min_length=1, max_length=253)]
# These become part of a path on the API server.
_PathName = Annotated[str, Meta(max_length=253, pattern=r"\A[a-z0-9][-a-z0-9.]*\Z")]


class BadRequest(Exception):
    def __init__(self, message: str, *, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class _Metadata(Struct, gc=False):
    name: _Name
    uid: str = ""


class _Unread(Struct, gc=False):
    pass


class _Spec(Struct, rename="camel", gc=False):
    scheduler_name: str = "default-scheduler"
    containers: list[_Unread] | None = None
    scheduling_group: _Unread | None = None
    # The same, as Kubernetes 1.35 called it.
    workload_ref: _Unread | None = None


class _Pod(Struct, gc=False):
    metadata: _Metadata
    spec: _Spec


class _Node(Struct, gc=False):
    metadata: _Metadata


class _NodeList(Struct, gc=False):
    items: list[Raw] | None = None


class _Args(Struct, rename="pascal", gc=False):
    pod: Raw
    nodes: _NodeList | None = None
    node_names: list[str] | None = None


class _FilterResult(Struct, rename="pascal", gc=False):
    nodes: _NodeList | None
    node_names: list[str] | None
    failed_nodes: dict[str, str] = {}
    failed_and_unresolvable_nodes: dict[str, str] = {}
    error: str = ""


class _HostPriority(Struct, rename="pascal", gc=False):
    host: str
    score: int


class _MetaPod(Struct, gc=False):
    uid: str = msgspec.field(name="UID")


class _MetaVictims(Struct, rename="pascal", gc=False):
    pods: list[_MetaPod] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _Identity(Struct, gc=False):
    uid: str


class _Victim(Struct, gc=False):
    metadata: _Identity


class _Victims(Struct, rename="pascal", gc=False):
    pods: list[_Victim] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _PreemptionArgs(Struct, rename="pascal", gc=False):
    pod: Raw
    node_name_to_victims: dict[str, _Victims | None] | None = None
    node_name_to_meta_victims: dict[str, _MetaVictims | None] | None = None


class Binding(Struct, rename="pascal", gc=False):
    pod_name: _PathName
    pod_namespace: _PathName
    node: _PathName
    uid: Annotated[str, Meta(max_length=253)] = msgspec.field(default="", name="PodUID")


_ARGS, _POD, _NODE = (
    msgspec.json.Decoder(_Args),
    msgspec.json.Decoder(_Pod),
    msgspec.json.Decoder(_Node),
)
_BINDING = msgspec.json.Decoder(Binding)
_PREEMPTION = msgspec.json.Decoder(_PreemptionArgs)
_encode = msgspec.json.Encoder().encode


class NodesRequest:
    """A filter or prioritize request, which is answered in the node form that it came in."""

    def __init__(self, body: bytes) -> None:
        args = _decode(_ARGS, body, "the body")
        pod = _decode(_POD, args.pod, "Pod")
        self._items: list[Raw] | None = None
        if args.node_names is not None:
            self._names = args.node_names
        elif args.nodes is not None:
            self._items = args.nodes.items or []
            self._names = [_decode(_NODE, item, "Nodes").metadata.name for item in self._items]
        else:
            raise BadRequest("the body has neither Nodes nor NodeNames")
        spec, uid = pod.spec, pod.metadata.uid
        grouped = bool(spec.scheduling_group or spec.workload_ref)
        self.args = ExtenderArgs(uid, spec.scheduler_name, args.pod, self._names, grouped)

    def filtered(self, node: str | None) -> bytes:
        """Keeps that node alone, or with None all of them."""
        if self._items is None:
            return _encode(_FilterResult(None, self._names if node is None else [node]))
        items = self._items if node is None else [self._items[self._names.index(node)]]
        return _encode(_FilterResult(_NodeList(items), None))

    def refused(self, reason: str) -> bytes:
        """Keeps no node, and spares their pods from preemption."""
        nodes, names = (None, list[str]()) if self._items is None else (_NodeList([]), None)
        return _encode(_FilterResult(nodes, names, {}, dict.fromkeys(self._names, reason)))

    def prioritized(self, scores: Mapping[str, int]) -> bytes:
        return _encode([_HostPriority(name, scores.get(name, 0)) for name in self._names])


class PreemptionRequest:
    """A preempt request. In either form it is answered with UIDs, in the order they came in."""

    def __init__(self, body: bytes) -> None:
        args = _decode(_PREEMPTION, body, "the body")
        pod = _decode(_POD, args.pod, "Pod")
        if args.node_name_to_victims is None and args.node_name_to_meta_victims is None:
            raise BadRequest("the body has neither NodeNameToVictims nor NodeNameToMetaVictims")
        # The scheduler takes a node without victims for an error.
        found = {
            node: Victims([victim.uid for victim in meta.pods], meta.violations)
            for node, meta in (args.node_name_to_meta_victims or {}).items()
            if meta and meta.pods
        } or {
            node: Victims([victim.metadata.uid for victim in whole.pods], whole.violations)
            for node, whole in (args.node_name_to_victims or {}).items()
            if whole and whole.pods
        }
        self.args = PreemptionArgs(pod.spec.scheduler_name, args.pod, found)

    def reply(self, nodes: Collection[str]) -> bytes:
        kept = {
            node: _MetaVictims(list(map(_MetaPod, uids)), violations)
            for node, (uids, violations) in self.args.candidates.items()
            if node in nodes
        }
        return _encode({"NodeNameToMetaVictims": kept})


def binding(body: bytes) -> Binding:
    return _decode(_BINDING, body, "the body")


def error(message: str) -> bytes:
    """A bind's result, and the body of every refusal."""
    return _encode({"Error": message})


def _decode(decoder: msgspec.json.Decoder[_T], data: bytes | Raw, what: str) -> _T:
    try:
        return decoder.decode(data)
    except msgspec.ValidationError as problem:
        raise BadRequest(f"{what} is not valid: {problem}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as problem:
        raise BadRequest(f"{what} is not JSON: {problem}") from None
    except RecursionError:
        raise BadRequest(f"{what} is nested too deeply") from None
