"""The keys of workloads that have one name and different kinds."""

from collections.abc import Collection

# The first kind that has a name gets `namespace/name`, and the others `namespace/kind/name`.
# A Rollout often has the name of the idle Deployment whose template it borrows.
RANK = (
    "Rollout",
    "Deployment",
    "StatefulSet",
    "ReplicaSet",
    "ReplicationController",
    "DaemonSet",
    "CronJob",
    "ScaledJob",
    "Job",
)
# Pods with no owner go by their app label, and join whatever has that name.
UNOWNED = ("Pod", "Node")


def rank(kind: str) -> tuple[int, str]:
    return RANK.index(kind) if kind in RANK else len(RANK), kind


def plain_key(key: str) -> str:
    """`namespace/name`."""
    return f"{key.partition('/')[0]}/{key.rpartition('/')[2]}"


def key_with_kind(name: str, kind: str) -> str:
    return name.replace("/", f"/{kind.lower()}/", 1)


class Namesakes:
    """Each `name` is `namespace/name`."""

    def __init__(self) -> None:
        # Only for names that several kinds have: those kinds, by rank.
        self._kinds: dict[str, list[str]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._kinds

    def key(self, name: str, kind: str) -> str:
        """A kind that is not known yet shares the plain key, until `set_kinds` is told."""
        return key_with_kind(name, kind) if kind in self._kinds.get(name, ())[1:] else name

    def keys(self, name: str) -> list[str]:
        return [name, *(key_with_kind(name, kind) for kind in self._kinds.get(name, ())[1:])]

    def set_kinds(self, name: str, kinds: Collection[str]) -> bool:
        """Whether any key may have changed."""
        old = self._kinds.pop(name, None)
        if len(kinds) > 1:
            self._kinds[name] = sorted(kinds, key=rank)
        return self._kinds.get(name) != old
