"""docs/guide.md, command by command, on an application that never mentions Kindred."""

import json
import re
from contextlib import closing

import httpx
import pytest

from kindred.kube.client import Client
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.report.kept_routing import as_kept
from kindred.sandbox import objects
from kindred.sandbox.client import key_of
from kindred.sandbox.demo import Stage
from kindred.sandbox.practice import plain_shop
from kindred.sandbox.processes import wait_for
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.watch import read_cluster
from tests.chart.support import open_site
from tests.manual import example

PODS = 36
FIVE_POINTS = 0.05


@pytest.fixture
def site(tmp_path):
    # In place of the guide's two minutes of waiting.
    with open_site(tmp_path, env={"KINDRED_ROUTING_QUIET_TIME": "1"}) as found:
        yield found


def follow(site, holding):
    return site.run(example("guide", holding))


@pytest.mark.long
@pytest.mark.timeout(600)
def test_from_the_first_look_to_a_proved_saving_and_out_again(site):
    shop = plain_shop()
    assert "kindred" not in json.dumps(shop).lower()
    for item in shop:
        site.api.create(item)
    originals = site.running("", PODS)

    follow(site, "helm install")
    assert "storefront" in follow(site, "kindred graph")
    follow(site, "> before.json")
    follow(site, "kubectl label")
    assert uids(site.pods()) == uids(originals)
    wait_for(lambda: has_a_target(site), "the standing target", interval=1)
    follow(site, "rollout restart")
    await_release(site)
    assert follow(site, "SCHEDULER:").split()[4::3] == ["kindred"] * PODS
    adopted = delivered(site)
    assert "PreferSameNode" in follow(site, "ROUTING:")
    before, after = map(float, re.findall(r"(?m)^[\d.]+$", follow(site, "> after.json")))
    assert before == pytest.approx(0.33, abs=0.04)
    assert after == pytest.approx(0.9, abs=0.05)
    assert after == pytest.approx(adopted.zone, abs=0.01)
    assert "kindred" not in str([one["spec"] for one in site.api.list("Deployment", "shop")])

    named = release_with_the_name(site)
    fresh = {}
    for scheduler in ("kindred", "default-scheduler"):
        assert deploy_afresh(site, scheduler) == {"kindred"}
        fresh[scheduler] = delivered(site)
    fresh_named, fresh_labelled = fresh.values()
    print(f"{before=} {adopted[:2]=} {named[:2]=} {fresh_named[:2]=} {fresh_labelled[:2]=}")

    verbs = {(one["verb"], one.get("objectRef", {}).get("resource")) for one in site.requests()}
    assert verbs >= {
        ("patch", kind) for kind in ("pods", "services", "mutatingwebhookconfigurations")
    }
    assert site.denied() == []
    leave(site)

    for by_label, by_name in ((adopted, named), (fresh_labelled, fresh_named)):
        assert by_label.zone >= by_name.zone - FIVE_POINTS
        assert by_label.node >= by_name.node - FIVE_POINTS
    assert adopted.zone >= fresh_named.zone - FIVE_POINTS


def has_a_target(site):
    """It takes a few seconds, which is less than a reader does."""
    ports = [one.port("status") for one in site.local.containers("kindred")]
    pages = [httpx.get(f"http://127.0.0.1:{p}/metrics", trust_env=False, timeout=30) for p in ports]
    return all(re.search(r"(?m)^kindred_replicas_off_target [1-9]", page.text) for page in pages)


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def delivered(site):
    """Once the EndpointSlices' hints give all that the placement allows."""

    def settled():
        index = Cluster()
        with closing(Client.connect(site.cluster.kubeconfig)) as client:
            read_cluster(client, index)
        snapshot = index.snapshot()
        stage = Stage(snapshot, Ledger(snapshot, Policy()).placement())
        kept = as_kept(snapshot, Policy(manage_routing=True), stage.placement)
        now, best = stage.delivered(), stage._replace(snapshot=kept).delivered(at_best=True)
        return now.node + now.zone >= best.node + best.zone - 1e-9 and now

    return wait_for(settled, "the routing", interval=1)


def await_release(site):
    site.running("", PODS)
    wait_for(lambda: len(site.api.list("Pod", "shop")) == PODS, "the old pods to go")


def release_with_the_name(site):
    """The same start and the same release, but its templates name Kindred and no label does."""
    site.run("kubectl label namespace shop kindred/schedule-")
    wait_for(lambda: site.scheduler_of("shop/a") != "kindred", "the label's removal")
    assert deploy_afresh(site, "default-scheduler") == {"default-scheduler"}
    change = {"spec": {"template": {"spec": {"schedulerName": "kindred"}}}}
    for deployment in site.api.list("Deployment", "shop"):
        site.api.patch("Deployment", key_of(deployment), change)
    site.run("kubectl -n shop rollout status deployment")
    await_release(site)
    assert {pod["spec"]["schedulerName"] for pod in site.pods()} == {"kindred"}
    found = delivered(site)
    site.run("kubectl label namespace shop kindred/schedule=enabled")
    wait_for(lambda: site.scheduler_of("shop/a") == "kindred", "the label")
    return found


def deploy_afresh(site, scheduler):
    """Returns the schedulers that the pods got."""
    site.run("kubectl -n shop delete deployments,services --all")
    wait_for(lambda: not site.api.list("Pod", "shop"), "an empty namespace", interval=0.2)
    items = [item for item in plain_shop() if item["kind"] in ("Deployment", "Service")]
    for item in items:
        if item["kind"] == "Deployment":
            item["spec"]["template"]["spec"]["schedulerName"] = scheduler
    site.api.create_all(items)
    return {pod["spec"]["schedulerName"] for pod in site.running("", PODS)}


def leave(site):
    api = site.api

    def traces():
        found = [item for kind in ("Pod", "Service") for item in api.list(kind, "shop")]
        text = json.dumps([item["metadata"] for item in [*found, api.get("Namespace", "shop")]])
        return set(re.findall(r"kindred[-/a-z]*|pod-deletion-cost|trafficDistribution", text))

    expected = {"kindred/deletion-cost", "kindred-routing", "kindred/schedule"}
    wait_for(lambda: traces() >= expected, "something to leave behind", interval=0.5)
    running = uids(site.pods())
    # It waits for a node that comes only when Kindred has gone.
    late = {"scheduler": "default-scheduler", "spec": {"nodeSelector": {"pool": "late"}}}
    api.create(objects.deployment("shop/late", **late))
    assert wait_for(lambda: site.pods("late"), "a pod")[0]["spec"]["schedulerName"] == "kindred"

    assert "still installed" in site.run("charts/kindred/clean-up.sh", status=1)
    follow(site, "helm uninstall")
    assert not any(one.running for one in site.cluster.processes if one.name == "kindred")
    api.create(objects.node("late", labels={"pool": "late"}))
    assert uids(site.running("", PODS + 1)) > running
    assert traces() == set()
    assert not any("trafficDistribution" in one["spec"] for one in api.list("Service"))
    kinds = "MutatingWebhookConfiguration ValidatingAdmissionPolicy ClusterRole ClusterRoleBinding"
    kinds += " ValidatingAdmissionPolicyBinding PriorityClass Lease Secret ServiceAccount DaemonSet"
    left = [item["metadata"]["name"] for kind in kinds.split() for item in api.list(kind)]
    assert [name for name in left if "kindred" in name] == []

    site.run("kubectl -n shop scale deployment storefront --replicas 7")
    site.running("storefront", 7)
