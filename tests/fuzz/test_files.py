"""Any file gives a sound result, or an InputError that is safe to print."""

import io
import json
import math
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kindred.cli.main import main
from kindred.model.errors import InputError
from kindred.simulator.trace import read_trace
from kindred.sources.files.manifests import load_manifests
from kindred.sources.files.prices import read_distances, read_node_prices
from kindred.sources.files.traffic import read_traffic
from kindred.sources.kubernetes.cluster import Cluster
from tests.fuzz.support import edited, edits, examples, garbled

MANIFESTS = Path(__file__).with_name("cluster.yaml")
CLUSTER = json.loads(json.dumps(yaml.safe_load(MANIFESTS.read_text())))
JAEGER = {"data": [{"parent": "web", "child": "db", "callCount": 12}]}
TRAFFIC = "source,target,weight,bytes_per_second\nweb,db,1250,2.5\nshop/db,web,12,\n"
TRACE = (
    "time,service,replicas,cpu,memory,lifetime,calls\n0,web,2,500m,1Gi,1h,db=3\n0,db,1,1,2Gi,,\n"
)


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "input"

    def write(text):
        path.write_bytes(text.encode())
        return path

    return write


@contextmanager
def or_refused():
    try:
        yield
    except InputError as error:
        assert_printable(str(error))


def assert_printable(text):
    assert text.replace("\n", "").isprintable()


def are_amounts(values):
    return all(0 <= value < math.inf for value in values)


def plan(*arguments):
    """Returns the exit status."""
    argv, output = ["kindred", "plan", "--steps", "100", *map(str, arguments)], io.StringIO()
    with (
        patch.object(sys, "argv", argv),
        redirect_stdout(output),
        redirect_stderr(output),
        pytest.raises(SystemExit) as raised,
    ):
        main()
    assert_printable(output.getvalue())
    return raised.value.code


def test_the_undamaged_files_are_accepted(write):
    assert plan(MANIFESTS, "--traffic", write(TRAFFIC)) == 0
    assert plan(MANIFESTS, "--traffic", write(json.dumps(JAEGER))) == 0
    assert read_trace(TRACE, name="trace")


@examples(20)
@given(edits(CLUSTER))
def test_manifests_with_odd_values_are_planned_or_refused(write, changes):
    assert plan(write(json.dumps(edited(CLUSTER, changes)))) in (0, 2)


@pytest.mark.parametrize("number", [2**64, -(2**64)])
@pytest.mark.parametrize(
    "text",
    [
        "priority: N",
        "activeDeadlineSeconds: N",
        "containers: [{ports: [{hostPort: N}]}]",
        "topologySpreadConstraints: [{topologyKey: zone, maxSkew: N}]",
    ],
)
def test_a_pods_integers_are_bounded(write, text, number):
    spec = text.replace("N", str(number))
    with pytest.raises(InputError, match="line 1: Pod default/a: Expected `int`"):
        load_manifests([write(f"kind: Pod\nmetadata: {{name: a}}\nspec:\n  {spec}")], Cluster())


@examples(40)
@given(garbled(MANIFESTS.read_text(), json.dumps(CLUSTER, indent=1)))
def test_garbled_manifests(write, text):
    with or_refused():
        for warning in load_manifests([write(text)], cluster := Cluster()).warnings:
            assert_printable(warning)
        cluster.snapshot()


@examples(150)
@given(
    garbled(TRAFFIC, TRAFFIC.replace(",", ";"), json.dumps(JAEGER))
    | edits(JAEGER).map(lambda changes: json.dumps(edited(JAEGER, changes)))
)
def test_traffic(write, text):
    with or_refused():
        calls = read_traffic(write(text)).calls
        assert are_amounts(n for call in calls for n in (call.weight, call.bytes_per_second or 0))


@examples(100)
@given(garbled("node,price\nn1,70.5\n*,$120\n", "node;price\nn1;70,5\nn2;1.200,00\n"))
def test_node_prices(write, text):
    with or_refused():
        assert are_amounts(read_node_prices(write(text)).values())


@examples(100)
@given(garbled("from,to,distance,price_per_gb\na,b,2,\nb,a,1.5,0.02\na,c,,0.09\n"))
def test_distances(write, text):
    with or_refused():
        assert are_amounts(read_distances(write(text), cross_zone_gb=0.01).distances.values())


@examples(100)
@given(garbled(TRACE))
def test_traces(text):
    with or_refused():
        for arrival in read_trace(text, name="trace"):
            assert are_amounts([arrival.time, *(edge.weight for edge in arrival.edges)])


@examples(60)
@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=4), st.sampled_from([".,", ",."]))
def test_a_spreadsheets_numbers_are_read_back(write, cents, marks):
    spelt = [f"{n / 100:,.2f}".translate(str.maketrans(".,", marks)) for n in cents]
    rows = "".join(f"n{index};{price}\n" for index, price in enumerate(spelt))
    assert list(read_node_prices(write(f"node;price\n{rows}")).values()) == [n / 100 for n in cents]
