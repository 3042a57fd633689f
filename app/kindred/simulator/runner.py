"""Runs the iterations that a collector still lacks, here or on a pool of workers."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from importlib.util import find_spec
from typing import Protocol

from kindred.model.errors import InputError
from kindred.simulator.collector import Collector
from kindred.simulator.prepared import PreparedExperiment
from kindred.simulator.trial import Iteration, Stop, StoppedError, Unit, run_iteration

# A run that is estimated at less than this is over before workers would have started.
_WORTH_WORKERS = 100_000


class Pool(Protocol):
    def run(
        self, prepared: PreparedExperiment, units: Iterator[Unit], stop: Stop
    ) -> Generator[Iteration, None, None]:
        """Yields iterations as they finish, until there are no more units or `stop` is true."""


class InProcess:
    def run(
        self, prepared: PreparedExperiment, units: Iterator[Unit], stop: Stop
    ) -> Generator[Iteration, None, None]:
        with suppress(StoppedError):
            for topology, number in units:
                yield run_iteration(prepared, topology, number, stop)


def open_pool(
    *, workers: int | None, address: str | None, prepared: PreparedExperiment | None = None
) -> AbstractContextManager[Pool]:
    """By default a worker for each core, unless Dask is missing or the one experiment is small."""
    if address and workers:
        raise InputError("--workers starts local processes, so it cannot go with --dask")
    installed = all(map(find_spec, ("distributed", "cryptography")))
    if not address and workers is None:
        workers = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        if prepared:
            units = len(prepared.layouts) * prepared.experiment.iterations
            workers = min(workers or 1, units) if prepared.work >= _WORTH_WORKERS else 1
        if not installed:
            workers = 1
    if not address and (workers or 1) == 1:
        return nullcontext(InProcess())
    if not installed:
        raise InputError("workers need Dask; in Kindred's checkout, run: pip install '.[lab]'")
    from kindred.simulator import dask_pool

    return dask_pool.connect(address) if address else dask_pool.local(workers or 1)


def run(
    prepared: PreparedExperiment,
    collector: Collector,
    pool: Pool,
    *,
    stop: Stop = lambda: False,
    on_topology: Callable[[str], None] = lambda _: None,
    on_iteration: Callable[[Iteration], None] = lambda _: None,
) -> None:
    """Returns when the collector has every iteration, or soon after `stop`."""

    def units() -> Iterator[Unit]:
        for topology, layout in enumerate(prepared.layouts):
            if topology < collector.needed and (missing := collector.missing(topology)):
                on_topology(layout.name)
                yield from ((topology, number) for number in missing)

    with closing(pool.run(prepared, units(), stop)) as finished:
        for iteration in finished:
            collector.add(iteration)
            on_iteration(iteration)
            done, total = collector.progress()
            if done == total:
                # Workers may be busy with topologies that a search no longer needs.
                return
