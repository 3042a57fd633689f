import pytest

from kindred.model.errors import InputError
from kindred.rebalance.live.controller import Schedule
from tests.cli.support import parse


def test_by_default_nothing_moves():
    assert parse([]).rebalancing.schedule() == Schedule(mode="off")


def test_the_cooldown_follows_the_interval(tmp_path):
    # YAML would read a bare `on` as true.
    (config := tmp_path / "kindred.yaml").write_text("rebalance: on\nrebalance-interval: 5\n")
    schedule = parse(["--config", str(config)]).rebalancing.schedule()
    assert (schedule.mode, schedule.limits.cooldown) == ("on", 50)


@pytest.mark.parametrize(
    "flag",
    [
        "--rebalance=yes",
        "--rebalance-interval=0",
        "--rebalance-interval=nan",
        "--rebalance-min-gain=0",
        "--rebalance-per-hour=0",
        "--rebalance-at-once=0",
        "--rebalance-cooldown=nan",
        "--rebalance-timeout=inf",
        "--rebalance-window=nights",
    ],
)
def test_a_bad_value_names_its_flag(flag):
    with pytest.raises(InputError, match=flag.partition("=")[0]):
        parse([flag])
