import json
import sys

import pytest
import yaml

from kindred.cli.main import main
from tests.cli.support import QUICK


@pytest.fixture
def write(tmp_path):
    def write(content, name="app.yaml"):
        text = content if isinstance(content, str) else yaml.safe_dump_all(content)
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


@pytest.fixture
def kindred(monkeypatch, capsys):
    def kindred(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["kindred", *arguments])
        with pytest.raises(SystemExit) as raised:
            main()
        output = capsys.readouterr()
        assert raised.value.code == status, output.err
        return output

    return kindred


@pytest.fixture
def plan(kindred, write):
    return lambda items, *flags: json.loads(
        kindred("plan", write(items), "-o", "json", *QUICK, *flags).out
    )
