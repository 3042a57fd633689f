"""What the evictor remembers from round to round, as marks that expire."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from kindred.rebalance.moves import Move

_HOUR = 3600.0
# Until a node's measured load shows that a pod has left.
_RELIEF_SECONDS = 300.0
PREFIX = "rebalance:"


class Marks(Protocol):
    def start(self, key: str, seconds: float) -> None: ...

    def left(self, key: str) -> float: ...

    def running(self) -> Mapping[str, float]: ...


def workload_marks(marks: Mapping[str, float]) -> dict[str, float]:
    """Those that are cooldowns of workloads."""
    return {key: end for key, end in marks.items() if key.startswith(f"{PREFIX}workload:")}


class Journal:
    def __init__(
        self,
        marks: Marks,
        *,
        cooldown: float,
        store: Callable[[Mapping[str, float]], None] = lambda _: None,
    ) -> None:
        """`store` saves the marks, and the seconds of further ones. It raises KindredError."""
        self._marks, self._cooldown, self._store = marks, cooldown, store

    def write_ahead(self, moves: Sequence[Move]) -> None:
        """So that moves count even if the process dies as they start. Raises KindredError."""
        self._store({key: s for move in moves for key, s in self._marks_of(move).items()})

    def save(self) -> None:
        """Raises KindredError."""
        self._store({})

    def record(self, move: Move) -> None:
        for key, seconds in self._marks_of(move).items():
            self._marks.start(key, seconds)

    def leave_alone(self, workload: str) -> None:
        self._start("workload", workload, self._cooldown)

    def back_off(self, first: float) -> None:
        """The pause doubles with each other failure since the last good round, up to a day."""
        # Marks can only be lengthened. These all last a day, so the later one ends later.
        marks = self._marks.running()
        good = marks.get(f"{PREFIX}good:", 0.0)
        failures = sum(key.startswith(f"{PREFIX}failure:") and marks[key] > good for key in marks)
        pause = min(first * 2 ** min(failures, 20), 24 * _HOUR)
        self._start("pause", "", pause)
        self._start("failure", secrets.token_hex(6), 24 * _HOUR)

    def good_round(self) -> None:
        self._start("good", "", 24 * _HOUR)

    def paused_for(self) -> float:
        return self._marks.left(f"{PREFIX}pause:")

    def cooling(self) -> set[str]:
        return self._names("workload")

    def relieved(self) -> set[str]:
        return self._names("node")

    def moves_this_hour(self) -> int:
        return len(self._names("move"))

    def _marks_of(self, move: Move) -> dict[str, float]:
        return {
            f"{PREFIX}workload:{move.workload}": self._cooldown,
            f"{PREFIX}node:{move.source}": _RELIEF_SECONDS,
            f"{PREFIX}move:{secrets.token_hex(6)}": _HOUR,
        }

    def _start(self, kind: str, name: str, seconds: float) -> None:
        self._marks.start(f"{PREFIX}{kind}:{name}", seconds)

    def _names(self, kind: str) -> set[str]:
        prefix = f"{PREFIX}{kind}:"
        return {key.removeprefix(prefix) for key in self._marks.running() if key.startswith(prefix)}
