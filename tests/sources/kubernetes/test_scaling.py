"""What the index knows of how far a workload may be scaled."""

import pytest

from kindred.model.workload import Autoscaler
from kindred.sandbox import objects
from tests.sources.kubernetes.support import loaded, remove


def autoscaler(name, target, most):
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": target}, "maxReplicas": most},
    }


def test_a_workload_follows_its_autoscalers_in_any_order():
    index = loaded(autoscaler("wide", "web", 9), *map(objects.deployment, ("web", "db")))

    def scalers():
        return [index.workloads[f"default/{name}"].autoscaler for name in ("web", "db")]

    wide = Autoscaler("wide", "default/web", 9)
    assert scalers() == [wide, None]
    index.load(autoscaler("narrow", "web", 2))
    assert scalers() == [Autoscaler("narrow", "default/web", 2), None]
    index.load(autoscaler("narrow", "db", 2))
    assert scalers() == [wide, Autoscaler("narrow", "default/db", 2)]
    remove(index, autoscaler("narrow", "db", 2))
    assert scalers() == [wide, None]


@pytest.mark.parametrize(
    ("volume", "replicas", "single"),
    [
        ({"persistentVolumeClaim": {"claimName": "data"}}, 2, True),
        ({"hostPath": {"path": "/data"}}, 2, True),
        ({"emptyDir": {}}, 1, True),
        ({"emptyDir": {}}, 2, False),
        ({"configMap": {"name": "settings"}}, 1, False),
    ],
)
def test_a_volume_may_hold_state(volume, replicas, single):
    web = objects.deployment("web", replicas=replicas, spec={"volumes": [{"name": "v", **volume}]})
    assert loaded(web).workloads["default/web"].single == "has the volume v" * single
