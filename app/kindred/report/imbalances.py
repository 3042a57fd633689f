"""The overloaded and starved endpoints that the routing controller would report, for a reader."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.report.kept_routing import at_rest
from kindred.routing.imbalance import STARVED, delivery_of, imbalances
from kindred.routing.situation import Situation


class Imbalanced(Struct, frozen=True, kw_only=True):
    service: str
    kind: Literal["overloaded", "starved"]
    message: str
    # A command, if there is one, is on a second line.
    fix: str


class Mark(NamedTuple):
    """A workload's pods on one node."""

    workload: str
    node: str
    kind: str
    load: float


def imbalanced(
    situations: Iterable[Situation], limit: float
) -> tuple[list[Imbalanced], list[Mark]]:
    """The overloaded come first."""
    found, marks = [], []
    for situation in situations:
        service, kinds = situation.service, set[str]()
        for one in imbalances(situation, limit):
            kinds.add(one.kind)
            found.append(Imbalanced(service=service.key, **one._asdict()))
        for node, load in (
            delivery.loads.items() if kinds and (delivery := delivery_of(situation)) else ()
        ):
            kind = "overloaded" if load > limit + 1e-9 else "starved" if load < STARVED else ""
            marks += [Mark(key, node, kind, load) for key in service.workloads if kind in kinds]
    return sorted(found, key=lambda one: (one.kind, one.service)), marks


def imbalanced_in(snapshot: Snapshot, ledger: Ledger) -> tuple[list[Imbalanced], list[Mark]]:
    """Once the ledger's pods are all Ready, among the Services that Kindred would not route."""
    policy = ledger.policy
    situations = (
        each
        for each in at_rest(snapshot, ledger.placement()).values()
        if not (policy.manage_routing and each.service.options)
    )
    return imbalanced(situations, policy.max_endpoint_load)
