import pytest

from kindred.formats.duration import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), (" 90 s ", 90), ("250ms", 0.25), (".5m", 30), ("1.5h", 5400), ("1e1d", 864_000)],
)
def test_a_duration(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "m", "-1s", "1y", "1M", "nan", "inf", "1e999", "1,5h"])
def test_what_is_no_duration(text):
    assert parse_duration(text) is None
