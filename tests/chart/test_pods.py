"""The chart's pods as a real kubelet would start them, which the sandbox does not."""

import httpx
import pytest

from kindred.cli.flags import load
from kindred.cli.settings import Settings
from tests.chart.support import CHART, render, template


@pytest.fixture(scope="module")
def recommended():
    return render(None, "-f", CHART / "values-recommended.yaml")


@pytest.mark.parametrize("pod_ip", ["10.0.3.7", "fd00::3:7"])
def test_its_variables_are_valid_for_either_family_of_address(recommended, pod_ip):
    _, container = recommended["Deployment/kindred"]["spec"]["template"]["spec"]["containers"]
    given = {
        each["name"].removeprefix("KINDRED_").lower(): each["value"].replace("$(POD_IP)", pod_ip)
        for each in container["env"]
        if each["name"] not in ("POD_IP", "KINDRED_CONFIG")
    }
    webhook = load(Settings, **given).webhook
    assert webhook.webhook_listen == (pod_ip, 10250)
    assert httpx.URL(webhook.scheduler_probe).host == pod_ip


def test_the_images_entry_point_always_has_a_writable_tmp(recommended):
    found = {}
    for key, item in recommended.items():
        pod = item.get("spec", {}).get("template", {}).get("spec", {})
        empty = {volume["name"] for volume in pod.get("volumes", ()) if "emptyDir" in volume}
        for container in pod.get("containers", ()):
            if "command" not in container:
                mounts = container.get("volumeMounts", ())
                found[key] = "/tmp" in {one["mountPath"] for one in mounts if one["name"] in empty}
    assert found == {"Deployment/kindred": True, "Job/kindred-reset-routing": True}


def test_the_uninstall_job_ends_in_a_mesh_and_without_its_image(recommended):
    job = recommended["Job/kindred-reset-routing"]["spec"]
    # Helm gives up after five minutes.
    assert job["activeDeadlineSeconds"] < 300
    assert job["ttlSecondsAfterFinished"] > 0
    metadata = job["template"]["metadata"]
    assert metadata["labels"]["sidecar.istio.io/inject"] == "false"
    assert metadata["annotations"]["linkerd.io/inject"] == "disabled"


def test_agents_are_not_sent_to_a_namespace_that_lacks_their_pull_secret():
    private = {"imagePullSecrets": [{"name": "registry"}]}
    assert "set agent.namespace" in template(private | {"agent": {"enabled": True}}).stderr
    objects = render(private | {"agent": {"enabled": True, "namespace": "ours"}})
    assert objects["DaemonSet/kindred-agent"]["metadata"]["namespace"] == "ours"


def test_aks_is_told_to_leave_the_webhooks_selector_alone(recommended):
    annotations = recommended["MutatingWebhookConfiguration/kindred"]["metadata"]["annotations"]
    assert annotations == {"admissions.enforcer/disabled": "true"}


def test_no_annotation_of_a_service_is_kindreds_to_write(recommended):
    policy = recommended["ValidatingAdmissionPolicy/kindred-services"]["spec"]
    assert not [one for one in policy["validations"] if "annotations" in one["expression"]]
