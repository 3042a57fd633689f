"""The chart's values, and the names of what it installs."""

import base64
import json
import os
import subprocess

import pytest
import yaml

from kindred.sandbox.programs import program
from tests.released.support import ROOT, has, holds

CHART = ROOT / "charts/kindred"
ALERTS = """KindredDown KindredReplicaDown KindredHasNoLeader KindredViewStale KindredRedisDown
    KindredSlow KindredFaults KindredReplicasUnplaced KindredMeasurementsFailing"""
TERM = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["marker"]}]}
REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}
# Values, the object that they change, and text that only they put there.
EFFECTS = [
    ({"image": {"repository": "marker", "tag": "7"}}, "Deployment/kindred", "marker:7"),
    ({"image": {"pullPolicy": "Never"}}, "Deployment/kindred", '"Never"'),
    ({"imagePullSecrets": [{"name": "marker"}]}, "Deployment/kindred", "marker"),
    ({"settings": {"max-share": 0.34}}, "ConfigMap/kindred", "max-share: 0.34"),
    ({"files": {"a.csv": "marker"}}, "ConfigMap/kindred", base64.b64encode(b"marker").decode()),
    ({"envSecret": "marker"}, "Deployment/kindred", "marker"),
    ({"filesSecret": "marker"}, "Deployment/kindred", "/etc/kindred-secret"),
    ({"rebalance": "dry-run"}, "Deployment/kindred", "dry-run"),
    ({"rebalance": "on"}, "ClusterRole/kindred", "pods/eviction"),
    ({"debugAccess": "anyone"}, "Deployment/kindred", "anyone"),
    ({"replicas": 7}, "Deployment/kindred", '"replicas": 7'),
    ({"resources": {"limits": {"memory": "7Gi"}}}, "Deployment/kindred", "7Gi"),
    ({"nodeSelector": {"pool": "marker"}}, "Deployment/kindred", "marker"),
    ({"tolerations": [{"key": "marker"}]}, "Deployment/kindred", "marker"),
    ({"affinity": {"nodeAffinity": REQUIRED}}, "Deployment/kindred", "marker"),
    ({"podLabels": {"team": "marker"}}, "Deployment/kindred", "marker"),
    ({"podAnnotations": {"team": "marker"}}, "Deployment/kindred", "marker"),
    ({"priorityClassName": "marker"}, "Deployment/kindred", "marker"),
    ({"podSecurityContext": {"runAsUser": 7777777}}, "Deployment/kindred", "7777777"),
    ({"scheduler": {"image": {"repository": "m", "tag": "v1"}}}, "Deployment/kindred", "m:v1"),
    ({"scheduler": {"extraArgs": ["--marker"]}}, "Deployment/kindred", "--marker"),
    ({"scheduler": {"resources": {"limits": {"memory": "7Gi"}}}}, "Deployment/kindred", "7Gi"),
    (
        {"networkPolicy": {"from": [{"podSelector": {"matchLabels": {"app": "marker"}}}]}},
        "NetworkPolicy/kindred",
        "marker",
    ),
    ({"redis": {"url": "redis://marker"}}, "Deployment/kindred", "redis://marker"),
    ({"redis": {"bundled": True, "passwordSecret": "marker"}}, "Deployment/kindred", "marker"),
    (
        {"redis": {"bundled": True, "image": {"repository": "marker"}}},
        "Deployment/kindred-redis",
        "marker",
    ),
    (
        {"redis": {"bundled": True, "resources": {"limits": {"memory": "7Gi"}}}},
        "Deployment/kindred-redis",
        "7Gi",
    ),
    ({"monitoring": {"enabled": True, "labels": {"a": "marker"}}}, "ServiceMonitor", "marker"),
    ({"monitoring": {"dashboard": True}}, "ConfigMap", "grafana_dashboard"),
    ({"admissionPolicy": True}, "MutatingAdmissionPolicy", "kindred/schedule"),
]


def render(values=None, *flags):
    command = [program("helm"), "template", "kindred", CHART, "-n", "kindred", *flags, "-f", "-"]
    command += ["--kube-version=1.34.0"]
    command += ["--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"]
    values = values or {}
    values = values | {"image": {"repository": "kindred", **values.get("image", {})}}
    environment = os.environ | {"KUBECONFIG": os.devnull}
    done = subprocess.run(
        command, input=json.dumps(values), env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader))
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in found}


def text_of(objects, prefix):
    return json.dumps([item for key, item in objects.items() if key.startswith(prefix)])


def may(objects, verb, resource, role="kindred"):
    rules = objects[f"ClusterRole/{role}"]["rules"]
    return any(verb in rule["verbs"] and resource in rule.get("resources", ()) for rule in rules)


@pytest.fixture(scope="module")
def plain():
    return render()


def test_what_is_installed_by_default(plain):
    has(plain, "Service/kindred NetworkPolicy/kindred")
    deployment = plain["Deployment/kindred"]["spec"]
    assert deployment["replicas"] == 2
    has([c["name"] for c in deployment["template"]["spec"]["containers"]], "kindred kube-scheduler")
    assert 8889 in [port["port"] for port in plain["Service/kindred"]["spec"]["ports"]]
    assert "kindred-scheduler" in text_of(plain, "ConfigMap")
    assert may(plain, "get", "debug", "kindred-viewer")
    assert not may(plain, "create", "pods/eviction")
    has(
        render({}, "--show-only", "templates/rbac.yaml"),
        """ServiceAccount/kindred ClusterRole/kindred ClusterRoleBinding/kindred-kube-scheduler
        ClusterRoleBinding/kindred-volume-scheduler""",
    )


@pytest.mark.parametrize(("values", "where", "text"), EFFECTS, ids=[str(*e[0]) for e in EFFECTS])
def test_a_value_has_its_effect(plain, values, where, text):
    assert text not in text_of(plain, where)
    assert text in text_of(render(values), where)


def test_values_that_add_or_remove():
    allowed = render({"rebalance": "on", "allow": {"groups": True, "surge": True}})
    assert may(allowed, "patch", "pods")
    assert may(allowed, "patch", "deployments")
    found = render(
        {"networkPolicy": {"enabled": False}, "podSecurityContext": None, "priorityClasses": True}
    )
    assert "NetworkPolicy/kindred" not in found
    assert "runAsUser" not in text_of(found, "Deployment/kindred")
    has(found, " ".join(f"PriorityClass/kindred-{n}" for n in ("critical", "high", "batch")))


def test_monitoring_and_the_files_that_the_manual_names():
    found = render({}, "-f", CHART / "values-kube-prometheus-stack.yaml")
    (rules,) = (item for item in found.values() if item["kind"] == "PrometheusRule")
    has([r.get("alert", "") for group in rules["spec"]["groups"] for r in group["rules"]], ALERTS)
    assert json.loads((CHART / "dashboards/kindred.json").read_text())["panels"]
    assert os.access(CHART / "hand-back.sh", os.X_OK)
    shipped = yaml.safe_load((ROOT / "scheduler-config/kindred.yaml").read_text())
    holds(shipped, {"profiles": [{"schedulerName": "kindred"}]})
