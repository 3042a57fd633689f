"""Moves, and the steps in which they pay."""

from typing import TypeAlias

from msgspec import Struct


class Move(Struct, frozen=True):
    """Of any one of the workload's replicas on `source`."""

    workload: str
    source: str
    target: str
    # Completes "it moves ...", such as "to be near shop/cart".
    reason: str = ""


# Moves that start at once. There are several only where pods trade places on a full cluster.
Batch: TypeAlias = tuple[Move, ...]


class Step(Struct, frozen=True):
    """Moves that are worth making together, in an order in which each has room."""

    batches: tuple[Batch, ...]
    # By how much the objective falls.
    gain: float
    # By how much the shares of all traffic that are delivered on their node and zone rise.
    local: float = 0.0
    zone: float = 0.0

    @property
    def moves(self) -> list[Move]:
        return [move for batch in self.batches for move in batch]

    def describe(self, move: Move) -> str:
        others = len(self.moves) - 1
        shared = f" with {others} other move{'s' * (others > 1)}" if others else ""
        zone = f", {100 * self.zone:+.3g} in the zone" if self.zone else ""
        return (
            f"from {move.source} to {move.target} {move.reason}; "
            f"gain {self.gain:.3g}{shared}, local traffic {100 * self.local:+.3g} points{zone}"
        )
