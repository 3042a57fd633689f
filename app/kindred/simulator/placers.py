"""Every strategy that an experiment can name, behind one interface."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from numbers import Integral
from random import Random

from kindred.model.errors import KindredError
from kindred.model.plan import Plan
from kindred.model.pod import Pod
from kindred.placement.decision import decide
from kindred.placement.node_table import Flags
from kindred.planner.reference import steps
from kindred.planner.reference.common import Step
from kindred.planner.strategies import STEPS, STRATEGIES
from kindred.planner.task import Effort, Strategy, Task
from kindred.simulator.cluster import Placer, SimulatedCluster
from kindred.simulator.default_scheduler import DefaultScheduler
from kindred.simulator.schema import Contender

DEFAULT = "default"
STEP_GROUP, PLAN_GROUP = "kindred.steps", "kindred.strategies"


@cache
def _installed() -> dict[str, EntryPoint]:
    """An experiment can name these, but never a module: the operator chose what is installed."""
    points = (point for group in (STEP_GROUP, PLAN_GROUP) for point in entry_points(group=group))
    return {point.name: point for point in points if point.name not in (DEFAULT, *STRATEGIES)}


def names() -> list[str]:
    return [DEFAULT, *STRATEGIES, *sorted(_installed())]


def plans_ahead(name: str) -> bool:
    if point := _installed().get(name):
        return point.group == PLAN_GROUP
    return name != DEFAULT and name not in STEPS


def placer_for(
    contender: Contender, simulated: SimulatedCluster, random: Random, stop: Callable[[], bool]
) -> Placer:
    name = contender.use
    if name == DEFAULT:
        return DefaultScheduler(simulated, random)
    point = _installed().get(name)
    if plans_ahead(name):
        strategy = point.load() if point else STRATEGIES[name]
        return _Planning(strategy, simulated, contender.steps_per_pod, random, stop)
    # Not from STEPS, whose entries look their module up again for every pod.
    return _Stepping(point.load() if point else getattr(steps, name), simulated)


class _Stepping:
    def __init__(self, step: Step, simulated: SimulatedCluster) -> None:
        self._step, self._ledger = step, simulated.ledger

    def prepare(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        return pods

    def choose(self, pod: Pod, rows: Flags) -> int:
        row = self._step(self._ledger, pod.workload, pod.spec, rows.copy())
        if not (isinstance(row, int | Integral) and 0 <= row < len(rows) and rows[row]):
            raise KindredError(f"it chose {row!r}, which is not one of the rows offered")
        return row


class _Planning:
    """Plans for the pods that arrive together, then follows the plan as the extender does."""

    def __init__(
        self,
        strategy: Strategy,
        simulated: SimulatedCluster,
        steps: int,
        random: Random,
        stop: Callable[[], bool],
    ) -> None:
        self._strategy, self._simulated, self._steps_per_pod = strategy, simulated, steps
        self._random, self._stop = random, stop
        self._plan = Plan()

    def prepare(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        task = Task(snapshot=self._simulated.snapshot(), policy=self._simulated.ledger.policy)
        seed, steps = self._random.getrandbits(63), self._steps_per_pod * len(pods)
        self._plan = self._strategy(task, Effort(seed=seed, steps=steps, stop=self._stop))
        # Those that the plan leaves out go last, so that they take nobody's slot.
        spare = dict(self._plan.unplaced)
        first, last = list[Pod](), list[Pod]()
        for pod in pods:
            spare[pod.workload] = spare.get(pod.workload, 0) - 1
            (last if spare[pod.workload] >= 0 else first).append(pod)
        return first + last

    def choose(self, pod: Pod, rows: Flags) -> int:
        table = self._simulated.ledger.table
        offered = [table.names[row] for row in rows.nonzero()[0].tolist()]
        decision = decide(self._simulated.ledger, pod, offered, self._plan)
        return table.rows[decision.node if decision else offered[0]]
