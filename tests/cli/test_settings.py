import re
import subprocess
import sys
from pathlib import Path

import pytest

from kindred.cli.flags import flags_of, load
from kindred.cli.options import Placement
from kindred.cli.settings import Settings
from kindred.model.errors import InputError
from kindred.placement.policy import Policy
from tests.cli.support import parse


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "kindred.yaml").write_bytes(text.encode(encoding))
        return ["--config", str(tmp_path / "kindred.yaml")]

    return write


def test_a_flag_outranks_a_variable_which_outranks_the_file(config, monkeypatch):
    file = config("max-share: 0.2\nbudget: 2\ngoal: cost\nconfig-maps: true\n")
    monkeypatch.setenv("KINDRED_MAX_SHARE", "0.3")
    monkeypatch.setenv("KINDRED_BUDGET", "3")
    monkeypatch.setenv("KINDRED_GOAL", "")
    # Kubernetes sets this one for a Service called kindred.
    monkeypatch.setenv("KINDRED_PORT", "tcp://10.96.0.9:80")
    found = parse([*file, "--budget", "13"])
    assert (found.budget, found.placement.max_share, found.placement.goal, found.config_maps) == (
        13,
        0.3,
        "cost",
        True,
    )
    assert found.access.listen == ("127.0.0.1", 8888)
    assert not parse([*file, "--no-config-maps"]).config_maps


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["max-share", "max_share", "maxShare"])
def test_a_file_as_people_save_it(config, tmp_path, key, encoding):
    text = f"---\r\n{key}: '1' # all\r\nlog-level: DEBUG\r\ngoal:\r\ntraffic: t.csv\r\n---\r\n"
    found = parse(config(text, encoding))
    assert (found.placement.max_share, found.log_level, found.placement.goal) == (
        1,
        "debug",
        "traffic",
    )
    assert found.traffic == tmp_path / "t.csv"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max-shar: 1", 'line 1: no setting is called "max-shar"; did you mean max-share?'),
        ("max-share: 2", 'kindred.yaml: max-share: expected a share above 0 and up to 1, not "2"'),
        ("budget: .nan", "budget: expected seconds from 0 to 3,600"),
        ("listen: 8888", "listen: expected HOST:PORT"),
        ("goal: cost\ngoal: cost", "line 2: goal is set twice"),
        ("goal: [cost]", "goal takes a single value"),
        ("- goal", "expected one mapping"),
        ("goal: 'cost", "line 1: not valid YAML"),
        pytest.param("[" * 5000, "nest", id="deep"),
    ],
)
def test_a_bad_file_is_named_in_one_line(config, text, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        parse(config(text))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("mark", "!&*")
def test_a_secret_that_needs_quotes_is_neither_dropped_nor_shown(config, mark):
    with pytest.raises(InputError, match=r"line 1: .*quote") as caught:
        parse(config(f"redis-password: {mark}hunter2"))
    assert "hunter2" not in str(caught.value)


def test_a_bad_flag_or_variable_is_named(monkeypatch):
    for flags in (["--max-share", "0"], ["--max-share", "nan"], ["--listen", "host:99999"]):
        with pytest.raises(InputError, match=flags[0]):
            parse(flags)
    monkeypatch.setenv("KINDRED_ROUTING", "near")
    with pytest.raises(InputError, match="KINDRED_ROUTING: expected 'auto'"):
        parse([])


def test_the_manual_lists_every_setting():
    docs = Path(__file__).parents[2] / "docs"
    page = (docs / "settings.md").read_text() + (docs / "prometheus.md").read_text()
    listed = set(re.findall(r"^\| `--([a-z-]+)", page, re.MULTILINE))
    assert listed == {name.replace("_", "-") for name in flags_of(Settings)}


def test_the_flags_defaults_are_the_policys():
    ours, usual = load(Placement).policy(), Policy()
    for name in ("goal", "routing", "max_share", "ceiling", "distances"):
        assert getattr(ours, name) == getattr(usual, name)


def test_only_a_command_with_a_config_file_reads_every_variable(monkeypatch):
    monkeypatch.setenv("KINDRED_GOAL", " Cost\n")
    assert (load(Settings).placement.goal, load(Placement).goal) == ("cost", "traffic")


def test_the_command_line_starts_without_the_heavy_libraries():
    code = "import sys, kindred.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "typer" in loaded.split()
    assert not {"fastapi", "httpx", "kubernetes", "numpy", "pydantic"} & set(loaded.split())
