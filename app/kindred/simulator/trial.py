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
from kindred.simulator.families import Arrival
from kindred.simulator.lab import Lab
from kindred.simulator.placers import placer_for
from kindred.simulator.schema import Contender
from kindred.simulator.world import Placer, World
from kindred.sources.files.what_if import with_daemons

Ending: TypeAlias = Literal["end", "first-refusal", "full", "limit"]

# Only the first iterations are followed through the run, so that memory does not grow with them.
CURVE_ITERATIONS = 20
_CURVE_POINTS = 64
# Fragmentation is measured with the largest pod of so many arrivals.
_PROBED_ARRIVALS = 100
_DIGITS = 6

# A topology's index and an iteration's number.
Unit = tuple[int, int]
Stop = Callable[[], bool]


class Trial(Struct, frozen=True):
    values: dict[str, float]
    ending: Ending
    # By the number of arrivals so far, a value for each of measures.CURVES.
    curve: dict[int, list[float]]


class Iteration(Struct, frozen=True):
    """The unit of work. Its JSON is part of the server's stored format."""

    topology: int
    number: int
    # One for each strategy.
    trials: list[Trial]


class StoppedError(Exception):
    """The run was interrupted, so this iteration is given up."""


def run_iteration(lab: Lab, topology: int, number: int, stop: Stop) -> Iteration:
    """It depends on its arguments alone, and so is the same in any process."""
    cluster = lab.layouts[topology].build()
    if daemons := lab.source.daemons:
        cluster = with_daemons(replace(cluster, workloads={**daemons, **cluster.workloads}))
    seed = f"{lab.experiment.seed}/{number}"
    streams = list(tee(lab.source.arrivals(seed), len(lab.contenders)))
    trials = []
    for contender in lab.contenders:
        try:
            run = _Run(lab, contender, cluster, seed, stop)
            trials.append(run.trial(streams.pop(), followed=number < CURVE_ITERATIONS))
        except StoppedError:
            raise
        except Exception as error:
            cause = error if isinstance(error, KindredError) else repr(error)
            where = f"iteration {number + 1} on {lab.layouts[topology].name}"
            raise KindredError(f"strategy {contender.title} failed in {where}: {cause}") from error
    # A search that was told to stop has returned a worse plan than it should.
    if stop():
        raise StoppedError
    return Iteration(topology, number, trials)


class _Run:
    def __init__(
        self, lab: Lab, contender: Contender, cluster: Snapshot, seed: str, stop: Stop
    ) -> None:
        self._lab, self._contender, self._seed, self._stop = lab, contender, seed, stop
        self._world = World(Ledger(cluster, lab.policy(contender)))
        self._placed = self._refused = 0
        self._seconds = 0.0
        self._curve: dict[int, list[float]] = {}
        self._stride = 1

    def trial(self, stream: Iterator[Arrival], *, followed: bool) -> Trial:
        stream, ahead = tee(stream)
        specs = [w.spec for one in islice(ahead, _PROBED_ARRIVALS) for w in one.workloads]
        del ahead
        self._probe = measures.largest(self._world.ledger, specs)
        ending = self._replay(stream, followed)
        offered = self._placed + self._refused
        found = measures.measure(self._world, self._probe) | {
            "pods_placed": self._placed,
            "pods_refused": self._refused,
            "placement_rate": self._placed / offered,
            "pods_per_second": offered / max(self._seconds, 1e-9),
        }
        for failure in self._lab.experiment.failures:
            # By the kind of domain, so that a loss and a partition hit the same one.
            random = Random(f"{self._seed}/{failure.domain}")
            found |= failures.inject(self._world, failure, random, self._placer)
        # A resource that only other topologies have is not in use here.
        values = {key: round(float(found.get(key, 0)), _DIGITS) for key in self._lab.measures}
        return Trial(values, ending, self._curve)

    def _placer(self, world: World) -> Placer:
        if self._stop():
            raise StoppedError
        return placer_for(self._contender, world, Random(f"{self._seed}/strategy"), self._stop)

    def _replay(self, stream: Iterator[Arrival], followed: bool) -> Ending:
        world, rule = self._world, self._lab.experiment.stop
        placer = self._placer(world)
        leaving: list[tuple[float, int, Arrival]] = []
        arrived = in_vain = 0
        for now, batch in groupby(stream, lambda arrival: arrival.time):
            if self._stop():
                raise StoppedError
            while leaving and leaving[0][0] <= now:
                world.remove(heapq.heappop(leaving)[2])
            pods, before = [], arrived
            for arrival in batch:
                arrived += 1
                pods += world.admit(arrival)
                heapq.heappush(leaving, (now + arrival.lifetime, arrived, arrival))
            pods.sort(key=lambda pod: -pod.spec.priority)
            started = time.perf_counter()
            refused = world.schedule(pods, placer)
            self._seconds += time.perf_counter() - started
            self._placed += len(pods) - refused
            self._refused += refused
            in_vain = in_vain + arrived - before if refused == len(pods) else 0
            if followed and arrived // self._stride > before // self._stride:
                self._sample(arrived)
            if (rule == "first-refusal" and refused) or (
                rule == "full" and in_vain >= limits.FULL_AFTER
            ):
                return rule
            if self._placed + self._refused > limits.MAX_PODS:
                return "limit"
        return "end"

    def _sample(self, arrived: int) -> None:
        """A stream's length may be unknown, so the points are thinned as it goes on."""
        found = measures.fullness(self._world.ledger, self._probe) | {"pods_refused": self._refused}
        self._curve[arrived] = [round(found[key], _DIGITS) for key in measures.CURVES]
        if len(self._curve) > _CURVE_POINTS:
            self._stride *= 2
            firsts = {x // self._stride: x for x in reversed(self._curve) if x >= self._stride}
            self._curve = {x: self._curve[x] for x in sorted(firsts.values())}
