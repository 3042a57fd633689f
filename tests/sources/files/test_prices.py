import pytest

from kindred.cli.flags import load
from kindred.cli.options import Placement
from kindred.model.errors import InputError
from kindred.model.node import REGION_LABEL
from kindred.sources.files.prices import INSTANCE_TYPE_LABEL, unmatched_names
from tests.builders import node


@pytest.fixture
def policy(tmp_path):
    def policy(**files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return load(Placement, **{name: tmp_path / name for name in files}).policy()

    return policy


def test_a_price_is_found_by_name_then_type_then_size(policy):
    large = {INSTANCE_TYPE_LABEL: "m5.large"}
    nodes = [node("a", labels=large), node("b", labels=large), node("c")]
    text = "node,price\na,$10\nm5.large,70\n"
    by_size = pytest.approx(4 * 20.2342 + 16 * 2.711)
    assert list(map(policy(node_prices=text).prices.of_node, nodes)) == [10, 70, by_size]
    assert list(map(policy(node_prices=text + "*,5").prices.of_node, nodes)) == [10, 70, 5]


def test_distances_are_the_same_both_ways_and_keep_a_regions_zones_apart(policy):
    a, b = (node(zone, zone=zone, labels={REGION_LABEL: "eu"}) for zone in "ab")
    far = node("c", zone="c", labels={REGION_LABEL: "us"})
    distance = policy(distances="from,to,distance\neu,us,8\nus,eu,10\neu,eu,0\n").distance
    assert [distance(a, far), distance(far, a), distance(a, b)] == [9, 9, 1]


def test_a_name_with_two_values_is_refused(policy):
    with pytest.raises(InputError, match='line 3: "a" already has another price'):
        policy(node_prices="node,price\na,1\na,2\n")
    with pytest.raises(InputError, match=r"line 3: .* already has another distance"):
        policy(distances="from,to,distance\na,b,1\na,b,2\n")


def test_names_that_fit_no_node_are_reported(policy):
    given = policy(node_prices="node,price\na,1\nx,1\n*,2", distances="from,to,distance\nz,y,2")
    assert unmatched_names(given, [node("a", zone="z")]) == [
        '--distances: no node is in "y"',
        '--node-prices: no node has the name or type "x"',
    ]


def test_a_price_alone_is_also_the_distance(policy):
    given = policy(distances="from,to,distance,price per GB\na,b,,0.09\na,c,2,0.05\nb,c,4,\n")
    a, b, c = (node(name, zone=name) for name in "abc")
    pairs = [(b, a), (a, c), (b, c)]
    assert [given.distance(*pair) for pair in pairs] == pytest.approx([9, 2, 4])
    assert [given.prices.gb_between(*pair) for pair in pairs] == [0.09, 0.05, 0.01]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("from,to,ms\na,b,1", "line 1: no column"), ("from,to,distance\na,b,", "line 2: neither")],
)
def test_a_pair_needs_a_distance_or_a_price(policy, text, cause):
    with pytest.raises(InputError, match=cause):
        policy(distances=text)
