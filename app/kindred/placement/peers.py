"""Pod affinity, anti-affinity and spread constraints, counted by topology domain."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kindred.model.pod import PeerRule, Pod, PodSpec
from kindred.model.workload import is_current
from kindred.placement import rules, terms
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags, Floats, Ints
from kindred.placement.peer_index import CURRENT, OUTDATED, TERMINATING, tells_replicas_apart


class Tally(NamedTuple):
    """A rule's pods in each domain. Domain 0 holds the nodes that the rule does not count."""

    domain_of: Ints
    owners: Floats
    matching: Floats
    both: Floats


def tally(
    ledger: Ledger, rule: PeerRule, spec: PodSpec | None = None, *, terminating: bool = False
) -> Tally:
    """Counts as the scheduler does, but pods on their way out attract only with `terminating`.

    A required spread constraint counts only nodes open to its pod, which `spec` describes.
    """
    domain_of = ledger.table.domains(rule.topology_key)
    if spec and rule.kind == "spread" and not rule.weight:
        domain_of = domain_of * _counted_nodes(ledger, rule, spec)
    terminating |= rule.kind == "anti-affinity"
    last_state = CURRENT if rule.weight else TERMINATING if terminating else OUTDATED

    def count(specs: Iterable[PodSpec]) -> Floats:
        total = np.zeros(domain_of.max(initial=0) + 1)
        for one in specs:
            for (row, state), pods in ledger.peers.places[one].items():
                if state <= last_state:
                    total[domain_of[row]] += pods
        total[0] = 0
        return total

    owners, matching = ledger.peers.owners.get(rule, set()), set(ledger.peers.selected_by(rule))
    found = Tally(domain_of, count(owners), count(matching), count(owners & matching))
    # Such a rule is rare, so the pods are visited for it rather than indexed.
    for pod in ledger.pods.values() if tells_replicas_apart(rule) else ():
        if rule.namespace_selector is None and pod.spec.namespace not in rule.namespaces:
            continue
        if pod.node and pod.own_labels and (domain := domain_of[ledger.table.rows[pod.node]]):
            current = is_current(pod, ledger.workloads.get(pod.workload))
            if (CURRENT if current else TERMINATING if pod.terminating else OUTDATED) <= last_state:
                error = ledger.peers.selects(rule, pod.spec, pod.own_labels) - (
                    pod.spec in matching
                )
                found.matching[domain] += error
                found.both[domain] += error * (pod.spec in owners)
    return found


def rules_of(spec: PodSpec) -> list[PeerRule]:
    """The pod's rules as they are applied: one pod must match all required affinity terms."""
    own = list(dict.fromkeys(spec.peer_rules))
    if len(joint := [rule for rule in own if _is_joint(rule)]) < 2:
        return own
    return [
        replace(rule, together=tuple(r for r in joint if r != rule)) if rule in joint else rule
        for rule in own
    ]


def rules_about(ledger: Ledger, spec: PodSpec) -> list[PeerRule]:
    """The pod's own rules, and those of placed pods that have a say in where it goes."""
    selecting = ledger.peers.selecting(spec, limited=True)
    theirs = (r for r in selecting if r.weight or r.kind == "anti-affinity")
    return list(dict.fromkeys([*rules_of(spec), *theirs]))


def required(
    ledger: Ledger, spec: PodSpec, without: Sequence[Pod] = ()
) -> Iterator[tuple[str, Flags]]:
    """Each required rule's name, with the rows on which it lets this pod start now."""

    def remaining(rule: PeerRule, *, terminating: bool) -> Tally:
        found = tally(ledger, rule, spec, terminating=terminating)
        for pod in without:
            domain = found.domain_of[ledger.table.rows[pod.node]]
            if domain and (terminating or not pod.terminating):
                found.owners[domain] -= rule in pod.spec.peer_rules
                found.matching[domain] -= ledger.peers.selects(rule, pod.spec, pod.own_labels)
        return found

    hard = [rule for rule in rules_about(ledger, spec) if not rule.weight]
    joint = (remaining(r, terminating=True) for r in hard if _is_joint(r))
    is_first = not any(found.matching.any() for found in joint)
    for rule in hard:
        domain_of, owners, matching, _ = remaining(rule, terminating=rule.kind == "anti-affinity")
        selected = ledger.peers.selects(rule, spec)
        if rule.kind == "anti-affinity":
            allowed = (rule in spec.peer_rules) * matching + selected * owners == 0
        elif rule.kind == "affinity":
            # The first of pods that want each other may start anywhere.
            allowed = (matching > 0) | (selected and is_first)
        else:
            counted = np.unique(domain_of[domain_of > 0])
            least = matching[counted].min() if len(counted) >= max(rule.min_domains, 1) else 0
            allowed = matching + selected - least <= rule.max_skew
        yield _name(rule), allowed[domain_of]


def unmet_preferences(ledger: Ledger) -> float:
    total = 0.0
    for rule in ledger.peers.counted():
        if rule.weight:
            _, owners, matching, both = tally(ledger, rule)
            unmet = terms.unmet(int(rule.kind == "affinity"), owners, matching, both)
            total += rule.weight / 100 * unmet.sum()
    return total


def unmet_preferences_step(ledger: Ledger, spec: PodSpec) -> Floats:
    """What one more such pod on each row adds to `unmet_preferences`."""
    total = np.zeros(len(ledger.table))
    for rule in rules_about(ledger, spec):
        if rule.weight:
            domain_of, owners, matching, both = tally(ledger, rule)
            attracts = int(rule.kind == "affinity")
            owns, selected = rule in spec.peer_rules, ledger.peers.selects(rule, spec)
            change = terms.unmet(
                attracts, owners + owns, matching + selected, both + (owns and selected)
            ) - terms.unmet(attracts, owners, matching, both)
            change[0] = 0
            total += rule.weight / 100 * change[domain_of]
    return total


def _is_joint(rule: PeerRule) -> bool:
    return rule.kind == "affinity" and not (rule.weight or rule.service)


def _name(rule: PeerRule) -> str:
    if rule.volume:
        return f"another pod has the volume {rule.volume}"
    if rule.service:
        return f"no endpoint of the node-only Service {rule.service}"
    return f"pod {rule.kind} on {rule.topology_key}"


def _counted_nodes(ledger: Ledger, rule: PeerRule, spec: PodSpec) -> Flags:
    keys = [r.topology_key for r in spec.peer_rules if r.kind == "spread" and not r.weight]
    return ledger.table.each(
        ("counted", rules.node_demands(spec), rule.honor_node_affinity, rule.honor_taints),
        lambda node: (
            all(key in node.labels for key in keys)
            and (not rule.honor_node_affinity or rules.selects(spec, node))
            and not (rule.honor_taints and rules.blocking_taint(spec, node))
        ),
        np.bool_,
    )
