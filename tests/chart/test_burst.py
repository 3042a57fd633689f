"""The request rate in the chart's scheduler configuration, on a real kube-scheduler."""

import pytest
import yaml

from kindred.sandbox import objects
from kindred.sandbox.observe import await_placement
from tests.chart.support import render


@pytest.mark.long
def test_the_charts_scheduler_is_not_throttled_in_a_burst(cluster):
    config = yaml.safe_load(render()["ConfigMap/kindred"]["data"]["scheduler.yaml"])
    config["clientConnection"]["kubeconfig"] = str(cluster.kubeconfig)
    config["leaderElection"]["leaderElect"] = False
    del config["extenders"]
    (path := cluster.directory / "burst.yaml").write_text(yaml.safe_dump(config))
    cluster.api.create_all(objects.node(f"n{n}") for n in range(5))
    cluster.api.create_all(objects.pod(f"web-{n}", cpu="1m") for n in range(500))
    command = [cluster.program("kube-scheduler"), f"--config={path}", "--secure-port=0", "-v=3"]
    scheduler = cluster.start("kube-scheduler", command)
    await_placement(cluster.api, 500)
    assert "client-side throttling" not in scheduler.log()
    # Much faster than the fixture, which deletes one object at a time.
    scheduler.kill()
    for kind in ("Pod", "Event"):
        everything = cluster.api.collection(kind, "default")
        cluster.api.request("DELETE", everything, {"gracePeriodSeconds": 0})
