import gc
import weakref

import pytest
import yaml
from msgspec import json

from kindred.model.errors import InputError
from kindred.model.node import Taint
from kindred.model.pod import PeerRule, Toleration
from kindred.model.selectors import NOTHING, Requirement
from kindred.sandbox import objects
from kindred.sources.kubernetes.cluster import Cluster
from tests.sources.kubernetes.support import container, controller, loaded, pod_of, remove, thing

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def pod(*others, metadata=None, status=None, **spec):
    spec.setdefault("containers", [container()])
    index = loaded(thing("Pod", "p", metadata=metadata, spec=spec, status=status), *others)
    return index.pods["Pod-p"]


def cpu(amount, name="main", **fields):
    return container(name, requests={"cpu": amount}, **fields)


SIDECAR = cpu("200m", "side", restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"initContainers": [SIDECAR, cpu(1, "init")]}, 1200),
        ({"initContainers": [cpu(1, "init"), SIDECAR]}, 1000),
        ({"initContainers": [SIDECAR]}, 700),
        ({"overhead": {"cpu": "50m"}}, 550),
        ({"resources": {"requests": {"cpu": 2}}, "overhead": {"cpu": "50m"}}, 2050),
        ({"resources": {"limits": {"cpu": 2}}}, 500),
        ({"resources": {"limits": {"cpu": 2}}, "containers": [container()]}, 2000),
        ({"containers": [container(limits={"cpu": 3})]}, 3000),
    ],
)
def test_requests(spec, millicores):
    assert pod(**{"containers": [cpu("500m")]} | spec).spec.requests == {"cpu": millicores}


def test_extended_resources_add_up_and_a_sum_is_rounded_once():
    each = {"requests": {"memory": "500m"}, "limits": {"nvidia.com/gpu": 1}}
    both = pod(containers=[container("a", **each), container("b", **each)])
    assert both.spec.requests == {"memory": 1, "nvidia.com/gpu": 2}


@pytest.mark.parametrize(
    ("wanted", "reason", "held"), [(1, "", 2000), (3, "Deferred", 3000), (64, "Infeasible", 2000)]
)
def test_resize_in_place(wanted, reason, held):
    status = {
        "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}],
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    assert pod(containers=[cpu(wanted)], status=status).spec.requests["cpu"] == held


def test_qos():
    both = {"cpu": 1, "memory": "1Gi"}
    assert pod().spec.qos == "BestEffort"
    assert pod(containers=[container(limits=both)]).spec.qos == "Guaranteed"
    assert pod(containers=[container(limits=both), container("b")]).spec.qos == "Burstable"


def test_a_host_port_keeps_its_address_unless_that_is_every_address():
    ports = [{"hostPort": 80, "hostIP": ip} for ip in ("", "0.0.0.0", "10.0.0.1", "::")]
    spec = pod(containers=[container(ports=ports)]).spec
    assert spec.host_ports == ("TCP/80", "TCP/80@10.0.0.1", "TCP/80@::")


def test_node_rules():
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}
    spec = pod(
        affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term, {}]}}},
        tolerations=[{"operator": "Exists"}, {"key": "a", "value": "b"}],
        hostNetwork=True,
        containers=[container(ports=[{"containerPort": 53, "protocol": "UDP"}])],
        initContainers=[container("init", ports=[{"containerPort": 1}])],
    ).spec
    assert spec.node_terms == ((Requirement("metadata.name", "In", ("n",)),), NOTHING)
    assert spec.tolerations == (Toleration(), Toleration("a", "b"))
    assert spec.host_ports == ("UDP/53",)


def test_peer_rules():
    term = {"topologyKey": "z", "labelSelector": {}, "matchLabelKeys": ["v", "absent"]}
    anywhere = {"topologyKey": "z", "namespaceSelector": {}}
    rules = pod(
        metadata={"labels": {"v": "1"}},
        affinity={
            "podAffinity": {PREFERRED: [{"weight": 7, "podAffinityTerm": anywhere}]},
            "podAntiAffinity": {REQUIRED: [term]},
        },
        topologySpreadConstraints=[term | {"maxSkew": 2, "whenUnsatisfiable": "ScheduleAnyway"}],
    ).spec.peer_rules
    same = (Requirement("v", "In", ("1",)),)
    assert rules == (
        PeerRule("affinity", "z", NOTHING, (), (), weight=7),
        PeerRule("anti-affinity", "z", same, ("default",)),
        PeerRule("spread", "z", same, ("default",), weight=100, max_skew=2),
    )


SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"


@pytest.mark.parametrize(
    ("annotations", "volume", "reason"),
    [
        ({"kubernetes.io/config.mirror": "x"}, {}, "static pod"),
        ({SAFE: "false"}, {}, f"annotation {SAFE}"),
        ({"karpenter.sh/do-not-disrupt": "30m"}, {}, "annotation karpenter.sh/do-not-disrupt"),
        ({"karpenter.sh/do-not-disrupt": "false"}, {"secret": {}}, ""),
        ({}, {"emptyDir": {}}, "local data in the volume v"),
        ({}, {"hostPath": {"path": "/x"}}, "local data in the volume v"),
        ({}, {"emptyDir": {"medium": "Memory"}}, ""),
        ({SAFE: "true"}, {"emptyDir": {}}, ""),
        ({f"{SAFE}-local-volumes": "a, v"}, {"emptyDir": {}}, ""),
    ],
)
def test_immovable(annotations, volume, reason):
    found = pod(metadata={"annotations": annotations}, volumes=[{"name": "v"} | volume])
    assert found.immovable == reason


def test_a_bound_volume_holds_its_pod_but_not_the_workload():
    db = controller("StatefulSet", "db")
    host = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}
    reach = {"required": {"nodeSelectorTerms": [{"matchExpressions": [host]}]}}
    volume = thing("PersistentVolume", "pv", spec={"nodeAffinity": reach})
    index = loaded(
        db,
        pod_of(db, "0", volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "d-0"}}]),
        thing("PersistentVolumeClaim", "d-0", spec={"volumeName": "pv"}),
        volume,
    )
    [held] = index.pods.values()
    assert held.spec.volume_terms == (((Requirement(host["key"], "In", ("n1",)),),),)
    assert held.immovable == "local data in the claim d-0"
    assert index.workloads["default/db"].spec.volume_terms == ()
    remove(index, volume)
    assert index.pods[held.uid].spec is index.workloads["default/db"].spec


def test_state():
    conditions = [
        {"type": "PodScheduled", "status": "True", "lastTransitionTime": "1970-01-01T00:01:00Z"},
        {"type": "Ready", "status": "True"},
    ]
    found = pod(nodeName="n", status={"conditions": conditions})
    assert (found.node, found.ready, found.placed_at, found.gated) == ("n", True, 60, False)
    assert pod(schedulingGates=[{"name": "g"}]).gated
    assert not loaded(thing("Pod", "p", status={"phase": "Succeeded"})).snapshot().workloads


def test_replicas_share_one_spec_which_goes_with_the_last():
    db = controller("StatefulSet", "shared-spec")
    labels = [{"statefulset.kubernetes.io/pod-name": f"db-{i}"} for i in range(3)]
    index = loaded(*(pod_of(db, i, labels=each, nodeName=f"n{i}") for i, each in enumerate(labels)))
    assert len({id(each.spec) for each in index.pods.values()}) == 1
    spec = weakref.ref(index.workloads["default/shared-spec"].spec)
    index.retain("Pod", ())
    gc.collect()
    assert spec() is None


def test_yaml_as_people_write_it():
    document = yaml.safe_load("""
        kind: Deployment
        metadata: {name: 7, creationTimestamp: 2025-01-02T03:04:05Z, annotations: null}
        spec:
          replicas:
          template:
            metadata: {labels: {version: 1, canary: true, empty: }}
            spec:
              affinity:
              containers:
                - {name: a, args: [--port, 80], env: [{name: N, value: 5}], ports: ,
                   resources: {requests: {cpu: 0.1, memory: 1e3}, limits: }}
    """)
    workload = loaded(document).workloads["default/7"]
    assert workload.replicas == 1
    assert workload.spec.labels == {"version": "1", "canary": "true", "empty": ""}
    assert workload.spec.requests == {"cpu": 100, "memory": 1000}


def test_nulls_from_go():
    raw = json.encode(thing("Pod", "p", spec={"containers": None}, status=None))
    assert Cluster().observe(raw).name == "p"


def looped():
    document = thing("Pod", "p")
    document["spec"] = document
    return document


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            objects.deployment("a/b", cpu="2 cores"),
            r"Deployment a/b: spec.template.*cpu: '2 cores'",
        ),
        (objects.deployment("b", replicas=-1), r"Deployment default/b: .*spec.replicas"),
        (objects.deployment("b", spec={"containers": 3}), "spec.template.spec.containers"),
        (objects.node("n", memory="-1"), "Node n: status.allocatable.memory: '-1' is negative"),
        (thing("Node", "n", metadata={"annotations": {"kindred/monthly-price": "$5"}}), "price"),
        ({"kind": "Pod"}, "metadata.name is missing"),
        (looped(), "nested more than"),
    ],
)
def test_bad_objects_are_named(document, message):
    index = Cluster()
    with pytest.raises(InputError, match=message):
        index.load(document)
    assert index.snapshot() == Cluster().snapshot()


@pytest.mark.parametrize("raw", [b"", b"null", b"[]", b'{"spec": 3}', b"\xff", b"[" * 100_000])
def test_bad_pod_json(raw):
    with pytest.raises(InputError):
        Cluster().observe(raw)


def test_other_kinds_are_left_alone():
    knative = thing("Service", "s", apiVersion="serving.knative.dev/v1")
    assert not any(Cluster().load(each) for each in (knative, thing("Secret", "s"), {}))


def test_node():
    document = objects.node("n", cpu="3900m", zone="a")
    document["spec"]["unschedulable"] = True
    document["metadata"]["annotations"] = {"kindred/monthly-price": "70.5"}
    node = loaded(document).nodes["n"]
    assert node.allocatable == {"cpu": 3900, "memory": 16 << 30, "pods": 110}
    assert (node.zone, node.price) == ("a", 70.5)
    assert node.taints == (Taint("node.kubernetes.io/unschedulable"),)
