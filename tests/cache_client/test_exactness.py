"""`memoize(f)` is `f`: arguments that differ give two results, and a hit is like the miss."""

import collections
import dataclasses
import datetime as dt
import enum
import functools
import ipaddress
import itertools
import pathlib
import subprocess
import sys
import threading
import uuid
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from typing import Generic, TypeVar
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kindred_cache import Cache, InputError, _errors
from tests.fuzz.support import examples

BERLIN = ZoneInfo("Europe/Berlin")
NOON = dt.datetime(2030, 3, 30, 12, tzinfo=BERLIN)
T = TypeVar("T")


class Masked(str):
    def __str__(self):
        return "***"

    __repr__ = __str__


class State(enum.StrEnum):
    PAID = "paid"


class Right(enum.Flag):
    READ, WRITE = 1, 2


Elsewhere = enum.StrEnum("State", {"PAID": "paid"}, module="elsewhere")
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Cart:
    owner: object

    def __post_init__(self):
        self.items = []

    @functools.cached_property
    def total(self):
        return len(self.items)


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    value: object


class Row(msgspec.Struct, frozen=True):
    value: object


class Guest(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field("nobody", alias="fullName")
    nights: int = 1
    token: pydantic.SecretStr | None = pydantic.Field(None, exclude=True)
    site: pydantic.HttpUrl | None = None
    seen: dt.datetime | None = None
    _note: object = None

    @pydantic.field_validator("nights")
    @classmethod
    def one_more(cls, nights):
        return nights + 1


class Member(Guest):
    level: int = 1


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


def cart(owner, *items):
    made = Cart(owner)
    made.items += items
    return made


def guest(note, **fields):
    made = Guest(**fields)
    made._note = note
    return made


def observe(value):
    """All that a caller could find out, written without the code under test."""
    seen = repr(value)
    if isinstance(value, Masked):
        seen = value.encode()
    elif isinstance(value, pydantic.SecretStr):
        seen = value.get_secret_value()
    elif isinstance(value, pydantic.BaseModel):
        parts = [dict(value), value.__pydantic_private__]
        seen = [observe(parts), sorted(value.model_fields_set)]
    elif isinstance(value, Cart | SimpleNamespace):
        seen = observe(vars(value))
    elif isinstance(value, Slotted | Row):
        seen = observe(value.value)
    elif isinstance(value, dict):
        seen = [*map(observe, value.items()), getattr(value, "default_factory", None)]
    elif isinstance(value, set | frozenset):
        seen = sorted(repr(observe(item)) for item in value)
    elif isinstance(value, list | tuple | collections.deque):
        seen = [*map(observe, value), getattr(value, "maxlen", None)]
    return type(value).__module__, type(value).__qualname__, seen


LOOK_ALIKES = [
    *(None, "None", 0, False, 0.0, -0.0, 0j, Decimal(0), Decimal("0.0"), Fraction(0), "0", b"0"),
    *(bytearray(b"0"), float("nan"), float("inf"), 2**64, range(0), [], (), {}, set(), frozenset()),
    *(
        {"a": 1, "b": 2},
        {"b": 2, "a": 1},
        collections.OrderedDict(a=1, b=2),
        {1: 1},
        {"1": 1},
        {(1,): 1},
    ),
    *(collections.Counter(a=1, b=2), collections.defaultdict(int), collections.defaultdict(list)),
    *(["tuple", 1, 2], ["json", [1]], [1, 2], (1, 2), ([1, 2],), Point(1, 2), ["a,b"], ["a", "b"]),
    *(collections.deque([1]), collections.deque([1], 1), SimpleNamespace(a=1), {"a": (1,)}),
    *(NOON, NOON.replace(fold=1), NOON.replace(tzinfo=None), NOON.astimezone(dt.UTC), NOON.date()),
    *(NOON.replace(tzinfo=ZoneInfo("Europe/Paris")), NOON.timetz(), NOON.time(), dt.timedelta(1)),
    NOON.replace(tzinfo=dt.timezone(dt.timedelta(hours=1))),
    NOON.replace(tzinfo=dt.timezone(dt.timedelta(hours=1), "CET")),
    *(Masked("alice"), Masked("bob"), "***", "paid", State.PAID, Elsewhere.PAID),
    *(Right.READ, Right.READ | Right.WRITE, Right(0), uuid.UUID(int=1), str(uuid.UUID(int=1))),
    *(pathlib.Path("a"), pathlib.PurePosixPath("a"), ipaddress.ip_network("10.0.0.0/8")),
    *(cart("a"), cart("a", "tea"), Slotted(1), Slotted(1.0), Row(1), Row([1])),
    *(Guest(), Guest(fullName="nobody"), Guest(nights=1), Member(), Guest(other=1), guest("vip")),
    *(Guest(token="a"), Guest(token="b"), Guest(site="https://example.com")),
    *(Guest(seen="2030-03-30T12:00:00+01:00"), Guest(seen="2030-03-30T11:00:00Z")),
    *(Page[Guest](items=[Guest()]), Page[Guest](items=[Member()]), Page[Member](items=[Member()])),
]

_HASHABLE = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.text(max_size=3), st.binary(max_size=3)),
    *(st.floats(allow_nan=False), st.decimals(allow_nan=False), st.uuids(), st.timedeltas()),
    st.datetimes(timezones=st.sampled_from([None, dt.UTC, BERLIN])),
    st.text("ab", max_size=2).map(Masked),
)
VALUES = st.recursive(
    _HASHABLE | st.sampled_from(LOOK_ALIKES),
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=3), st.tuples(inner), st.sets(_HASHABLE, max_size=3)),
        st.dictionaries(st.sampled_from("abc") | _HASHABLE, inner, max_size=3),
        *(st.builds(cart, inner, inner), st.builds(guest, inner, other=inner)),
        *(st.builds(Slotted, inner), st.builds(Row, inner), st.builds(Point, inner, inner)),
    ),
    max_leaves=6,
)
RUNS = []
_keys = itertools.count()


def echo(value):
    RUNS.append(value)
    return value


@pytest.fixture(scope="module")
def services(shared_server):
    options = {"namespace": "exact", "timeout": 20}
    with Cache(shared_server.url, **options) as one, Cache(shared_server.url, **options) as other:
        yield one, other


def check(services, values, key=None):
    one, other = (cache.memoize(ttl=100, key=key, secrets=True)(echo) for cache in services)
    for value in values:
        expected = observe(value)
        assert observe(one(value)) == expected
        RUNS.clear()
        assert [observe(function(value)) for function in (one, other, other)] == [expected] * 3
        assert not RUNS


def test_values_that_look_alike_are_kept_apart_and_come_back_whole(services):
    assert len({repr(observe(value)) for value in LOOK_ALIKES}) == len(LOOK_ALIKES)
    check(services, LOOK_ALIKES)
    check(services, LOOK_ALIKES, key=lambda value: f"own:{id(value)}")


@examples(200)
@given(st.lists(VALUES, min_size=1, max_size=3))
def test_memoize_gives_what_the_function_gives(services, values):
    check(services, values)


def test_a_hit_behaves_as_the_miss(connect):
    def load() -> tuple[dt.datetime, collections.Counter[str], State, Cart]:
        return NOON, collections.Counter("a"), State.PAID, cart("ada", "tea")

    for key in (None, lambda: "k"):
        for cache in (connect(), connect()):
            noon, counts, state, basket = cache.memoize(ttl=100, key=key)(load)()
            assert (noon + dt.timedelta(1)).utcoffset() == dt.timedelta(hours=2)
            assert (counts["b"], state.name, basket.items) == (0, "PAID", ["tea"])


def test_each_hit_is_a_copy_of_its_own(connect):
    @connect().memoize(ttl=100)
    def load():
        return {"cart": cart("ada"), "plain": [1]}

    for _ in range(3):
        found = load()
        assert (found["cart"].items, found["plain"]) == ([], [1])
        found["cart"].items.append(1)
        found["plain"].clear()


def test_the_order_of_a_set_of_numbers_counts(connect):
    @connect().memoize(ttl=100)
    def listed(numbers):
        return list(numbers)

    assert [listed(set(order)) for order in ([0, 8], [8, 0])] == [[0, 8], [8, 0]]


def test_a_function_that_changes_its_argument_is_not_stored(connect, caplog):
    _errors.warn_once.cache_clear()

    @connect().memoize(ttl=100)
    def take(items):
        return items.pop()

    for _ in range(2):
        items = [1, 2]
        assert (take(items), items) == (2, [1])
    assert caplog.text.count("changed while it ran") == 1


def test_filling_a_cached_property_is_no_change(connect):
    calls = []

    @connect().memoize(ttl=100)
    def total(basket):
        calls.append(1)
        return basket.total

    assert (total(cart("a", 1)), total(cart("a", 1)), len(calls)) == (1, 1, 1)
    outdated = cart("a", 1)
    outdated.total = 0
    assert total(outdated) == 0


def test_what_is_not_data_is_refused(connect):
    cache, loop = connect(), []
    loop.append(loop)
    odd = [object(), threading.Event(), iter([]), loop, collections.defaultdict(lambda: 1)]
    for value in [*odd, cart("a", object()), KeyError(), len]:
        with pytest.raises(InputError, match=r"argument 'value'.*ignore=\['value'\].*key="):
            cache.memoize(ttl=100)(echo)(value)
        with pytest.raises(InputError, match=r"echo: its result.*cannot be stored"):
            cache.memoize(ttl=100, ignore=["value"])(echo)(value)


def test_others_read_a_model_under_its_key_as_json(connect):
    class Own(pydantic.BaseModel):
        fullName: str

    def write() -> Guest:
        return Guest(fullName="Ada")

    def read() -> list[Own] | None: ...

    def read_one() -> Own: ...

    memoize = connect().memoize(ttl=100, key=lambda: "k", secrets=True)
    memoize(write)()
    assert connect().get("k") == {"fullName": "Ada", "nights": 1, "site": None, "seen": None}
    assert memoize(read_one)() == Own(fullName="Ada")
    connect().set("k", [{"fullName": "Bo"}])
    assert connect().memoize(ttl=100, key=lambda: "k")(read)() == [Own(fullName="Bo")]


RELEASE = """
import sys, dataclasses, kindred_cache
sys.modules["pydantic"] = sys.modules["prometheus_client"] = None  # both are optional

def main():
    @dataclasses.dataclass
    class Room:
        %s: int = 1

    @kindred_cache.Cache(sys.argv[1], namespace="shop", timeout=20).memoize(ttl=99, key=lambda: "k")
    def room() -> list[Room]:
        print("computed", end=" ")
        return [Room()]

    print(type(room()[0]) is Room, *vars(room()[0]))

main()
"""


def test_another_process_finds_the_class_unless_it_has_changed(server):
    def run(field):
        return subprocess.check_output(
            [sys.executable, "-c", RELEASE % field, server.url], text=True
        )

    assert [run("beds"), run("beds"), run("cots")] == [
        "computed True beds\n",
        "True beds\n",
        "computed True cots\n",
    ]
