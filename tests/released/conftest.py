import json
import logging
import os
import sys
from importlib.metadata import entry_points
from typing import NamedTuple

import pytest


class Done(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def kindred(capsys, monkeypatch, tmp_path):
    """The installed command, run in this process since each start would take a second."""
    (script,) = entry_points(group="console_scripts", name="kindred")
    for name in list(os.environ):
        if name.startswith(("KINDRED_", "KUBERNETES_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-cluster"))

    def run(*arguments, **variables):
        capsys.readouterr()
        level, status = logging.root.level, 0
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["kindred", *map(str, arguments)])
            patch.setattr(sys, "excepthook", sys.excepthook)
            patch.setattr(logging.root, "handlers", [])
            for name, value in variables.items():
                patch.setenv(name, str(value))
            try:
                script.load()()
            except SystemExit as stop:
                status = stop.code or 0
            finally:
                logging.root.setLevel(level)
        return Done(status, *capsys.readouterr())

    return run
