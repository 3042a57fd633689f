"""What to do about a pod that keeps coming back: something unseen may refuse its best node."""

from collections.abc import Sequence

# The cause may as well be an outage of the API server, so the best node gets its turn again.
_TURNS = ("best", "best", "untried", "aside")
_NARROWED = 2


class Attempts:
    """One pod's, since it was first filtered."""

    def __init__(self) -> None:
        self.count = 0
        # The attempt in which each node was first chosen.
        self._chosen: dict[str, int] = {}

    @property
    def narrows(self) -> bool:
        """Whether filter may leave only the chosen node."""
        return self.count <= _NARROWED

    @property
    def stands_aside(self) -> bool:
        """Whether the scheduler chooses this time, as if Kindred were not there."""
        return self._turn == "aside"

    def open(self, offered: Sequence[str]) -> Sequence[str]:
        if self._turn != "untried":
            return offered
        return [n for n in offered if self._chosen.get(n, self.count) == self.count] or offered

    def chose(self, node: str) -> None:
        self._chosen.setdefault(node, self.count)

    @property
    def _turn(self) -> str:
        return _TURNS[max(self.count - 1, 0) % len(_TURNS)]
