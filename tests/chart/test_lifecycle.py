"""The manual's way in and out, with real Helm, on each supported Kubernetes."""

import subprocess

import httpx
import pytest
import redis

from kindred.sandbox import objects
from kindred.sandbox.client import ApiError, key_of
from kindred.sandbox.local_pods import KINDRED
from kindred.sandbox.observe import placement_of
from kindred.sandbox.processes import wait_for
from tests.chart.support import ACCOUNT, LINUX, RELEASED, check_exceptions, open_site, token_of
from tests.manual import example

POLICY_API = {"1.33": "v1alpha1", "1.34": "v1beta1"}
# On this one the first chart is the released one. Its pods run today's code.
FROM_THE_RELEASE = "1.33"
NODES = ["n1", "n2", "n3", "n4"]


@pytest.fixture(params=[pytest.param("1.33", marks=pytest.mark.long), "1.34"])
def site(request, tmp_path):
    flags = [
        "--feature-gates=MutatingAdmissionPolicy=true",
        f"--runtime-config=admissionregistration.k8s.io/{POLICY_API[request.param]}=true",
    ]
    with open_site(tmp_path, kubernetes_version=request.param, api_flags=flags) as found:
        restricted = {f"pod-security.kubernetes.io/{m}": "restricted" for m in ("enforce", "warn")}
        opted = {"kindred/schedule": "enabled", "kindred/rebalance": "enabled"}
        found.api.create_all(
            [
                objects.namespace("kindred", labels=restricted | opted),
                objects.namespace("shop", labels=opted),
                *(objects.node(name, labels=LINUX) for name in NODES),
            ]
        )
        yield found


@pytest.mark.timeout(600)
def test_install_upgrade_and_leave(site):
    # One test, since each step needs the cluster as the last one left it.
    install(site)
    read_the_status_port(site)
    upgrade(site)
    opt_a_namespace_in(site)
    start_a_group(site)
    rebalance(site)
    check_from_inside(site)
    lose_kindred_but_not_its_scheduler(site)
    audit(site)
    leave(site)


def install(site):
    command = example("install", "helm install")
    if site.cluster.kubernetes_version == FROM_THE_RELEASE:
        command = (
            f"{command.replace('charts/kindred', str(RELEASED)).strip()} --set redis.bundled=true"
        )
    site.run(command)
    assert len(site.local.containers("kindred")) == 2
    scheduler = site.api.get("Deployment", "kindred/kindred")["spec"]["template"]["spec"]
    assert f":v{site.cluster.kubernetes_version}." in scheduler["containers"][0]["image"]
    may = f"kubectl auth can-i create pods --subresource eviction -n shop --as {ACCOUNT}"
    assert site.run(may, status=1).strip() == "no"

    site.api.create(objects.deployment("shop/cart", replicas=2))
    site.api.create(objects.deployment("shop/web", replicas=2, scheduler="default-scheduler"))
    site.running("cart", 2)
    site.running("web", 2)
    site.run(example("adoption", "kubectl -n shop patch"))
    for pod in site.running("web", 2):
        assert len(wait_for(lambda pod=pod: site.placed_by_kindred(pod), "an Event")) == 1
    web, cart = (placement_of(site.running(app, 2))[f"shop/{app}"] for app in ("web", "cart"))
    assert web == cart
    assert len(web) == 2


def read_the_status_port(site):
    url = "http://127.0.0.1:{}/debug/plan".format(
        site.local.containers("kindred")[0].port("status")
    )

    def status(token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.get(url, headers=headers, trust_env=False, timeout=30).status_code

    script = example("access", "kindred-viewer").rpartition("curl")[0]
    token = site.run(script + 'echo "$token"').split()[-1]
    assert status(token) == 200
    # The API server would accept these two, so they have no business on a plain port.
    assert status(token_of(site.api, "shop/reader")) == 401
    assert status(token_of(site.api, "shop/reader", "kindred", "https://sandbox.invalid")) == 401
    assert status(token_of(site.api, "shop/reader", "elsewhere")) == 401
    assert status(token_of(site.api, "kindred/kindred", "kindred")) == 403


def upgrade(site):
    command = example("install", "helm upgrade kindred").strip()
    before = site.local.containers("kindred")
    site.run(
        f"{command} --set rebalance=on,settings.rebalance-interval=1,redis.bundled=true"
        " --set admissionPolicy=true,priorityClasses=true,allow.groups=true,allow.surge=true"
    )
    site.run("kubectl -n kindred rollout status deployment/kindred")
    wait_for(lambda: not any(old.process.running for old in before), "the old pods to end")
    assert [old.process.terminate() for old in before] == [0, 0]
    assert [len(site.local.containers(name)) for name in ("kindred", "redis")] == [2, 1]
    # The released chart lacks the rights that today's code asks for.
    from_release = site.cluster.kubernetes_version == FROM_THE_RELEASE
    site.audited_from = len(site.requests()) if from_release else 0

    # The same values again change nothing, not even the password that Kindred made up.
    def state():
        kept = [
            *site.api.list("Deployment", "kindred"),
            site.api.get("Secret", "kindred/kindred-redis"),
        ]
        return [(item["metadata"].get("generation"), item.get("data")) for item in kept]

    earlier = state()
    site.run(command)
    assert state() == earlier


def opt_a_namespace_in(site):
    check_exceptions(site)
    site.api.create(objects.deployment("shop/admitted", scheduler="default-scheduler"))
    (pod,) = site.running("admitted", 1)
    wait_for(lambda: site.placed_by_kindred(pod), "the upgraded Kindred to place a pod")


def start_a_group(site):
    labels = {"kindred/group": "pair", "kindred/group-size": "2"}
    gate = {"schedulingGates": [{"name": "kindred/group"}]}
    site.api.create(objects.deployment("shop/pair", replicas=2, labels=labels, spec=gate))
    site.running("pair", 2)


def rebalance(site):
    """Workloads start apart, and only then turn out to talk. `solo` has to surge."""
    starts = {"api": NODES[:2], "db": NODES[2:], "solo": NODES[:1], "anchor": NODES[3:]}
    for app, nodes in starts.items():
        site.run(f"kubectl cordon {' '.join(set(NODES) - set(nodes))}")
        site.api.create(objects.deployment(f"shop/{app}", replicas=len(nodes)))
        assert set(placement_of(site.running(app, len(nodes)))[f"shop/{app}"]) == set(nodes)
        site.run(f"kubectl uncordon {' '.join(NODES)}")
    site.run("kubectl -n shop annotate deployment api kindred/depends-on=db=9")
    site.run("kubectl -n shop annotate deploy solo kindred/depends-on=anchor=9 kindred/surge=true")

    def together(*apps):
        one, other = (placement_of(site.pods(app)).get(f"shop/{app}", {}) for app in apps)
        return one.keys() & other.keys()

    wait_for(lambda: together("api", "db") and together("solo", "anchor"), "moves", timeout=90)


def check_from_inside(site):
    (store,), (kindred, _) = map(site.local.containers, ("redis", "kindred"))
    port, password = store.port("redis"), store.env["PASSWORD"]
    with redis.Redis("127.0.0.1", port, password=password) as client:
        wait_for(lambda: client.keys("kindred:*:plan"), "the plan to be shared")
    assert password not in kindred.process.log() + store.process.log()
    done = subprocess.run([*KINDRED, "doctor"], env=kindred.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def audit(site):
    def denied():
        return site.denied(site.audited_from)

    assert any(r["requestURI"].endswith("/eviction") for r in site.requests())
    # The one request that must be denied, which also shows that a denial would be seen.
    account = site.cluster.write_kubeconfig("own", token=token_of(site.api, "kindred/kindred"))
    site.run(f"kubectl --kubeconfig {account} get --raw /api/v1/secrets", status=1)
    assert wait_for(denied, "the audit log") == ["/api/v1/secrets"]
    run = f"kubectl --kubeconfig {account} -n shop run intruder --image=none"
    assert "only as a dry run" in site.run(run, status=1)


def lose_kindred_but_not_its_scheduler(site):
    for container in site.local.containers("kindred"):
        assert container.process.terminate() == 0
    site.api.create(objects.deployment("shop/late"))
    (pod,) = site.running("late", 1)
    assert not site.placed_by_kindred(pod)


def leave(site):
    api = site.api
    stateful = objects.deployment("shop/ledger", replicas=2) | {"kind": "StatefulSet"}
    stateful["spec"]["updateStrategy"] = {"rollingUpdate": {"partition": 1}}
    daemon = objects.deployment("shop/agent") | {"kind": "DaemonSet"}
    del daemon["spec"]["replicas"]
    once = objects.deployment("shop/once", spec={"restartPolicy": "Never"})["spec"]["template"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": once}}
    nightly = {"schedule": "0 0 * * *", "jobTemplate": {"spec": job["spec"]}}
    named = {"metadata": {"namespace": "shop", "name": "once"}}
    api.create_all(
        [stateful, daemon, job | named, job | named | {"kind": "CronJob", "spec": nightly}]
    )
    api.create(objects.pod("shop/too-big", cpu="100"))
    counts = {"ledger": 2, "agent": len(NODES), "once": 1}
    for app, count in counts.items():
        site.running(app, count)

    assert "shop StatefulSet/ledger" in site.run("charts/kindred/hand-back.sh")
    assert (
        api.get("Deployment", "shop/web")["spec"]["template"]["spec"]["schedulerName"] == "kindred"
    )
    way_out = example("guide", "helm uninstall")
    left = site.run(way_out, status=1).partition("what to do:\n")[2].splitlines()
    assert [line.partition("-")[0] for line in left] == [
        "shop Job/once",
        "shop Pod/too",
        "shop ControllerRevision/ledger",
    ]
    api.get("Deployment", "kindred/kindred")

    api.delete("Pod", "shop/too-big")
    api.delete("Job", "shop/once")
    api.patch(
        "StatefulSet",
        "shop/ledger",
        {"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}},
    )
    site.run(way_out)
    assert "kindred/" not in str([pod["metadata"].get("annotations") for pod in site.pods()])
    assert not api.list("Lease", "kindred")
    for kind in ("ClusterRole", "ClusterRoleBinding", "PriorityClass", "MutatingAdmissionPolicy"):
        kept = {key_of(item) for item in api.list(kind, labels="app.kubernetes.io/part-of=kindred")}
        assert kept <= {"kindred-critical", "kindred-high", "kindred-batch"}
    with pytest.raises(ApiError, match="not found"):
        api.get("Deployment", "kindred/kindred")

    # Every pod is made anew, with only the default scheduler left to place it.
    api.request("DELETE", api.collection("Pod", "shop"), {"gracePeriodSeconds": 0})
    counts |= {"web": 2, "cart": 2, "api": 2, "db": 2, "admitted": 1, "late": 1, "pair": 2}
    counts |= {"solo": 1, "anchor": 1}
    del counts["once"]
    for app, count in counts.items():
        site.running(app, count)
    assert {pod["status"]["phase"] for pod in api.list("Pod", "shop")} == {"Running"}
    cron = api.get("CronJob", "shop/once")["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    assert cron["schedulerName"] == "default-scheduler"
