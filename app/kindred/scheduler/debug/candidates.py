"""How the nodes of a decision compare, in figures and in words."""

from collections.abc import Mapping

import msgspec
import numpy as np

from kindred.placement.decision import PARTS, Decision
from kindred.placement.weights import ALL_ON_SPOT, SPREAD
from kindred.scheduler.debug.state import Json

# For each part of the objective: a node on which it costs more, and one on which it costs less.
_WORDS = {
    "spread": ("puts every replica on spot nodes", "spreads the replicas better"),
    "endpoints": ("overloads an endpoint", "loads the endpoints more evenly"),
    "preferences": ("meets fewer of the pod's preferences", "meets more of the pod's preferences"),
    "contention": ("is busier", "is less busy"),
    "traffic": ("keeps less traffic local", "keeps more traffic local"),
    "nodes": ("costs more in nodes", "costs less in nodes"),
    "balance": ("balances the nodes worse", "balances the nodes better"),
    "target": ("takes room that rollouts will need", "suits the standing target better"),
}
_EQUAL = 1e-12


def candidates(decision: Decision, loads: Mapping[str, object]) -> list[Json]:
    """Best first. The load is the present one, even for a recorded decision."""
    by_node, costs = decision.scores(), decision.costs
    scores, totals = [by_node[name] for name in decision.candidates], costs.sum(axis=0)
    order = np.lexsort((totals, -np.array(scores))).tolist()
    return [
        {
            "node": decision.candidates[i],
            "score": scores[i],
            "cost": float(totals[i]),
            "parts": dict(zip(PARTS, costs[:, i].tolist(), strict=True)),
            "comparison": compared((costs[:, i] - costs[:, order[0]]).tolist()),
            "has_room": bool(decision.has_room[i]),
            "has_slot": bool(decision.has_slot[i]),
            "load": msgspec.to_builtins(loads.get(decision.candidates[i])),
        }
        for i in order
    ]


def compared(more: list[float]) -> str:
    """From what each part of the objective costs more than on the best node. Largest first."""
    parts = {part: cost for part, cost in zip(PARTS, more, strict=True) if abs(cost) > _EQUAL}
    if abs(parts.get("balance", 0.0)) < max(map(abs, parts.values()), default=0.0):
        # It only breaks ties.
        parts.pop("balance", None)
    ranked = sorted(parts.items(), key=lambda item: -abs(item[1]))
    return "; ".join(_words(*item) for item in ranked) or "no different"


def _words(part: str, cost: float) -> str:
    if part == "spread" and cost > 2 * ALL_ON_SPOT:
        return "breaks the spread rule" + " after a scale-down" * (cost < 0.99 * SPREAD)
    return _WORDS[part][cost < 0]
