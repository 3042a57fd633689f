"""Pod affinity, anti-affinity and spread constraints, counted by topology domain."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kindred.model.pod import PeerRule, Pod, PodSpec
from kindred.placement import rules, terms
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags, Floats, Ints
from kindred.placement.peer_index import CURRENT, OUTDATED, TERMINATING


class Tally(NamedTuple):
    """A rule's pods in each domain. Domain 0 holds the nodes that the rule does not count."""

    domain_of: Ints
    owners: Floats
    matching: Floats
    both: Floats


def tally(ledger: Ledger, rule: PeerRule, spec: PodSpec | None = None) -> Tally:
    """Counts as the scheduler does, except that a preference ignores pods on their way out.

    A required spread constraint counts only nodes open to its pod, which `spec` describes.
    """
    domain_of = ledger.table.domains(rule.topology_key)
    if spec and rule.kind == "spread" and not rule.weight:
        domain_of = domain_of * _counted_nodes(ledger, rule, spec)
    last_state = (
        CURRENT if rule.weight else TERMINATING if rule.kind == "anti-affinity" else OUTDATED
    )

    def count(specs: Iterable[PodSpec]) -> Floats:
        total = np.zeros(domain_of.max(initial=0) + 1)
        for one in specs:
            for (row, state), pods in ledger.peers.places[one].items():
                if state <= last_state:
                    total[domain_of[row]] += pods
        total[0] = 0
        return total

    owners, matching = ledger.peers.owners.get(rule, set()), set(ledger.peers.selected_by(rule))
    return Tally(domain_of, count(owners), count(matching), count(owners & matching))


def rules_of(spec: PodSpec) -> list[PeerRule]:
    """The pod's rules as they are applied: one pod must match all required affinity terms."""
    joint = [rule for rule in spec.peer_rules if rule.kind == "affinity" and not rule.weight]
    selector = tuple(requirement for rule in joint for requirement in rule.selector)
    return [
        replace(rule, selector=selector) if rule in joint else rule
        for rule in dict.fromkeys(spec.peer_rules)
    ]


def rules_about(ledger: Ledger, spec: PodSpec) -> list[PeerRule]:
    """The pod's own rules, and those of placed pods that have a say in where it goes."""
    theirs = (r for r in ledger.peers.selecting(spec) if r.weight or r.kind == "anti-affinity")
    return list(dict.fromkeys([*rules_of(spec), *theirs]))


def required(
    ledger: Ledger, spec: PodSpec, without: Sequence[Pod] = ()
) -> Iterator[tuple[str, Flags]]:
    """Each required rule's name, with the rows on which it lets this pod start now."""
    for rule in rules_about(ledger, spec):
        if rule.weight:
            continue
        domain_of, owners, matching, _ = tally(ledger, rule, spec)
        for pod in without:
            domain = domain_of[ledger.table.rows[pod.node]]
            if domain and (rule.kind == "anti-affinity" or not pod.terminating):
                owners[domain] -= rule in pod.spec.peer_rules
                matching[domain] -= ledger.peers.selects(rule, pod.spec)
        selected = ledger.peers.selects(rule, spec)
        if rule.kind == "anti-affinity":
            allowed = (rule in spec.peer_rules) * matching + selected * owners == 0
        elif rule.kind == "affinity":
            allowed = (matching > 0) | (selected and not matching.any())
        else:
            counted = np.unique(domain_of[domain_of > 0])
            least = matching[counted].min() if len(counted) >= max(rule.min_domains, 1) else 0
            allowed = matching + selected - least <= rule.max_skew
        yield f"pod {rule.kind} on {rule.topology_key}", allowed[domain_of]


def unmet_preferences(ledger: Ledger) -> float:
    total = 0.0
    for rule in ledger.peers.owners:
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
