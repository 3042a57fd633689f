"""The rules between one pod and one node that no other pod affects."""

from collections.abc import Sequence

from kindred.model.node import Node, Taint
from kindred.model.pod import NODE_NAME_FIELD, PodSpec, Toleration
from kindred.model.resources import PODS
from kindred.model.selectors import Requirement, Selector, matches

# The scheduler weighs such a taint at 3 and its other preferences at 2.
_SOFT_TAINT = 1.5


def demands(spec: PodSpec) -> dict[str, int]:
    """The resources that a pod takes from a node that has none of its shared volumes yet."""
    taken = {**{name: n for name, n in spec.requests.items() if n}, PODS: 1}
    if spec.holds or spec.shared_volumes:
        attached = ((each.attachment, 1) for each in spec.shared_volumes if each.attachment)
        for name, count in (*spec.holds.items(), *attached):
            taken[name] = taken.get(name, 0) + count
    return taken


def refusal(spec: PodSpec, node: Node) -> str:
    """Why the pod can never run on the node, or the empty string."""
    if spec.blocked:
        return spec.blocked
    if taint := blocking_taint(spec, node):
        return f"untolerated taint {taint.key}"
    if not selects(spec, node):
        return "node selector or affinity does not match"
    if not all(any_term(terms, node) for terms in spec.volume_terms):
        return "its volume is not reachable"
    if spec.node_kinds and (unproven := spec.node_kinds.refusal(node)):
        return unproven
    for rule in spec.peer_rules:
        needs_label = not (rule.weight or rule.service) and rule.kind != "anti-affinity"
        if needs_label and rule.topology_key not in node.labels:
            return f"no label {rule.topology_key}"
    return ""


def preference_penalty(spec: PodSpec, node: Node) -> float:
    """How much of what the pod prefers the node lacks; a preference of weight 100 counts 1."""
    missed = sum(p.weight for p in spec.node_preferences if not any_term((p.selector,), node))
    missed += sum(
        rule.weight
        for rule in spec.peer_rules
        if rule.kind != "anti-affinity" and rule.topology_key not in node.labels
    )
    soft = sum(t.effect == "PreferNoSchedule" and not _tolerates(spec, t) for t in node.taints)
    return missed / 100 + soft * _SOFT_TAINT


def node_demands(spec: PodSpec) -> object:
    """Equal for pods to which `refusal` and `preference_penalty` give the same answers."""
    keys = tuple((rule.kind, rule.topology_key, rule.weight) for rule in spec.peer_rules)
    return (
        spec.node_selector,
        spec.node_terms,
        spec.node_preferences,
        spec.tolerations,
        spec.node_kinds,
        spec.volume_terms,
        spec.blocked,
        keys,
    )


def selects(spec: PodSpec, node: Node) -> bool:
    return matches(spec.node_selector, node.labels) and (
        not spec.node_terms or any_term(spec.node_terms, node)
    )


def blocking_taint(spec: PodSpec, node: Node) -> Taint | None:
    for taint in node.taints:
        if taint.effect != "PreferNoSchedule" and not _tolerates(spec, taint):
            return taint
    return None


def _tolerates(spec: PodSpec, taint: Taint) -> bool:
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and _accepts(toleration, taint.value)
        for toleration in spec.tolerations
    )


def _accepts(toleration: Toleration, value: str) -> bool:
    if toleration.value is None or toleration.operator == "Equal":
        return toleration.value in (None, value)
    # Unlike a node's label, a taint's number has no plus sign and no leading zero.
    plain = value == "0" or value.removeprefix("-")[:1] not in "+0"
    return plain and Requirement("", toleration.operator, (toleration.value,)).matches({"": value})


def any_term(terms: Sequence[Selector], node: Node) -> bool:
    name = {NODE_NAME_FIELD: node.name}
    return any(
        all(r.matches(name if r.key == NODE_NAME_FIELD else node.labels) for r in term)
        for term in terms
    )
