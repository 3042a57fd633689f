"""Moves under random quotas, budgets, volumes, claims and routing rules cost no replica."""

import os
import random
import time

import pytest

from kindred.model.node import HOSTNAME_LABEL, ZONE_LABEL
from kindred.sandbox import objects
from kindred.sandbox.client import ApiError, key_of
from kindred.sandbox.processes import wait_for
from kindred.scheduler.cache.cache import move_request
from tests.e2e.stack import Stack, zoned
from tests.e2e.tenants import PINNED, REQUIRED, Tenant, World

SEED = int(os.environ.get("KINDRED_TEST_SEED", "1"))
# Each `web` starts on the first of these, and its partner on the second.
NEAR, FAR = ("a1", "b1", "c1"), ("a2", "b2", "c2")
TENANTS = 24
VOLUMES = ("", "", "", "", "scratch", "ReadWriteMany", "ReadWriteOnce", "own", "zonal", "device")
QUOTAS = ("", "", "", "roomy", "full", "overdrawn", "limits")
BUDGETS = ((), (), (), (1,), (1,), (0,), (1, 1))
ROUTING = ("", "", "PreferClose", "PreferSameNode", "node-only", "node-only cache")
RULES = ("", "", "spread", "anti-affinity")


def deal(draw, values):
    """One for each tenant, so that every value occurs."""
    return draw.sample([values[i % len(values)] for i in range(TENANTS)], TENANTS)


def tenant(name, draw, volume, quota, budgets, routing, rule):
    t, spec, zones = Tenant(name), {}, draw.sample(range(3), draw.randint(2, 3))
    near, far = ([side[zone] for zone in zones] for side in (NEAR, FAR))
    selector = {"matchLabels": {"app": "web"}}
    if volume == "scratch":
        spec["volumes"] = [{"name": "istio-data", "emptyDir": {}}]
    elif volume.startswith("ReadWrite"):
        spec["volumes"] = [t.claim("data", volume)]
        near = near[:1] * 2 if volume == "ReadWriteOnce" else near
    elif volume == "device":
        spec["resourceClaims"] = t.device_claims()
    if rule == "spread":
        spread = {"maxSkew": 1, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [spread | {"labelSelector": selector}]
    elif rule:
        term = {"topologyKey": HOSTNAME_LABEL, "labelSelector": selector}
        spec["affinity"] = {"podAntiAffinity": {REQUIRED: [term]}}
    stateful = volume in ("own", "zonal") or draw.random() < 0.2
    kind = "StatefulSet" if stateful else "Deployment"
    cached = routing == "node-only cache"
    web = t.run("web", " ".join(near), calls="db=9" + ", cache" * cached, kind=kind, **spec)
    if volume in ("own", "zonal"):
        t.claims_of_its_own("web", web, [node[0] for node in near] if volume == "zonal" else None)
    # Calls to a node-only Service work at the start, and either of its ends may be free to move.
    t.run("db", " ".join(far), PINNED if draw.random() < 0.7 else None)
    if routing.startswith("node-only"):
        t.run(
            "cache", " ".join(near), PINNED if cached and draw.random() < 0.5 else None, calls="db"
        )
        t.items.append(objects.service(f"{name}/cache", spec={"internalTrafficPolicy": "Local"}))
        if not cached:
            t.run("agent", " ".join(near), PINNED, calls="cache")
    else:
        t.items.append(objects.service(f"{name}/db", spec={"trafficDistribution": routing or None}))
    pods = sum(map(len, t.homes.values()))
    hard = {"roomy": {"pods": 99}, "full": {"pods": pods}, "overdrawn": {"pods": pods - 1}}
    if quota:
        spec = {"hard": hard.get(quota, {"limits.memory": "99Gi"})}
        t.later.append(t.thing("ResourceQuota", "all", spec))
    for number, allowed in enumerate(budgets):
        spec = {"maxUnavailable": allowed, "selector": selector}
        t.later.append(t.thing("PodDisruptionBudget", f"web{number}", spec, "policy/v1"))
    t.volume, t.barred, t.budgets = volume, quota in ("overdrawn", "limits"), budgets
    t.caller = ("web" if cached else "agent") if routing.startswith("node-only") else ""
    return t


def refuse_real_pods(api):
    """In the namespaces `trap*`, a dry run passes, but no replacement will be made."""
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "trap"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods"]}]},
        "validations": [{"expression": "request.dryRun || !request.namespace.startsWith('trap')"}],
    }
    api.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
    spec = {"policyName": "trap", "validationActions": ["Deny"]}
    api.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": spec})

    def refuses():
        try:
            api.create(objects.pod("trap0/probe", scheduler="nobody"))
        except ApiError as error:
            return "ValidatingAdmissionPolicy" in str(error)
        return api.delete("Pod", "trap0/probe", grace=0)

    wait_for(refuses, "the policy to apply")


@pytest.mark.long
def test_no_workload_loses_a_replica_but_for_the_move_that_stops_the_round(cluster):
    draw = random.Random(SEED)
    features = zip(
        *(deal(draw, v) for v in (VOLUMES, QUOTAS, BUDGETS, ROUTING, RULES)), strict=True
    )
    tenants = [tenant(f"t{i}", draw, *each) for i, each in enumerate(features)]
    traps = [tenant(f"trap{i}", draw, "", "", (), "", "") for i in range(3)]
    flags = "--rebalance=on", "--rebalance-interval=0.3", "--rebalance-cooldown=3600"
    stack = Stack(cluster, *flags, "--rebalance-per-hour=999")
    world = World(stack, tenants + traps, zoned(*NEAR, *FAR))
    ready = world.ready()

    world.opt_in(*(t.name for t in tenants))
    assert world.settle()["state"] == "cooling"
    assert world.ready() == ready
    moved = {key.partition("/")[0] for key in world.evicted()}
    assert len(moved) >= TENANTS // 4
    assert stack.metric("kindred_rebalance_moves_total", result="moved") == len(world.evicted())
    for t in tenants:
        web = [key for key in world.evicted(t.name) if "/web" in key]
        assert not (t.barred and t.name in moved)
        # No attach controller runs here, so a second node would mount the claim.
        assert not (web and (t.volume == "ReadWriteOnce" or t.budgets in ((0,), (1, 1))))
        if t.caller:
            assert {*world.homes(f"{t.name}/{t.caller}")} <= {*world.homes(f"{t.name}/cache")}

    refuse_real_pods(stack.api)
    stack.restart_kindred("--rebalance-timeout=2")
    world.opt_in(*(t.name for t in traps))
    assert world.settle()["state"] == "backing off"
    [(key, lost)] = (ready - world.ready()).items()
    assert (key[:4], lost) == ("trap", 1)

    # The pause holds for a command's moves too.
    request = {"kindred/move": move_request("a2", time.time() + 60)}
    pod = key_of(stack.api.list("Pod", "t0")[0])
    stack.api.patch("Pod", pod, {"metadata": {"annotations": request}})
    assert "backing off" in stack.events(reason="SlotRefused")[0]["message"]
