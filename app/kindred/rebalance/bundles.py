"""The next few moves that bring one node closer to the target, room made for each."""

from collections.abc import Callable, Sequence

import numpy as np

from kindred.model.pod import Pod
from kindred.placement.fit import refusal
from kindred.placement.objective import PARTS
from kindred.rebalance.draft import Draft, Tried

_LONGEST = 16
_SOURCES_TRIED = 4
_CHAINS_TRIED = 2
_RANK_EVERY = 24


class Bundler:
    """Each public method leaves the draft as it found it."""

    def __init__(
        self, draft: Draft, price: float, may_trade: Callable[[Sequence[str]], bool]
    ) -> None:
        self._draft, self._price, self._may_trade = draft, price, may_trade
        self._table = draft.ledger.table
        self._ranked: dict[str, list[str]] = {}
        self._ranked_at = 0

    def fill(self, node: str) -> list[Tried]:
        """Brings pods in for as long as the gain per move can be expected to rise."""
        draft, start = self._draft, len(self._draft.log)
        if start - self._ranked_at > _RANK_EVERY:
            self._ranked, self._ranked_at = {}, start
        best, length, stuck = -np.inf, 0, set()
        while len(draft.log) - start < _LONGEST:
            found = [self._offer(key, node) for key in draft.wanted_on(node) if key not in stuck]
            if not (offers := [offer for offer in found if offer]):
                break
            gain, pod = max(offers, key=lambda offer: offer[0])
            if best >= self._price and gain <= best:
                break
            if not (self._enter(pod, node, depth=1) or self._trade(pod, node)):
                stuck.add(pod.workload)
            elif (ratio := gain_per_move(draft.log[start:])) > best:
                best, length = ratio, len(draft.log) - start
        return draft.undo(start)[:length]

    def clear(self, node: str) -> list[Tried]:
        """Empties a node, which pays only with the last pod."""
        draft, start = self._draft, len(self._draft.log)
        while (spare := draft.spare_on(node)) and self._leave(spare[0], "", depth=1):
            pass
        emptied = not self._table.tenants[self._table.rows[node]]
        return draft.undo(start) * emptied

    def _offer(self, key: str, node: str) -> tuple[float, Pod] | None:
        """The workload's pod that is least missed where it is, and what it gains on the node."""
        draft, row = self._draft, self._table.rows[node]
        spare = (draft.spare(key, source) for source in self._sources(key))
        for _, pod in zip(range(_SOURCES_TRIED), filter(None, spare), strict=False):
            options = draft.options(pod)
            if options.allowed[row]:
                return float(options.gains[:, row].sum()), pod
        return None

    def _sources(self, key: str) -> list[str]:
        draft = self._draft
        pods = [pod for node in draft.by_workload[key] if (pod := draft.spare(key, node))]
        nodes = [pod.node for pod in pods]
        if len(pods) > 1 and not set(nodes) <= set(self._ranked.get(key, ())):
            # One at a time would be exact, but the order only has to be good.
            with draft.lifted(*pods):
                costs = draft.costs(pods[0]).sum(axis=0)
            self._ranked[key] = sorted(nodes, key=lambda node: -costs[self._table.rows[node]])
        return self._ranked[key] if len(pods) > 1 else nodes

    def _enter(self, pod: Pod, node: str, *, depth: int, giving_way_to: str = "") -> bool:
        draft, row, start = self._draft, self._table.rows[node], len(self._draft.log)
        if self._make_room(pod, node, depth) and draft.ledger.pods[pod.uid].node == pod.node:
            options = draft.options(pod)
            if options.allowed[row] and draft.open_to(pod)[row]:
                draft.apply(Tried(pod, node, options.gains[:, row], giving_way_to))
                return True
        draft.undo(start)
        return False

    def _trade(self, pod: Pod, node: str) -> bool:
        """With no free room to go through, the pod and those in its way are evicted together."""
        draft, rows, start = self._draft, self._table.rows, len(self._draft.log)
        with draft.lifted(pod):
            before = draft.costs(pod)[:, rows[pod.node]]
            fits = self._make_room(pod, node, 0) and not refusal(draft.ledger, pod.spec, node)
            gain = before - draft.costs(pod)[:, rows[node]]
            others = draft.undo(start)
        keys = [pod.workload, *(other.pod.workload for other in others)]
        if not (fits and others and gain[PARTS.index("spread")] >= 0 and self._may_trade(keys)):
            return False
        draft.apply(Tried(pod, node, gain))
        for other in others:
            draft.apply(other._replace(joined=True))
        return True

    def _make_room(self, pod: Pod, node: str, depth: int) -> bool:
        row = self._table.rows[node]
        for _ in range(_LONGEST):
            if not (short := dict(self._table.shortages(row, pod.spec))):
                return True
            found = []
            for other in self._draft.spare_on(node):
                left = dict(self._table.shortages(row, pod.spec, [other]))
                share = sum((amount - left.get(name, 0)) / amount for name, amount in short.items())
                if share and other.workload != pod.workload:
                    found.append((share / len(short), other, self._exit(other, pod.workload)))
            # The fewest and most useful moves that free enough.
            if exits := [(self._worth(out, share), out) for share, _, out in found if out]:
                self._draft.apply(max(exits, key=lambda each: each[0])[1])
                continue
            largest = sorted(found, key=lambda each: -each[0])[:_CHAINS_TRIED]
            if not any(self._leave(other, pod.workload, depth=depth) for _, other, _ in largest):
                return False
        return False

    def _leave(self, pod: Pod, giving_way_to: str, *, depth: int) -> bool:
        """Moves the pod off its node, if need be by making room at one of its slots first."""
        if out := self._exit(pod, giving_way_to):
            self._draft.apply(out)
            return True
        return depth > 0 and any(
            self._enter(pod, node, depth=depth - 1, giving_way_to=giving_way_to)
            for node in self._slots(pod.workload)[:_CHAINS_TRIED]
        )

    def _exit(self, pod: Pod, giving_way_to: str) -> Tried | None:
        """To a slot that has room now, or else to any node, from which it may move on later."""
        if not (rows := self._draft.open_to(pod)).any():
            return None
        options = self._draft.options(pod)
        worth = np.where(rows & options.allowed, options.gains.sum(axis=0), -np.inf)
        worth[[self._table.rows[node] for node in self._slots(pod.workload)]] += self._price
        row = int(worth.argmax())
        if worth[row] == -np.inf:
            return None
        return Tried(pod, self._table.names[row], options.gains[:, row], giving_way_to)

    def _worth(self, out: Tried, share: float) -> float:
        gain = float(out.gain.sum())
        return max(gain, 0.0) * share + (min(gain, 0.0) - self._price) / share

    def _slots(self, key: str) -> list[str]:
        return [node for node, count in self._draft.by_workload[key].items() if count > 0]


def gain_per_move(bundle: Sequence[Tried]) -> float:
    return sum(float(tried.gain.sum()) for tried in bundle) / len(bundle)
