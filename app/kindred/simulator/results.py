"""The results of an experiment. This is the format of `-o json`, and of the server's replies."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from kindred.simulator.measures import Measure


class Summary(Struct, frozen=True, kw_only=True):
    mean: float
    # These three need two iterations. The interval is Student's, at 95%, for the mean.
    stdev: float | None
    ci_low: float | None
    ci_high: float | None
    min: float
    p5: float
    p50: float
    p95: float
    max: float
    # Iterations in each of the topology's `bins` for this measure.
    histogram: list[int]


class Comparison(Struct, frozen=True, kw_only=True):
    """Two strategies on one measure, by two two-sided tests."""

    measure: str
    a: str
    b: str
    # Mann-Whitney, which compares ranks. It can favour the strategy whose mean is worse.
    u: float
    # The chance that an iteration of a is above one of b, with ties counting half.
    a_above_b: float
    p: float
    # By Holm's method, over all pairs of strategies for this measure.
    p_adjusted: float
    # The mean of a less b on the same stream, and half the width of its 95% interval.
    difference: float
    difference_margin: float
    # By the paired t-test, with Holm's adjustment. Verdicts and colours follow this one.
    p_paired: float
    differs: bool


class Verdict(Struct, frozen=True, kw_only=True):
    measure: str
    # `shared`: the best mean beats some others, but not all.
    result: Literal["won", "shared", "unclear", "too-few"]
    # The strategy with the best mean, then those that it does not surely beat.
    leaders: list[str]
    # The best of those that it beats, or else of those that differ from it at all.
    rival: str
    lead: float
    # These two need two iterations.
    lead_margin: float | None
    p: float | None


class Outcome(Struct, frozen=True, kw_only=True):
    name: str
    # How many iterations ended in each way.
    endings: dict[str, int]
    measures: dict[str, Summary]
    # `arrivals`, and the mean of some measures after each such number of them.
    curves: dict[str, list[float]]
    # Fewer than all only in results stored by Kindred 0.1.0, which followed the first 20.
    curve_iterations: int
    # The mean number of refused pods, by cause.
    refusals: dict[str, float]
    # In a search: the share of iterations that refused nothing and survived every failure.
    held: float | None


class Size(Struct, frozen=True, kw_only=True):
    name: str
    nodes: int
    zones: int
    cores: float
    gib: float
    # Of all its nodes, in use or not.
    monthly_price: float


class OnTopology(Size, frozen=True, kw_only=True):
    # Those that finished.
    iterations: int
    bins: dict[str, list[float]]
    strategies: list[Outcome]
    comparisons: list[Comparison]
    verdicts: list[Verdict]


class Demands(Struct, frozen=True, kw_only=True):
    """What a search asks of a cluster, besides refusing no pod."""

    survival: float
    confidence: float
    failures: list[str]
    # Those after which every lost pod must find a new node.
    recovered: list[str]

    def least(self) -> Iterator[tuple[str, float]]:
        for failure in self.failures:
            yield f"{failure}.services_up", self.survival
            yield f"{failure}.paths_up", self.survival
        for failure in self.recovered:
            yield f"{failure}.pods_replaced", 1.0


class Results(Struct, frozen=True, kw_only=True):
    version: int = 1
    name: str
    description: str
    seed: int
    iterations: int
    complete: bool
    measures: dict[str, Measure]
    # The measures that get a verdict. If it is empty, all that have a better direction do.
    decide_by: list[str]
    topologies: list[OnTopology]
    search: Demands | None
    # In a search: for each strategy, the cheapest topology that holds, or None.
    cheapest: dict[str, str | None] | None


class Bundle(Struct, frozen=True):
    results: Results
    csv: str


def as_json(results: Results) -> str:
    return msgspec.json.format(msgspec.json.encode(results)).decode()
