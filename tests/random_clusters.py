"""Seeded small clusters that use every rule and every part of the objective."""

import random

from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.graph import Graph, Service
from kindred.model.load import Load, NodeLoad, Usage
from kindred.model.node import HOSTNAME_LABEL, REGION_LABEL, ZONE_LABEL, Taint
from kindred.model.pod import NodePreference, PeerRule, Toleration
from kindred.model.resources import CLASSES, GIB
from kindred.model.selectors import equal_to
from kindred.placement.policy import Policy
from tests.builders import edge, node, pods, snapshot, workload


def peer_rule(kind, app, key=HOSTNAME_LABEL, **fields):
    return PeerRule(kind, key, equal_to({"app": app}), ("shop",), **fields)


def random_cluster(seed):
    """A snapshot and a policy."""
    draw = random.Random(seed)
    zones = [None] if draw.random() < 0.3 else ["a", "b", "c", None][: draw.randint(2, 4)]
    nodes = [_node(draw, f"n{i}", draw.choice(zones)) for i in range(draw.randint(2, 7))]
    names = [f"w{i}" for i in range(draw.randint(2, 7))]
    workloads = [_workload(draw, name, names) for name in names]
    running = []
    for one in workloads:
        places = [draw.choice(["", *(n.name for n in nodes)]) for _ in range(one.replicas)]
        running += pods(one, *places[: draw.choice([0, 0, 1, 9])])
        if draw.random() < 0.2:
            leaving = draw.choice([{"terminating": True}, {"revision": "old"}])
            running += pods(one, draw.choice(nodes).name, start=50, **leaving)
    edges = [
        edge(a, b, draw.choice([1, 2, 30]), routing=draw.choice(["local", "local", "zone", "even"]))
        for a in names
        for b in names
        if a != b and draw.random() < 0.25
    ]
    policy = Policy(
        goal=draw.choice(["traffic", "traffic", "cost", "balance"]),
        max_share=draw.choice([None, 0.5, 1.0]),
        distances=frozendict({("a", "b"): 0.5} if draw.random() < 0.3 else {}),
    )
    load = _load(draw, nodes, workloads) if draw.random() < 0.4 else Load()
    cluster = snapshot(nodes, workloads, running, edges, load=load)
    return _routed(draw, cluster, policy) if draw.random() < 0.6 else (cluster, policy)


def _routed(draw, cluster, policy):
    """With Services of every kind, some of them in front of two workloads, and spot nodes."""
    keys = list(cluster.workloads)
    services = {
        f"{key}-svc": Service(
            f"{key}-svc",
            tuple(sorted({key, draw.choice([key, key, draw.choice(keys)])})),
            draw.choice(["local", "zone", "even"]),
            **draw.choice(
                [
                    *({"options": o} for o in [(), (), ("zone",), ("local",), ("local", "zone")]),
                    {"node_only": True},
                ]
            ),
        )
        for key in keys
    }
    edges = []
    for one in cluster.graph.edges:
        service = draw.choice([s for s in services.values() if one.target in s.workloads])
        routed = replace(one, service=service.key, routing=service.routing)
        edges.append(routed if draw.random() < 0.85 else one)
    more = [{"lifecycle": "spot"}] * 2 + [{REGION_LABEL: "other"}] + [{}] * 5
    nodes = {
        name: replace(one, labels=one.labels | draw.choice(more))
        for name, one in cluster.nodes.items()
    }
    policy = replace(
        policy,
        routing=draw.choice(["auto"] * 6 + ["local", "even"]),
        manage_routing=draw.random() < 0.6,
        max_endpoint_load=draw.choice([1.0, 1.2, 1.5, 1.5]),
    )
    if draw.random() < 0.25:
        agent = replace(cluster.workloads[keys[0]], kind="DaemonSet")
        cluster = replace(cluster, workloads={**cluster.workloads, agent.key: agent})
    return replace(cluster, nodes=nodes, graph=Graph(tuple(edges)), services=services), policy


def _node(draw, name, zone):
    taints = [(), (), (), (Taint("special"),), (Taint("leaving", effect="PreferNoSchedule"),)]
    return node(
        name,
        cpu=draw.choice([1000, 2000, 4000]),
        memory=draw.choice([2, 8]) * GIB,
        zone=zone,
        labels={
            "disk": draw.choice(["ssd", "hdd"]),
            REGION_LABEL: "far" if zone == "c" else "near",
        },
        extra={"example.com/gpu": 2} if draw.random() < 0.4 else {},
        taints=draw.choice(taints),
    )


def _workload(draw, name, names):
    ssd = equal_to({"disk": "ssd"})
    options = {
        "node_selector": ssd,
        "node_preferences": (NodePreference(40, ssd),),
        "tolerations": (Toleration("special"),),
        "host_ports": ("TCP/80",),
        "priority": 1000,
    }
    spec = {field: value for field, value in options.items() if draw.random() < 0.15}
    spec["peer_rules"] = tuple(
        peer_rule(
            kind,
            draw.choice([name, draw.choice(names)]),
            draw.choice([HOSTNAME_LABEL, ZONE_LABEL]),
            weight=draw.choice([0, 0, 1, 100]),
        )
        for kind in ("affinity", "anti-affinity", "spread")
        if draw.random() < 0.15
    )
    return workload(
        name,
        replicas=draw.randint(1, 5),
        cpu=draw.choice([0, 100, 300, 700]),
        memory=draw.choice([GIB // 8, GIB]),
        extra={"example.com/gpu": 1} if draw.random() < 0.1 else {},
        spec=spec,
        outdated=frozenset({"old"}),
        resource_class=draw.choice([None, None, *CLASSES[:2]]),
        max_share=draw.choice([None, None, None, 0.34]),
    )


def _load(draw, nodes, workloads):
    return Load(
        nodes={
            one.name: NodeLoad({kind: draw.random() for kind in CLASSES}, 100.0, {"network": 1e8})
            for one in nodes[1:]
        },
        workloads={
            one.key: Usage({"cpu": draw.randint(0, 600), "network": 1e7}, draw.choice(CLASSES))
            for one in workloads[::2]
        },
    )
