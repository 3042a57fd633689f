import httpx
import psutil
import pytest

from kindred.model.errors import KindredError
from kindred.sandbox import objects
from kindred.sandbox.client import ApiError
from kindred.sandbox.processes import wait_for


def test_a_deployment_runs_and_its_deletion_waits_for_the_kubelet(cluster):
    api = cluster.api
    cluster.start_controller_manager()
    cluster.start_scheduler()
    kubelet = cluster.start_kubelet()
    web = objects.deployment("shop/web", replicas=2, scheduler="default-scheduler")
    api.create_all([web, objects.node("a"), objects.namespace("shop")])
    wait_for(lambda: api.get("Deployment", "shop/web")["status"].get("readyReplicas") == 2, "web")

    kubelet.pause()
    api.delete("Deployment", "shop/web")
    wait_for(
        lambda: sum("deletionTimestamp" in pod["metadata"] for pod in api.list("Pod")) == 2,
        "both pods to be terminating",
    )
    kubelet.resume()
    wait_for(lambda: not api.list("Pod"), "the pods to go")


def test_a_service_gets_an_endpoint_with_hints_for_each_pod(cluster):
    api = cluster.api
    cluster.start_controller_manager()
    cluster.start_kubelet()
    api.create_all(objects.node(name, zone=f"zone-{name}") for name in "ab")
    api.create(objects.service("web", spec={"trafficDistribution": "PreferSameNode"}))
    api.create_all(objects.pod(n, labels={"app": "web"}, spec={"nodeName": n}) for n in "ab")

    def hints():
        endpoints = (e for each in api.list("EndpointSlice") for e in each["endpoints"] or ())
        return {e["addresses"][0]: e["hints"] for e in endpoints if e["conditions"]["ready"]}

    wait_for(lambda: len(hints()) == 2, "both endpoints")
    assert hints()[api.get("Pod", "b")["status"]["podIP"]] == {
        "forZones": [{"name": "zone-b"}],
        "forNodes": [{"name": "b"}],
    }


def test_objects_survive_a_restart_of_the_api_server(cluster):
    cluster.api.apply(objects.service("web"))
    cluster.api.apply(objects.service("web", app="other"))
    cluster.api_server.kill()
    with pytest.raises(httpx.TransportError):
        cluster.api.list("Node")
    cluster.start_api_server()
    assert cluster.api.get("Service", "web")["spec"]["selector"] == {"app": "other"}


def test_etcd_has_no_port_and_only_its_owner_can_reach_its_sockets(cluster):
    (etcd,) = (psutil.Process(one.pid) for one in cluster.processes if one.name == "etcd")
    assert etcd.net_connections("inet") == []
    assert len([file for file in cluster.directory.iterdir() if file.is_socket()]) == 2
    assert cluster.directory.stat().st_mode & 0o077 == 0


def test_reset_removes_all_that_a_test_made(cluster):
    api = cluster.api
    held = objects.pod("shop/held", spec={"nodeName": "a"})
    held["metadata"]["finalizers"] = ["example.com/hold"]
    made = [objects.namespace("shop"), objects.node("a"), objects.service("shop/web"), held]
    api.create_all(made)
    kubelet = cluster.start_kubelet()

    cluster.reset()

    assert not kubelet.running
    assert api.list("Pod") == api.list("Node") == api.list("Service", "shop") == []
    assert api.get("ClusterRole", "system:kube-scheduler")
    with pytest.raises(ApiError) as missing:
        api.get("Namespace", "shop")
    assert missing.value.status == 404
    api.create_all(made)


def test_a_program_that_fails_to_start_is_reported_with_its_log(cluster):
    with pytest.raises(KindredError, match=r"(?s)kube-scheduler exited.*percentageOfNodesToScore"):
        cluster.start_scheduler({"percentageOfNodesToScore": 200})
