"""What keeps a pod on its node."""

import pytest

from kindred.model.node import REGION_LABEL, ZONE_LABEL
from tests.sources.kubernetes.support import container, controller, loaded, pod_of, remove, thing

WEB = controller("ReplicaSet", "web")
DATA = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


def reason(*, scratch=(), **spec):
    [pod] = loaded(pod_of(WEB, "0", nodeName="n", **spec), scratch_volumes=scratch).pods.values()
    return pod.immovable


def volume(name="v", **source):
    return {"volumes": [{"name": name, **source}]}


def claim(mode="ReadWriteOnce", volume="pv", **metadata):
    spec = {"volumeName": volume, "accessModes": [mode]}
    return thing("PersistentVolumeClaim", "data", spec=spec, metadata=metadata)


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}, "a device claim"),
        ({"status": {"extendedResourceClaimStatus": {"resourceClaimName": "x"}}}, "a device claim"),
        ({"schedulingGroup": {"podGroupName": "g"}}, "spec.schedulingGroup"),
        ({"notInventedYet": False}, "spec.notInventedYet"),
        ({"initContainers": [container(notInventedYet=1)]}, "container field notInventedYet"),
        ({"containers": [container(imagePullPolicy="Never")]}, "imagePullPolicy"),
        (volume(csi={"driver": "x"}), "csi volume v"),
        (volume(gcePersistentDisk={"pdName": "x"}), "gcePersistentDisk volume v"),
        (volume(notInventedYet={}), "notInventedYet volume v"),
        (volume(ephemeral={}), "local data"),
        (volume(), "local data"),
        (volume("istio-data", hostPath={"path": "/x"}), "local data"),
        ({"volumes": DATA}, "claim data is unknown"),
    ],
)
def test_what_is_not_known_to_come_back_stays(fields, why):
    assert why in reason(**fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"resourceClaims": [], "hostUsers": False, "readinessGates": [{"conditionType": "x"}]},
        volume(projected={}),
        volume(nfs={"server": "s", "path": "/"}),
        volume("linkerd-proxy-init-xtables-lock", emptyDir={}),
        volume("opentelemetry-auto-instrumentation-java", emptyDir={"sizeLimit": "200Mi"}),
        volume("cache-1", emptyDir={}) | {"scratch": ("tmp", "cache-*")},
        volume("secrets", csi={"driver": "x"}) | {"scratch": ("secrets",)},
    ],
)
def test_what_any_node_can_give_moves(fields):
    assert reason(**fields) == ""


def test_one_scratch_volume_does_not_release_another():
    volumes = [{"name": name, "emptyDir": {}} for name in ("tmp", "data")]
    assert reason(volumes=volumes, scratch=("tmp",)) == "local data in the volume data"


@pytest.mark.parametrize(("mode", "pins"), [("ReadWriteOnce", True), ("ReadWriteMany", False)])
def test_pods_stay_for_as_long_as_they_share_a_claim_that_one_node_mounts(mode, pins):
    other = pod_of(controller("ReplicaSet", "backup"), "0", nodeName="n", volumes=DATA)
    index = loaded(pod_of(WEB, "0", nodeName="n", volumes=DATA), claim(mode))

    def pinned():
        return [bool(pod.immovable) for pod in index.pods.values()]

    assert pinned() == [False]
    index.load(other)
    assert pinned() == [pins, pins]
    remove(index, other)
    assert pinned() == [False]


@pytest.mark.parametrize(
    ("fields", "why"),
    [({"deletionTimestamp": "2026-01-01T00:00:00Z"}, "being deleted"), ({"volume": ""}, "bound")],
)
def test_a_claim_that_no_new_pod_could_use_pins(fields, why):
    index = loaded(pod_of(WEB, "0", nodeName="n", volumes=DATA), claim("ReadWriteMany", **fields))
    [pod] = index.pods.values()
    assert why in pod.immovable


def test_labels_that_binding_adds_leave_replicas_alike():
    added = [{ZONE_LABEL: zone, REGION_LABEL: "r"} for zone in "ab"]
    pods = [pod_of(WEB, str(i), nodeName=f"n{i}", labels=own) for i, own in enumerate(added)]
    index = loaded(WEB, *pods)
    assert {pod.spec for pod in index.pods.values()} == {index.workloads["default/web"].spec}
    assert [pod.own_labels for pod in index.pods.values()] == added
