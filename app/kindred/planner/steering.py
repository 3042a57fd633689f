"""What a search weighs beside the objective, so that a placement lasts.

A rollout creates a pod while the old one still fills its slot. If the node has no room for both,
the new pod goes elsewhere, and its calls leave the node until its next release. So a node's
*headroom* is worth a part of its *stake*: the share of all traffic that its replicas take part in.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from frozendict import frozendict
from msgspec import Struct

from kindred.model.plan import Placement
from kindred.model.pod import PodSpec
from kindred.model.resources import CPU, MEMORY
from kindred.placement.ledger import Ledger
from kindred.placement.nesting import has_deletion_order

# Stakes are whole multiples of one over this, so that their sums are exact.
WHOLE = 1 << 40
_FEWEST_WORKLOADS = 50


class Room(NamedTuple):
    """What some workloads ask of one node. Each field is a sum over them."""

    stake: int = 0
    # The stake times one replica's request, from which a typical replica's size follows.
    staked_cpu: int = 0
    staked_memory: int = 0
    # The square of what a workload's replicas there request together.
    cpu_squared: int = 0
    memory_squared: int = 0
    # What the replicas that are to come will request, less those that are to go.
    held_cpu: int = 0
    held_memory: int = 0

    @classmethod
    def of(cls, spec: PodSpec, stake: int, *, wanted: int, to_come: int) -> "Room":
        """For `wanted` replicas of one workload, each with that stake."""
        size = [spec.requests.get(name, 0) for name in (CPU, MEMORY)]
        return cls(
            stake * wanted,
            *(stake * wanted * each for each in size),
            *((wanted * each) ** 2 if stake else 0 for each in size),
            *(to_come * each for each in size),
        )

    def plus(self, other: "Room", times: int = 1) -> "Room":
        return Room._make(a + times * b for a, b in zip(self, other, strict=True))


class Steering(Struct, frozen=True, kw_only=True):
    # Where replicas are wanted, and by workload what each gains there beside the price of a move.
    homes: Placement = frozendict()
    rewards: Mapping[str, float] = frozendict()
    # By node, for the workloads that are not being placed. Each is a `Room`, as floats.
    room: Mapping[str, tuple[float, ...]] = frozendict()
    # Workloads whose partners have yet to appear. They form cells, and leave room in them.
    expecting: Collection[str] = ()
    # Nodes that are in use, but are meant to be emptied.
    emptying: Collection[str] = ()
    # The best hint stands unless a search gains this much.
    least_gain: float = 0.0


def stake_of(ledger: Ledger, key: str, replicas: int, *, expecting: bool = False) -> int:
    """Of each of so many replicas. Other owners than ReplicaSets do not surge.

    One that is `expecting` a partner is taken to have an average workload's traffic with it.
    """
    workload = ledger.workloads.get(key)
    if workload is None or not has_deletion_order(workload):
        return 0
    weight = sum(edge.weight for edge in ledger.edges_of.get(key, ()))
    share = min(weight / ledger.total_weight, 1.0) if weight else 0.0
    share += expecting / max(len(ledger.edges_of), _FEWEST_WORKLOADS)
    return round(WHOLE * share / max(replicas, 1))
