"""`plan` counts the cluster that is there, and the partners outside it."""

import json

import pytest
import yaml

from kindred.sandbox import objects
from tests.cli.support import QUICK, running
from tests.sources.kubernetes.support import controller, pod_of, replica_set, thing
from tests.sources.kubernetes.test_operators import READY, paused_canary
from tests.sources.kubernetes.test_partners import service, slice_of

NODES = [objects.node(name, zone=name[0]) for name in ("a1", "b1", "c1")]
PODS = [running("orders", "a1"), running("audit", "b1", annotations={"kindred/pin": "true"})]
RDS = {"type": "ExternalName", "externalName": "db.example.com"}


@pytest.fixture
def orders(plan, write):
    def orders(database, *flags, name="db", pods=PODS):
        rows = f"source,target,bytes_per_second\norders,{name},30000000\norders,audit,1000000\n"
        flags += ("--traffic", write(rows, "calls.csv"), "--cloud", "aws")
        return plan([*NODES, *pods, *database], *flags)

    return orders


def dollars(found):
    return [round(found[when]["traffic_cost"]) for when in ("before", "after")]


@pytest.mark.parametrize(
    ("database", "name"),
    [
        ([service(), slice_of("shop/db", ("10.0.1.5", {"zone": "a"}))], "db"),
        ([service(), slice_of("shop/db", ("10.0.1.5", {"zone": "a"}))], "10.0.1.5"),
        ([service(zone="a", **RDS)], "db"),
        ([service(zone="a", **RDS)], "db.example.com"),
        ([], "10.0.9.9"),
    ],
)
def test_a_caller_stays_in_the_zone_of_its_database(orders, write, database, name):
    found = orders(database, "--subnets", write("subnet,zone\n10.0.9.0/24,a\n", "s.csv"), name=name)
    assert found["placement"] == {"shop/orders": {"a1": 1}, "shop/audit": {"b1": 1}}
    assert (dollars(found), found["moves"], found["warnings"]) == ([53, 53], 0, [])
    assert found["after"]["delivered_zone"] == pytest.approx(30 / 31, abs=1e-6)
    assert (found["cluster"]["nodes"], found["cluster"]["workloads"]) == (3, 2)


def test_after_a_failover_the_caller_follows(orders):
    found = orders([service(zone="c", **RDS)])
    assert (found["placement"]["shop/orders"], dollars(found)) == ({"c1": 1}, [1629, 53])


@pytest.mark.parametrize("goal", ["traffic", "cost"])
def test_an_unknown_zone_is_unpriced_and_holds_the_caller(orders, goal):
    found = orders([service(**RDS)], "--goal", goal)
    assert (found["placement"]["shop/orders"], dollars(found)) == ({"a1": 1}, [53, 53])
    assert found["summary"]["known"]["unpriced"] == {"outside:shop/db": 30e6}
    [warning] = found["warnings"]
    assert "The zone of shop/db, outside the cluster, is unknown" in warning


def test_a_zone_that_no_node_is_in_is_priced_and_named(orders):
    found = orders([service(zone="az-1", **RDS)])
    assert dollars(found) == [1629, 1577]
    assert found["warnings"][0].startswith("No node is in az-1, the zone of shop/db")


@pytest.mark.parametrize("database", [service(zone="a", **RDS), service(**RDS)])
def test_no_extra_pod_takes_calls_away_from_the_database(orders, database):
    pods = [running("orders", "a1"), *(running("audit", n, n) for n in ("a1", "b1", "c1"))]
    found = orders([database], "--extra-pods", "5", pods=pods)
    assert "shop/orders" not in found["extra_pods"]


def test_every_form_of_the_report_shows_an_outside_partner(kindred, write):
    rows = write("source,target,bytes_per_second\norders,db,9e6\n10.9.9.9,orders,5\n", "calls.csv")
    app = write([*NODES, *PODS, service(zone="z", **RDS)])
    for command in (["graph"], ["plan", *QUICK], ["plan", *QUICK, "-o", "html"]):
        assert "outside:shop/db" in kindred(*command, app, "--traffic", rows).out


def test_a_paused_canary_is_counted_as_it_runs(plan):
    documents, canary = paused_canary()
    found = plan(
        [*documents, pod_of(canary, "0", nodeName="n0", status=READY)], "--routing", "local"
    )
    assert (found["baseline"], found["before"]["nodes"], found["moves"]) == ("running", 4, 0)
    assert found["before"]["delivered_node"] == found["after"]["delivered_node"] > 0.8


def test_a_deployment_and_a_stateful_set_of_one_name_each_take_their_room(plan):
    small = controller("Deployment", "redis", replicas=1, cpu="100m")
    large = controller("StatefulSet", "redis", replicas=3, cpu="3")
    found = plan([small, large], "--nodes", "5", "--goal", "cost")
    assert (found["after"]["nodes"], found["cluster"]["workloads"]) == (3, 2)


def test_a_stuck_rollout_in_a_live_cluster(cluster, kindred):
    """The one new pod fits nowhere, and the three old ones still take the calls."""
    api, nodes = cluster.api, ("n1", "n2", "n3")
    api.create_all(
        [
            *map(objects.node, nodes),
            objects.service("api", spec={"trafficDistribution": "PreferSameNode"}),
        ]
    )
    api.create_all(
        objects.pod(
            f"web-{n}", labels={"app": "web", "kindred/depends-on": "api"}, spec={"nodeName": n}
        )
        for n in nodes
    )
    owner = api.create(objects.deployment("api", replicas=3, cpu="64"))
    for revision, cpu, homes in (("1", "1", nodes), ("2", "64", [""])):
        made = replica_set(owner, revision, sequence=int(revision), replicas=len(homes))
        made["spec"]["selector"] = owner["spec"]["selector"]
        made["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu
        made = api.create(made | {"apiVersion": "apps/v1"})
        api.create_all(pod_of(made, n or "new", nodeName=n) | {"apiVersion": "v1"} for n in homes)
    found = json.loads(
        kindred("plan", "--kubeconfig", str(cluster.kubeconfig), "-o", "json", *QUICK).out
    )
    assert (found["baseline"], found["before"]["delivered_node"]) == ("running", 1)
    assert found["placement"]["default/api"] == dict.fromkeys(nodes, 1)


def test_files_are_laid_over_a_context_as_kubectl_applies_them(cluster, kindred, write):
    live = objects.service("staging/api", spec={"trafficDistribution": "PreferClose"})
    cluster.api.create_all([objects.namespace("staging"), live, *map(objects.node, ("n1", "n2"))])
    cluster.api.create_all(objects.deployment(f"staging/{n}", replicas=6) for n in ("web", "api"))
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    context = config["contexts"][0]["context"] | {"namespace": "staging"}
    config["contexts"].append({"name": "staging", "context": context})
    files = [
        objects.deployment("web", replicas=None, annotations={"kindred/depends-on": "api"}),
        objects.deployment("api", replicas=None),
        objects.deployment("new", replicas=None),
        objects.service("api"),
    ]
    for document in files:
        del document["metadata"]["namespace"]
    flags = [write([*files, objects.deployment("other/job")]), "-o", "json", "--context", "staging"]
    flags += ["--kubeconfig", write([config], "config")]
    placement = json.loads(kindred("plan", *flags, *QUICK).out)["placement"]
    sizes = {key: sum(counts.values()) for key, counts in placement.items()}
    assert sizes == {"staging/web": 6, "staging/api": 6, "staging/new": 1, "other/job": 1}
    [edge] = json.loads(kindred("graph", *flags).out)["edges"]
    assert (edge["source"], edge["routing"]) == ("staging/web", "zone")


def reading_a_config_map():
    web = objects.deployment("web")
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [
        {"configMapRef": {"name": "web"}}
    ]
    config = {"apiVersion": "v1"} | thing("ConfigMap", "web", data={"API_URL": "http://api:80"})
    return [web, config, objects.deployment("api"), objects.service("api")]


def test_plan_says_which_edges_the_service_needs_config_maps_for(plan):
    def notes(documents):
        return [line for line in plan(documents)["assumptions"] if "--config-maps" in line]

    documents = reading_a_config_map()
    assert "default/web to default/api" in notes(documents)[0]
    documents[0]["metadata"]["annotations"] = {"kindred/depends-on": "api"}
    assert notes(documents) == []
