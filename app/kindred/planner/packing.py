"""Finding room: a first node for every pod, and the fewest nodes that hold them all."""

from itertools import cycle

import numpy as np

from kindred.placement.weights import OVERLOAD
from kindred.planner.kernel.anneal import CHEAPEST, TIGHTEST, assign
from kindred.planner.kernel.state import NOWHERE, Array, State
from kindred.planner.pace import Pace

_ROUNDS = 24
_MOST_TRIES = 6
# In temperatures, for leaving out an average pod. A low price loosens a jam, a high one mends.
_BULK_PRICES = (3.0, 10.0, 30.0, 100.0)


def ordered(state: State) -> State:
    """Puts the hardest pods first, and drops those that fit on no node even alone."""
    loads = state.workloads[: len(state.needs)]
    choices = np.array(
        [
            ((state.free >= need).all(axis=1) & (state.penalties[preference_class] < np.inf)).sum()
            for need, preference_class in zip(state.needs, loads["preference_class"], strict=True)
        ]
    )
    w = state.pods["workload"][state.order]
    scarcity = np.log2(np.maximum(choices, 1)).astype(int)
    order = np.lexsort((w, -loads["bulk"][w], scarcity[w], -loads["missing"][w]))
    state = state._replace(order=state.order[order][choices[w][order] > 0])
    state.head["active"] = len(state.order)
    return state


def homeless(state: State) -> Array:
    active = state.order[: state.head["active"][0]]
    return active[state.pods["node"][active] == NOWHERE]


def put(state: State, nodes: Array | int) -> None:
    """Gives each pod without a node the one named for it, or the CHEAPEST or TIGHTEST."""
    # One pod's arrival can satisfy another's affinity or spread constraint.
    while len(pods := homeless(state)):
        wanted = np.full(len(pods), nodes) if isinstance(nodes, int) else nodes[pods]
        if not assign(state, pods, wanted) or not len(state.rules):
            break


def lift(state: State, pods: Array) -> None:
    assign(state, pods, np.full(len(pods), NOWHERE))


def fill(state: State) -> State:
    """Places the pods without a node, packing tightly if the cheapest nodes leave some out."""
    loose = state.copy()
    put(loose, CHEAPEST)
    if not len(homeless(loose)):
        return loose
    tight = state.copy()
    put(tight, TIGHTEST)
    return min(loose, tight, key=lambda one: one.total)


def could_fit(state: State) -> bool:
    """Whether all the free room together would hold one more of the pods without a node."""
    needs = state.needs[state.pods["workload"][homeless(state)]]
    return bool((needs <= state.free.sum(axis=0)).all(axis=1).any())


def squeeze(state: State, pace: Pace, steps: float, temperature: float) -> State:
    """Reshuffles until every pod has a node, ever more boldly, or until the steps run out."""
    best, state = state, state.copy()
    bulk = state.workloads["bulk"][state.pods["workload"][state.order]].mean()
    heats = np.geomspace(temperature, max(temperature, 1.0), _ROUNDS)
    for utilization, price in zip(heats, cycle(_BULK_PRICES)):
        if not len(left_out := homeless(state)) or pace.stopped:
            break
        pace.run(state, steps / _ROUNDS, utilization, left_out, float(price * utilization / bulk))
        put(state, TIGHTEST)
        best = min(best, state.copy(), key=lambda one: one.total)
    return best


def only_on(state: State, chosen: Array) -> State:
    """A copy in which the chosen nodes cost nothing more and the others are closed."""
    state = state.copy()
    _reprice(state, np.zeros(len(chosen)))
    return state._replace(penalties=np.where(chosen, state.penalties, np.inf))


def reopened(state: State, original: State) -> State:
    """Undoes `only_on`."""
    _reprice(state, original.nodes["price"])
    return state._replace(penalties=original.penalties)


def fewest_nodes(empty: State, start: State, pace: Pace, steps: float) -> State:
    """Tries the cheapest sets of nodes that could hold all the pods; `start` if none does."""
    demand = empty.needs[empty.pods["workload"][empty.order]].sum(axis=0)
    held = empty.free[:, demand > 0] / demand[demand > 0]
    prices = empty.nodes["price"]
    # Nodes are worth what they hold of the scarcest resource. Equals take turns by zone.
    worth = held[:, held.sum(axis=0).argmin()] * (empty.penalties < np.inf).any(axis=0)
    turn = np.arange(len(prices)) - np.searchsorted(empty.nodes["zone"], empty.nodes["zone"])
    ranked = np.lexsort((turn, np.round(prices / np.maximum(worth, 1e-12), 9)))
    count = int((held[ranked].cumsum(axis=0).min(axis=1) < 1).sum()) + 1
    for attempt in range(_MOST_TRIES):
        chosen = np.isin(np.arange(len(prices)), ranked[:count])
        if count > len(prices) or prices @ chosen > prices @ (start.nodes["size"] > 0):
            break
        trial = squeeze(fill(only_on(empty, chosen)), pace, steps / _MOST_TRIES, 1.0)
        trial = reopened(trial, empty)
        # Its traffic is left to chance for now, but it must keep the rules as well as `start`.
        if trial.total <= (start.total[0], start.total[1] + OVERLOAD):
            return trial
        count += 1 + attempt * (count // 50)
    return start


def _reprice(state: State, prices: Array) -> None:
    state.head["cost"] += (prices - state.nodes["price"]) @ (state.nodes["size"] > 0)
    state.nodes["price"] = prices
