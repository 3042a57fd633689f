import pytest
from hypothesis import given
from hypothesis import strategies as st

from kindred.model.errors import InputError
from kindred.sources.kubernetes.decode.quantity import LARGEST, amount
from tests.fuzz.support import examples


@pytest.mark.parametrize(
    ("quantity", "millicores"),
    [
        *[("250m", 250), ("2", 2000), (2, 2000), (0.1, 100), (1.1, 1100), (".5", 500)],
        *[("5.", 5000), ("+1", 1000), ("1e-3", 1), ("1n", 1), ("1500u", 2), ("0", 0)],
        *[(1e-7, 1), (" 1 ", 1000), ("1e-999999999", 1), ("1e999999999", LARGEST)],
    ],
)
def test_cpu(quantity, millicores):
    assert amount("cpu", quantity) == millicores


@pytest.mark.parametrize(
    ("quantity", "size"),
    [
        *[("1Ki", 1024), ("1k", 1000), ("1.5Gi", 3 << 29), ("129e6", 129_000_000)],
        *[("12E2", 1200), ("1E", 10**18), ("1Ei", 1 << 60), ("100m", 1), ("0.1Ki", 103)],
        *[("9007199254740993", 9007199254740993), ("9Ei", LARGEST)],
    ],
)
def test_memory(quantity, size):
    assert amount("memory", quantity) == size


@pytest.mark.parametrize(
    "quantity", ["", "1K", "1GB", "1gi", "Mi", "-1", "1 Gi", "1,5", "nan", "\u0661", "1" * 65, True]
)
def test_refused(quantity):
    with pytest.raises(InputError):
        amount("memory", quantity)


@examples(100)
@given(st.text("0123456789.+-eEimkKG", max_size=30))
def test_any_text_is_bounded_or_refused(text):
    try:
        assert 0 <= amount("cpu", text) <= LARGEST
    except InputError:
        return
