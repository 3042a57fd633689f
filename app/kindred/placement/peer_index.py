"""Finds the pods that a peer rule selects, and the rules that select a pod."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import TypeAlias

from kindred.model.pod import BINDING_LABELS, REPLICA_LABELS, PeerRule, PodSpec
from kindred.model.selectors import Labels, matches

CURRENT, OUTDATED, TERMINATING = range(3)

# Of the rules of placed pods, so many count for one pod: its own namespace's, and all others'.
MAX_OWN_RULES, MAX_FOREIGN_RULES = 64, 16
# For each that may count, so many are looked at.
_TRIED = 32
_MAX_ALIKE = 256

_OWN_LABELS = frozenset(REPLICA_LABELS + BINDING_LABELS)
_NAME_LABEL = "kubernetes.io/metadata.name"

# A label and its value, or None for the bucket that every search must look through.
_Label: TypeAlias = tuple[str, str] | None


class PeerIndex:
    def __init__(self) -> None:
        self.namespaces: Mapping[str, Labels] = {}
        # Placed pods of each spec, by (row, CURRENT | OUTDATED | TERMINATING).
        self.places: dict[PodSpec, Counter[tuple[int, int]]] = {}
        self.owners: dict[PeerRule, set[PodSpec]] = {}
        self._specs: defaultdict[_Label, set[PodSpec]] = defaultdict(set)
        # Under `_key_of`, oldest first, each with the number of specs that have it.
        self._rules: defaultdict[tuple[str, _Label], Counter[PeerRule]] = defaultdict(Counter)

    def count(self, spec: PodSpec, row: int, state: int, change: int) -> None:
        places = self.places.get(spec)
        if places is None:
            places = self.places[spec] = Counter()
            self._learn(spec)
        places[row, state] += change
        if not places[row, state]:
            del places[row, state]
            if not places:
                self._forget(spec)

    def only(self, specs: Iterable[PodSpec]) -> "PeerIndex":
        """A copy that knows the pods of these specs alone."""
        other = PeerIndex()
        other.namespaces = dict(self.namespaces)
        for spec in specs:
            if spec in self.places and spec not in other.places:
                other.places[spec] = self.places[spec].copy()
                other._learn(spec)
        return other

    def selects(self, rule: PeerRule, spec: PodSpec, own_labels: Labels | None = None) -> bool:
        if rule.volume:
            return any(each.id == rule.volume for each in spec.shared_volumes)
        name = spec.namespace
        in_scope = name in rule.namespaces or (
            rule.namespace_selector is not None
            and matches(rule.namespace_selector, self.namespaces.get(name) or {_NAME_LABEL: name})
        )
        return (
            in_scope
            and matches(rule.selector, spec.labels | own_labels if own_labels else spec.labels)
            and all(self.selects(other, spec, own_labels) for other in rule.together)
        )

    def selected_by(self, rule: PeerRule) -> Iterator[PodSpec]:
        specs = self._specs.get(_label_of(rule), ())
        return (spec for spec in specs if self.selects(rule, spec))

    def selecting(self, spec: PodSpec, *, limited: bool = False) -> Iterator[PeerRule]:
        """The rules of placed pods that select this one."""
        labels = _labels_of(spec)
        for scope, limit in ((spec.namespace, MAX_OWN_RULES), ("", MAX_FOREIGN_RULES)):
            found = (rule for label in labels for rule in self._rules.get((scope, label), ()))
            tried = islice(found, _TRIED * limit if limited else None)
            selecting = (rule for rule in tried if self.selects(rule, spec))
            yield from islice(selecting, limit if limited else None)

    def counted(self) -> Iterable[PeerRule]:
        """The rules of placed pods, but only so many that could all select the same pods."""
        some = (islice(rules, _MAX_ALIKE) for rules in self._rules.values())
        return dict.fromkeys(chain.from_iterable(some))

    def _learn(self, spec: PodSpec) -> None:
        for label in _labels_of(spec):
            self._specs[label].add(spec)
        for rule in dict.fromkeys(spec.peer_rules):
            self.owners.setdefault(rule, set()).add(spec)
            self._rules[_key_of(rule, spec)][rule] += 1

    def _forget(self, spec: PodSpec) -> None:
        del self.places[spec]
        for label in _labels_of(spec):
            self._specs[label].discard(spec)
            if not self._specs[label]:
                del self._specs[label]
        for rule in set(spec.peer_rules):
            self.owners[rule].discard(spec)
            if not self.owners[rule]:
                del self.owners[rule]
            rules = self._rules[key := _key_of(rule, spec)]
            rules[rule] -= 1
            if not rules[rule]:
                del rules[rule]
            if not rules:
                del self._rules[key]


def tells_replicas_apart(rule: PeerRule) -> bool:
    """Whether it selects by a label that is a pod's own, and so not in the index."""
    return any(r.key in _OWN_LABELS for each in (rule, *rule.together) for r in each.selector)


def _labels_of(spec: PodSpec) -> tuple[_Label, ...]:
    labels = None, *spec.labels.items()
    return (*labels, *{("", v.id) for v in spec.shared_volumes}) if spec.shared_volumes else labels


def _key_of(rule: PeerRule, owner: PodSpec) -> tuple[str, _Label]:
    """With the owner's namespace if the rule stays in it: then no other's pods pay for it."""
    stays = rule.namespaces == (owner.namespace,) and rule.namespace_selector is None
    return owner.namespace if stays else "", _label_of(rule)


def _label_of(rule: PeerRule) -> _Label:
    """A label that every pod the rule selects must have. A volume counts as one with no key."""
    if rule.volume:
        return "", rule.volume
    for requirement in rule.selector:
        if requirement.operator == "In" and len(requirement.values) == 1:
            return requirement.key, requirement.values[0]
    return None
