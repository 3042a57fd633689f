"""Which strategy won on a measure. Tables take their colours from the same tests."""

from collections.abc import Iterator, Mapping, Sequence

from kindred.simulator.measures import Measure
from kindred.simulator.results import Comparison, Outcome, Verdict
from kindred.simulator.statistics import fewest_iterations


def verdicts(
    measures: Mapping[str, Measure],
    outcomes: Sequence[Outcome],
    comparisons: Sequence[Comparison],
    iterations: int,
) -> Iterator[Verdict]:
    """For each of these measures on which the strategies differ in some iteration."""
    tests = {(test.measure, frozenset((test.a, test.b))): test for test in comparisons}
    enough = iterations >= fewest_iterations(len(outcomes))
    for key, measure in measures.items():
        sign = -1 if measure.better == "higher" else 1
        ranks = {one.name: sign * one.measures[key].mean for one in outcomes}
        best, *others = sorted(ranks, key=ranks.__getitem__)
        against = {name: tests.get((key, frozenset((best, name)))) for name in others}
        beaten = [name for name, test in against.items() if test and test.differs]
        unlike = [
            name
            for name, test in against.items()
            if ranks[name] != ranks[best] or (test and test.difference_margin)
        ]
        if not unlike:
            continue
        test = against[rival := (beaten or unlike)[0]]
        leaders = [best, *(name for name in others if name not in beaten)]
        yield Verdict(
            measure=key,
            result=("won" if len(leaders) == 1 else "shared")
            if beaten
            else ("unclear" if enough else "too-few"),
            leaders=leaders,
            rival=rival,
            lead=round(ranks[rival] - ranks[best], 6),
            lead_margin=test.difference_margin if test else None,
            p=test.p_paired if test else None,
        )
