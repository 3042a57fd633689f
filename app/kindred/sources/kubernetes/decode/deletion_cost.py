"""A pod's deletion cost, and the mark by which Kindred knows its own."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

COST = "controller.kubernetes.io/pod-deletion-cost"
MARK = "kindred/deletion-cost"


class DeletionCost(NamedTuple):
    value: int | None = None
    # Whether Kindred wrote the value.
    ours: bool = False
    # Whether the pod has any annotation, without which a JSON patch has to add the whole map.
    annotated: bool = True

    @property
    def foreign(self) -> bool:
        return self.value is not None and not self.ours


_shared = lru_cache(maxsize=4096)(DeletionCost)


def mark(uid: str, value: object) -> str:
    """It names the value and the pod, so it does not vouch for a later value or for a copy."""
    return f"v1 {value} {uid}"


def deletion_cost(uid: str, annotations: Mapping[str, str]) -> DeletionCost:
    if (text := annotations.get(COST)) is None:
        return _shared(None, False, bool(annotations))
    try:
        return _shared(int(text), annotations.get(MARK) == mark(uid, text), True)
    except ValueError:
        # As a ReplicaSet reads it.
        return _shared(0, False, True)
