"""A simulated cluster: the production ledger, with pods that come and go."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from kindred.model.graph import Graph
from kindred.model.pod import Pod, PodSpec
from kindred.model.resources import CPU, MEMORY
from kindred.model.snapshot import Snapshot
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags
from kindred.simulator.families import Arrival

# What kube-scheduler's score takes a pod to need when it requests nothing.
_ASSUMED = {CPU: 100, MEMORY: 200 << 20}


class Placer(Protocol):
    def prepare(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        """Sees the pods that arrived together, and gives the order in which to place them."""

    def choose(self, pod: Pod, rows: Flags) -> int:
        """One of the rows, of which there is at least one."""


class SimulatedCluster:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.nodes = {node.name: node for node in ledger.table.nodes if node}
        # CPU and memory by row, for the pods that do not say what they need.
        self.assumed = np.zeros((len(self.ledger.table), 2))
        for pod in ledger.pods.values():
            if pod.node:
                self.assume(pod.spec, pod.node, 1)

    def snapshot(self) -> Snapshot:
        ledger = self.ledger
        edges = sorted(ledger.edges, key=lambda edge: (edge.source, edge.target))
        return Snapshot(
            self.nodes,
            dict(ledger.workloads),
            dict(ledger.pods),
            Graph(tuple(edges)),
            namespaces=ledger.peers.namespaces,
        )

    def admit(self, arrival: Arrival) -> list[Pod]:
        """Declares the workloads, and returns their pods, which have no node yet."""
        pods = []
        for owner in arrival.workloads:
            self.ledger.put_workload(owner)
            names = (f"{owner.key}#{number}" for number in range(owner.replicas))
            pods += [Pod(name, name, owner.key, owner.spec) for name in names]
        self.ledger.add_edges(arrival.edges)
        return pods

    def remove(self, arrival: Arrival) -> None:
        ledger = self.ledger
        for owner in arrival.workloads:
            for pod in list(ledger.members.get(owner.key, {}).values()):
                ledger.remove_pod(pod.uid)
                self.assume(pod.spec, pod.node, -1)
            ledger.remove_workload(owner.key)
        ledger.remove_edges(arrival.edges)

    def schedule(self, pods: Sequence[Pod], placer: Placer) -> int:
        """Places what the hard rules allow, and returns how many were refused. They do not wait."""
        waiting = placer.prepare(pods)
        while True:
            refused = [pod for pod in waiting if not self._place(pod, placer)]
            # A required affinity or spread constraint may have been waiting for a later pod.
            if len(refused) == len(waiting) or not any(pod.spec.peer_rules for pod in refused):
                break
            waiting = refused
        for key, missing in Counter(pod.workload for pod in refused).items():
            owner = self.ledger.workloads[key]
            self.ledger.put_workload(replace(owner, replicas=owner.replicas - missing))
        return len(refused)

    def _place(self, pod: Pod, placer: Placer) -> bool:
        rows = feasible(self.ledger, pod.spec)
        if not np.count_nonzero(rows):
            return False
        node = self.ledger.table.names[placer.choose(pod, rows)]
        self.ledger.place(pod, node)
        self.assume(pod.spec, node, 1)
        return True

    def assume(self, spec: PodSpec, node: str, change: int) -> None:
        if CPU not in spec.requests or MEMORY not in spec.requests:
            self.assumed[self.ledger.table.rows[node]] += change * np.array(assumed_for(spec))


def assumed_for(spec: PodSpec) -> list[int]:
    return [0 if name in spec.requests else amount for name, amount in _ASSUMED.items()]
