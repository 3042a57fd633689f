"""The oldest version of every dependency that we declare, all at once, under the real tests."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.manual import ROOT

pytestmark = pytest.mark.timeout(1800)

TEST_TOOLS = ("hypothesis", "psutil", "pytest", "pytest-timeout")
# A part of the suite that reaches the commands, the service, the laboratory and the cache.
TESTS = (
    "tests/cli/test_settings.py",
    "tests/e2e/test_demo.py",
    "tests/api/test_launcher.py",
    "tests/kube/test_kubeconfig.py",
    "tests/formats",
    "tests/sources/files/test_traffic.py",
    "tests/sources/prometheus/test_commands.py",
    "tests/simulator/test_run.py",
    "tests/store/test_redis_store.py",
    "tests/cache_client/test_operations.py",
)


def floors(folder, *extras):
    project = tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
    optional = [one for extra in extras for one in project["optional-dependencies"][extra]]
    declared = [*project["dependencies"], *optional]
    assert [one for one in declared if ">=" not in one] == [], "each needs a lowest version"
    return [one.replace(">=", "==") for one in declared]


def test_the_lowest_versions_work(tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "KINDRED_"))}

    def run(*command):
        subprocess.run(command, cwd=tmp_path / "tree", env=env, check=True)

    # A copy, so that another Numba leaves the checkout's compiled planner alone.
    unwanted = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(ROOT, tmp_path / "tree", ignore=unwanted)
    run(sys.executable, "-m", "venv", ".venv")
    pins = {*floors(".", "lab"), *floors("clients/python", "prometheus")}
    ours = ["--editable", ".", "--editable", "clients/python"]
    run(".venv/bin/pip", "install", "--quiet", "--no-compile", *ours, *pins, *TEST_TOOLS)
    # Old libraries warn about the newer ones under them.
    run(".venv/bin/pytest", "-q", "--tb=short", "-o", "filterwarnings=", *TESTS)
