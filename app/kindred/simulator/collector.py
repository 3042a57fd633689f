"""Finished iterations, gathered in any order into the same results."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import get_args

import numpy as np
from msgspec.structs import asdict

from kindred.placement.node_table import Floats
from kindred.simulator import statistics
from kindred.simulator.curves import MeanCurve
from kindred.simulator.outline import Outline
from kindred.simulator.refusals import OTHER
from kindred.simulator.results import OnTopology, Outcome, Results
from kindred.simulator.trial import Ending, Iteration
from kindred.simulator.verdicts import verdicts

_ENDINGS: tuple[str, ...] = get_args(Ending)
_CAUSES_SHOWN = 8


class Collector:
    """Keeps a number for each measure of each trial, and nothing else that grows."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self._columns = {key: column for column, key in enumerate(outline.measures)}
        shape = len(outline.topologies), len(outline.strategies), outline.iterations
        self._done = np.zeros((shape[0], shape[2]), np.bool_)
        self._values = np.zeros((*shape, len(self._columns)))
        self._endings = np.zeros(shape, np.int8)
        # Both by topology and strategy.
        self._curves = defaultdict[tuple[int, int], MeanCurve](MeanCurve)
        self._refusals = defaultdict[tuple[int, int], Counter[str]](Counter)
        self._summaries: dict[int, OnTopology] = {}

    def add(self, iteration: Iteration) -> None:
        topology, number = iteration.topology, iteration.number
        for strategy, trial in enumerate(iteration.trials):
            values = [trial.values[key] for key in self._columns]
            self._values[topology, strategy, number] = values
            self._endings[topology, strategy, number] = _ENDINGS.index(trial.ending)
            self._curves[topology, strategy].add(trial.curve, trial.values)
            self._refusals[topology, strategy].update(trial.refusals)
        self._done[topology, number] = True
        self._summaries.pop(topology, None)

    def missing(self, topology: int) -> list[int]:
        return np.flatnonzero(~self._done[topology]).tolist()

    @property
    def needed(self) -> int:
        """How many topologies must be run. A search ends once every strategy has its answer."""
        answers = self._cheapest()
        return len(self._done) if None in answers else 1 + max(one or 0 for one in answers)

    def progress(self) -> tuple[int, int]:
        """Iterations finished, and in all."""
        done = self._done[: self.needed]
        return int(done.sum()), done.size

    def rows(self) -> Iterator[list[str | float]]:
        """A header, then a row for each trial."""
        yield ["topology", "strategy", "iteration", "ending", *self._columns]
        for t, topology in enumerate(self.outline.topologies[: self.needed]):
            for s, strategy in enumerate(self.outline.strategies):
                for number in np.flatnonzero(self._done[t]).tolist():
                    head = topology.name, strategy, number + 1
                    ending = _ENDINGS[self._endings[t, s, number]]
                    yield [*head, ending, *self._values[t, s, number].tolist()]

    def results(self) -> Results:
        outline = self.outline
        started = [t for t in range(self.needed) if self._done[t].any()]
        self._summaries |= {t: self._summary(t) for t in started if t not in self._summaries}
        done, total = self.progress()
        names = (None if t is None else outline.topologies[t].name for t in self._cheapest())
        return Results(
            name=outline.name,
            description=outline.description,
            seed=outline.seed,
            iterations=outline.iterations,
            complete=done == total,
            measures=outline.measures,
            decide_by=outline.decide_by,
            topologies=[self._summaries[t] for t in started],
            search=outline.search,
            cheapest=dict(zip(outline.strategies, names, strict=True)) if outline.search else None,
        )

    def _held(self, topology: int) -> Floats:
        """For each strategy, the share of finished iterations that meet the search's demands."""
        values = self._values[topology][:, self._done[topology]]
        held = values[..., self._columns["pods_refused"]] == 0
        for key, least in self.outline.search.least() if self.outline.search else ():
            held &= values[..., self._columns[key]] >= least
        shares: Floats = held.mean(axis=1)
        return shares

    def _cheapest(self) -> list[int | None]:
        search = self.outline.search
        answers: list[int | None] = [None] * len(self.outline.strategies)
        for topology, finished in enumerate(map(np.all, self._done)):
            if not search or not finished or None not in answers:
                break
            for strategy in np.flatnonzero(self._held(topology) >= search.confidence).tolist():
                if answers[strategy] is None:
                    answers[strategy] = topology
        return answers

    def _summary(self, topology: int) -> OnTopology:
        outline, done, keys = self.outline, self._done[topology], list(self._columns)
        values, count = self._values[topology][:, done], int(done.sum())
        bins = [statistics.bins_of(values[..., column]) for column in range(len(keys))]
        held = self._held(topology).round(6).tolist()
        outcomes = [
            Outcome(
                name=name,
                endings=dict(Counter(_ENDINGS[e] for e in self._endings[topology, s, done])),
                measures=dict(zip(keys, statistics.summarise(values[s], bins), strict=True)),
                curves=self._curves[topology, s].as_lists(),
                curve_iterations=self._curves[topology, s].count,
                refusals={cause: round(pods / count, 6) for cause, pods in refusals.items()},
                held=held[s] if outline.search else None,
            )
            for s, (name, refusals) in enumerate(
                zip(outline.strategies, self._causes(topology), strict=True)
            )
        ]
        comparisons = statistics.compare(values, outline.strategies, keys)
        judged = outline.decide_by or [key for key in keys if outline.measures[key].better]
        measures = {key: outline.measures[key] for key in judged}
        return OnTopology(
            **asdict(outline.topologies[topology]),
            iterations=count,
            bins={key: edges.round(6).tolist() for key, edges in zip(keys, bins, strict=True)},
            strategies=outcomes,
            comparisons=comparisons,
            verdicts=list(verdicts(measures, outcomes, comparisons, count)),
        )

    def _causes(self, topology: int) -> Iterator[dict[str, int]]:
        """Each strategy's refused pods, by the causes that are the most common over all of them."""
        each = [self._refusals[topology, s] for s in range(len(self.outline.strategies))]
        total = sum(each, Counter[str]())
        shown = sorted(total.keys() - {OTHER}, key=lambda cause: (-total[cause], cause))
        for pods in each:
            found = {cause: pods[cause] for cause in shown[:_CAUSES_SHOWN]}
            rest = {OTHER: pods.total() - sum(found.values())}
            yield found | rest if len(found) < len(total) else found
