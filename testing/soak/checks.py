"""What must hold once the cluster is calm. Each check returns its complaints.

The truth is worked out here from the API server's objects, with none of Kindred's code.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from kindred.sandbox.client import Client, Object, key_of
from testing.scrape import metric
from testing.soak.neighbours import CAPPED, QUOTA
from testing.soak.rig import Rig

_MAX_ENDPOINT_LOAD = 1.5
# A pod that was created this close to a move of its workload is taken for the replacement.
_REPLACED_SECONDS = 3


class Truth:
    """Only CPU and cordons keep a pod of the soak off a node."""

    def __init__(self, api: Client) -> None:
        self.nodes = {key_of(node): node for node in api.list("Node")}
        self.pods = api.list("Pod")
        self.deployments, self.services = api.list("Deployment"), api.list("Service")
        self.moves = api.list("Event", fields="reason=Rebalanced")
        self.requested: Counter[str] = Counter()
        self.placement: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.sizes = {_workload(pod): _cpu(pod) for pod in self.pods}
        for pod in self.pods:
            if node := pod["spec"].get("nodeName"):
                self.requested[node] += _cpu(pod)
                self.placement[_workload(pod)][node] += 1

    def room_for(self, cpu: int) -> list[str]:
        return [
            name
            for name, node in self.nodes.items()
            if not node["spec"].get("unschedulable")
            and self.requested[name] + cpu <= _millicores(node["status"]["allocatable"]["cpu"])
        ]

    def excess(self, counts: Mapping[str, int], replicas: int) -> int:
        """Replicas over the half that one node, or one zone, may hold."""
        zones = Counter({self._zone(name): 0 for name in self.nodes})
        for name, count in counts.items():
            zones[self._zone(name)] += count
        places = [*counts.values(), *(zones.values() if len(zones) > 1 else ())]
        return sum(max(count - math.ceil(replicas / 2), 0) for count in places)

    def peak_load(self, key: str, calls: Sequence[Object], *, by_node: bool) -> float:
        """Of the workload's busiest pod under kube-proxy's rules, in even shares."""
        endpoints, load = self.placement.get(key, Counter()), defaultdict[str, float](float)
        for call in calls:
            callers = self.placement.get(call["source"], Counter())
            for node, count in callers.items():
                here = [node] if by_node and endpoints[node] else []
                near = [name for name in endpoints if self._zone(name) == self._zone(node)]
                reached = here or near or list(endpoints)
                for name in reached:
                    pods = sum(endpoints[each] for each in reached)
                    load[name] += call["weight"] * count / callers.total() / pods
        total = sum(load[name] * count for name, count in endpoints.items())
        return max(load.values()) * endpoints.total() / total if total else 0.0

    def _zone(self, name: str) -> str:
        labels = self.nodes[name]["metadata"]["labels"] if name in self.nodes else {}
        return str(labels.get("topology.kubernetes.io/zone"))


def unfinished(truth: Truth) -> Iterator[str]:
    """The other checks would pass on a cluster whose controllers have yet to act."""
    pods = Counter(map(_workload, truth.pods))
    wanted = Counter({key_of(item): item["spec"]["replicas"] for item in truth.deployments})
    for item in truth.deployments:
        if item["status"].get("observedGeneration") != item["metadata"]["generation"]:
            yield f"{key_of(item)} has a change that its controller has not seen"
    stuck = {_workload(pod) for pod in truth.pods if not pod["spec"].get("nodeName")}
    for key in sorted(pods.keys() | wanted.keys()):
        # A rollout whose next pod has no room keeps its surge.
        surplus = pods[key] > wanted[key] and key not in stuck
        # After a quota's refusals, a ReplicaSet may wait for minutes before it tries again.
        if surplus or (pods[key] < wanted[key] and not key.startswith(CAPPED)):
            yield f"{key} has {pods[key]} pods of {wanted[key]}"


def pending(truth: Truth) -> Iterator[str]:
    for pod in truth.pods:
        if not pod["spec"].get("nodeName") and (room := truth.room_for(_cpu(pod))):
            conditions = pod["status"].get("conditions", ())
            said = [c.get("message") for c in conditions if c["type"] == "PodScheduled"]
            state = "terminating" if "deletionTimestamp" in pod["metadata"] else "Pending"
            yield f"{key_of(pod)} is {state}, and fits on {room[0]}; the scheduler said {said}"


def lost(truth: Truth) -> Iterator[str]:
    for pod in (pod for pod in truth.pods if not pod["spec"].get("nodeName")):
        created = datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
        for move in truth.moves:
            apart = abs(datetime.fromisoformat(move["lastTimestamp"]) - created).total_seconds()
            moved = "{namespace}/{name}".format(**move["involvedObject"])
            if moved == _workload(pod) and apart <= _REPLACED_SECONDS:
                yield f"{key_of(pod)} is Pending since this: {move['message']}"


def overloaded(truth: Truth, edges: Sequence[Object]) -> Iterator[str]:
    """The weights are Kindred's, since it alone mixes the declared with the measured."""
    for service in truth.services:
        if setting := service["spec"].get("trafficDistribution"):
            key, by_node = key_of(service), setting == "PreferSameNode"
            calls = [edge for edge in edges if edge["target"] == key]
            if (peak := truth.peak_load(key, calls, by_node=by_node)) > _MAX_ENDPOINT_LOAD + 1e-6:
                yield f"under {setting}, a pod of {key} gets {peak:.2f} times its share"


def spread(truth: Truth) -> Iterator[str]:
    """A breach counts if moving one replica to a node with room would lessen it."""
    for item in truth.deployments:
        key, replicas = key_of(item), item["spec"]["replicas"]
        if key.startswith(CAPPED):
            # Its namespace allows no moves.
            continue
        counts = truth.placement.get(key, Counter())
        if (now := truth.excess(counts, replicas)) and any(
            truth.excess(counts - Counter([source]) + Counter([target]), replicas) < now
            for source in counts
            for target in truth.room_for(truth.sizes[key])
        ):
            yield f"{key} is spread as {dict(counts)}, and one move would improve that"


def held(rig: Rig) -> Iterator[str]:
    if places := metric(rig.kindred, "kindred_places_held"):
        yield f"{places:.0f} provisional places are held"
    if slots := rig.debug("rebalance")["slots"]:
        yield f"slots are held on {sorted(slots.values())}"


def view(rig: Rig, truth: Truth) -> Iterator[str]:
    counts = Counter(pod["spec"].get("nodeName") for pod in truth.pods)
    real: dict[str, Any] = {
        f"node {name}": (
            truth.requested[name],
            counts[name],
            bool(node["spec"].get("unschedulable")),
            {key: on[name] for key, on in truth.placement.items() if on[name]},
        )
        for name, node in truth.nodes.items()
    }
    seen: dict[str, Any] = {
        f"node {node['name']}": (
            node["requested"]["cpu"],
            node["requested"]["pods"],
            bool(node["taints"]),
            node["workloads"],
        )
        for node in rig.debug("nodes")["nodes"]
    }
    real["pods"], seen["pods"] = len(truth.pods), metric(rig.kindred, "kindred_pods")
    seen["waiting"], real["waiting"] = rig.debug("plan")["waiting"], {}
    for item in truth.deployments:
        bound = truth.placement.get(key_of(item), Counter()).total()
        most = QUOTA if key_of(item).startswith(CAPPED) else math.inf
        if (missing := min(item["spec"]["replicas"], most) - bound) > 0:
            real["waiting"][key_of(item)] = missing
    for what in sorted(real.keys() | seen.keys()):
        if real.get(what) != seen.get(what):
            yield f"{what}: Kindred has {seen.get(what)}, the API server {real.get(what)}"


def recovered(rig: Rig) -> Iterator[str]:
    if not rig.debug("cache")["store"]["writing"]:
        yield "Kindred does not write to Redis"
    if not metric(rig.kindred, "kindred_query_up"):
        yield "Kindred does not read Prometheus"
    if metric(rig.kindred, "kindred_watch_problems"):
        yield "Kindred does not watch every kind"


def complaints(rig: Rig) -> dict[str, list[str]]:
    """By check, for those that fail."""
    truth = Truth(rig.api)
    checks = {
        "unfinished": unfinished(truth),
        "pending": pending(truth),
        "lost": lost(truth),
        "overloaded": overloaded(truth, rig.debug("graph")["edges"]),
        "spread": spread(truth),
        "held": held(rig),
        "view": view(rig, truth),
        "recovered": recovered(rig),
    }
    return {name: found for name, check in checks.items() if (found := list(check))}


def _workload(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['labels']['app']}"


def _cpu(pod: Object) -> int:
    return _millicores(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def _millicores(text: str) -> int:
    return int(text[:-1]) if text.endswith("m") else 1000 * int(text)
