"""`kindred plan` and `kindred graph`: their JSON, their files, and the labels that they read."""

import io
import json

import pytest

from kindred.sandbox import objects
from tests.released.support import RELEASES, ROOT, calling, has, holds, save

FIGURES = """local_node local_zone nodes node_cost traffic_cost monthly_cost unplaced_pods
    cross_node_bytes_per_second cross_zone_bytes_per_second workloads_on_one_node"""
STRATEGIES = """kindred greedy spread binpack dependency contention hungarian first-fit partition
    partition-k kmeans"""
PAIR = [calling("web", "db"), calling("db")]


@pytest.fixture
def plan(kindred, tmp_path):
    def plan(items, *flags):
        file = save(tmp_path / "cluster.json", *items)
        return kindred("plan", file, "--steps=20000", "-o", "json", *flags).json()

    return plan


@pytest.fixture
def graph(kindred, tmp_path):
    def graph(items, *flags):
        return kindred(
            "graph", save(tmp_path / "cluster.json", *items), "-o", "json", *flags
        ).json()

    return graph


def edges(found, field="weight"):
    return {(edge["source"], edge["target"]): edge[field] for edge in found["edges"]}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_saved_plan_has_no_field_that_a_new_one_lacks(kindred, release):
    """Kindred never reads one back, but the programs that do must be able to read both."""

    def alike(new, old, path):
        number = (int, float)
        assert isinstance(new, number if isinstance(old, number) else type(old)), path
        if isinstance(old, list) and old and new:
            alike(new[0], old[0], f"{path}[]")
        elif isinstance(old, dict) and path != ".placement":
            has(new, " ".join(old))
            for key in old:
                if old[key] is not None and (new[key] is not None or path != ".alternatives"):
                    alike(new[key], old[key], f"{path}.{key}")

    files = [release / "shop.json", "--traffic", release / "traffic.csv", "-o", "json"]
    for command in (["graph"], ["plan", "--steps=20000", "--max-share=0.5"]):
        old = json.loads((release / f"{command[0]}.json").read_text())
        new = kindred(*command, *files).json()
        alike(new, old, "")
        assert new["version"] == old["version"]
    assert new["cluster"].items() >= old["cluster"].items()
    assert new["placement"].keys() == old["placement"].keys()


def test_the_fields_of_a_plan(kindred):
    flags = ["--steps=20000", "--max-share=0.5", "-o", "json"]
    found = kindred("plan", ROOT / "examples/shop", *flags).json()
    holds(found, {"version": 1, "baseline": "modelled", "moves": 0, "measured": None})
    settings = {"strategy": "kindred", "goal": "traffic", "routing": "auto", "max_share": 0.5}
    holds(found["settings"], settings | {"seed": 0, "interrupted": False})
    has(found["settings"], "steps")
    has(found, "patches withheld_patches placement unplaced unplaced_reasons assumptions warnings")
    has(found["cluster"], "nodes zones workloads pods edges")
    has(found["alternatives"], "actual_routing with_patches local_first no_spread_rule")
    for figures in (found["before"], found["after"], found["alternatives"]["no_spread_rule"]):
        has(figures, FIGURES)
    has(found["crossing"][0], "source target origin routing share leaves_node leaves_zone")


def test_patches_and_withheld_patches(plan):
    nodes = [objects.node(name) for name in "ab"]
    items = [calling("web", "db", replicas=2), calling("db", replicas=2), objects.service("db")]
    found = plan([*nodes, *items], "--max-share=0.5")
    has(found["patches"][0], "service traffic_distribution peak_load command")
    items[2] = objects.service("db", spec={"clusterIP": "None"})
    has(plan([*nodes, *items], "--max-share=0.5")["withheld_patches"][0], "service reason")


def test_described_nodes_and_replicas_without_room(plan):
    flags = ["--nodes=6", "--node-size=3500m,14Gi", "--zones=3"]
    found = plan([*PAIR, calling("huge", cpu="4")], *flags)
    holds(found, {"cluster": {"nodes": 6, "zones": 3}, "unplaced": {"default/huge": 1}})
    has(found["unplaced_reasons"], "default/huge")
    assert found["placement"]["default/web"] == found["placement"]["default/db"]


@pytest.mark.parametrize("name", STRATEGIES.split())
def test_strategies(plan, name):
    found = plan(PAIR, "--strategy", name)
    holds(found, {"settings": {"strategy": name}, "after": {"unplaced_pods": 0}})


def test_standard_input_html_and_bad_input(kindred, monkeypatch, tmp_path):
    text = save(tmp_path / "pair.json", *PAIR).read_bytes()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert "<html" in kindred("plan", "-", "--steps=1000", "-o", "html").out
    assert kindred("plan", tmp_path / "missing.yaml").status == 2


def test_every_way_to_declare_a_dependency(graph):
    labels = {"kindred/depends-on": "ledger.billing", "depends-on.kindred/cart": "10"}
    found = graph(
        [
            calling("labelled", labels=labels),
            calling("listed", "cart=3, billing/ledger=0.5\nfront"),
            calling("keyed", annotations={"depends-on.kindred/cart": "7"}),
            calling("cart"),
            calling("billing/ledger"),
            objects.service("front", app="keyed"),
        ]
    )
    holds(found, {"version": 1, "warnings": []})
    has(found, "workloads")
    has(found["edges"][0], "source target weight origin routing bytes_per_second evidence")
    assert set(edges(found, "origin").values()) == {"declared"}
    assert edges(found) == {
        ("default/labelled", "billing/ledger"): 1,
        ("default/labelled", "default/cart"): 10,
        ("default/listed", "default/cart"): 3,
        ("default/listed", "billing/ledger"): 0.5,
        ("default/listed", "default/keyed"): 1,
        ("default/keyed", "default/cart"): 7,
    }


@pytest.mark.parametrize(
    ("distribution", "routing"),
    [(None, "even"), ("PreferClose", "zone"), ("PreferSameNode", "local")],
)
def test_an_inferred_edge_follows_its_service(graph, distribution, routing):
    web = calling("web")
    web["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "DB_HOST", "value": "db"}]
    service = objects.service("db", spec={"trafficDistribution": distribution})
    edge = {"target": "default/db", "weight": 1, "origin": "inferred", "routing": routing}
    holds(graph([web, calling("db"), service])["edges"], [edge])


@pytest.mark.parametrize(
    "text",
    [
        "source,target,weight,bytes_per_second\nweb,default/db,12,2400\n",
        '{"data": [{"parent": "web", "child": "db", "callCount": 12}]}',
    ],
    ids=["csv", "jaeger"],
)
def test_traffic_files(graph, tmp_path, text):
    (file := tmp_path / "traffic").write_text(text)
    holds(graph(PAIR, "--traffic", file)["edges"], [{"weight": 12, "origin": "measured"}])


def test_prices_of_nodes_and_of_traffic(plan, tmp_path):
    nodes = [objects.node(name, zone=name, cpu="1") for name in "ab"]
    nodes[0]["metadata"]["annotations"] = {"kindred/monthly-price": "70.5"}
    items = [*nodes, calling("web", cpu="1"), calling("db", cpu="1")]
    files = {
        "node-prices": "node,price\nb,100\n",
        "traffic": "source,target,bytes_per_second\nweb,db,1000000\n",
        "distances": "from,to,distance,price_per_gb\na,b,2,0.05\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    flags = [f"--{name}={tmp_path / name}" for name in files]
    usual, far = plan(items, *flags[:2])["after"], plan(items, *flags)["after"]
    assert usual["node_cost"] == 170.5
    assert far["traffic_cost"] == pytest.approx(5 * usual["traffic_cost"], rel=0.01)
    aws = plan(items, *flags[:2], "--cloud=aws")["after"]
    assert aws["traffic_cost"] == pytest.approx(2 * usual["traffic_cost"], rel=0.01)


@pytest.mark.parametrize(("share", "most"), [("1", 4), ("0.25", 1)])
def test_a_workloads_own_max_share(plan, share, most):
    web = calling("web", "db", replicas=4, annotations={"kindred/max-share": share})
    found = plan([web, calling("db")], "--nodes=4", "--max-share=0.5")
    assert max(found["placement"]["default/web"].values()) == most


@pytest.mark.parametrize(("pin", "moves"), [("true", 0), ("false", 1)])
def test_a_pinned_pod_stays(plan, pin, moves):
    items = [objects.node(name) for name in "ab"]
    for name, node, keys in (("web", "a", {"kindred/depends-on": "db"}), ("db", "b", {})):
        keys = {"kindred/pin": pin, **keys}
        items.append(objects.pod(name, annotations=keys, spec={"nodeName": node}))
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": name}
        items[-1]["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    holds(plan(items), {"baseline": "running", "moves": moves})


@pytest.mark.parametrize("kind", ["cpu", "memory", "network", "storage", "other"])
def test_classes(graph, kind):
    warnings = graph([calling("web", labels={"kindred/class": kind})])["warnings"]
    assert bool(warnings) == (kind == "other")
