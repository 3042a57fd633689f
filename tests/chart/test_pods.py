"""The chart's pods as a real kubelet would start them, which the sandbox does not."""

import httpx
import pytest

from kindred.cli.flags import load
from kindred.cli.settings import Settings
from tests.chart.support import CHART, render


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
