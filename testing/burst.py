"""A burst of pods, and a pair of schedulers to take it."""

import random
from typing import Any, NamedTuple

from kindred.cli.scheduler_config import configuration
from kindred.model.graph import Edge
from kindred.model.plan import Placement
from kindred.placement.traffic import local_share
from kindred.sandbox import objects
from kindred.sandbox.client import Client, Object
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.observe import await_placement, topology
from kindred.sandbox.processes import Process, wait_for
from testing.scrape import await_filters, get, metric

LEASE = "kube-system/kindred-scheduler"


class Burst:
    def __init__(self, api: Client, nodes: list[Object], items: list[Object], edges: Any) -> None:
        self._api, self.nodes, self.items, self._edges = api, nodes, items, edges
        self.pods = sum(item["spec"].get("replicas", 1) for item in items)

    @classmethod
    def generated(cls, api: Client, workloads: int, *, bare: bool = False) -> "Burst":
        """A random tree of calls, which asks for four fifths of the nodes' CPU."""
        draw, edges, items, cpu = random.Random(1), [], [], 0
        for index in range(workloads):
            name, replicas, request = f"w{index}", draw.choice((2, 4, 6)), draw.randint(2, 4) * 100
            fields: dict[str, Any] = {"cpu": f"{request}m", "labels": {"app": name}}
            if index:
                called, weight = f"w{draw.randrange(index)}", draw.randint(1, 20)
                edges.append(Edge(f"default/{name}", f"default/{called}", weight))
                fields["annotations"] = {"kindred/depends-on": f"{called}={weight}"}
            if bare:
                items += [objects.pod(f"{name}-{i}", **fields) for i in range(replicas)]
            else:
                items.append(objects.deployment(name, replicas=replicas, **fields))
            cpu += replicas * request
        draw.shuffle(items)
        nodes = [objects.node(f"n{i}", zone="abc"[i % 3]) for i in range(cpu // 3200 + 1)]
        return cls(api, nodes, items, edges)

    def plan_of(self, kindred: Process) -> Placement:
        """Once it has a slot for every pod."""

        def full() -> Placement | None:
            plan = get(kindred, "/debug/plan").json()["placement"]
            return plan if sum(sum(n.values()) for n in plan.values()) == self.pods else None

        return wait_for(full, "a full plan")

    def pending(self) -> int:
        """Pods that have no node, or do not exist yet."""
        return self.pods - len(self._api.list("Pod", fields="spec.nodeName!="))

    def finish(self) -> Placement:
        wait_for(lambda: not self.pending(), "every pod to be bound", timeout=120, interval=0.3)
        return await_placement(self._api, self.pods)

    def local(self, placement: Placement) -> float:
        return local_share(self._edges, placement, topology(self._api), routing="local").node


def start_scheduler(cluster: ControlPlane, kindred: Process, *, elect: bool = False) -> Process:
    config = configuration(kindred.url)
    config["leaderElection"] |= {
        "leaseDuration": "6s",
        "renewDeadline": "5s",
        "retryPeriod": "0.5s",
    }
    return cluster.start_scheduler(config, leader_elect=elect)


class Pair(NamedTuple):
    leader: Process
    scheduler: Process
    standby: Process

    @classmethod
    def start(cls, cluster: ControlPlane, burst: Burst, *flags: str) -> "Pair":
        """Two schedulers with a Kindred each. The burst is planned, and its pods do not exist."""
        api, flags = cluster.api, (*flags, "--lease", LEASE)
        leader, standby = cluster.start_kindred(*flags), cluster.start_kindred(*flags)
        scheduler = start_scheduler(cluster, leader, elect=True)
        api.create_all(burst.nodes)
        wait_for(lambda: metric(leader, "kindred_nodes") == len(burst.nodes), "the nodes")
        # On one machine, a Kindred learns from a bind that its scheduler leads.
        api.create(objects.pod("first"))
        wait_for(lambda: metric(leader, "kindred_leader"), "a leader")
        api.delete("Pod", "first", grace=0)
        start_scheduler(cluster, standby, elect=True)
        api.create_all(burst.items)
        burst.plan_of(leader)
        return cls(leader, scheduler, standby)

    def kill_leader(self, burst: Burst) -> int:
        """A third of the way in. Returns how many pods were left."""
        await_filters(self.leader, burst.pods / 3)
        self.scheduler.kill()
        self.leader.kill()
        return burst.pending()
