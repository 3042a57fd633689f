"""The limits on one pod's spec. Past one, Kindred counts the pod's room and does no more for it.

Each of these is checked against every node, or against every other pod.
"""

from collections.abc import Iterator

from kindred.model.pod import PodSpec
from kindred.sources.kubernetes.decode import wire

MAX_PEER_RULES = 32
MAX_EXPRESSIONS = 100
MAX_VALUES = 2000
MAX_TOLERATIONS = 100
MAX_VOLUMES = 128
MAX_RESOURCES = 64

_SET_ASIDE = "set aside, and left to kube-scheduler: it has "


def is_set_aside(spec: PodSpec) -> bool:
    return spec.blocked.startswith(_SET_ASIDE)


def over_limit(spec: wire.PodSpec, resources: int) -> str:
    """The value for `PodSpec.blocked`, or the empty string."""
    affinity = spec.affinity or wire.Affinity()
    nodes = affinity.node_affinity or wire.NodeAffinity()
    terms = [each.preference for each in nodes.preferred]
    terms += nodes.required.node_selector_terms if nodes.required else ()
    rules = [*_pod_terms(affinity), *spec.topology_spread_constraints]
    selectors = [s for r in rules for s in (r.label_selector, r.namespace_selector) if s]
    expressions = [e for term in terms for e in term.match_expressions + term.match_fields]
    expressions += (e for selector in selectors for e in selector.match_expressions)
    others = (
        len(spec.node_selector)
        + sum(not (term.match_expressions or term.match_fields) for term in terms)
        + sum(len(selector.match_labels) for selector in selectors)
        + sum(len(rule.match_label_keys + rule.mismatch_label_keys) for rule in rules)
    )
    values = sum(len(e.values) for e in expressions) + sum(len(r.namespaces) for r in rules)
    volumes = sum(map(_is_disk, spec.volumes)) + len(spec.resource_claims)
    for count, limit, what in (
        (len(rules), MAX_PEER_RULES, "pod affinity terms and spread constraints"),
        (len(expressions) + others, MAX_EXPRESSIONS, "expressions in its selectors"),
        (values, MAX_VALUES, "values in its selectors"),
        (len(spec.tolerations), MAX_TOLERATIONS, "tolerations"),
        (volumes, MAX_VOLUMES, "claims and disks"),
        (resources, MAX_RESOURCES, "kinds of resource"),
    ):
        if count > limit:
            return f"{_SET_ASIDE}more than {limit:,} {what}"
    return ""


def is_inline_disk(volume: wire.Volume) -> bool:
    return any(getattr(volume, kind) for kind in wire.Disks.__struct_fields__)


def _is_disk(volume: wire.Volume) -> bool:
    return bool(volume.persistent_volume_claim or volume.ephemeral) or is_inline_disk(volume)


def _pod_terms(affinity: wire.Affinity) -> Iterator[wire.PodTerm]:
    for each in filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity)):
        yield from each.required
        yield from (preferred.pod_affinity_term for preferred in each.preferred)
