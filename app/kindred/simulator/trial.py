"""One iteration: every strategy meets the same stream on the same cluster."""

import heapq
import time
from collections.abc import Callable, Iterator
from itertools import groupby, islice, tee
from random import Random
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.errors import KindredError
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.simulator import failures, limits, measures
from kindred.simulator.cluster import Placer, SimulatedCluster
from kindred.simulator.curves import Curve, Sampler
from kindred.simulator.families import Arrival
from kindred.simulator.placers import placer_for
from kindred.simulator.prepared import PreparedExperiment
from kindred.simulator.refusals import Refusals
from kindred.simulator.schema import Contender
from kindred.sources.files.what_if import with_daemons

Ending: TypeAlias = Literal["end", "first-refusal", "full", "limit"]

# Fragmentation is measured with the largest pod of so many arrivals.
_PROBED_ARRIVALS = 100
_DIGITS = 6

# A topology's index and an iteration's number.
Unit = tuple[int, int]
Stop = Callable[[], bool]


class Trial(Struct, frozen=True):
    values: dict[str, float]
    ending: Ending
    curve: Curve
    # Pods by cause.
    refusals: dict[str, int] = {}


class Iteration(Struct, frozen=True):
    """The unit of work. Its JSON is part of the server's stored format."""

    topology: int
    number: int
    # One for each strategy.
    trials: list[Trial]


class StoppedError(Exception):
    """The run was interrupted, so this iteration is given up."""


def run_iteration(
    prepared: PreparedExperiment, topology: int, number: int, stop: Stop
) -> Iteration:
    """It depends on its arguments alone, and so is the same in any process."""
    cluster = prepared.layouts[topology].build()
    if daemons := prepared.source.daemons:
        cluster = with_daemons(replace(cluster, workloads={**daemons, **cluster.workloads}))
    seed = f"{prepared.experiment.seed}/{number}"
    streams = list(tee(prepared.source.arrivals(seed), len(prepared.contenders)))
    trials = []
    for contender in prepared.contenders:
        try:
            run = _Run(prepared, contender, cluster, seed, stop)
            trials.append(run.trial(streams.pop()))
        except StoppedError:
            raise
        except Exception as error:
            cause = error if isinstance(error, KindredError) else repr(error)
            where = f"iteration {number + 1} on {prepared.layouts[topology].name}"
            raise KindredError(f"strategy {contender.title} failed in {where}: {cause}") from error
    # A search that was told to stop has returned a worse plan than it should.
    if stop():
        raise StoppedError
    return Iteration(topology, number, trials)


class _Run:
    def __init__(
        self,
        prepared: PreparedExperiment,
        contender: Contender,
        cluster: Snapshot,
        seed: str,
        stop: Stop,
    ) -> None:
        self._prepared, self._contender, self._seed, self._stop = prepared, contender, seed, stop
        self._simulated = SimulatedCluster(Ledger(cluster, prepared.policy(contender)))
        self._arrived = self._placed = self._refused = 0
        self._seconds = 0.0
        self._sampler = Sampler()
        self._refusals = Refusals(self._simulated.ledger.table)

    def trial(self, stream: Iterator[Arrival]) -> Trial:
        stream, ahead = tee(stream)
        specs = [w.spec for one in islice(ahead, _PROBED_ARRIVALS) for w in one.workloads]
        del ahead
        self._probe = measures.largest(self._simulated.ledger, specs)
        ending = self._replay(stream)
        curve = self._sampler.curve | {self._arrived: self._sample()}
        offered = self._placed + self._refused
        found = measures.measure(self._simulated, self._probe) | {
            "pods_placed": self._placed,
            "pods_refused": self._refused,
            "placement_rate": self._placed / offered,
            "pods_per_second": offered / max(self._seconds, 1e-9),
        }
        for failure in self._prepared.experiment.failures:
            # By the kind of domain, so that a loss and a partition hit the same one.
            random = Random(f"{self._seed}/{failure.domain}")
            found |= failures.inject(self._simulated, failure, random, self._placer)
        # A resource that only other topologies have is not in use here.
        keys = self._prepared.outline.measures
        values = {key: round(float(found.get(key, 0)), _DIGITS) for key in keys}
        return Trial(values, ending, curve, dict(self._refusals.pods))

    def _placer(self, simulated: SimulatedCluster) -> Placer:
        if self._stop():
            raise StoppedError
        return placer_for(self._contender, simulated, Random(f"{self._seed}/strategy"), self._stop)

    def _replay(self, stream: Iterator[Arrival]) -> Ending:
        simulated, rule = self._simulated, self._prepared.experiment.stop
        placer = self._placer(simulated)
        leaving: list[tuple[float, int, Arrival]] = []
        arrived = in_vain = 0
        for now, batch in groupby(stream, lambda arrival: arrival.time):
            if self._stop():
                raise StoppedError
            while leaving and leaving[0][0] <= now:
                simulated.remove(heapq.heappop(leaving)[2])
            pods, before = [], arrived
            for arrival in batch:
                arrived += 1
                pods += simulated.admit(arrival)
                heapq.heappush(leaving, (now + arrival.lifetime, arrived, arrival))
            pods.sort(key=lambda pod: -pod.spec.priority)
            started = time.perf_counter()
            refused = simulated.schedule(pods, placer)
            self._seconds += time.perf_counter() - started
            self._placed += len(pods) - refused
            self._refused += refused
            in_vain = in_vain + arrived - before if refused == len(pods) else 0
            self._arrived = arrived
            if refused:
                self._refusals.add(pod for pod in pods if pod.uid not in simulated.ledger.pods)
            if self._sampler.is_due(before, arrived):
                self._sampler.add(arrived, self._sample())
            if (rule == "first-refusal" and refused) or (
                rule == "full" and in_vain >= limits.FULL_AFTER
            ):
                return rule
            if self._placed + self._refused > limits.MAX_PODS:
                return "limit"
        return "end"

    def _sample(self) -> list[float]:
        found = measures.fullness(self._simulated.ledger, self._probe) | {
            "pods_refused": self._refused
        }
        return [round(float(found[key]), _DIGITS) for key in measures.CURVES]
