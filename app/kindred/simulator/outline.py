"""What it takes to read an experiment's iterations. Its JSON is part of the stored format.

It is kept beside them, so that they open without the strategies and prices that made them.
"""

from collections.abc import Sequence

from msgspec import Struct

from kindred.model.errors import InputError
from kindred.model.resources import CPU, MEMORY
from kindred.simulator.measures import Measure, catalogue
from kindred.simulator.results import Demands, Size
from kindred.simulator.schema import Experiment
from kindred.simulator.topologies import Layout


class Outline(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    seed: int
    iterations: int
    strategies: list[str]
    measures: dict[str, Measure]
    decide_by: list[str]
    topologies: list[Size]
    search: Demands | None


def outline_of(experiment: Experiment, layouts: Sequence[Layout]) -> Outline:
    measures = catalogue(experiment)
    ranked = [key for key, measure in measures.items() if measure.better]
    for index, key in enumerate(experiment.decide_by):
        if key not in ranked:
            raise InputError(f"decide_by[{index}]: expected one of {', '.join(ranked)}")
    return Outline(
        name=experiment.name,
        description=experiment.description,
        seed=experiment.seed,
        iterations=experiment.iterations,
        strategies=[contender.title for contender in experiment.contenders],
        measures=measures,
        decide_by=list(dict.fromkeys(experiment.decide_by)),
        topologies=[
            Size(
                name=layout.name,
                nodes=layout.domains["node"],
                zones=layout.domains["zone"],
                cores=layout.capacity.get(CPU, 0) / 1000,
                gib=round(layout.capacity.get(MEMORY, 0) / (1 << 30), 2),
                monthly_price=round(layout.monthly_price, 2),
            )
            for layout in layouts
        ],
        search=_demands(experiment),
    )


def _demands(experiment: Experiment) -> Demands | None:
    if not (search := experiment.search):
        return None
    return Demands(
        survival=search.survival,
        confidence=search.confidence,
        failures=[failure.title for failure in experiment.failures],
        recovered=[failure.title for failure in experiment.failures if failure.recover],
    )
