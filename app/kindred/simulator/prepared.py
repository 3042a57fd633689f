"""An experiment that has been checked, and is ready to run."""

from typing import NamedTuple

from kindred.model.errors import InputError
from kindred.placement.policy import Policy, Prices
from kindred.simulator import limits, placers
from kindred.simulator.outline import Outline, outline_of
from kindred.simulator.schema import Contender, Experiment
from kindred.simulator.streams import Source
from kindred.simulator.topologies import Layout, layouts


class PreparedExperiment(NamedTuple):
    experiment: Experiment
    contenders: list[Contender]
    # For a search, the cheapest first.
    layouts: list[Layout]
    source: Source
    outline: Outline
    # The estimate of `limits.work`.
    work: float

    def policy(self, contender: Contender) -> Policy:
        return Policy(
            goal=contender.goal,
            max_share=contender.max_share,
            routing=self.experiment.routing,
            prices=Prices(**self.experiment.prices.model_dump()),
        )


def prepare(experiment: Experiment) -> PreparedExperiment:
    """Raises InputError, naming the field. It reads no file and loads no strategy."""
    contenders = experiment.contenders
    for index, contender in enumerate(contenders):
        if contender.use not in (known := placers.names()):
            cause = f"expected one of {', '.join(known)}, not {contender.use}"
            raise InputError(f"strategies[{index}]: {cause}")
    source = Source(experiment.workload)
    clusters = layouts(experiment)
    if experiment.search and source.length is None:
        raise InputError("search: no cluster holds an endless stream; give workload.count")
    for index, failure in enumerate(experiment.failures):
        for layout in clusters:
            if failure.count > (has := layout.domains[failure.domain]):
                cause = f"{layout.name} has {has} {failure.domain}s, and {failure.count} must fail"
                raise InputError(f"failures[{index}]: {cause}")
    work = limits.work(experiment, source, clusters)
    return PreparedExperiment(
        experiment, contenders, clusters, source, outline_of(experiment, clusters), work
    )
