"""The chart's rights to route, and every way out, with real Helm."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

from kindred.kube.client import ApiError, Client
from kindred.model.graph import Service
from kindred.routing.live.client import apply
from kindred.routing.live.guard import DOWN_SECONDS, Guard
from kindred.sandbox import objects
from kindred.sandbox.local_pods import KINDRED
from kindred.sandbox.processes import wait_for
from tests.chart.support import RELEASED, shell, token_of

HOOK, GUARD = "kindred/kindred-reset-routing", "kindred/kindred-routing-guard"
UPGRADE = "helm upgrade kindred charts/kindred -n kindred --reset-then-reuse-values"


def succeed(cluster, script):
    done = shell(cluster, script)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def routings(api):
    found = api.list("Service", "shop")
    return {s["metadata"]["name"]: s["spec"].get("trafficDistribution") for s in found}


def guards_objects(api):
    kinds = ("Deployment", "ServiceAccount", "ClusterRole", "ClusterRoleBinding")
    return [k for k in kinds if api.list(k, fields="metadata.name=kindred-routing-guard")]


def uninstall(cluster):
    """This plays the Job's controller and its kubelet."""
    api = cluster.api
    with ThreadPoolExecutor() as pool:
        helm = pool.submit(succeed, cluster, "helm uninstall kindred -n kindred --timeout 2m")
        (job,) = wait_for(lambda: api.list("Job", "kindred"), "the hook")
        pod = job["spec"]["template"]["spec"]
        token = token_of(api, f"kindred/{pod['serviceAccountName']}")
        own = "--kubeconfig", cluster.write_kubeconfig("hook", token=token)
        command = [*KINDRED, *pod["containers"][0]["args"], *own]
        subprocess.run([*command, "--dry-run"], check=True)
        assert len(guards_objects(api)) == 4
        for _ in range(2):  # The second finds the guard gone, as when that was faster.
            subprocess.run(command, check=True)
        now = job["metadata"]["creationTimestamp"]
        met = [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")]
        status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": met}
        api.patch("Job", HOOK, {"status": status}, subresource="status")
        helm.result()


def test_the_routing_goes_with_the_right_to_keep_it_safe(cluster):
    """No Kindred runs here. The controllers collect the guard's garbage."""
    api, run = cluster.api, partial(succeed, cluster)
    cluster.start_controller_manager()
    api.create(objects.namespace("shop"))
    uid = api.create(objects.service("shop/ours"))["metadata"]["uid"]
    api.create(objects.service("shop/theirs", spec={"trafficDistribution": "PreferClose"}))
    run(f"helm install kindred {RELEASED} -n kindred --create-namespace --set image.repository=a")

    for way_out in ("helm rollback kindred 1 -n kindred", f"{UPGRADE} --set manageRouting=off"):
        run(f"{UPGRADE} --set manageRouting=on")
        with closing(Client.connect(cluster.kubeconfig)) as client:
            assert not apply(client, {Service("shop/ours", (), uid=uid): "PreferSameNode"})
        account = cluster.write_kubeconfig("guard", token=token_of(api, GUARD))
        with closing(Client.connect(account)) as client:
            guard = Guard(client, "kindred", clock=lambda: 0)
            for _ in range(3):
                guard.step()
            assert routings(api)["ours"] == "PreferSameNode"
            run(way_out)
            assert len(guards_objects(api)) == 4
            wait_for(lambda g=guard: g.step() or not guards_objects(api), "the guard to finish")
        assert routings(api) == {"ours": None, "theirs": "PreferClose"}


def test_kindred_may_change_only_the_routing_and_leaving_takes_it_back(cluster):
    api, run, values = cluster.api, partial(succeed, cluster), partial(routings, cluster.api)
    api.create(objects.namespace("shop", labels={"kindred/routing": "enabled"}))
    run(f"echo '{json.dumps(objects.service('shop/ours'))}' | kubectl apply -f -")
    uid = api.get("Service", "shop/ours")["metadata"]["uid"]
    api.create(objects.service("shop/theirs", spec={"trafficDistribution": "PreferClose"}))
    install = (
        "helm install kindred charts/kindred -n kindred --create-namespace"
        " --set image.repository=kindred,manageRouting=on"
    )
    run(install)
    account = cluster.write_kubeconfig("routing", token=token_of(api, "kindred/kindred"))

    def refused(patch):
        command = f"kubectl --kubeconfig {account} -n shop patch service ours --dry-run=server"
        return "only a Service's" in shell(cluster, f"{command} -p '{patch}'").stderr

    wait_for(lambda: refused('{"spec": {"selector": {"app": "other"}}}'), "the policy")
    assert refused('{"spec": {"externalIPs": ["192.0.2.1"]}}')
    assert refused('{"spec": {"selector": null}}')
    assert refused('{"metadata": {"annotations": {"a": "b"}}}')
    guards = cluster.write_kubeconfig("guard", token=token_of(api, GUARD))
    path, kind = api.path("Service", "shop/ours"), "application/merge-patch+json"
    with closing(Client.connect(guards)) as client, pytest.raises(ApiError, match="only a Serv"):
        client.request("PATCH", path, {"spec": {"selector": None}}, content_type=kind)

    def route(*values):
        with closing(Client.connect(account)) as client:
            for value in values:
                assert not apply(client, {Service("shop/ours", (), uid=uid): value})

    route("PreferClose", "", "PreferSameNode")
    with closing(Client.connect(guards)) as client:
        now = 0
        guard = Guard(client, "kindred", clock=lambda: now)
        for ready, later, left in (
            (1, DOWN_SECONDS, "PreferSameNode"),
            (0, DOWN_SECONDS - 1, "PreferSameNode"),
            (0, 1, None),
        ):
            status = {"replicas": 2, "readyReplicas": ready}
            api.patch("Deployment", "kindred/kindred", {"status": status}, subresource="status")
            now += later
            guard.step()
            assert values() == {"ours": left, "theirs": "PreferClose"}
    route("PreferSameNode")
    assert "shop Service/ours" in run("charts/kindred/hand-back.sh")
    assert values()["ours"] == "PreferSameNode"
    said = run("charts/kindred/hand-back.sh --yes")
    assert values() == {"ours": None, "theirs": "PreferClose"}
    owners = api.get("Service", "shop/ours")["metadata"]["managedFields"]
    assert [one["manager"] for one in owners] == ["kubectl-client-side-apply"]
    assert "shop Service/theirs PreferClose" in said
    assert "safe to uninstall" not in said
    assert "kindred/routing" not in api.get("Namespace", "shop")["metadata"]["labels"]

    # Without the script.
    route("PreferSameNode")
    uninstall(cluster)
    assert values() == {"ours": None, "theirs": "PreferClose"}

    # Deleting the namespace next would stop the guard, so nothing may be left for it to do.
    assert guards_objects(api) == []
    for kind in ("ClusterRole", "ClusterRoleBinding"):
        assert not api.list(kind, labels="app.kubernetes.io/part-of=kindred")

    # With no hook, a guard that never ran stays for as long as there is a routing to take back.
    run(install)
    run("helm uninstall kindred -n kindred --no-hooks")
    with closing(Client.connect(cluster.kubeconfig)) as client:
        assert not apply(client, {Service("shop/ours", (), uid=uid): "PreferClose"})
        assert "shop Service/ours" in shell(cluster, "charts/kindred/clean-up.sh").stderr
        assert len(guards_objects(api)) == 4
        assert not apply(client, {Service("shop/ours", (), uid=uid): ""})
    run("charts/kindred/clean-up.sh")
    assert guards_objects(api) == []
    assert not api.list("ClusterRole", labels="app.kubernetes.io/part-of=kindred")
