"""`kindred experiment`: files, strategies of one's own, the server, and its stored database."""

import csv
import io
import json
import shutil

import pytest
import yaml

from tests.released.support import (
    RELEASES,
    ROOT,
    TOKEN,
    call,
    experiment_server,
    get,
    has,
    holds,
    until,
)

# With every field that the examples leave out.
FILE = """
version: 1
name: Shops and jobs
description: Small
topologies:
  - regions: 1
    zones: 2
    racks: 2
    nodes:
      - {name: general, count: 1, cpu: 8, memory: 32Gi, pods: 50, price: 100,
         resources: {example.com/gpu: 2}, labels: {pool: general}}
workload:
  families:
    - name: shop
      weight: 3
      services:
        - {name: web, replicas: 3, cpu: 500m, memory: 1Gi, calls: {db: 10}}
        - {name: db, replicas: 2, cpu: 1, memory: 4Gi, class: storage,
           resources: {example.com/gpu: 1}, node_selector: {pool: general}}
    - name: job
      lifetime: {mean: 10m, pattern: fixed}
      generate: {services: 2, shape: chain, traffic: 5, cpu: {min: 1, max: 2}, memory: [2Gi, 8Gi]}
  count: 3
  arrivals: {every: 1m, pattern: steady}
  bytes_per_weight: 1000
  modifiers:
    [scale: {cpu: 1, memory: 1, replicas: 1}, jitter: 0.2, spread_over: rack, shuffle: 2,
     largest_first: 2, burst: 2]
strategies:
  [default, binpack, {use: kindred, name: cheap, goal: cost, max_share: 1, steps_per_pod: 100}]
failures: [lose: zone, {partition: rack, count: 1, pick: worst, recover: false, name: cut}]
stop: end
routing: local
prices: {cpu_month: 20, gib_month: 2, cross_zone_gb: 0.02}
timed: true
iterations: 2
seed: 1
"""
PLAIN = """
name: plain
topologies: [{nodes: [{count: 3, cpu: 8, memory: 32Gi}]}]
workload: {count: 2, families: [{name: job, generate: {cpu: 1, memory: 1Gi}}]}
strategies: [default]
iterations: 2
"""
MEASURES = """pods_placed pods_refused placement_rate cpu_utilisation memory_utilisation
    utilisation:example.com/gpu cpu_imbalance fragmentation contention hot_nodes local_node
    local_zone workloads_on_one_node nodes_used monthly_cost pods_per_second cut.pods_lost
    zone-lost.pods_lost zone-lost.services_up zone-lost.paths_up zone-lost.local_node
    zone-lost.pods_replaced zone-lost.services_recovered zone-lost.paths_recovered
    zone-lost.local_node_recovered"""


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_file_and_the_results(kindred, tmp_path):
    (file := tmp_path / "shops.yaml").write_text(FILE)
    flags = ["--workers=1", "--save", tmp_path / "out", "-o", "json"]
    found = kindred("experiment", "run", file, *flags).json()
    assert found == json.loads((tmp_path / "out/results.json").read_text())
    assert found["version"] == 1
    (topology,) = found["topologies"]
    assert [one["name"] for one in topology["strategies"]] == ["default", "binpack", "cheap"]
    has(topology["strategies"][0]["measures"], MEASURES)
    saved = rows((tmp_path / "out/results.csv").read_text())
    has(saved[0], f"topology strategy iteration {MEASURES}")
    assert len(saved) == 3 * 2
    assert "<html" in (tmp_path / "out/report.html").read_text()
    has(kindred("experiment", "schema").json()["properties"], " ".join(yaml.safe_load(FILE)))


def test_dumps_manifests_traces_and_a_search(kindred, tmp_path):
    (tmp_path / "trace.csv").write_text(
        "time,family,service,replicas,cpu,memory,class,lifetime,calls\n"
        "0,shop,web,4,500m,1Gi,network,,cart=10\n0,shop,cart,2,250m,512Mi,,20m,\n"
    )
    shop, plain = ROOT / "examples/shop", yaml.safe_load(PLAIN)
    dump = {"dump": str(shop / "nodes.yaml"), "keep_pods": True, "rack_label": "rack"}
    sizes = {"nodes": [{"count": {"min": 1, "max": 2}, "cpu": 64, "memory": "256Gi"}]}
    manifests = {"count": 1, "families": [{"name": "shop", "manifests": str(shop / "shop.yaml")}]}
    search = {"survival": 1, "confidence": 1}
    for changes in (
        {"topologies": [dump], "workload": {"trace": "trace.csv"}},
        {"topologies": [sizes], "workload": manifests, "search": search},
    ):
        (file := tmp_path / "experiment.yaml").write_text(yaml.safe_dump(plain | changes))
        found = kindred("experiment", "run", file, "--workers=1", "-o", "json").json()
        assert found["topologies"][0]["strategies"][0]["measures"]["pods_placed"]["mean"] >= 6
    assert found["cheapest"]["default"] == found["topologies"][0]["name"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (token := tmp_path_factory.mktemp("server") / "token").write_text(TOKEN)
    with experiment_server(token.with_name("db"), "--token-file", token) as (url, _):
        yield url


def ask(method, url, **options):
    return call(method, url, headers={"Authorization": f"Bearer {TOKEN}"}, **options)


def test_the_routes_and_strategies_of_ones_own(server):
    assert call("GET", f"{server}/experiments").status_code == 401
    created = ask("POST", f"{server}/experiments", json=yaml.safe_load(PLAIN))
    assert created.status_code == 201
    has(created.json(), "id name state error created done total")
    path = f"{server}/experiments/{created.json()['id']}"
    own = yaml.safe_load(PLAIN) | {"name": "own", "strategies": ["fullest", "first-node", "spread"]}
    holds(ask("PUT", path, json=own).json(), {"name": "own", "state": "new"})
    assert ask("GET", f"{path}/definition").json()["name"] == "own"
    assert ask("POST", f"{path}/run").status_code == 202
    events = ask("GET", f"{path}/events").text.splitlines()
    has([line[6:].strip() for line in events if line[:6] == "event:"], "state progress results")
    holds(ask("GET", path).json(), {"state": "completed", "done": 2, "total": 2})
    outcomes = ask("GET", f"{path}/results").json()["topologies"][0]["strategies"]
    assert [one["measures"]["nodes_used"]["mean"] for one in outcomes] == [1, 1, 2]
    assert len(rows(ask("GET", f"{path}/results.csv").text)) == 6
    assert "<html" in ask("GET", f"{path}/report").text
    assert ask("POST", f"{path}/interrupt").status_code == 409
    clone = ask("POST", f"{path}/clone").json()

    def find(query):
        return [one["id"] for one in ask("GET", f"{server}/experiments?name=own&{query}").json()]

    assert find("state=new") == find("limit=1") == [clone["id"]]
    assert find("offset=1") == [created.json()["id"]]
    assert ask("DELETE", path).status_code == 204
    assert ask("GET", path).status_code == 404
    has(ask("GET", f"{server}/openapi.json").json()["paths"], "/experiments")


def test_the_commands(kindred, server, tmp_path):
    def run(*arguments):
        variables = {"KINDRED_EXPERIMENT_SERVER": server, "KINDRED_EXPERIMENT_TOKEN": TOKEN}
        done = kindred("experiment", *arguments, **variables)
        assert done.status == 0, done.err
        return done.out.strip()

    (file := tmp_path / "plain.yaml").write_text(PLAIN)
    first = run("submit", file)
    run("show", first, "--save", tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["complete"]
    second = run("clone", first)
    file.write_text(PLAIN.replace("iterations: 2", "iterations: 10000"))
    run("update", second, file)
    run("start", second)
    run("interrupt", second)
    path = f"{server}/experiments/{second}"
    until(lambda: ask("GET", path).json()["state"] == "interrupted", "the interruption")
    run("delete", first)
    listed = run("list", "--server", server, "-o", "json")
    assert (first in listed, second in listed) == (False, True)


def figures(results):
    """Without the measures' labels, which are wording."""
    return results | {"measures": {name: {} for name in results["measures"]}}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stored_database_opens_whole_and_its_runs_go_on(release, tmp_path):
    for file in release.glob("experiments.db*"):
        shutil.copy(file, tmp_path)
    shown = json.loads((release / "experiments.json").read_text())
    has(shown, "new completed failed interrupted")
    with experiment_server(tmp_path / "experiments.db") as (url, _):
        assert len(get(f"{url}/experiments")) == len(shown)
        for state, old in shown.items():
            path = f"{url}/experiments/{old['record']['id']}"
            holds(get(path), old["record"] | {"state": state})
            holds(get(f"{path}/definition"), old["definition"])
            holds(rows(call("GET", f"{path}/results.csv").text), kept := rows(old["csv"]))
            if state == "completed":
                saved = json.loads((release / "results.json").read_text())
                holds(get(f"{path}/results"), figures(saved))
                assert kept == rows((release / "results.csv").read_text())
                continue
            assert bool(kept) == (state != "new")
            call("POST", f"{path}/run").raise_for_status()
            until(lambda path=path: get(path)["state"] != "running", f"the {state} one to end")
            holds(get(path), {"state": "completed", "done": old["record"]["total"]})
            after = rows(call("GET", f"{path}/results.csv").text)
            assert all(any(row.items() <= new.items() for new in after) for row in kept)
