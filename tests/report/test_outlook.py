"""What the page shows of a cluster in which no workload is Kindred's."""

import pytest
from msgspec.structs import replace

from kindred.model.graph import Graph, Service
from kindred.model.traffic import AgentProblem, MeasuredTraffic
from kindred.placement.policy import Policy
from kindred.report import outlook as module
from kindred.report.outlook import outlook
from kindred.sources.files.prices import PriceList
from tests.builders import edge, node, pods, snapshot, workload

POLICY = Policy(prices=PriceList())
STOCK = {"scheduler": "default-scheduler"}


def unadopted(*, silent=0):
    """Three callers and three targets, each on a node of its own."""
    web, api = (workload(name, 3, spec=STOCK) for name in ("web", "api"))
    others = [workload(f"w{n}", spec=STOCK) for n in range(silent)]
    return snapshot(
        [node(f"{zone}{n}", zone=zone, cloud="aws") for zone in "abc" for n in (1, 2)],
        [web, api, *others],
        [
            *pods(web, "a1", "b1", "c1", ready=True),
            *pods(api, "a2", "b2", "c2", ready=True),
            *(pod for one in others for pod in pods(one, "a1", ready=True)),
        ],
        [edge("web", "api", routing="even", service="shop/api", bytes_per_second=3e7)],
        services={"shop/api": Service("shop/api", ("shop/api",))},
    )


def test_it_has_todays_bill_the_saving_and_the_steps():
    screen = outlook(unadopted(), POLICY)
    # Six nodes at $124.31, and two thirds of 30 MB/s at two cents a GB.
    assert "Today's bill is $1,797 a month: $746 for nodes and $1,051 for" in screen.details[0]
    assert screen.headline == "Kindred would save $1,424 a month"
    assert [row[1] for row in screen.split[1:]] == ["$1,051", "$0", "$0", "$373", "$1,424"]
    route, move, remove = screen.steps
    assert route.command == "kubectl label namespace shop kindred/routing=enabled"
    assert (move.title, remove.title) == ("Let it move 3 pods", "Remove 3 emptied nodes")
    assert move.command.endswith("shop kindred/schedule=enabled kindred/rebalance=enabled")
    assert outlook(unadopted(), POLICY) == screen


def test_silence_is_knowledge_only_where_agents_measure():
    guessed = outlook(unadopted(silent=20), POLICY)
    assert (guessed.headline, guessed.split) == ("Too little is known to state a saving", ())
    assert "Today's bill is $1,797" in guessed.details[-1]
    assert (
        outlook(unadopted(silent=20), POLICY, MeasuredTraffic(nodes=6, nodes_measured=2)) == guessed
    )
    seen = outlook(unadopted(silent=20), POLICY, MeasuredTraffic(nodes=6, nodes_measured=6))
    assert seen.split[1][:2] == ["Routing alone", "$1,051"]


def test_agents_that_report_and_cannot_count_do_not_make_silence_knowledge():
    guessed = outlook(unadopted(silent=20), POLICY)
    for reason in ("bypassed", "no_accounting"):
        problems = (AgentProblem(reason, ("a1", "b1"), "", ""),)
        blind = MeasuredTraffic(nodes=6, nodes_measured=6, problems=problems)
        assert outlook(unadopted(silent=20), POLICY, blind) == guessed


@pytest.mark.parametrize(
    ("size", "headline", "alerts", "first"),
    [
        (1e3, "Kindred would save", 0, "Let it route"),
        (1e7, "Kindred would save", 1, "Restart the callers"),
        (9e7, "Too little is known", 1, "Restart the callers"),
    ],
)
def test_bytes_that_the_agents_cannot_count_are_unknown(size, headline, alerts, first):
    cluster = unadopted(silent=1)
    old = edge("w0", "api", size / 3e7, routing="even", service="shop/api", uncounted=size)
    graph = Graph((*cluster.graph.edges, old))
    problems = (AgentProblem("uncounted", ("a1",), "", ""),)
    agents = MeasuredTraffic(nodes=6, nodes_measured=6, problems=problems)
    screen = outlook(replace(cluster, graph=graph), POLICY, agents)
    assert screen.headline.startswith(headline)
    assert screen.known[1].share == pytest.approx(3e7 / (3e7 + size), abs=1e-6)
    assert ["old connections of shop/w0" in line for line in screen.alerts] == [True] * alerts
    assert screen.steps[0].title.startswith(first)


def test_a_saving_is_qualified_while_most_pods_have_no_known_calls():
    for silent, alerts in ((6, []), (7, ["No calls are known for 7 of 13 pods"])):
        cluster = unadopted(silent=1)
        quiet = workload("w0", silent, spec=STOCK)
        more = {pod.uid: pod for pod in pods(quiet, *["a1"] * silent, ready=True)}
        workloads = {**cluster.workloads, quiet.key: quiet}
        screen = outlook(replace(cluster, workloads=workloads, pods=cluster.pods | more), POLICY)
        assert screen.headline.startswith("Kindred would save")
        assert [line.partition(".")[0] for line in screen.alerts] == alerts
        assert screen.steps[1].title.startswith("Measure the traffic" if alerts else "Let it move")


def test_a_large_cluster_gets_its_bill_without_a_search(monkeypatch):
    monkeypatch.setattr(module, "MOST_PODS", 5)
    monkeypatch.delattr(module, "search")
    assert outlook(unadopted(), POLICY).headline.startswith("Today's bill is $1,797 a month")


def test_an_empty_cluster_has_none():
    assert outlook(replace(unadopted(), pods={}), POLICY) is None
