"""Refuses, before it starts, a run that would not end or would take too much."""

import math
from collections.abc import Sequence

from kindred.model.errors import InputError
from kindred.model.resources import CPU, MEMORY, PODS
from kindred.simulator import placers
from kindred.simulator.schema import Experiment
from kindred.simulator.streams import Source
from kindred.simulator.topologies import Layout

# Topologies, times strategies, times iterations.
MAX_TRIALS = 100_000
# Pods and edges offered in one trial.
MAX_PODS = 500_000
# The objective holds a distance for each pair.
MAX_ZONES = 100
# In units of one pod placed in one step on a small cluster.
MAX_WORK = 500_000_000
# The cluster is full once so many arrivals in a row have placed nothing.
FULL_AFTER = 10

_NODES_PER_UNIT = 500
_STEPS_PER_UNIT = 1000
_UNITS_PER_PLAN = 200
_PODS_PER_NODE = 110


def work(experiment: Experiment, source: Source, layouts: Sequence[Layout]) -> float:
    """An estimate from above. Raises InputError past a limit."""
    _check_it_ends(experiment, source)
    contenders = experiment.contenders
    if (trials := len(layouts) * len(contenders) * experiment.iterations) > MAX_TRIALS:
        raise InputError(
            f"iterations: topologies, strategies and iterations multiply to {trials:,} trials, "
            f"more than the limit of {MAX_TRIALS:,}"
        )
    total, arrivals = 0.0, _Arrivals(experiment, source)
    for layout in layouts:
        nodes = layout.domains["node"]
        room = _room(experiment, source, layout)
        pods, batches = arrivals.offered(room)
        standing = layout.running_pods + nodes * len(source.daemons)
        for count, most, what in (
            (layout.domains["zone"], MAX_ZONES, "zones"),
            (standing, MAX_PODS, "pods at the start"),
        ):
            if count > most:
                cause = f"has {count:,} {what}, more than the limit of {most:,}"
                raise InputError(f"topologies: {layout.name} {cause}")
        held = min(pods, room) + standing + nodes
        outages = sum(
            layout.domains[f.domain] if f.pick == "worst" else 1 for f in experiment.failures
        )
        placed = pods + (outages + 1) * held
        for contender in contenders:
            total += placed * (1 + nodes / _NODES_PER_UNIT)
            if placers.plans_ahead(contender.use):
                # Every plan starts from a snapshot of the whole cluster.
                total += (batches + outages) * (held + _UNITS_PER_PLAN)
                total += placed * contender.steps_per_pod / _STEPS_PER_UNIT
    if (total := total * experiment.iterations) > MAX_WORK:
        raise InputError(
            f"iterations: the work of about {total:,.0f} placements is more than the limit of "
            f"{MAX_WORK:,}; use fewer iterations, topologies or pods, or larger bursts"
        )
    return total


def _check_it_ends(experiment: Experiment, source: Source) -> None:
    if source.length is not None:
        return
    if experiment.stop == "end":
        cause = "the stream is endless; stop at first-refusal or full, or give workload.count"
        raise InputError(f"stop: {cause}")
    if any(family.lifetime for family in experiment.workload.families or ()):
        raise InputError("workload.count: required with lifetimes, or the cluster may never fill")
    if source.at_once:
        raise InputError("workload.count: required when all arrive at once")


def _room(experiment: Experiment, source: Source, layout: Layout) -> float:
    """The most pods that the cluster could hold."""
    cpu = min(extent.least_cpu for extent in source.extents)
    memory = min(extent.least_memory for extent in source.extents)
    for modifier in experiment.workload.modifiers:
        less = 1 - (modifier.jitter or 0)
        cpu *= modifier.scale.cpu if modifier.scale else less
        memory *= modifier.scale.memory if modifier.scale else less
    slots = layout.capacity.get(PODS) or layout.domains["node"] * _PODS_PER_NODE
    needs = ((layout.capacity.get(CPU, 0), cpu), (layout.capacity.get(MEMORY, 0), memory))
    return min([slots, *(capacity / least for capacity, least in needs if least >= 1)])


class _Arrivals:
    def __init__(self, experiment: Experiment, source: Source) -> None:
        modifiers = experiment.workload.modifiers
        growth = math.prod(math.ceil(m.scale.replicas) for m in modifiers if m.scale)
        sizes = [extent.pods * growth + extent.edges for extent in source.extents]
        self._size = sum(sizes) / len(sizes) if experiment.workload.trace else max(sizes)
        self._source = source
        self._burst = max((m.burst or 1 for m in modifiers), default=1)
        # Windows are read ahead of what is placed, and bursts may be made of bursts.
        self._ahead = math.prod(m.burst or 1 for m in modifiers)
        self._ahead += sum(m.shuffle or m.largest_first or 0 for m in modifiers)

    def offered(self, room: float) -> tuple[float, float]:
        """Pods and edges in one trial, and the batches in which they come."""
        length = self._source.length
        pods = length * self._size if length else 2 * room + (FULL_AFTER + self._ahead) * self._size
        if pods > MAX_PODS:
            raise InputError(
                f"workload: up to {pods:,.0f} pods and edges in one trial, more than the limit of "
                f"{MAX_PODS:,}; give a smaller count"
            )
        return pods, 1 if self._source.at_once else math.ceil((length or room + 1) / self._burst)
