import json
import os
import re
import signal
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

from kindred.sandbox.programs import program

KINDRED = Path(sys.executable).with_name("kindred")


@pytest.mark.timeout(600)
def test_the_demo_shows_a_gain_stays_up_for_kubectl_and_leaves_nothing(tmp_path):
    own_config = tmp_path / "config"
    own_config.write_text("not even YAML: [")
    env = os.environ | {"KUBECONFIG": str(own_config), "COLUMNS": "80"}
    command = [KINDRED, "demo", "--keep"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as demo:
        try:
            output = "".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            kubeconfig = Path(re.search(r"KUBECONFIG=(\S+)", output)[1])
            kubectl = [program("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"]
            pods = subprocess.check_output([*kubectl, "-n", "shop", "get", "pods", "-o", "name"])
            get = ["-n", "shop", "get", "services", "-o", "json", "--show-managed-fields"]
            services = subprocess.check_output([*kubectl, *get])
        finally:
            demo.send_signal(signal.SIGTERM)

    assert re.search(r"The cluster page is at http://127.0.0.1:\d+\n", output)

    def row(label):
        """Without Kindred, with PreferClose alone, and with Kindred."""
        return [float(cell[:-1]) for cell in re.search(f"{label} (.*)", output)[1].split()]

    node, zone, busiest = map(row, ("on its node", "in its zone", "Busiest endpoint"))
    assert (zone[0], busiest[0]) == (pytest.approx(33, abs=2), 1)
    assert node[0] < node[1] < 55
    assert zone[1] > zone[0] + 30
    # A node has no room for all of the storefront's partners. The service also leaves headroom for
    # rollouts, so its searches find 85.6% to 86.7%, where a plan finds up to 91%.
    assert node[2] >= 85
    assert zone[2] >= 98
    assert busiest[2] <= 1.5
    assert row("with one node")[2] == row("with one zone")[2] == 50
    [catalog] = (
        one for one in json.loads(services)["items"] if one["metadata"]["name"] == "catalog"
    )
    assert catalog["spec"]["trafficDistribution"] == "PreferSameNode"
    assert "kindred-routing" in [one["manager"] for one in catalog["metadata"]["managedFields"]]
    assert len(pods.split()) == 36
    assert not kubeconfig.parent.exists()
    assert own_config.read_text() == "not even YAML: ["
