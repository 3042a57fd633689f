"""What must hold once the cluster is calm. Each check returns its complaints.

The truth is worked out here from the API server's objects, with none of Kindred's code.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from kindred.sandbox import objects
from kindred.sandbox.client import Client, Object, key_of
from testing import tenants
from testing.scrape import get
from testing.soak.churn import NAMESPACE
from testing.soak.neighbours import CAPPED, QUOTA
from testing.soak.rig import Rig
from testing.soak.witness import Witness, cpu_of, millicores, workload_of

_MAX_ENDPOINT_LOAD = 1.5
_COST = "controller.kubernetes.io/pod-deletion-cost"
_REVISION = "pod-template-hash"
_HOSTILE = f"{tenants.NAMESPACE}/"


class Truth:
    """Only CPU and cordons keep a pod off a node. The hostile tenant's only take room."""

    def __init__(self, api: Client) -> None:
        self.nodes = {key_of(node): node for node in api.list("Node")}
        self.all_pods = api.list("Pod")
        self.pods, self.deployments, self.services = (
            [item for item in items if not key_of(item).startswith(_HOSTILE)]
            for items in (self.all_pods, api.list("Deployment"), api.list("Service"))
        )
        self.requested: Counter[str] = Counter()
        self.placement: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.sizes = {workload_of(pod): cpu_of(pod) for pod in self.pods}
        # The workloads that have a pod with no node.
        self.stuck = {workload_of(pod) for pod in self.pods if not pod["spec"].get("nodeName")}
        revisions = {(workload_of(p), p["metadata"]["labels"].get(_REVISION)) for p in self.pods}
        self.rolling = {key for key, n in Counter(key for key, _ in revisions).items() if n > 1}
        for pod in self.all_pods:
            if node := pod["spec"].get("nodeName"):
                self.requested[node] += cpu_of(pod)
                self.placement[workload_of(pod)][node] += 1

    def room_for(self, cpu: int) -> list[str]:
        return [
            name
            for name, node in self.nodes.items()
            if not node["spec"].get("unschedulable")
            and self.requested[name] + cpu <= millicores(node["status"]["allocatable"]["cpu"])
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
    pods = Counter(map(workload_of, truth.pods))
    wanted = Counter({key_of(item): item["spec"]["replicas"] for item in truth.deployments})
    for item in truth.deployments:
        if item["status"].get("observedGeneration") != item["metadata"]["generation"]:
            yield f"{key_of(item)} has a change that its controller has not seen"
    for key in sorted(pods.keys() | wanted.keys()):
        # A rollout whose next pod has no room keeps its surge.
        surplus = pods[key] > wanted[key] and key not in truth.stuck
        # After a quota's refusals, a ReplicaSet may wait for minutes before it tries again.
        if key in truth.rolling - truth.stuck:
            yield f"{key} is rolling out"
        if surplus or (pods[key] < wanted[key] and not key.startswith(CAPPED)):
            yield f"{key} has {pods[key]} pods of {wanted[key]}"


def pending(truth: Truth) -> Iterator[str]:
    for pod in truth.pods:
        if not pod["spec"].get("nodeName") and (room := truth.room_for(cpu_of(pod))):
            conditions = pod["status"].get("conditions", ())
            said = [c.get("message") for c in conditions if c["type"] == "PodScheduled"]
            state = "terminating" if "deletionTimestamp" in pod["metadata"] else "Pending"
            yield f"{key_of(pod)} is {state}, and fits on {room[0]}; the scheduler said {said}"


def lost(truth: Truth, witness: Witness) -> Iterator[str]:
    """Even where no node has room: the evicted pod had some."""
    if not witness.following:
        raise RuntimeError("the watch of the pods has failed")
    for pod in (pod for pod in truth.pods if not pod["spec"].get("nodeName")):
        if (life := witness.lives.get(key_of(pod))) and life.replaces:
            yield f"{key_of(pod)} is Pending since {life.replaces} was evicted"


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
        if not key.startswith(NAMESPACE) or key in truth.stuck:
            # Its namespace allows no moves, or it has no replica to spare.
            continue
        counts = truth.placement.get(key, Counter())
        if (now := truth.excess(counts, replicas)) and any(
            truth.excess(counts - Counter([source]) + Counter([target]), replicas) < now
            for source in counts
            for target in truth.room_for(truth.sizes[key])
        ):
            yield f"{key} is spread as {dict(counts)}, and one move would improve that"


def unordered(truth: Truth) -> Iterator[str]:
    costs = defaultdict(list)
    for pod in (pod for pod in truth.pods if pod["status"]["phase"] == "Running"):
        for owner in pod["metadata"].get("ownerReferences", ()):
            costs[owner["name"]].append(pod["metadata"].get("annotations", {}).get(_COST))
    for name, found in costs.items():
        if len(found) > 1 and len(set(found) - {None}) < len(found):
            yield f"the pods of {name} have the deletion costs {found}"


def unclaimed(api: Client) -> Iterator[str]:
    pod = objects.pod(f"{NAMESPACE}/probe", scheduler="")
    made = api.request("POST", api.collection("Pod", NAMESPACE), pod, dryRun="All")
    if made["spec"]["schedulerName"] != "kindred":
        yield "the webhook leaves a new pod to the default scheduler"


def unmeasured(truth: Truth, metrics: Mapping[str, float]) -> Iterator[str]:
    used = {pod["spec"].get("nodeName") for pod in truth.all_pods} & truth.nodes.keys()
    if metrics["kindred_agents"] != len(used):
        yield f"Kindred hears {metrics['kindred_agents']:.0f} agents of {len(used)}"


def held(rig: Rig, metrics: Mapping[str, float]) -> Iterator[str]:
    if places := metrics["kindred_places_held"]:
        yield f"{places:.0f} provisional places are held"
    if slots := rig.debug("rebalance")["slots"]:
        yield f"slots are held on {sorted(slots.values())}"


def view(rig: Rig, truth: Truth, metrics: Mapping[str, float]) -> Iterator[str]:
    counts = Counter(pod["spec"].get("nodeName") for pod in truth.all_pods)
    real: dict[str, Any] = {
        f"node {name}": (
            truth.requested[name],
            counts[name],
            bool(node["spec"].get("unschedulable")),
            _not_hostile({key: on[name] for key, on in truth.placement.items() if on[name]}),
        )
        for name, node in truth.nodes.items()
    }
    seen: dict[str, Any] = {
        f"node {node['name']}": (
            node["requested"]["cpu"],
            node["requested"]["pods"],
            bool(node["taints"]),
            _not_hostile(node["workloads"]),
        )
        for node in rig.debug("nodes")["nodes"]
    }
    real["pods"], seen["pods"] = len(truth.all_pods), metrics["kindred_pods"]
    seen["waiting"], real["waiting"] = _not_hostile(rig.debug("plan")["waiting"]), {}
    for item in truth.deployments:
        if key_of(item) in truth.rolling:
            # Kindred counts the new pods alone, and the rollout has no room to go on.
            seen["waiting"].pop(key_of(item), None)
            continue
        bound = truth.placement.get(key_of(item), Counter()).total()
        most = QUOTA if key_of(item).startswith(CAPPED) else math.inf
        if (missing := min(item["spec"]["replicas"], most) - bound) > 0:
            real["waiting"][key_of(item)] = missing
    for what in sorted(real.keys() | seen.keys()):
        if real.get(what) != seen.get(what):
            yield f"{what}: Kindred has {seen.get(what)}, the API server {real.get(what)}"


def recovered(rig: Rig, metrics: Mapping[str, float]) -> Iterator[str]:
    if not rig.debug("cache")["store"]["writing"]:
        yield "Kindred does not write to Redis"
    if not metrics["kindred_query_up"]:
        yield "Kindred does not read Prometheus"
    if metrics["kindred_watch_problems"]:
        yield "Kindred does not watch every kind"


def complaints(rig: Rig, witness: Witness) -> dict[str, list[str]]:
    """By check."""
    truth, metrics = Truth(rig.api), defaultdict[str, float](float)
    for family in text_string_to_metric_families(get(rig.kindred, "/metrics").text):
        for sample in family.samples:
            metrics[sample.name] += sample.value
    checks = {
        "unfinished": unfinished(truth),
        "pending": pending(truth),
        "lost": lost(truth, witness),
        "overloaded": overloaded(truth, rig.debug("graph")["edges"]),
        "spread": spread(truth),
        "unordered": unordered(truth),
        "unclaimed": unclaimed(rig.api),
        "unmeasured": unmeasured(truth, metrics),
        "held": held(rig, metrics),
        "view": view(rig, truth, metrics),
        "recovered": recovered(rig, metrics),
    }
    return {name: list(check) for name, check in checks.items()}


def _not_hostile(counts: Mapping[str, int]) -> dict[str, int]:
    return {key: count for key, count in counts.items() if not key.startswith(_HOSTILE)}
