"""What a poll does to the cache."""

from types import SimpleNamespace

import pytest

from kindred.model.graph import Edge, Graph
from kindred.model.load import Load, NodeLoad
from kindred.sandbox import objects
from kindred.scheduler.measuring import MeasuringController
from kindred.sources.prometheus.measurements import Measurements


@pytest.fixture
def poll(rig):
    rig.load(objects.deployment("web"), objects.deployment("cart"))
    collector = SimpleNamespace(interval=1)
    measuring = MeasuringController(rig.manager, rig.cache, rig.plans, collector)

    def poll(cpu, weight):
        """Whether it asked for a new plan."""
        graph = Graph((Edge("default/web", "default/cart", weight, "measured"),))
        measured = Measurements(Load({"n1": NodeLoad({"cpu": cpu}, 0)}), graph)
        before = rig.plans.version
        collector.poll = lambda *_: measured
        measuring.reconcile()
        rig.cache.refresh_graph()
        return rig.plans.version != before

    return poll


def test_small_changes_reach_scoring_at_once_and_the_plan_when_they_add_up(rig, poll):
    assert poll(0.30, 10)
    assert not poll(0.36, 12)
    ledger = rig.ledger
    assert (ledger.table.utilization[ledger.table.rows["n1"], 0], ledger.total_weight) == (0.36, 12)
    assert poll(0.42, 12)


def test_an_edge_goes_with_its_workload_before_the_next_poll(rig, poll):
    poll(0.3, 10)
    rig.delete(objects.deployment("cart"))
    rig.cache.refresh_graph()
    assert rig.state.graph.edges == ()


def test_a_fault_in_polling_leaves_load_unknown_and_the_loop_alive(rig):
    def polls():
        yield Measurements(Load({"n1": NodeLoad({"cpu": 0.9}, 0)}))
        raise ZeroDivisionError

    results = polls()
    collector = SimpleNamespace(poll=lambda *_: next(results), interval=15)
    measuring = MeasuringController(rig.manager, rig.cache, rig.plans, collector)
    assert (rig.manager.step(measuring), list(rig.ledger.load.nodes)) == (15, ["n1"])
    assert (rig.manager.step(measuring), list(rig.ledger.load.nodes)) == (15, [])
    assert rig.metric("errors_total", part="measuring") == 1
