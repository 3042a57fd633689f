"""The most that the loss of one node, or of one zone, takes from a workload."""

from collections.abc import Mapping

from msgspec import Struct

from kindred.gil import give_way
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import NODE_BOUND_KINDS
from kindred.placement.traffic import zone_name

_NOT_SERVING = (*NODE_BOUND_KINDS, "Job", "CronJob", "ScaledJob")


class Loss(Struct, frozen=True, kw_only=True):
    share: float
    # The largest of the workloads that lose this share, and how many do.
    workload: str
    workloads: int


class Exposure(Struct, frozen=True, kw_only=True):
    """Over the workloads with several replicas. None if there is no such workload."""

    node: Loss | None
    zone: Loss | None
    # These lose all wherever they run, which would hide the others.
    single_replicas: int


def exposure(snapshot: Snapshot, placement: Placement) -> Exposure:
    serving = {
        key: counts
        for key, counts in placement.items()
        if counts and key in snapshot.workloads and snapshot.workloads[key].kind not in _NOT_SERVING
    }
    several = {key: counts for key, counts in serving.items() if sum(counts.values()) > 1}
    zones = {name: zone_name(snapshot.nodes, name) for name in snapshot.nodes}

    def by_zone(counts: Mapping[str, int]) -> dict[str, int]:
        give_way()
        total: dict[str, int] = {}
        for name, count in counts.items():
            zone = zones.get(name) or zone_name(snapshot.nodes, name)
            total[zone] = total.get(zone, 0) + count
        return total

    return Exposure(
        node=_worst(several),
        zone=_worst({key: by_zone(counts) for key, counts in several.items()}),
        single_replicas=len(serving) - len(several),
    )


def _worst(counts: Mapping[str, Mapping[str, float]]) -> Loss | None:
    lost = {key: max(each.values()) / sum(each.values()) for key, each in counts.items()}
    if not lost:
        return None
    most = max(lost.values())
    keys = sorted(key for key, share in lost.items() if share == most)
    largest = max(keys, key=lambda key: sum(counts[key].values()))
    return Loss(share=round(most, 6), workload=largest, workloads=len(keys))
