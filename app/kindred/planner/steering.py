"""What a search weighs beside the objective, so that a placement lasts.

A rollout creates a pod while the old one still fills its slot. If the node has no room for both,
the new pod goes elsewhere, and its calls leave the node until its next release. So a node's
*headroom* is worth a part of its *stake*: the share of all traffic that its replicas take part in.

A very large rollout takes nearly all free room, wherever that is. Afterwards a node has only the
room that the old pods *vacated*, so headroom lasts only beside replicas of that workload.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from frozendict import frozendict
from msgspec import Struct

from kindred.model.plan import Placement
from kindred.model.pod import PodSpec
from kindred.model.resources import CPU, MEMORY
from kindred.placement import terms
from kindred.placement.ledger import Ledger
from kindred.placement.nesting import has_deletion_order

# Stakes are whole multiples of one over this, so that their sums are exact.
WHOLE = 1 << 40
_FEWEST_WORKLOADS = 50
# One node's lost endpoints can end routing by node for their whole Service. So the calls that a
# workload serves count by the root of its replicas, up to this many times.
_MOST_SERVED = 12.0
# Of the cluster's spare room.
_MUCH = 0.5


class Room(NamedTuple):
    """What some workloads ask of one node. Each field is a sum over them."""

    stake: int = 0
    # The stake times one replica's request, from which a typical replica's size follows.
    staked_cpu: int = 0
    staked_memory: int = 0
    # The fourth power of the room that a rollout needs. The root of the sum is little more than the
    # largest, as it should be: few workloads are released at the same time.
    surge_cpu: int = 0
    surge_memory: int = 0
    # What the replicas that are to come will request, less those that are to go.
    held_cpu: int = 0
    held_memory: int = 0
    # What the replicas of workloads that displace the spare room leave free after a rollout.
    vacated_cpu: int = 0
    vacated_memory: int = 0

    @classmethod
    def of(
        cls, spec: PodSpec, stake: int, displaced: float, *, wanted: int, to_come: int
    ) -> "Room":
        """For `wanted` replicas of one workload, each with that stake."""
        size = [spec.requests.get(name, 0) for name in (CPU, MEMORY)]
        return cls(
            stake * wanted,
            *(stake * wanted * each for each in size),
            *(int(terms.surge(wanted)) * each**4 if stake else 0 for each in size),
            *(to_come * each for each in size),
            *(round(displaced * wanted * each) for each in size),
        )

    def plus(self, other: "Room", times: int = 1) -> "Room":
        return Room._make(a + times * b for a, b in zip(self, other, strict=True))


class Steering(Struct, frozen=True, kw_only=True):
    # Where replicas are wanted, and by workload what each gains there beside the price of a move.
    homes: Placement = frozendict()
    rewards: Mapping[str, float] = frozendict()
    # By node, for the workloads that are not being placed. Each is a `Room`, as floats.
    room: Mapping[str, tuple[float, ...]] = frozendict()
    # The most that any of those displaces.
    displaced: float = 0.0
    # Workloads whose partners have yet to appear. They form cells, and leave room in them.
    expecting: Collection[str] = ()
    # Nodes that are in use, but are meant to be emptied.
    emptying: Collection[str] = ()
    # The best hint stands unless a search gains this much.
    least_gain: float = 0.0


def displaced_by(ledger: Ledger, key: str, replicas: int) -> float:
    """The share of the cluster's spare room that a rollout takes, if that is much of it."""
    workload, table = ledger.workloads.get(key), ledger.table
    if workload is None or not has_deletion_order(workload):
        return 0.0
    capacity = table.derived("capacity", lambda: table.capacity[:, :2].sum(axis=0).tolist())
    share = 0.0
    for name, offered, requested in zip(
        (CPU, MEMORY), capacity, ledger.total_requests, strict=True
    ):
        if offered > requested:
            share = max(
                share, replicas * workload.spec.requests.get(name, 0) / (offered - requested)
            )
    return min(share, 1.0) if share > _MUCH else 0.0


def stake_of(ledger: Ledger, key: str, replicas: int, *, expecting: bool = False) -> int:
    """Of each of so many replicas. Other owners than ReplicaSets do not surge.

    One that is `expecting` a partner is taken to have an average workload's traffic with it.
    """
    workload = ledger.workloads.get(key)
    if workload is None or not has_deletion_order(workload):
        return 0
    served = min(replicas**0.5, _MOST_SERVED)
    edges = ledger.edges_of.get(key, ())
    weight = sum(e.weight * (served if e.service and e.target == key else 1) for e in edges)
    share = weight / ledger.total_weight if weight else 0.0
    share += expecting / max(len(ledger.edges_of), _FEWEST_WORKLOADS)
    return round(WHOLE * share / max(replicas, 1))
