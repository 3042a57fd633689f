"""Real processes call each other through the real kube-proxy.

They need namespaces of their own, so this file runs itself as a program and judges its results.
"""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from kindred.sandbox import objects
from testing.wire import agreement, rig, scaling
from testing.wire.isolation import isolate


def measure(output):
    isolate()
    with rig.start([objects.node(n, zone=f"zone-{n[0]}") for n in agreement.NODES]) as running:
        layout, bytes_per_call = agreement.LAYOUTS["uneven"], agreement.calibrate(running)
        found = agreement.compare(running, layout, bytes_per_call)
        found["scaling"] = scaling.scale_under_load(running, "managed")
    output.write_bytes(pickle.dumps(found))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    output = tmp_path_factory.mktemp("wire") / "results"
    command = [sys.executable, "-m", "tests.wire.test_kube_proxy", output]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return pickle.loads(output.read_bytes())


@pytest.mark.parametrize("routing", ["even", "zone", "local"])
def test_the_model_has_the_bytes_and_each_endpoints_share(results, routing):
    figures = results[routing].figures()
    assert len(figures) == 2 + 4
    for name, (measured, model) in figures.items():
        assert measured > 0
        assert model == pytest.approx(measured, rel=agreement.TOLERANCE), name


def test_no_request_fails_while_the_target_scales_and_kindred_manages_its_routing(results):
    outcome = results["scaling"]
    assert outcome.requests >= 60
    assert outcome.failures == []
    assert any(outcome.distributions)


if __name__ == "__main__":
    measure(Path(sys.argv[1]))
