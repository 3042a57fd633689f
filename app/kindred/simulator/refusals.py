"""Why a run refused pods, in words that are the same for every copy of a family."""

import re
from collections import Counter
from collections.abc import Iterable

from kindred.model.pod import Pod, PodSpec
from kindred.model.resources import CPU, MEMORY
from kindred.placement import rules
from kindred.placement.node_table import NodeTable

OTHER = "Other causes"

_MOST_CAUSES = 20
_COPY_NUMBER = re.compile(r"\.[0-9]+/")


class Refusals:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._barred: dict[object, str] = {}
        self.pods: Counter[str] = Counter()

    def add(self, refused: Iterable[Pod]) -> None:
        causes: dict[str, str] = {}
        for pod in refused:
            if pod.workload not in causes:
                causes[pod.workload] = self._cause(pod)
            cause = causes[pod.workload]
            self.pods[cause if cause in self.pods or len(self.pods) < _MOST_CAUSES else OTHER] += 1

    def _cause(self, pod: Pod) -> str:
        table, spec = self._table, pod.spec
        if never := self._never(spec):
            return f"{_COPY_NUMBER.sub('/', pod.workload, 1)} fits no node, even empty: {never}"
        if (table.has_room(spec) & table.allowed(spec)).any():
            return "A spread or affinity rule closed every node that had room"
        return "No node that the pod may use had room left"

    def _never(self, spec: PodSpec) -> str:
        table = self._table
        if not (rows := table.allowed(spec)).any():
            if (key := rules.node_demands(spec)) not in self._barred:
                reasons = Counter(rules.refusal(spec, node) for node in table.nodes if node)
                self._barred[key] = "; ".join(why for why, _ in reasons.most_common(3))
            return self._barred[key]
        which = "any node" if rows.all() else "any node that it may use"
        large_enough = rows.copy()
        for name, amount in spec.requests.items():
            if not amount:
                continue
            column = table.columns.get(name)
            if column is None or not (most := table.capacity[rows, column].max()):
                return f"it asks for {name}, which is not on {which}"
            if amount > most:
                return f"it asks for more {name} than {which} has ({_amount(name, most)})"
            large_enough &= table.capacity[:, column] >= amount
        return "" if large_enough.any() else "none has enough of all that it asks for"


def _amount(resource: str, amount: float) -> str:
    if resource == MEMORY:
        return f"{amount / (1 << 30):.4g}Gi"
    return f"{amount / 1000:g} cores" if resource == CPU else f"{amount:,.0f}"
