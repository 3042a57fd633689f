"""Each finding, and where it can be its fix, against a real API server."""

import json
import socket
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from kindred.cli.main import main
from kindred.cli.scheduler_config import configuration
from kindred.doctor.checks import run_checks
from kindred.doctor.setup import Setup
from kindred.kube.client import Client
from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from testing.exporters.series import node_series
from testing.exporters.servers import Exporter, Server, start_prometheus
from testing.redis_server import RedisServer
from tests.chart.support import render, shell, token_of
from tests.cli.support import running

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture
def nowhere():
    """An address that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def run(cluster, nowhere, monkeypatch, capsys):
    def run(*flags):
        where = ["--kubeconfig", str(cluster.kubeconfig), "--listen", nowhere]
        monkeypatch.setattr(sys, "argv", ["kindred", "doctor", *where, *map(str, flags)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def doctor(run):
    def doctor(check, *flags):
        """The check's status and findings."""
        code, out, _ = run("-o", "json", *flags)
        report = json.loads(out)
        problems = any(one["level"] == "problem" for one in report["findings"])
        assert (code, report["ok"]) == (int(problems), not problems)
        assert all(one["fix"] for one in report["findings"])
        (status,) = (one["status"] for one in report["checks"] if one["check"] == check)
        return status, [one for one in report["findings"] if one["check"] == check]

    return doctor


def account(cluster, key):
    space, name = key.split("/")
    metadata = {"namespace": space, "name": name}
    cluster.api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    return "--kubeconfig", cluster.write_kubeconfig(name, token=token_of(cluster.api, key))


def follow(cluster, finding):
    done = shell(cluster, finding["fix"].splitlines()[-1])
    assert done.returncode == 0, done.stderr


def placed(app, *nodes, **fields):
    return [
        objects.pod(f"{app}-{i}", labels={"app": app}, spec={"nodeName": node}, **fields)
        for i, node in enumerate(nodes)
    ]


def calls(text):
    return {"annotations": {"kindred/depends-on": text}}


def test_a_sound_cluster_has_no_finding_and_is_left_as_it_was(cluster, run, doctor):
    items = [objects.node("a"), *placed("web", "a", **calls("db")), *placed("db", "a")]
    cluster.api.create_all(items)
    kindred = cluster.start_kindred()
    listen = "--listen", kindred.url.removeprefix("http://")

    def everything():
        return [cluster.api.list(kind) for kind in ("Node", "Pod", "Service", "Deployment")]

    before = everything()
    code, out, _ = run(*listen)
    assert (code, out.splitlines()[-1]) == (0, "0 problems, 0 warnings.")
    assert everything() == before

    cluster.api_server.kill()
    try:
        wait_for(lambda: doctor("service", *listen)[0] == "problem", "the watch to be missed")
        assert "No answer from the API server" in doctor("cluster", *listen)[1][0]["message"]
        assert doctor("labels", *listen) == ("skipped", [])
    finally:
        cluster.start_api_server()


def test_a_kindred_that_is_absent_unready_or_faulty(doctor):
    status, (finding,) = doctor("service")
    assert (status, "kubectl -n NAMESPACE exec" in finding["fix"]) == ("warning", True)
    replies = {
        "/readyz": (503, b"the watch has not synced\n"),
        "/metrics": (200, b'kindred_errors_total{part="planner"} 2\n'),
    }
    with Server(lambda request: replies[request.path]) as server:
        _, (unready, faulty) = doctor("service", "--status-listen", server.address)
    assert unready["message"] == "Kindred is not ready: the watch has not synced."
    assert faulty["message"] == "Kindred survived faults in planner."
    with Server(lambda _: (200, b"<html>another program")) as server:
        assert "No Kindred" in doctor("service", "--listen", server.address)[1][0]["message"]


def test_missing_rights_come_with_the_rules_that_grant_them(cluster, doctor):
    flags = *account(cluster, "default/bare"), "--rebalance", "on", "--lease", "default/lease"
    (unordered,) = (f for f in doctor("rights", *flags)[1] if "scale-down" in f["message"])
    assert "may not patch pods" in unordered["message"]
    assert "deletionOrder=on" in unordered["fix"]
    flags = *flags, "--deletion-order", "off"
    status, findings = doctor("rights", *flags)
    assert status == "problem"
    assert findings[-1]["message"].endswith(
        "list poddisruptionbudgets; create pods/eviction, pods."
    )
    assert "system:serviceaccount:default:bare" in findings[0]["message"]
    assert doctor("labels", *flags) == ("skipped", [])

    rules = [rule for one in findings for rule in yaml.safe_load(one["fix"].partition("\n")[2])]
    common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "bare"}}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "bare"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "bare"}],
    }
    cluster.api.create({**common, "kind": "ClusterRole", "rules": rules})
    cluster.api.create({**common, "kind": "ClusterRoleBinding", **binding})
    wait_for(lambda: doctor("rights", *flags)[0] == "ok", "the rights to apply")

    cluster.api.create(objects.pod("member", labels={"kindred/group": "job"}))
    _, (finding,) = doctor("rights", *flags)
    assert "may not patch pods" in finding["message"]
    assert "allow.groups=true" in finding["fix"]


def test_the_chart_grants_every_right_that_is_asked_for(cluster, doctor, nowhere):
    cluster.api.create(objects.namespace("kindred"))
    chart = render({"rebalance": "on", "allow": {"groups": True}}).values()
    cluster.api.create_all(item for item in chart if "Role" in item["kind"])
    cluster.api.create(objects.pod("member", labels={"kindred/group": "job"}))
    flags = [*account(cluster, "kindred/kindred"), "--rebalance=on", "--debug-access=kubernetes"]
    flags += ["--lease=kindred/kindred-scheduler", f"--redis-url=redis://{nowhere}"]
    wait_for(lambda: doctor("rights", *flags)[0] == "ok", "the rights to apply", timeout=20)


def test_refused_credentials(cluster, doctor):
    stranger = cluster.write_kubeconfig("stranger", token="expired")
    status, (finding,) = doctor("cluster", "--kubeconfig", stranger)
    assert (status, finding["fix"].startswith("Renew the credentials")) == ("problem", True)


def test_a_lease_that_is_missing_or_has_run_out(cluster, doctor):
    def renewed(seconds_ago):
        at = f"{datetime.now(UTC) - timedelta(seconds=seconds_ago):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec = {"holderIdentity": "pod_1", "leaseDurationSeconds": 120, "renewTime": at}
        kind = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        cluster.api.apply({**kind, "metadata": {"namespace": "default", "name": "l"}, "spec": spec})
        return doctor("scheduler", "--lease", "default/l")[0]

    assert doctor("scheduler", "--lease", "default/l")[0] == "problem"
    assert (renewed(300), renewed(0)) == ("problem", "ok")


def test_pending_pods_are_told_apart_by_cause(cluster, nowhere):
    def found(later):
        with closing(Client.connect(cluster.kubeconfig)) as client:
            outcome = run_checks(Setup(client), clock=lambda: time.time() + later)["pending"]
        return [f"{one.level}: {one.message}" for one in outcome.findings]

    pods = [objects.pod("big", cpu="99"), objects.pod("typo", scheduler="kindred-scheduler")]
    cluster.api.create_all([objects.node("a"), *pods, objects.pod("theirs", scheduler="volcano")])
    assert found(later=-60) == []
    typo = "problem: No scheduler called kindred-scheduler has placed or refused default/typo."
    assert found(60) == [
        "problem: No scheduler called kindred has placed or refused default/big.",
        typo,
    ]

    cluster.start_scheduler(configuration(f"http://{nowhere}"))
    wait_for(lambda: found(60)[0] == typo, "the scheduler's verdict")
    assert "default/big has 1 pod that the scheduler cannot place" in found(60)[1]
    assert "Insufficient cpu" in found(60)[1]

    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
    cluster.api.create(objects.pod("held", spec={"schedulingGates": [{"name": "a.io/wait"}]}))
    cluster.api.create({**quota, "spec": {"hard": {"pods": "5"}}})
    cluster.api.create(objects.deployment("many", replicas=9))
    gated, over = found(60)[2:]
    assert over.startswith("warning: default/many has 8 pods that cannot be created: ResourceQuota")
    assert gated.endswith("1 pod held before scheduling: gated by a.io/wait")


def test_mistakes_in_labels_and_in_the_traffic_file(cluster, doctor, run, tmp_path):
    assert "knows of no traffic" in doctor("labels")[1][0]["message"]
    cluster.api.create(objects.deployment("payment"))
    (traffic := tmp_path / "calls.csv").write_text("source,target,weight\npayment,stripe,3\n")
    status, (finding,) = doctor("labels", "--traffic", traffic)
    assert (status, "line 2" in finding["message"]) == ("warning", True)

    hostile = "[bold]\x1b[2J"
    cluster.api.create(objects.deployment("web", **calls(f"paymnet, payment=lots, {hostile}")))
    cluster.api.create(objects.deployment("batch", labels={"kindred/class": "gpu"}))
    member = {"labels": {"kindred/group": "job"}, "annotations": {"kindred/group-size": "x"}}
    cluster.api.create(objects.pod("member", **member))
    status, findings = doctor("labels")
    assert (status, len(findings)) == ("problem", 5)
    code, out, _ = run()
    for words in ("did you mean 'payment'?", "weight 'lots'", "'gpu'", "group-size", "[bold]"):
        assert words in out
    assert (code, "\x1b" in out, out.count("Fix: ")) == (1, False, 6)


def test_labelled_pods_of_another_scheduler(cluster, doctor):
    theirs = {"scheduler": "default-scheduler"}
    cluster.api.create(objects.deployment("db", **theirs))
    assert doctor("opt-in")[1][0]["message"] == "No workload uses Kindred yet."

    agent = objects.deployment("agent", **theirs, **calls("db")) | {"kind": "DaemonSet"}
    del agent["spec"]["replicas"]
    # As under the admission policy: the template names no scheduler, but the pods do.
    admitted = [objects.deployment("api", **theirs, **calls("db")), *placed("api", "a")]
    cluster.api.create_all([agent, *admitted, objects.deployment("web", **theirs, **calls("db"))])
    status, (finding,) = doctor("opt-in")
    assert (status, finding["message"].startswith("default/web has")) == ("problem", True)
    follow(cluster, finding)
    assert doctor("opt-in") == ("ok", [])


def test_routing_that_throws_the_gain_away(cluster, doctor):
    items = [objects.node(name, zone=name) for name in "abc"]
    items += placed("web", "a", "b", **calls("cart, db, skewed"))
    items += [*placed("cart", "a", "b"), *placed("db", "a", "b"), *placed("skewed", *"abcc")]
    items += map(objects.service, ("cart", "skewed"))
    cluster.api.create_all([*items, objects.service("db", spec={"clusterIP": "None"})])
    status, (cart, db, skewed) = doctor("routing")
    assert status == "warning"
    assert "headless" in db["message"]
    assert "2.00 times its share" in skewed["message"]
    assert "kubectl" not in db["fix"] + skewed["fix"]
    assert "--max-endpoint-load 2," in skewed["fix"]
    assert "kindred/routing=enabled" in cart["fix"]
    follow(cluster, cart)
    assert doctor("routing")[1] == [db, skewed]


def test_a_few_more_pods_that_would_pay(cluster, doctor, tmp_path):
    items = [objects.node(name, zone=name) for name in "abc"]
    items += [objects.namespace("shop"), objects.service("shop/db")]
    for name, homes in (("web", "abc"), ("db", "a")):
        items.append(objects.deployment(f"shop/{name}", replicas=len(homes)))
        items += [running(name, home, n) for n, home in enumerate(homes)]
    for item in items:
        cluster.api.create(item)
    (rates := tmp_path / "calls.csv").write_text("source,target,bytes_per_second\nweb,db,2e7\n")
    flags = "--traffic", rates, "--cloud", "aws"
    status, (finding,) = doctor("replicas", *flags)
    assert (status, "2 more pods would save $696" in finding["message"]) == ("warning", True)
    assert "shop/db: 3 replicas instead of 1" in finding["fix"]
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "db"}
    scaler = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    scaler["metadata"] = {"name": "db", "namespace": "shop"}
    cluster.api.create(scaler | {"spec": {"scaleTargetRef": target, "maxReplicas": 1}})
    assert doctor("replicas", *flags) == ("ok", [])


def test_prometheus_and_nodes_without_metrics(cluster, doctor, nowhere):
    cluster.api.create_all(map(objects.node, "ab"))
    flags = "--prometheus-url", f"http://{nowhere}"
    status, (finding,) = doctor("prometheus", *flags)
    assert (status, "connection refused" in finding["message"]) == ("problem", True)
    assert doctor("node-metrics", *flags) == ("skipped", [])
    with Server(lambda _: (401, b"")) as locked:
        _, (finding,) = doctor("prometheus", "--prometheus-url", locked.url)
    assert "--prometheus-token-file" in finding["fix"]

    with Exporter() as exporter:
        flags = "--prometheus-url", start_prometheus(cluster, exporter.address).url
        assert doctor("prometheus", *flags) == ("ok", [])
        assert doctor("node-metrics", *flags)[0] == "problem"
        exporter.show(node_series({"node": "a"}))
        wait_for(lambda: doctor("node-metrics", *flags)[0] == "warning", "a to be measured")
        assert doctor("node-metrics", *flags)[1][0]["message"].startswith(
            "No load is measured on b,"
        )
        cluster.api.delete("Node", "b")
        assert doctor("node-metrics", *flags) == ("ok", [])


def test_an_exporter_that_cannot_be_scraped(cluster, doctor, nowhere):
    node = objects.node("a")
    node["status"]["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
    cluster.api.create(node)
    status, (finding,) = doctor("node-metrics", "--node-exporter-port", nowhere.split(":")[1])
    assert (status, "connection refused" in finding["message"]) == ("problem", True)
    assert "--node-exporter-port" in finding["fix"]


def test_redis_is_only_read_and_its_password_is_never_shown(doctor, run, nowhere):
    status, (finding,) = doctor("redis", "--redis-url", f"redis://{nowhere}")
    assert (status, finding["fix"].startswith("Correct --redis-url")) == ("problem", True)
    with RedisServer(password="right-secret") as redis:
        assert doctor("redis", "--redis-url", redis.url) == ("ok", [])
        assert redis.admin.dbsize() == 0
        code, out, error = run("--redis-url", redis.url_for("", "wrong-secret"))
        assert (code, "--redis-password" in out, "secret" in out + error) == (1, True, False)
        redis.admin.execute_command("ACL", "SETUSER", "weak", "on", ">x", "~*", "+get")
        _, (finding,) = doctor("redis", "--redis-url", redis.url_for("weak", "x"))
        assert "+eval" in finding["fix"]


def test_settings_are_read_and_refused_as_by_serve(cluster, doctor, run, tmp_path, monkeypatch):
    cluster.api.create(objects.deployment("web", scheduler="mine"))
    (config := tmp_path / "kindred.yaml").write_text("scheduler-name: mine\n")
    assert doctor("opt-in")[0] == "warning"
    monkeypatch.setenv("KINDRED_CONFIG", str(config))
    assert doctor("opt-in")[0] == "ok"
    for flag in ("--max-share=2", "--lease=x", "--redis-url=x", "--node-prices=/no/such.csv"):
        code, out, error = run("-o", "json", flag)
        assert (code, out, error.startswith("kindred: ")) == (2, "", True)
