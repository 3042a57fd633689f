"""What a lost or cut-off part of the cluster takes down, and what comes back."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from random import Random

from msgspec.structs import replace

from kindred.model.graph import Edge
from kindred.model.plan import Placement
from kindred.placement.ledger import Ledger
from kindred.placement.traffic import local_share
from kindred.simulator.cluster import Placer, SimulatedCluster
from kindred.simulator.measures import of_failure
from kindred.simulator.schema import Failure
from kindred.simulator.topologies import domains_of


class CallPaths:
    """The ways from a service that nobody calls to one that calls nobody.

    A call that would close a cycle is not followed.
    """

    def __init__(self, edges: Iterable[Edge]) -> None:
        calls: dict[str, list[str]] = {}
        for edge in edges:
            calls.setdefault(edge.source, []).append(edge.target)
        called = {target for targets in calls.values() for target in targets}
        # Callees come before their callers.
        self._callees: dict[str, list[str]] = {}
        self._entries: list[str] = []
        seen: set[str] = set()
        for entry in sorted(calls, key=lambda key: key in called):
            if entry in seen:
                continue
            self._entries.append(entry)
            seen.add(entry)
            stack = [(entry, iter(calls[entry]))]
            while stack:
                key, rest = stack[-1]
                if (callee := next((one for one in rest if one not in seen), None)) is None:
                    stack.pop()
                    self._callees[key] = [c for c in calls.get(key, ()) if c in self._callees]
                else:
                    seen.add(callee)
                    stack.append((callee, iter(calls.get(callee, ()))))
        self.total = self._within(seen)

    def share_up(self, one_side: set[str], other_side: set[str]) -> float:
        """The share of paths whose services all have a replica on one of the sides."""
        up = self._within(one_side) + self._within(other_side) - self._within(one_side & other_side)
        return up / self.total

    def _within(self, running: Collection[str]) -> int:
        paths: dict[str, int] = {}
        for key, callees in self._callees.items():
            paths[key] = (sum(paths[c] for c in callees) if callees else 1) * (key in running)
        return sum(paths[entry] for entry in self._entries)


def inject(
    simulated: SimulatedCluster,
    failure: Failure,
    random: Random,
    placer_for: Callable[[SimulatedCluster], Placer],
) -> dict[str, float]:
    """The failure's measures. It happens to a copy, so the cluster stays as it is."""
    domains = domains_of(simulated.nodes, failure.domain)
    if failure.pick == "worst":
        cases = [set(names) for names in domains]
    else:
        cases = [{name for names in random.sample(domains, failure.count) for name in names}]
    outage = _Outage(simulated, failure, placer_for)
    results = [outage.run(gone) for gone in cases]
    return {
        f"{failure.title}.{key}": (max if one.better == "lower" else min)(r[key] for r in results)
        for key, one in of_failure(failure).items()
    }


class _Outage:
    def __init__(
        self,
        simulated: SimulatedCluster,
        failure: Failure,
        placer_for: Callable[[SimulatedCluster], Placer],
    ) -> None:
        self._ledger, self._before = simulated.ledger, simulated.snapshot()
        self._failure, self._placer_for = failure, placer_for
        self._placement = {
            key: counts
            for key, counts in simulated.ledger.placement().items()
            if simulated.ledger.is_tenant(key)
        }
        self._edges = [
            edge
            for edge in self._before.graph.edges
            if edge.source in self._placement and edge.target in self._placement
        ]
        # A path through a service that was refused is down, failure or not.
        tenant = simulated.ledger.is_tenant
        edges = self._before.graph.edges
        self._paths = CallPaths(e for e in edges if tenant(e.source) and tenant(e.target))

    def run(self, gone: set[str]) -> Mapping[str, float]:
        left = {
            key: {node: n for node, n in counts.items() if node not in gone}
            for key, counts in self._placement.items()
        }
        # Behind a partition, pods go on serving those on their own side.
        beyond = {
            key
            for key, counts in self._placement.items()
            if self._failure.partition and not gone.isdisjoint(counts)
        }
        hit = [pod for pod in self._before.pods.values() if pod.node in gone]
        lost = [replace(pod, node="") for pod in hit if pod.workload in self._placement]
        found = {"pods_lost": float(len(lost))}
        found["services_up"], found["paths_up"], found["local_node"] = self._judge(left, beyond)
        if not self._failure.recover:
            return found

        before, daemons = self._before, Counter(p.workload for p in hit if p.workload not in left)
        owners = dict(before.workloads)
        for key, count in daemons.items():
            owners[key] = replace(owners[key], replicas=owners[key].replicas - count)
        nodes = {name: node for name, node in before.nodes.items() if name not in gone}
        pods = {uid: pod for uid, pod in before.pods.items() if pod.node not in gone}
        survivors = replace(before, nodes=nodes, pods=pods, workloads=owners)
        after = SimulatedCluster(Ledger(survivors, self._ledger.policy))
        refused = after.schedule(lost, self._placer_for(after)) if lost and nodes else len(lost)
        services, paths, local = self._judge(after.ledger.placement(), beyond)
        return found | {
            "pods_replaced": 1 - refused / len(lost) if lost else float(bool(self._placement)),
            "services_recovered": services,
            "paths_recovered": paths,
            "local_node_recovered": local,
        }

    def _judge(self, placement: Placement, beyond: set[str]) -> tuple[float, float, float]:
        running = {key for key in self._placement if placement.get(key)}
        services = len(running | beyond) / max(len(self._placement), 1)
        # Without any calls, each service is a path of its own.
        paths = self._paths.share_up(running, beyond) if self._paths.total else services
        routing = self._ledger.policy.routing
        local = local_share(self._edges, placement, self._before.nodes, routing=routing)
        return services, paths, local.node
