"""Spends a search's effort: on its threads, within its time, until it is told to stop."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from threading import Lock
from typing import TypeVar

import numpy as np

from kindred.planner.kernel.anneal import anneal
from kindred.planner.kernel.state import Array, State
from kindred.planner.task import Effort

_T = TypeVar("_T")

# A few milliseconds: the longest that the kernel runs without asking whether to stop.
_SLICE = 500_000
_PROBE_SHARE = 0.03
# The steps are chosen to fill this share of the time. The rest is slack for a busy machine.
_FILL = 0.9


class Pace:
    """A time budget is turned into steps beforehand, so that the steps alone repeat the plan.

    If the machine then falls behind, steps are skipped to keep the deadline.
    """

    def __init__(self, effort: Effort, pool: Executor | None) -> None:
        if effort.steps is None and effort.clock is None:
            raise ValueError("an effort needs steps or a clock")
        self._effort, self._pool = effort, pool
        self._clock = effort.clock if effort.steps is None else None
        self._start = self._clock() if self._clock else 0.0
        self._end = self._start + effort.seconds
        self.done = self._enough = 0
        self.steps = effort.steps or 0
        self.skipped = False
        self._lock = Lock()

    def limit(self, enough: int) -> None:
        self._enough = enough
        self.steps = min(self.steps, enough)

    @property
    def stopped(self) -> bool:
        return self._effort.stopped()

    def measure(self, state: State, temperature: float) -> None:
        """Sets `steps` from the speed of a trial run, unless they are known."""
        if not (clock := self._clock) or self.steps:
            return
        began, workers = clock(), max(self._effort.workers, 1)
        # On a large cluster, setting the problem up may have taken all the time.
        self._end = max(self._end, began + self._effort.seconds / 2)
        until = began + self._effort.seconds * _PROBE_SHARE

        def probe(scratch: State) -> int:
            done = 0
            while not done or (clock() < until and done < self._enough / 50 and not self.stopped):
                anneal(scratch, _SLICE // 10, temperature, np.zeros(0, np.int64), 0.0)
                done += _SLICE // 10
            return done

        done = sum(self.each(probe, [state.copy() for _ in range(workers)]))
        self._start = clock()
        affordable = done / max(self._start - began, 1e-6) * (self._end - self._start) * _FILL
        self.steps = max(1, min(int(affordable), self._enough))

    def each(self, job: Callable[[State], _T], states: Iterable[State]) -> list[_T]:
        return list(self._pool.map(job, states) if self._pool else map(job, states))

    def run(
        self,
        state: State,
        steps: float,
        temperature: float,
        favourites: Array,
        packing: float = 0.0,
    ) -> None:
        left = int(steps)
        while left > 0:
            now = min(left, _SLICE)
            if self.stopped or self._late():
                self.skipped = True
            else:
                anneal(state, now, temperature, favourites, packing)
            left -= now
            with self._lock:
                self.done += now
        if self._effort.progress and self.steps:
            self._effort.progress(min(self.done / self.steps, 1.0))

    def _late(self) -> bool:
        if not self._clock or not self.steps:
            return False
        # The time up to the next slice's end may use the slack, but not the later slices' time.
        share = 1 - _FILL + _FILL * min(self.done / self.steps, 1.0)
        return self._clock() > self._start + (self._end - self._start) * share
