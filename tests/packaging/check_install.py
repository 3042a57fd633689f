"""The last commit, installed as users install it, and run far from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual import ROOT

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_and_plan(tmp_path, source):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "KINDRED_"))}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    run("git", "clone", "--quiet", ROOT, "clone")
    tracked = run("git", "-C", "clone/app", "ls-files").splitlines()
    shutil.copytree(tmp_path / "clone/examples/shop", tmp_path / "shop")
    run(sys.executable, "-m", "venv", "venv")
    wanted = f"git+{(tmp_path / 'clone').as_uri()}"
    if source == "wheel":
        run("venv/bin/pip", "wheel", "--quiet", "--no-deps", "./clone")
        (wanted,) = tmp_path.glob("kindred-*.whl")
    run("venv/bin/pip", "install", "--quiet", "--no-compile", wanted)
    shutil.rmtree(tmp_path / "clone")

    package = Path(run("venv/bin/python", "-c", "import kindred; print(*kindred.__path__)").strip())
    assert package.is_relative_to(tmp_path.resolve())
    assert [name for name in tracked if not (package.parent / name).exists()] == []

    plan = json.loads(run("venv/bin/kindred", "plan", "shop", "--budget", "1", "-o", "json"))
    assert plan["placement"]
    assert not plan["unplaced"]
    local = re.search(r"on its node +(\d+)% +\d+% +(\d+)%", run("venv/bin/kindred", "demo"))
    assert int(local[2]) > int(local[1])
