"""`plan` leaves alone what could not come back, names it, and says what that costs."""

import json
import sys

import pytest

from kindred.cli.main import main
from kindred.model.node import HOSTNAME_LABEL
from kindred.sandbox import objects
from tests.sources.kubernetes.support import controller, pod_of, thing

POD_NAME = "statefulset.kubernetes.io/pod-name"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def running(name, where, kind="StatefulSet", **template):
    owner = controller(kind, name, replicas=len(where.split()), **template)
    pods = [
        pod_of(owner, str(i), nodeName=node, labels={POD_NAME: f"{name}-{i}"})
        for i, node in enumerate(where.split())
    ]
    return [owner, *pods]


def web(**spec):
    return running("web", "n1 n2", annotations={"kindred/depends-on": "db"}, spec=spec)


def scratch(name):
    return web(volumes=[{"name": name, "emptyDir": {}}])


def follower(kind, labels, **annotations):
    term = {"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": labels}}
    return running(
        "other", "n1", annotations=annotations, spec={"affinity": {kind: {REQUIRED: [term]}}}
    )


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    def run(items, *flags):
        nodes = [objects.node(f"n{i}") for i in range(1, 5)]
        db = running("db", "n3 n4", annotations={"kindred/pin": "true"})
        (path := tmp_path / "all.json").write_text(
            json.dumps({"kind": "List", "items": [*nodes, *db, *items]})
        )
        monkeypatch.setattr(sys, "argv", ["kindred", "plan", str(path), "--steps=50000", *flags])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert not ended.value.code, err
        return json.loads(out) if "-ojson" in flags else out

    return run


def reasons(document):
    return {pod: one["reason"] for one in document["staying"] for pod in one["pods"]}


def test_an_injected_or_named_scratch_volume_freezes_nothing(plan):
    for items, flags in [
        (scratch("linkerd-proxy-init-xtables-lock"), []),
        (scratch("cache"), ["--scratch-volumes=tmp,cache"]),
    ]:
        document = plan(items, "-ojson", *flags)
        assert (document["after"]["local_node"], document["moves"]) == (1, 2)


def test_the_pods_that_stay_are_named_with_what_that_costs(plan):
    document = plan(scratch("cache"), "-ojson")
    assert document["staying"][1] == {
        "workload": "default/web",
        "reason": "local data in the volume cache",
        "pods": ["web-0", "web-1"],
        "leaves_node": 1,
    }
    assert (document["moves"], document["alternatives"]["all_movable"]["local_node"]) == (0, 1)
    table = plan(scratch("cache"))
    assert "web-0, web-1" in table
    assert "Free to move, 100" in table


SHARED = [
    *web(volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "d"}}]),
    thing("PersistentVolumeClaim", "d", spec={"volumeName": "d", "accessModes": ["ReadWriteOnce"]}),
]
PINNED = {"kindred/pin": "true"}


@pytest.mark.parametrize(
    ("items", "why"),
    [
        (SHARED, "shares the ReadWriteOnce claim"),
        (web(resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]), "a device claim"),
        (web() + follower("podAffinity", {POD_NAME: "web-0"}), "singles it out"),
        (web() + follower("podAffinity", {"app": "web"}, **PINNED), "affinity selects it"),
    ],
    ids=["shared claim", "device", "named replica", "needed by a pinned pod"],
)
def test_a_plan_moves_nothing_that_could_not_follow(plan, items, why):
    document = plan(items, "-ojson")
    assert why in reasons(document)["web-0"]
    assert "n1" in document["placement"]["default/web"]
    assert not document["unplaced"]


def test_a_pod_that_avoids_one_replica_is_not_planned_onto_its_node(plan):
    document = plan(web() + follower("podAntiAffinity", {POD_NAME: "web-1"}), "-ojson")
    assert reasons(document).keys() == {"db-0", "db-1", "other-0", "web-1"}
