"""The search on one problem: several chains annealed side by side, the worst giving way."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kindred.planner import packing
from kindred.planner.kernel.anneal import anneal, set_firmness
from kindred.planner.kernel.state import Array, State
from kindred.planner.pace import Pace

# Shares of the steps.
_JAMMED, _PACKING, _POLISH, _FINISH = 0.5, 0.08, 0.1, 0.06
_STAGES = 32
# The price of an overloaded endpoint, as a multiple of its excess calls' worth, from hot to cold.
_FIRMNESS = (1.0, 100.0)
# As shares of what a pod gains along a typical edge, and along a light one.
_HOT, _COLD = 0.6, 0.15
# A chain gains little from more steps than this for each pod; more chains do better.
_CHAIN_STEPS_PER_POD = 60_000
_MOST_CHAINS = 64
# For all chains together. On thousands of nodes, one takes tens of megabytes.
_CHAIN_BYTES = 64 << 20
# Pods without partners that are at most this share of a node wait until the rest are placed.
_SMALL = 0.125
# Above this price for moving them all, that would lose more than it gains.
_DEAR_MOVES = 0.02
_QUENCH_PER_POD = 200
_NO_GAIN = 1e-9


class Heat(NamedTuple):
    """Temperatures at which partners part freely, are frozen, and tie-breaks are settled."""

    hot: float
    cold: float
    frozen: float


def enough_steps(pods: int) -> int:
    """Past this many, a longer search has not been seen to find anything better."""
    return 10_000 * pods * (pods + 4)


def solve(
    empty: State,
    hints: Sequence[Array],
    pace: Pace,
    *,
    share: float,
    seed: tuple[int, int],
    least_gain: float = 0.0,
) -> State:
    """The best placement found in `share` of the pace's steps.

    The best of the hints stands, unless that is cheaper by `least_gain`.
    """
    empty = packing.ordered(empty)
    if not len(empty.order):
        return empty
    starts = [empty.copy() for _ in hints]
    for start, hint in zip(starts, hints, strict=True):
        packing.put(start, hint)
    hinted = any(len(packing.homeless(start)) < len(start.order) for start in starts)
    start = min(map(packing.fill, starts), key=_total)
    run = _Run(empty, start, pace, share, np.random.default_rng(seed))
    kept = min([start, *run.polish(start)] if hinted else [start], key=_total)
    fresh = min(run.anneal(run.pack(start)), key=_total)
    if hinted and fresh.total[0]:
        # A short search may not find the one hinted pod that keeps out a higher priority.
        fresh = min(fresh, packing.fill(empty.copy()), key=_total)
    # Many placements cost the same, and slots should not move for a rounding error.
    best = fresh if _gains(fresh, kept, max(least_gain, _NO_GAIN)) else kept
    return best if _gains(best, start, least_gain) else start


def _gains(new: State, old: State, least: float) -> bool:
    missing, cost = new.total
    return (missing, cost + least) < old.total


class _Run:
    """The phases of one search, which share its steps and its random numbers."""

    def __init__(
        self, empty: State, start: State, pace: Pace, share: float, random: np.random.Generator
    ) -> None:
        self._empty, self._pace, self._random = empty, pace, random
        self._heat, self._favourites = _heat_of(empty), _favourites(empty, random)
        pace.measure(start, np.sqrt(self._heat.hot * self._heat.cold))
        self._steps = min(pace.steps * share, enough_steps(len(empty.order)))
        self._end = pace.done + self._steps
        self._priced = bool(empty.head["priced"][0])

    def polish(self, start: State) -> list[State]:
        """Improves a placement without melting it."""
        hot, cold, _ = self._heat
        steps = self._steps * _POLISH / 4

        def warm_and_cool(state: State) -> State:
            self._cool(state, cold * (hot / cold) ** 0.4, cold, steps)
            return self._finish(state, steps)

        return self._pace.each(warm_and_cool, [self._seeded(start) for _ in range(2)])

    def pack(self, start: State) -> State:
        """Finds room for as many pods as it can, on as few nodes as the goal asks."""
        state = self._seeded(start)
        # A pod left Pending matters more than any traffic, unless it plainly cannot be helped.
        share = _JAMMED if packing.could_fit(state) else _PACKING
        state = packing.squeeze(state, self._pace, self._steps * share, self._heat.cold)
        if self._priced:
            empty = self._seeded(self._empty)
            state = packing.fewest_nodes(empty, state, self._pace, self._steps * _PACKING)
        return state

    def anneal(self, packed: State) -> list[State]:
        """Melts the placement and cools it again, with the fillers out of the way."""
        pace = self._pace
        core = _without_fillers(packed)
        active = int(core.head["active"][0])
        if self._priced and active < len(core.order):
            core = packing.only_on(core, packed.nodes["size"] > 0)
        steps = self._end - pace.done - self._steps * _FINISH
        chains = [self._seeded(core) for _ in range(_chains(steps, active, core))]
        each = steps / len(chains) / _STAGES
        firmness = np.geomspace(*_FIRMNESS, _STAGES)
        for stage, temperature in enumerate(np.geomspace(self._heat.hot, self._heat.cold, _STAGES)):
            for chain in chains:
                set_firmness(chain, firmness[stage])
            step = partial(
                pace.run, steps=each, temperature=temperature, favourites=self._favourites
            )
            pace.each(step, chains)
            chains.sort(key=_total)
            if stage >= _STAGES // 3:
                for worst in range(1, len(chains) // 8 + 1):
                    chains[-worst] = self._seeded(chains[worst - 1])
        for chain in chains:
            set_firmness(chain, np.inf)
        return pace.each(self._complete, sorted(chains, key=_total)[:2])

    def _complete(self, state: State) -> State:
        steps = self._steps * _FINISH / 2
        if state.head["active"][0] < len(state.order):
            self._finish(state, 0)
            state.head["active"] = len(state.order)
            state = packing.squeeze(packing.fill(state), self._pace, steps, self._heat.cold)
            state = packing.reopened(state, self._empty)
        return self._finish(packing.fill(state), steps)

    def _cool(self, state: State, high: float, low: float, steps: float) -> None:
        for temperature in np.geomspace(high, low, 4):
            self._pace.run(state, steps / 4, temperature, self._favourites)

    def _finish(self, state: State, steps: float) -> State:
        self._cool(state, self._heat.cold, self._heat.frozen, steps)
        # Also after a stop, which may have caught the chain hot.
        quench = _QUENCH_PER_POD * len(state.order)
        anneal(state, quench, self._heat.frozen, self._favourites, 0.0)
        return state

    def _seeded(self, state: State) -> State:
        state = state.copy()
        state.head["random"] = self._random.integers(1 << 63)
        return state


def _total(state: State) -> tuple[float, float]:
    return state.total


def _chains(steps: float, pods: int, state: State) -> int:
    """It depends on the steps and not on the threads, so that a plan repeats on any machine."""
    affordable = steps / (pods * min(_CHAIN_STEPS_PER_POD, 1000 * pods))
    affordable = min(affordable, _CHAIN_BYTES / sum(array.nbytes for array in state))
    return int(min(2 ** int(np.log2(max(affordable, 2))), _MOST_CHAINS))


def _heat_of(state: State) -> Heat:
    """Scaled to what one pod can gain: along an edge, or by evening out the nodes."""
    loads = state.workloads[: len(state.needs)]
    evenness = state.needs[:, :3] ** 2 @ np.abs(state.nodes["balance"]).mean(axis=0)
    tie_break = max(float(evenness.mean()), 1e-12)
    # A weight may be so far below the others that its share is zero.
    if not state.edges["weight"].any():
        return Heat(tie_break, tie_break / 10, tie_break / 100)
    units = np.repeat(loads["unit"], loads["end_edge"] - loads["first_edge"])
    weights = state.edges["weight"]
    grains = weights * np.minimum(units, state.edges["unit"])
    hot = _HOT * np.average(grains, weights=weights) * (1 + state.head["zone_traffic"][0] / 2)
    hot = max(hot, tie_break)
    fine = np.quantile(grains, 0.05, weights=weights, method="inverted_cdf")
    cold = float(np.clip(_COLD * fine, hot / 1000, hot / 8))
    return Heat(float(hot), cold, min(cold, tie_break) / 20)


def _favourites(state: State, random: np.random.Generator) -> Array:
    """A sample of pods in which those of busy workloads come up more often."""
    carried = np.concatenate(([0.0], state.edges["weight"].cumsum()))
    loads = state.workloads[state.pods["workload"][state.order]]
    odds = (carried[loads["end_edge"]] - carried[loads["first_edge"]]) ** 0.5 * loads["unit"]
    if not odds.any():
        return state.order[:0]
    return random.choice(state.order, min(4096, 16 * len(odds)), p=odds / odds.sum())


def _without_fillers(state: State) -> State:
    """Lifts the small pods that could go anywhere. On a full cluster they jam every move."""
    loads = state.workloads[state.pods["workload"][state.order]]
    easy = (state.penalties == state.penalties.min(axis=0)).all(axis=1)
    filler = (
        (loads["end_edge"] == loads["first_edge"])
        & (loads["end_role"] == loads["first_role"])
        & (loads["end_link"] == loads["first_link"])
        & (loads["bulk"] <= _SMALL)
        & easy[loads["preference_class"]]
    )
    dear = state.home.any() and loads["move"] @ filler > _DEAR_MOVES
    if filler.all() or not filler.any() or dear or len(packing.homeless(state)):
        return state
    core = state.copy()._replace(order=np.concatenate((state.order[~filler], state.order[filler])))
    packing.lift(core, state.order[filler])
    core.head["active"] = (~filler).sum()
    return core
