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
        finally:
            demo.send_signal(signal.SIGTERM)

    default, kindred = map(int, re.search(r"local to a node +(\d+)% +(\d+)%", output).groups())
    assert kindred >= max(85, default + 10)
    assert re.search(r"Survive losing a zone .* 11 of 11", output)
    assert len(pods.split()) == 36
    assert not kubeconfig.parent.exists()
    assert own_config.read_text() == "not even YAML: ["
