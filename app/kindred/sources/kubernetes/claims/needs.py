"""What claims add to a pod's spec, and who must be looked at again when an object changes."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import TypeAlias

from frozendict import frozendict

from kindred.model.pod import PeerRule, PodSpec, SharedVolume
from kindred.model.selectors import Terms
from kindred.sources.kubernetes.decode.specs import changed

# A kind, or another topic, and a key.
Topic: TypeAlias = tuple[str, str]
# The topic of those who use a claim, and do not merely look at it.
MOUNT = "mount"
_SHAREABLE = (MOUNT, "ResourceClaim")


class Needs:
    """Collected for one pod, or for the next pod of a workload."""

    def __init__(self) -> None:
        self.terms: list[Terms] = []
        self.holds: Counter[str] = Counter()
        self.shared: list[SharedVolume] = []
        self.rules: list[PeerRule] = []
        self.blocked = ""
        # Why a running pod could not start again elsewhere.
        self.pin = ""
        # All that was looked at to find this out.
        self.topics: set[Topic] = set()

    def added_to(self, spec: PodSpec) -> PodSpec:
        return changed(
            spec,
            volume_terms=tuple(dict.fromkeys(terms for terms in self.terms if terms)),
            holds=frozendict(sorted(self.holds.items())),
            shared_volumes=(*spec.shared_volumes, *self.shared),
            peer_rules=(*spec.peer_rules, *self.rules),
            blocked=spec.blocked or self.blocked,
        )


class Readers:
    """Which pods and workloads have looked at each topic."""

    def __init__(self) -> None:
        # Those whose answers are out of date. The cluster empties both.
        self.stale: dict[Hashable, None] = {}
        self.stale_nodes: set[str] = set()
        self._topics: dict[Hashable, frozenset[Topic]] = {}
        self._readers: dict[Topic, set[Hashable]] = {}
        # Those of them that are pods, given by their UIDs.
        self._pods: dict[Topic, set[Hashable]] = {}

    def __contains__(self, reader: Hashable) -> bool:
        return reader in self._topics

    def of(self, topic: Topic) -> Collection[Hashable]:
        return self._readers.get(topic, ())

    def is_shared(self, topic: Topic, reader: Hashable) -> bool:
        readers = self.of(topic)
        return len(readers) > (reader in readers)

    def has_other_pods(self, topic: Topic, reader: Hashable) -> bool:
        pods = self._pods.get(topic, ())
        return len(pods) > (reader in pods)

    def record(self, reader: Hashable, topics: Iterable[Topic]) -> None:
        old, new = self._topics.pop(reader, frozenset()), frozenset(topics)
        if new:
            self._topics[reader] = new
        for topic in old ^ new:
            among_pods = topic[0] == MOUNT and isinstance(reader, str)
            for index in (self._readers, self._pods)[: 1 + among_pods]:
                readers = index.setdefault(topic, set())
                readers.discard(reader)
                if topic[0] in _SHAREABLE and len(readers) == 1:
                    # The other begins or ceases to share.
                    self.stale.update(dict.fromkeys(readers))
                if topic in new:
                    readers.add(reader)
                elif not readers:
                    del index[topic]

    def changed(self, topic: Topic) -> None:
        self.stale.update(dict.fromkeys(self.of(topic)))

    def all_changed(self) -> None:
        self.stale.update(dict.fromkeys(self._topics))
