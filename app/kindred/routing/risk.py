"""The most that an endpoint could get under a routing, given how little may be known."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kindred.model.graph import Routing
from kindred.placement.routing import are_stated, deliver
from kindred.placement.traffic import shares
from kindred.routing.situation import Caller, Situation

# A weight may be this many times too high or too low: one that nobody measured or stated, and, as
# the margin for a step nearer, one that is measured again and again.
GUESS, MARGIN = 2.0, 1.2

OUTSIDE = " of the calls from outside"
_STAGES = ("", " while a pod is being moved", " once its pods have settled")
_ROUNDING = 1e-9


class Risk(NamedTuple):
    # As a multiple of an even share.
    load: float = 1.0
    # Completes "an endpoint would get so many times its share".
    when: str = ""

    def exceeds(self, limit: float) -> bool:
        return self.load > limit + _ROUNDING

    def __str__(self) -> str:
        return f"an endpoint would get {self.load:.2f} times its share{self.when}"


class _Flow(NamedTuple):
    # By node: the calls that start there.
    inflow: Mapping[str, float]
    doubt: float


def risk(situation: Situation, routing: Routing, *, margin: bool = False) -> Risk:
    """The worst over the stages of what is under way, and over the weights that are in doubt."""
    callers, nodes = situation.callers, situation.nodes
    doubts, worst, seen = _doubts(callers, margin), Risk(), []
    for stage, when in enumerate(_STAGES):
        endpoints, starts = situation.endpoints[stage], [one.replicas[stage] for one in callers]
        if not endpoints or (endpoints, starts) in seen:
            continue
        seen.append((endpoints, starts))
        risks = [worst]
        if flows := _flows(callers, starts, doubts):
            loads = [deliver(each.inflow, endpoints, routing, nodes).loads for each in flows]
            # Endpoints that are alike for every caller are worked out once.
            alike = {tuple(each[name] for each in loads) for name in endpoints}
            weights = [(sum(each.inflow.values()), each.doubt) for each in flows]
            usual = max(_most(each, [(weight, 1.0) for weight, _ in weights]) for each in alike)
            risks.append(Risk(usual, when))
            if (most := max(_most(each, weights) for each in alike)) > usual + _ROUNDING:
                risks.append(Risk(most, f"{when} if the callers' shares of the calls shift"))
        if situation.service.exposed and nodes:
            # Any mix of these calls and the known ones lies between the two.
            outside = deliver(dict.fromkeys(nodes, 1.0), endpoints, routing, nodes)
            risks.append(Risk(outside.peak_load, OUTSIDE + when))
        worst = max(risks, key=lambda each: round(each.load, 6))
    return worst


def _doubts(callers: Sequence[Caller], margin: bool) -> list[float]:
    stated = are_stated([one.edge for one in callers])

    def doubt(one: Caller) -> float:
        if one.edge.origin != "measured":
            return 1.0 if stated else GUESS
        return MARGIN if margin and one.edge.sampled_at is not None else 1.0

    return list(map(doubt, callers))


def _flows(
    callers: Sequence[Caller], starts: Sequence[Counter[str]], doubts: Sequence[float]
) -> list[_Flow]:
    """One for each caller in doubt, with all its edges, and one for all the others."""
    flows: dict[tuple[str, float], dict[str, float]] = {}
    for caller, counts, doubt in zip(callers, starts, doubts, strict=True):
        for name, share in shares(counts).items():
            inflow = flows.setdefault((caller.edge.source if doubt > 1 else "", doubt), {})
            inflow[name] = inflow.get(name, 0.0) + caller.edge.weight * share
    return [_Flow(inflow, doubt) for (_, doubt), inflow in flows.items()]


def _most(loads: Sequence[float], weights: Sequence[tuple[float, float]]) -> float:
    """The highest weighted mean: the weights of the highest loads raised, and the rest lowered."""
    calls = sum(load * weight / doubt for load, (weight, doubt) in zip(loads, weights, strict=True))
    total = sum(weight / doubt for weight, doubt in weights)
    for load, (weight, doubt) in sorted(zip(loads, weights, strict=True), reverse=True):
        if load * total <= calls:
            break
        more = weight * (doubt - 1 / doubt)
        calls, total = calls + load * more, total + more
    return calls / total
