"""What the chart renders, and what it refuses."""

import base64
import json
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from kindred import __version__
from kindred.cli.flags import flags_of, load
from kindred.cli.scheduler_config import configuration
from kindred.cli.scheduler_config import render as printed
from kindred.cli.settings import Settings
from kindred.doctor.rights import needed
from kindred.sandbox.programs import program
from kindred.sources.kubernetes.watch import watched_kinds
from tests.chart.support import CHART, render, template
from tests.manual import ROOT

VALUES = yaml.safe_load((CHART / "values.yaml").read_text())
OWN_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
EVERYTHING = {"redis": {"bundled": True}, "webhook": {"enabled": True, "certManager": True}}


@pytest.fixture(scope="module")
def default():
    return render()


def pod_of(objects, name="kindred"):
    return objects[f"Deployment/{name}"]["spec"]["template"]


def variables(objects):
    return {
        each["name"]: each.get("value") for each in pod_of(objects)["spec"]["containers"][1]["env"]
    }


def rights(objects):
    return {
        (verb, group, resource)
        for role in ("ClusterRole/kindred", "Role/kindred")
        for rule in objects[role]["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def test_helm_lint():
    command = [program("helm"), "lint", "--strict", CHART, "--set", "image.repository=kindred"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_scheduler_runs_what_scheduler_config_prints(default):
    url = "http://" + variables(default)["KINDRED_LISTEN"]
    assert (CHART / "scheduler.yaml").read_text() == printed(url)
    expected = configuration(url)
    expected["leaderElection"]["resourceNamespace"] = "kindred"
    assert yaml.safe_load(default["ConfigMap/kindred"]["data"]["scheduler.yaml"]) == expected
    lease = "{resourceNamespace}/{resourceName}".format(**expected["leaderElection"])
    assert variables(default)["KINDRED_LEASE"] == lease


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        *(
            (one, "v1.33.4")
            for one in ("v1.33.4-eks-e386d34", "1.33.4-gke.1245000", "v1.33.4+k3s1")
        ),
        *((one, "v1.33.0") for one in ("1.33", "v1.33", "1.33+", "v1.33-gke.1.2.3")),
    ],
)
def test_images_follow_the_cluster_and_the_package(version, tag):
    containers = pod_of(render(None, "--kube-version", version))["spec"]["containers"]
    assert [each["image"] for each in containers] == [
        f"registry.k8s.io/kube-scheduler:{tag}",
        f"kindred:{__version__}",
    ]


def test_every_variable_is_a_setting():
    names = variables(render(EVERYTHING)).keys() - {"POD_IP", "KINDRED_CONFIG"}
    assert names <= {f"KINDRED_{name.upper()}" for name in flags_of(Settings)}


@pytest.mark.parametrize("config_maps", [False, True])
def test_it_may_watch_just_what_it_watches(config_maps):
    granted = rights(render({"settings": {"config-maps": config_maps}}))
    assert {right[1:] for right in granted if right[0] == "watch"} == {
        (kind.api_version.rpartition("/")[0], kind.plural)
        for kind in watched_kinds(config_maps=config_maps)
    }


@pytest.mark.parametrize(
    ("given", "mode"), [(False, "off"), ("dry-run", "dry-run"), ("on", "on"), (True, "on")]
)
def test_only_rebalancing_may_evict(given, mode):
    objects = render({"rebalance": given})
    assert variables(objects)["KINDRED_REBALANCE"] == mode
    assert (("create", "", "pods/eviction") in rights(objects)) == (mode == "on")


def test_its_own_role_is_enough_without_the_schedulers():
    granted = rights(
        render(
            {
                "rebalance": "on",
                "manageRouting": "on",
                "allow": {"groups": True, "surge": True},
                "webhook": {"enabled": True},
            }
        )
    )
    setup = SimpleNamespace(
        deletion_order=True,
        config_maps=False,
        lease="",
        store=True,
        reviews_tokens=True,
        rebalance="on",
        manage_routing="on",
        own_certificate=True,
    )
    setup.scheduler = "kindred"
    assert {
        (right.verb, right.group, right.resource) for right in needed(setup, groups=True)
    } <= granted


def test_the_rights_to_patch_follow_the_features():
    def patchable(**values):
        granted = rights(render(values))
        return {resource for verb, _, resource in granted if verb == "patch"} - {"events"}

    both = {"groups": True, "surge": True}
    assert patchable(manageRouting="dry-run", deletionOrder=False) == set()
    assert patchable(manageRouting=True) == {"pods", "services"}
    assert patchable(rebalance="on") == {"pods"}
    assert patchable(rebalance="on", deletionOrder=False) == {"pods"}
    assert patchable(allow=both, deletionOrder="off") == {"pods"}
    assert patchable(allow=both, rebalance="on") == {"pods", "deployments"}


def test_nothing_of_kindreds_holds_up_the_scheduler():
    spec = pod_of(render({"envSecret": "a", "filesSecret": "b"}))["spec"]
    scheduler = spec["containers"][0]
    assert not {"initContainers", "schedulerName"} & spec.keys()
    assert "envFrom" not in scheduler
    probes = [value for name, value in scheduler.items() if name.endswith("Probe")]
    assert [probe["httpGet"]["port"] for probe in probes] == ["scheduler"] * 3
    assert [v["secret"]["optional"] for v in spec["volumes"] if "secret" in v] == [True]


def test_only_the_status_port_is_exposed(default):
    assert variables(default)["KINDRED_LISTEN"].startswith("127.0.0.1:")
    assert default["NetworkPolicy/kindred"]["spec"]["ingress"] == [{"ports": [{"port": 8889}]}]
    assert [port["targetPort"] for port in default["Service/kindred"]["spec"]["ports"]] == [
        "status"
    ]
    assert {item["metadata"].get("namespace") for item in default.values()} == {"kindred", None}


def test_settings_and_files_arrive_as_given(default, tmp_path):
    source = tmp_path / "saved.csv"
    source.write_bytes("source,target,weight\r\n{{ a }},é,1\r\n".encode("utf-16"))
    settings = {"max-share": 0.34, "budget": 5, "traffic": "traffic.csv", "config-maps": True}
    objects = render({"settings": settings}, "--set-file", rf"files.traffic\.csv={source}")
    found = objects["ConfigMap/kindred"]
    assert base64.b64decode(found["binaryData"]["traffic.csv"]) == source.read_bytes()
    (tmp_path / "kindred.yaml").write_text(found["data"]["kindred.yaml"])
    read = load(Settings, config=tmp_path / "kindred.yaml")
    assert (read.placement.max_share, read.budget, read.traffic) == (
        0.34,
        5,
        tmp_path / "traffic.csv",
    )
    assert pod_of(objects)["metadata"] != pod_of(default)["metadata"], "a change rolls the pods"


def test_the_schedulers_rate_is_a_value():
    objects = render({"scheduler": {"qps": 7, "burst": 100000}})
    config = objects["ConfigMap/kindred"]["data"]["scheduler.yaml"]
    assert yaml.safe_load(config)["clientConnection"] == {"qps": 7, "burst": 100000}


@pytest.mark.parametrize("issued", [False, True])
def test_every_rendering_is_the_same_and_holds_no_secret(issued):
    values = EVERYTHING | {"webhook": {"enabled": True, "certManager": issued}}
    objects = render(values, "-f", CHART / "values-recommended.yaml")
    assert objects == render(values, "-f", CHART / "values-recommended.yaml")
    assert not {"data", "stringData"} & objects["Secret/kindred-redis"].keys()
    assert "caBundle" not in str(objects["MutatingWebhookConfiguration/kindred"])
    granted = rights(objects)
    assert ("create", "", "pods/eviction") not in granted
    assert any("mutatingwebhookconfigurations" in right for right in granted) != issued


def test_the_platform_may_choose_the_user():
    context = pod_of(render({"podSecurityContext": None}))["spec"]["securityContext"]
    assert context == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


def test_kube_prometheus_stack():
    objects = render(None, "-f", CHART / "values-kube-prometheus-stack.yaml")
    monitor, rule = objects["ServiceMonitor/kindred"], objects["PrometheusRule/kindred"]
    service = objects["Service/kindred"]
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    )
    assert monitor["spec"]["endpoints"] == [{"port": service["spec"]["ports"][0]["name"]}]
    assert rule["spec"] == yaml.safe_load((CHART / "alerts.yaml").read_text())
    assert {o["metadata"]["labels"]["release"] for o in (monitor, rule)} == {
        "kube-prometheus-stack"
    }
    shipped = objects["ConfigMap/kindred-dashboard"]["data"]
    assert {name: json.loads(text) for name, text in shipped.items()} == {
        path.name: json.loads(path.read_text()) for path in (CHART / "dashboards").glob("*.json")
    }


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {}}, "make push IMAGE="),
        ({"image": {"repository": "host:5000/kindred:1.0"}}, "repository"),
        ({"replica": 3}, "replica"),
        ({"replicas": 0}, "replicas"),
        ({"rebalance": "yes"}, "dry-run"),
        ({"settings": {"listen": ":8888"}}, "settings.listen: the chart decides this"),
        ({"settings": {"debug-token": "s3cret"}}, "KINDRED_DEBUG_TOKEN in an envSecret"),
        ({"settings": {"prometheus-url": "https://me:s3cret@p.test"}}, "holds a password"),
        ({"redis": {"url": "redis://:s3cret@redis.test"}}, "holds a password"),
        ({"redis": {"url": "redis://redis.test", "bundled": True}}, "not both"),
        ({"webhook": {"enabled": True}, "admissionPolicy": True}, "not both"),
        ({"webhook": {"issuerRef": {"name": "ours"}}}, "needs webhook.certManager"),
        ({"settings": {"webhook-listen": ":443"}}, "use the value webhook.enabled"),
        (
            {"settings": {"prometheus-url": "http://p.test", "prometheus-token-file": OWN_TOKEN}},
            "in the clear",
        ),
        ({"files": {"scheduler.yaml": ""}}, "choose another name"),
        ({"admissionPolicy": True}, "needs MutatingAdmissionPolicy"),
    ],
)
def test_bad_values_are_refused_with_the_cause(values, message):
    done = template(values)
    assert done.returncode != 0
    assert message in done.stderr
    assert "s3cret" not in done.stderr


def test_the_schema_and_the_manual_know_every_value():
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert schema["properties"].keys() - {"global"} == VALUES.keys()
    page = (ROOT / "docs/install.md").read_text()
    assert [name for name in VALUES if f"`{name}`" not in page and f"`{name}." not in page] == []
