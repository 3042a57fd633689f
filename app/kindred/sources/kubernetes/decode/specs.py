"""From a Kubernetes pod spec to the model's, of which each value exists once."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal
from weakref import WeakValueDictionary

from frozendict import frozendict
from msgspec.structs import astuple, replace

from kindred.model.pod import (
    NODE_NAME_FIELD,
    NodePreference,
    PeerRule,
    PodSpec,
    SharedVolume,
    Toleration,
)
from kindred.model.resources import ATTACHMENTS
from kindred.model.selectors import NOTHING, Requirement, Selector, equal_to
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.limits import over_limit
from kindred.sources.kubernetes.decode.requests import Demand, Resize, charge, count

_interned: WeakValueDictionary[tuple[Any, ...], PodSpec] = WeakValueDictionary()


def interned(spec: PodSpec) -> PodSpec:
    return _interned.setdefault(astuple(spec), spec)


def changed(spec: PodSpec, **fields: Any) -> PodSpec:
    return interned(replace(spec, **fields))


def pod_spec(
    spec: wire.PodSpec,
    *,
    namespace: str,
    labels: Mapping[str, str],
    defaults: Demand | None = None,
    resize: Resize | None = None,
    priority: int = 0,
    blocked: str = "",
) -> PodSpec:
    """`defaults` and `priority` are what admission would add. Raises InputError."""
    requests, qos = count(spec, defaults or Demand(), resize or Resize())
    if aside := over_limit(spec, len(requests)):
        spec = replace(
            spec,
            node_selector={},
            affinity=None,
            topology_spread_constraints=(),
            tolerations=(),
            volumes=(),
        )
    affinity = spec.affinity or wire.Affinity()
    nodes = affinity.node_affinity or wire.NodeAffinity()
    disks = dict(_inline_disks(spec))
    return interned(
        PodSpec(
            namespace=namespace,
            labels=frozendict(labels),
            requests=requests,
            scheduler=spec.scheduler_name or "default-scheduler",
            priority=priority if spec.priority is None else spec.priority,
            node_selector=equal_to(spec.node_selector),
            node_terms=node_terms(nodes.required),
            node_preferences=tuple(
                NodePreference(term.weight, _node_term(term.preference)) for term in nodes.preferred
            ),
            tolerations=tuple(map(_toleration, spec.tolerations)),
            peer_rules=(
                *_affinities("affinity", affinity.pod_affinity, namespace, labels),
                *_affinities("anti-affinity", affinity.pod_anti_affinity, namespace, labels),
                *(_spread(each, namespace, labels) for each in spec.topology_spread_constraints),
                *(sole_use(disk.id, NODE_NAME_FIELD) for disk, alone in disks.items() if alone),
            ),
            host_ports=_host_ports(spec),
            qos=qos,
            preempts=spec.preemption_policy != "Never",
            charge=charge(spec, defaults or Demand()),
            shared_volumes=tuple(disks),
            blocked=aside or blocked,
        )
    )


def sole_use(volume: str, topology_key: str) -> PeerRule:
    """No other pod in the domain may have the volume."""
    return PeerRule("anti-affinity", topology_key, NOTHING, (), volume=volume)


def _inline_disks(spec: wire.PodSpec) -> Iterator[tuple[SharedVolume, bool]]:
    """Each with whether the pod must be the only one on its node to have it."""
    for volume in spec.volumes:
        if rbd := volume.rbd:
            yield SharedVolume(f"rbd:{rbd.pool}/{rbd.image}"), not rbd.read_only
        if iscsi := volume.iscsi:
            yield SharedVolume(f"iscsi:{iscsi.iqn}"), not iscsi.read_only
        for kind, (_, driver) in wire.IN_TREE.items():
            if disk := getattr(volume, kind):
                name = f"{driver}:{disk.volume_id or disk.pd_name or disk.disk_name}"
                alone = volume.aws_elastic_block_store or (disk.pd_name and not disk.read_only)
                yield SharedVolume(name, ATTACHMENTS + driver), bool(alone)


def _toleration(each: wire.Toleration) -> Toleration:
    match each.operator:
        case "Exists":
            return Toleration(each.key, None, each.effect)
        case "Gt" | "Lt":
            return Toleration(each.key, each.value, each.effect, each.operator)
    return Toleration(each.key, each.value, each.effect)


def node_terms(selector: wire.NodeSelector | None) -> tuple[Selector, ...]:
    if selector is None:
        return ()
    return tuple(_node_term(term) for term in selector.node_selector_terms) or (NOTHING,)


def _node_term(term: wire.NodeTerm) -> Selector:
    # Unlike a label selector, an empty term matches no node.
    return _requirements(term.match_expressions + term.match_fields) or NOTHING


def _requirements(expressions: tuple[wire.Expression, ...]) -> Selector:
    return tuple(Requirement(each.key, each.operator, each.values) for each in expressions)


def label_selector(selector: wire.LabelSelector) -> Selector:
    return equal_to(selector.match_labels) + _requirements(selector.match_expressions)


def _peers(term: wire.PodTerm, labels: Mapping[str, str]) -> Selector:
    if term.label_selector is None:
        return NOTHING
    same = [Requirement(k, "In", (labels[k],)) for k in term.match_label_keys if k in labels]
    other = [Requirement(k, "NotIn", (labels[k],)) for k in term.mismatch_label_keys if k in labels]
    # The API server may have merged these keys already.
    return tuple(dict.fromkeys([*label_selector(term.label_selector), *same, *other]))


def _affinities(
    kind: Literal["affinity", "anti-affinity"],
    affinity: wire.PodAffinity | None,
    namespace: str,
    labels: Mapping[str, str],
) -> Iterator[PeerRule]:
    if affinity is None:
        return
    terms = [(term, 0) for term in affinity.required]
    terms += [(each.pod_affinity_term, max(each.weight, 1)) for each in affinity.preferred]
    for term, weight in terms:
        chosen = term.namespace_selector
        yield PeerRule(
            kind,
            term.topology_key,
            _peers(term, labels),
            namespaces=term.namespaces or ((namespace,) if chosen is None else ()),
            namespace_selector=None if chosen is None else label_selector(chosen),
            weight=weight,
        )


def _spread(spread: wire.Spread, namespace: str, labels: Mapping[str, str]) -> PeerRule:
    return PeerRule(
        "spread",
        spread.topology_key,
        # Unlike in an affinity, an empty selector counts no pod.
        _peers(spread, labels) or NOTHING,
        namespaces=(namespace,),
        weight=100 if spread.when_unsatisfiable == "ScheduleAnyway" else 0,
        max_skew=spread.max_skew,
        min_domains=spread.min_domains,
        honor_node_affinity=spread.node_affinity_policy == "Honor",
        honor_taints=spread.node_taints_policy == "Honor",
    )


def _host_ports(spec: wire.PodSpec) -> tuple[str, ...]:
    ports = {
        f"{port.protocol or 'TCP'}/{number}@{port.host_ip}".removesuffix("@0.0.0.0").rstrip("@")
        for container in (*spec.containers, *(c for c in spec.init_containers if c.is_sidecar))
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    }
    return tuple(sorted(ports))
