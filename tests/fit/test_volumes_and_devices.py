"""Volumes, devices and admission over time and in whole plans, which one pod's fit leaves out."""

from random import Random

import pytest

from kindred.model.errors import InputError
from kindred.placement import fit
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Effort, Task
from kindred.sandbox import objects
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.decode.kinds import decode_document
from tests.fit.manifests import (
    GPU,
    HOST,
    World,
    as_deployment,
    device_class,
    manifest,
    node_selector,
    resource_slice,
    wants,
)
from tests.rebalance.support import steps_for
from tests.sources.kubernetes.support import Mirror, controller, loaded, pod_of, thing

NODES = [objects.node(name) for name in ("n0", "n1", "n2")]
LATE = {"volumeBindingMode": "WaitForFirstConsumer"}
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def planned(index, strategy="kindred"):
    task = Task(snapshot=index.snapshot(), move_running=True)
    return STRATEGIES[strategy](task, Effort(steps=5000))


def why(index, key="default/web"):
    return fit.refusals(Ledger(index.snapshot(), Policy()), index.workloads[key].spec)


def mounting(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def bound(name, mode="ReadWriteOnce"):
    return (
        thing("PersistentVolumeClaim", name, spec={"volumeName": name, "accessModes": [mode]}),
        manifest("PersistentVolume", name, spec={"csi": {"driver": "disk"}}),
    )


def limited(node, count):
    drivers = [{"name": "disk", "allocatable": {"count": count}}]
    return manifest("CSINode", node, spec={"drivers": drivers})


def stateful(name, replicas, storage_class, **template):
    claim = {"metadata": {"name": "data"}, "spec": {"storageClassName": storage_class}}
    fields = {"volumeClaimTemplates": [claim]}
    return controller("StatefulSet", name, replicas=replicas, fields=fields, **template)


@pytest.mark.parametrize("seed", range(2))
def test_the_model_is_the_same_whatever_came_and_went_before(seed):
    world = World(random := Random(seed))
    pods = [world.pod(f"p{number}", running=number < 30) for number in range(60)]
    owners = [as_deployment(world.pod(f"d{number}")) for number in range(20)]
    documents = [*world.objects, *pods, *owners, stateful("db", 2, "zonal")]
    random.shuffle(documents)
    index = Cluster(listener=(mirror := Mirror()))
    for document in documents:
        index.load(document)
    gone, kept = documents[:80], documents[80:]
    for document in gone:
        index.delete(decode_document(document, "default"))
    fresh = loaded(*reversed(kept))
    assert mirror.nodes == index.nodes == fresh.nodes
    assert mirror.pods == index.pods == fresh.pods
    # Of unlike pods without an owner, the one that stands for the next is kept once chosen.
    owned = [{k: w for k, w in one.workloads.items() if w.kind != "Pod"} for one in (mirror, fresh)]
    assert owned[0] == owned[1]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_stateful_set_is_planned_within_the_attach_limits(strategy):
    storage_class = manifest("StorageClass", "disk", provisioner="disk", **LATE)
    limits = [limited("n0", 1), limited("n1", 0), limited("n2", 2)]
    plan = planned(loaded(*NODES, *limits, storage_class, stateful("db", 4, "disk")), strategy)
    assert (plan.placement, plan.unplaced) == (
        {"default/db": {"n0": 1, "n2": 2}},
        {"default/db": 1},
    )


def test_replicas_do_not_count_on_the_same_local_volume():
    volumes = [
        manifest(
            "PersistentVolume",
            name,
            spec={
                "storageClassName": "local",
                "nodeAffinity": {"required": node_selector(HOST, at)},
            },
        )
        for name, at in (("a", "n0"), ("b", "n0"), ("c", "n1"))
    ]
    local = manifest("StorageClass", "local", provisioner="kubernetes.io/no-provisioner", **LATE)
    plan = planned(loaded(*NODES, local, *volumes, stateful("db", 4, "local")))
    assert (plan.placement, plan.unplaced) == (
        {"default/db": {"n0": 2, "n1": 1}},
        {"default/db": 1},
    )


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_one_replica_alone_gets_a_read_write_once_pod_claim(strategy):
    web = objects.deployment("web", replicas=3, spec=mounting("only"))
    plan = planned(loaded(*NODES, *bound("only", "ReadWriteOncePod"), web), strategy)
    assert plan.unplaced == {"default/web": 2}


@pytest.mark.parametrize(("limit", "moves"), [(1, 0), (2, 2)])
def test_no_pod_is_moved_towards_a_node_that_cannot_attach_its_disk(limit, moves):
    web = stateful("web", 2, "disk", annotations={"kindred/depends-on": "db"})
    db = stateful("db", 2, "disk", annotations={"kindred/pin": "true"})
    documents = [objects.namespace("default", labels={"kindred/rebalance": "enabled"}), web, db]
    for node, (owner, ordinal) in enumerate((one, n) for one in (web, db) for n in range(2)):
        claim, name = f"data-{owner['metadata']['name']}-{ordinal}", f"n{node}"
        running = pod_of(owner, ordinal, status=READY, nodeName=name, **mounting(claim))
        documents += [objects.node(name), limited(name, limit), *bound(claim), running]
    assert sum(len(step.moves) for step in steps_for(loaded(*documents).snapshot())) == moves


def test_a_shared_volume_is_attached_once_and_freed_with_its_last_pod():
    pods = [objects.pod(name, spec={"nodeName": "n0", **mounting("both")}) for name in "ab"]
    waiting = [objects.deployment(name, spec=mounting(name)) for name in ("both", "other")]
    index = loaded(NODES[0], *bound("both"), *bound("other"), *pods, *waiting)
    ledger = Ledger(index.snapshot(), Policy())
    index.load(limited("n0", 1))
    ledger.put_node(index.nodes["n0"])
    both, other = (index.workloads[f"default/{name}"].spec for name in ("both", "other"))
    a, b = index.pods.values()
    assert not fit.refusal(ledger, both, "n0")
    assert fit.refusal(ledger, other, "n0", [a]).reason == "not enough attachments of disk"
    assert not fit.refusal(ledger, other, "n0", [a, b])
    ledger.remove_pod(a.uid)
    assert not fit.feasible(ledger, other).any()
    ledger.remove_pod(b.uid)
    assert fit.feasible(ledger, other).any()


@pytest.mark.parametrize(
    ("spec", "kind", "reason"),
    [
        (mounting("gone"), "PersistentVolumeClaim", "its claim gone does not exist"),
        ({"runtimeClassName": "gone"}, "RuntimeClass", "there is no RuntimeClass gone"),
        ({"priorityClassName": "gone"}, "PriorityClass", "there is no PriorityClass gone"),
        (
            {"resourceClaims": [{"resourceClaimTemplateName": "gone"}]},
            "ResourceClaimTemplate",
            "its ResourceClaimTemplate gone does not exist",
        ),
    ],
)
def test_what_is_missing_blocks_a_pod_only_if_its_kind_was_read_whole(spec, kind, reason):
    index = loaded(NODES[0], objects.deployment("web", spec=spec))
    assert not why(index)
    index.mark_listed(kind)
    assert why(index)["n0"].endswith(reason)


def test_devices_count_once_whether_assumed_or_allocated():
    devices = [{"name": name} for name in "abc"]
    web = controller("StatefulSet", "web", replicas=4, limits={GPU: "1"})
    running = pod_of(web, 0, nodeName="n1")
    index = loaded(*NODES, device_class("gpu", "true", GPU), resource_slice("n1", devices), web)
    index.load(running)
    result = {"driver": "gpu.example.com", "pool": "n1", "device": "a"}
    status = {
        "allocation": {"devices": {"results": [result]}},
        "reservedFor": [{"uid": running["metadata"]["uid"]}],
    }
    for _ in range(2):
        plan = planned(index)
        assert (plan.placement, plan.unplaced) == ({"default/web": {"n1": 3}}, {"default/web": 1})
        index.load(manifest("ResourceClaim", "default/its", spec=wants("gpu", 1), status=status))
    # The claim outlives its pod.
    index.delete(decode_document(running, "default"))
    assert planned(index).placement == {"default/web": {"n1": 2}}


def test_a_claim_takes_from_the_extended_resource_but_not_from_a_device_plugin():
    index = loaded(
        NODES[0],
        device_class("gpu", "true", GPU),
        resource_slice("n0", [{"name": name} for name in "ab"]),
        manifest("ResourceClaimTemplate", "default/two", spec={"spec": wants("gpu", 2)}),
        objects.deployment("web", spec={"resourceClaims": [{"resourceClaimTemplateName": "two"}]}),
    )
    assert index.workloads["default/web"].spec.holds[GPU] == 2
    index.load(objects.node("n0", resources={GPU: "1"}))
    assert not why(index)


def test_partitions_of_one_device_are_not_all_counted():
    def part(name, memory):
        drawn = {"counterSet": "card", "counters": {"memory": {"value": memory}}}
        return {"name": name, "consumesCounters": [drawn]}

    card = [{"name": "card", "counters": {"memory": {"value": "80Gi"}}}]
    parts = [part("left", "40Gi"), part("right", "40Gi"), part("whole", "80Gi")]
    offer = resource_slice("n0", parts, sharedCounters=card)
    assert loaded(NODES[0], device_class("g", "true", GPU), offer).nodes["n0"].allocatable[GPU] == 2


def test_a_selector_that_cannot_be_evaluated_offers_nothing_and_a_bad_one_is_named():
    offer = resource_slice("n0", [{"name": "a"}])
    index = loaded(NODES[0], offer, device_class("gpu", "device.unknown()", GPU))
    assert GPU not in index.nodes["n0"].allocatable
    with pytest.raises(InputError, match=r"DeviceClass gpu: spec.selectors\[0\].cel.expression"):
        index.load(device_class("gpu", "((", GPU))


@pytest.mark.parametrize(
    ("operator", "tolerated"), [("Gt", {"951"}), ("Lt", {"900", "-1", "0"}), ("Near", {"950"})]
)
def test_a_toleration_compares_numbers(operator, tolerated):
    values = ["951", "950", "900", "-1", "0", "0951", "+951", "high", ""]
    nodes = [
        objects.node(f"n{number}", taints=[{"key": "sla", "value": value, "effect": "NoSchedule"}])
        for number, value in enumerate(values)
    ]
    tolerations = [{"key": "sla", "operator": operator, "value": "950"}]
    refused = why(loaded(*nodes, objects.deployment("web", spec={"tolerations": tolerations})))
    assert {value for n, value in enumerate(values) if f"n{n}" not in refused} == tolerated


@pytest.mark.parametrize(
    ("asked", "actual", "allocated", "infeasible", "counted"),
    [("1", "3", "2", False, 3000), ("1", "2", "3", False, 3000), ("9", "2", "2", True, 2000)],
)
def test_a_pod_that_is_resized_as_a_whole(asked, actual, allocated, infeasible, counted):
    pod = objects.pod("p", spec={"nodeName": "n0", "resources": {"requests": {"cpu": asked}}})
    pod["metadata"]["uid"] = "p"
    pod["status"] = {
        "resources": {"requests": {"cpu": actual}},
        "allocatedResources": {"cpu": allocated},
        "conditions": [{"type": "PodResizePending", "reason": "Infeasible"}] * infeasible,
    }
    assert loaded(pod).pods["p"].spec.requests["cpu"] == counted
