"""How some measures change through a run, and their mean over iterations."""

import numpy as np

from kindred.simulator.measures import CURVES

_POINTS = 64
# Sums of whole millionths do not depend on the order in which iterations finish.
_SCALE = 1e6

# By the number of arrivals so far, a value for each of CURVES.
Curve = dict[int, list[float]]


class Sampler:
    """A stream's length may be unknown, so the points are thinned as it goes on.

    A shorter run therefore has a point wherever a longer one has, and no mean is interpolated.
    """

    def __init__(self) -> None:
        self.curve: Curve = {}
        self._stride = 1

    def is_due(self, before: int, arrived: int) -> bool:
        return arrived // self._stride > before // self._stride

    def add(self, arrived: int, values: list[float]) -> None:
        self.curve[arrived] = values
        if len(self.curve) >= _POINTS:
            self._stride *= 2
            firsts = {x // self._stride: x for x in reversed(self.curve) if x >= self._stride}
            self.curve = {x: self.curve[x] for x in sorted(firsts.values())}


class MeanCurve:
    """As far as the longest iteration went. One that ended sooner keeps its last values."""

    def __init__(self) -> None:
        self.count = 0
        self._arrivals = np.zeros(1, np.int64)
        self._sums = np.zeros((1, len(CURVES)), np.int64)

    def add(self, curve: Curve, final: dict[str, float]) -> None:
        if not curve:
            return
        # Kindred 0.1.0 stored no point for the last arrivals.
        if curve[last := max(curve)] != (end := [final[key] for key in CURVES]):
            curve = curve | {last + 1: end}
        arrivals = np.array([0, *curve])
        values = np.rint(np.array([[0] * len(CURVES), *curve.values()]) * _SCALE).astype(np.int64)
        grid = max(self._arrivals, arrivals, key=lambda xs: int(xs[-1]))
        self._sums = (
            self._sums[self._arrivals.searchsorted(grid, "right") - 1]
            + values[arrivals.searchsorted(grid, "right") - 1]
        )
        self._arrivals = grid
        self.count += 1

    def as_lists(self) -> dict[str, list[float]]:
        if not self.count:
            return {}
        means = (self._sums[1:] / self.count / _SCALE).round(6).T.tolist()
        arrivals = self._arrivals[1:].astype(float).tolist()
        return {"arrivals": arrivals} | dict(zip(CURVES, means, strict=True))
