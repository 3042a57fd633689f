"""An upper bound on the traffic that any placement keeps on its node.

Put any price of zero or more on each workload's replicas, and let every node take, on its own, the
contents with the most local traffic less their price. All the nodes' profits plus the price of all
replicas is then at least the optimum (Lagrangian relaxation). Column generation over node contents
finds good prices. Only the proofs have to be right: a MILP solver's bound on each node's profit,
which holds even when the solver runs out of time.
"""

from collections.abc import Iterator

import numba
import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from kindred.planner.task import Task
from testing.exact import SCALE, Problem, problem_of

_NOTHING = 1e-6 * SCALE
_STARTS = 300
_ANNEALS, _STEPS = 150, 3000
_SOLVES, _NEIGHBOURS = 4, 10
# Prices stay within a share of the workload's traffic of their recent mean. Left free, they swing
# wildly to wherever no contents are known yet.
_FIRST_LEASH, _LAST_LEASH = 0.1, 0.002
# A profit that the search missed counts once for every node. Slightly higher prices remove it.
_MARKUP = 1.002
_ROUNDS_PER_PROOF = 15
_PROOF_SECONDS = 30


def upper_bounds(task: Task, *, rounds: int) -> Iterator[float]:
    """Valid bounds, as shares of all traffic. The later ones tend to be the tighter."""
    search = _Search(problem_of(task))
    for number, leash in enumerate(np.geomspace(_FIRST_LEASH, _LAST_LEASH, rounds), 1):
        search.explore(*search.reprice(leash))
        if number >= rounds * 0.6 and (rounds - number) % _ROUNDS_PER_PROOF == 0:
            yield search.prove() / SCALE


class _Search:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.kinds, self.numbers = np.unique(problem.capacity, axis=0, return_counts=True)
        self.chance = np.random.default_rng(0)
        size, both = len(problem.replicas), np.r_[problem.ends, problem.ends[:, ::-1]]
        self.graph = sparse.csr_array((np.tile(problem.weights, 2), both.T), (size, size)).toarray()
        self.per_replica = self.graph.sum(axis=1) / problem.replicas
        self.prices = self.per_replica / 2
        self.contents = [np.zeros(size, int)]

    def reprice(self, leash: float) -> tuple[np.ndarray, np.ndarray]:
        """The prices, and rents by kind of node, that would be best if all contents were known."""
        problem, contents, kinds = self.problem, np.array(self.contents), len(self.kinds)
        which, kind = np.nonzero(((contents @ problem.requests)[:, None] <= self.kinds).all(axis=2))
        reach = leash * self.per_replica
        lowest = np.r_[np.maximum(self.prices - reach, 0), np.zeros(kinds)]
        best = linprog(
            np.r_[problem.replicas, self.numbers],
            A_ub=-sparse.hstack([sparse.csr_array(contents)[which], np.eye(kinds)[kind]]),
            b_ub=-problem.local(contents)[which],
            bounds=np.c_[lowest, np.r_[self.prices + reach, np.full(kinds, np.inf)]],
        )
        prices, rents = np.split(np.maximum(best.x, 0), [len(self.prices)])
        self.prices += 0.4 * (prices - self.prices)
        return prices, rents

    def explore(self, prices: np.ndarray, rents: np.ndarray) -> None:
        """Looks near the best known contents for some that earn more than their rent."""
        problem, chance, known = self.problem, self.chance, np.array(self.contents)
        starts = known[np.argsort(known @ prices - problem.local(known))[:_STARTS]]
        graph = sparse.csr_array(self.graph)
        arrays = graph.indptr, graph.indices, graph.data, problem.replicas, problem.caps
        new = {}
        for attempt in range(_ANNEALS + _SOLVES):
            start = chance.choice(starts)
            kind = chance.choice(np.repeat(range(len(rents)), self.numbers))
            if chance.random() < 0.5:
                kind = len(rents) - 1
            room = self.kinds[kind]
            if attempt < _ANNEALS:
                heat, seed = SCALE * 10 ** chance.uniform(-5, -2.5), chance.integers(1 << 31)
                found = _anneal(*arrays, problem.requests, room, prices, start, heat, seed)
            else:
                # Annealing misses contents that fill a node exactly.
                _, found = _best_contents(problem, self._around(starts), room, prices, seconds=1)
            if problem.local(found) - prices @ found > rents[kind] + _NOTHING:
                new[found.tobytes()] = found
        self.contents += new.values()

    def _around(self, starts: np.ndarray) -> np.ndarray:
        """The workloads of one of the heavier contents, and some of their partners."""
        worth = self.problem.local(starts) + _NOTHING
        chosen = self.chance.choice(starts, p=worth / worth.sum()) > 0
        chosen[self.problem.ends[0]] |= not chosen.any()
        for _ in range(_NEIGHBOURS):
            if (pull := self.graph[chosen].sum(axis=0) * ~chosen).any():
                chosen[self.chance.choice(len(pull), p=pull / pull.sum())] = True
        return chosen

    def prove(self) -> float:
        prices, talkers = self.prices * _MARKUP, self.per_replica > 0
        profits = np.full(len(self.kinds), np.inf)
        for kind in reversed(range(len(profits))):
            room = self.kinds[kind]
            # A node earns no more than one that is larger in everything.
            profits[kind] = profits[(self.kinds >= room).all(axis=1)].min()
            if profits[kind] > _NOTHING:
                most, found = _best_contents(self.problem, talkers, room, prices, _PROOF_SECONDS)
                profits[kind] = min(profits[kind], most)
                self.contents.append(found)
        return float(prices @ self.problem.replicas + self.numbers @ profits)


@numba.njit
def _anneal(
    first, partners, weights, replicas, caps, requests, capacity, prices, start, heat, seed
):
    """Profitable contents for one node. A step sets a few linked workloads to one share."""
    np.random.seed(seed)
    talkers = np.flatnonzero(first[1:] > first[:-1])
    counts, best, used = np.zeros_like(start), np.zeros_like(start), np.zeros(3)

    def put(workload, count):
        old, size = counts[workload], replicas[workload]
        gain = (old - count) * prices[workload]
        for edge in range(first[workload], first[workload + 1]):
            theirs = counts[partners[edge]] / replicas[partners[edge]]
            gain += weights[edge] * (min(count / size, theirs) - min(old / size, theirs))
        counts[workload] = count
        for resource in range(3):
            used[resource] += (count - old) * requests[workload, resource]
        return gain

    def overfill():
        return max(used[0] / capacity[0], used[1] / capacity[1], used[2] / capacity[2], 1.0) - 1

    profit = best_profit = 0.0
    for workload in talkers:
        profit += put(workload, start[workload])
    fine = SCALE * 10 ** np.random.uniform(-2.5, -0.5)
    undo = np.zeros((8, 2), np.int64)
    for step in range(_STEPS):
        before, gain = overfill(), 0.0
        workload = talkers[np.random.randint(len(talkers))]
        for _ in range(np.random.randint(2) * 20):
            if not counts[workload]:
                workload = talkers[np.random.randint(len(talkers))]
        count = counts[workload] + np.random.randint(-1, 2)
        if np.random.random() < 0.2:
            count = np.random.randint(caps[workload] + 1) * np.random.randint(2)
        share = max(count, 0) / replicas[workload]
        changed = 1 if np.random.random() < 0.4 else np.random.randint(2, 1 + len(undo))
        for index in range(changed):
            undo[index, 0], undo[index, 1] = workload, counts[workload]
            gain += put(
                workload, min(int(share * replicas[workload] + np.random.random()), caps[workload])
            )
            origin = undo[np.random.randint(index + 1), 0]
            one = np.random.randint(first[origin], first[origin + 1])
            other = np.random.randint(first[origin], first[origin + 1])
            workload = partners[one if weights[one] > weights[other] else other]
        late = step / _STEPS
        worth = gain - fine * (1 + 30 * late**3) * (overfill() - before)
        if worth > heat * (1 - late) ** 2 * np.log(np.random.random()):
            profit += gain
            if profit > best_profit and overfill() == 0:
                best_profit = profit
                best[:] = counts
        else:
            for index in range(changed - 1, -1, -1):
                put(undo[index, 0], undo[index, 1])
    return best


def _best_contents(
    whole: Problem, chosen: np.ndarray, room: np.ndarray, prices: np.ndarray, seconds: float
) -> tuple[float, np.ndarray]:
    """At least the most that a node can earn from the chosen workloads, and the best contents."""
    inside = chosen[whole.ends].all(axis=1)
    ends, weights = (np.cumsum(chosen) - 1)[whole.ends[inside]], whole.weights[inside]
    replicas, requests = whole.replicas[chosen], np.maximum(whole.requests[chosen], 1e-9)
    most = np.minimum(whole.caps[chosen], (room // requests).min(axis=1))

    def most_local(one: int, other: int) -> float:
        ours = np.arange(most[one] + 1)
        theirs = ((room - ours[:, None] * requests[one]) / requests[other] + 1e-6).min(axis=1) // 1
        return np.minimum(ours / replicas[one], theirs.clip(0, most[other]) / replicas[other]).max()

    # One replica cannot serve more of an edge than fits on the node. The relaxation needs telling.
    limits = np.array([most_local(*pair) for pair in ends])
    served = np.minimum(1 / replicas[ends.T], limits)[..., None] * np.eye(len(most))[ends.T]
    overlaps = np.vstack([np.c_[-end, np.eye(len(ends))] for end in served])
    result = milp(
        np.r_[prices[chosen], -weights],
        integrality=np.r_[np.ones(len(most)), np.zeros(len(ends))],
        bounds=Bounds(0, np.r_[most, limits]),
        constraints=[
            LinearConstraint(np.c_[requests.T, np.zeros((len(room), len(ends)))], ub=room),
            LinearConstraint(overlaps, ub=0),
        ],
        options={"time_limit": seconds},
    )
    contents = np.zeros(len(chosen), int)
    if result.x is None:
        return SCALE, contents
    contents[chosen] = result.x[: len(most)].round()
    return max(-result.mip_dual_bound, 0.0), contents
