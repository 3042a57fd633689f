"""Topologies and streams: what a strategy is given."""

import math
from itertools import islice

import pytest

from kindred.model.errors import InputError
from kindred.model.resources import GIB
from kindred.simulator.topologies import domains_of
from kindred.simulator.trace import read_trace
from tests.simulator.support import prepared_of

HEADER = "time,family,service,replicas,cpu,memory,class,lifetime,calls\n"


def stream(generate="{}", more="", *, seed="0", count=200):
    text = f"stop: full\nworkload: {{families: [{{name: a, generate: {generate}}}], {more}}}"
    return list(islice(prepared_of(text).source.arrivals(seed), count))


def cpus(arrivals):
    return [arrival.workloads[0].spec.requests["cpu"] for arrival in arrivals]


def test_a_topology_has_regions_zones_racks_and_node_types():
    (layout,) = prepared_of("""
topologies:
  - regions: 2
    zones: 3
    racks: 2
    nodes:
      - {name: small, count: 2, cpu: 2, memory: 8Gi, price: 50}
      - {name: gpu, cpu: 8, memory: 32Gi, resources: {nvidia.com/gpu: 4}, price: 900}
""").layouts
    nodes = layout.build().nodes
    counts = {"node": 36, "rack": 12, "zone": 6, "region": 2}
    assert layout.domains == {domain: len(domains_of(nodes, domain)) for domain in counts} == counts
    assert layout.monthly_price == 12 * 1000
    assert nodes["r2-z3-k2-gpu-1"].allocatable["nvidia.com/gpu"] == 4


def test_lists_and_ranges_make_a_stream_of_topologies():
    text = "topologies: [{zones: [2, 3], nodes: [{count: {min: 0, max: 2}, cpu: 1, memory: 1Gi}]}]"
    assert [(one.name, one.domains["node"]) for one in prepared_of(text).layouts] == [
        ("cluster (zones=2, node=1)", 2),
        ("cluster (zones=2, node=2)", 4),
        ("cluster (zones=3, node=1)", 3),
        ("cluster (zones=3, node=2)", 6),
    ]


def test_a_stream_depends_on_the_seed_alone():
    recipe = "{services: [2, 5], cpu: {min: 100m, max: 2}}"
    assert stream(recipe) == stream(recipe) != stream(recipe, seed="1")
    assert 100 <= min(cpus(stream(recipe))) < 200 < 1900 < max(cpus(stream(recipe))) <= 2000


@pytest.mark.parametrize(
    ("shape", "edges", "callers"),
    [("chain", 5, 5), ("star", 5, 1), ("mesh", 9, None), ("none", 0, 0)],
)
def test_shapes(shape, edges, callers):
    (arrival,) = stream(f"{{services: 6, shape: {shape}}}", count=1)
    assert len(arrival.edges) == edges
    assert callers in (None, len({edge.source for edge in arrival.edges}))


def test_arrivals_keep_their_rate():
    steady = stream(more="arrivals: {every: 2m, pattern: steady}", count=3)
    assert [one.time for one in steady] == [0, 120, 240]
    assert stream(more="arrivals: {every: 2m}", count=2001)[-1].time == pytest.approx(240_000, 0.08)


def test_modifiers_apply_in_order():
    recipe = "{cpu: {min: 100m, max: 2}, replicas: 2}"
    plain = stream(recipe, count=8)
    more = "modifiers: [scale: {cpu: 2, replicas: 1.5}, largest_first: 4, burst: 4]"
    changed = stream(recipe, more, count=8)
    doubled = [2 * cpu for cpu in cpus(plain)]
    assert cpus(changed) == sorted(doubled[:4])[::-1] + sorted(doubled[4:])[::-1]
    assert [one.time for one in changed] == [0] * 4 + [plain[4].time] * 4
    assert {one.workloads[0].replicas for one in changed} == {3}

    shuffled = cpus(stream(recipe, "modifiers: [shuffle: 8]", count=8))
    assert shuffled != cpus(plain)
    assert sorted(shuffled) == sorted(cpus(plain))
    jittered = cpus(stream("{cpu: 1}", "modifiers: [jitter: 0.1]"))
    assert 900 <= min(jittered) < 920 < 1080 < max(jittered) <= 1100


def test_a_trace_groups_rows_by_time_and_family():
    rows = "1m,b,job,,1.5,1Gi,CPU,2h,\n0,a,web,3,250m,512Mi,,,db=2.5\n0,a,db,1,1,2Gi,,,\n"
    first, second = read_trace(HEADER + rows, name="t.csv")
    assert [(w.name, w.replicas) for w in first.workloads] == [("web", 3), ("db", 1)]
    assert ([edge.weight for edge in first.edges], first.lifetime) == ([2.5], math.inf)
    assert (second.time, second.lifetime, second.workloads[0].resource_class) == (60, 7200, "cpu")
    assert second.workloads[0].spec.requests == {"cpu": 1500, "memory": GIB}


def test_a_trace_from_a_spreadsheet_reads_the_same():
    saved = "Monday\n\nTime;Service;CPU;Memory\n1 200;web;0,5;1,5 Gi\n"
    clean = "time,service,cpu,memory\n1200,web,500m,1536Mi\n"
    assert read_trace(saved, name="") == read_trace(clean, name="")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0,a,web,1,lots,1Gi,,,", 'cpu "lots" is not a number'),
        ("0,a,web,1,1,512,,,", 'memory "512" is under a megabyte'),
        ("0,a,web,1.5,1,1Gi,,,", "replicas must be a whole number"),
        ("0,a,web,1,1,1Gi,gpu,,", 'class "gpu" is none of'),
        ("0,a,web,1,1,1Gi,,,db", 'calls "db" is not NAME'),
        ("3y,a,web,1,1,1Gi,,,", 'time "3y" is not a time'),
    ],
)
def test_a_wrong_trace_names_its_line(row, cause):
    with pytest.raises(InputError, match=f"t.csv, line 2: {cause}"):
        read_trace(HEADER + row, name="t.csv")
