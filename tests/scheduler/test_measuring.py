"""What a poll does to the view."""

from types import SimpleNamespace

import pytest

from kindred.model.graph import Edge, Graph
from kindred.model.load import Load, NodeLoad
from kindred.sandbox import objects
from kindred.scheduler.measuring import Measuring
from kindred.sources.prometheus.measurements import Measurements


@pytest.fixture
def poll(rig):
    rig.load(objects.deployment("web"), objects.deployment("cart"))
    measuring = Measuring(rig.view, rig.metrics, None)

    def poll(cpu, weight):
        """Whether it asked for a new plan."""
        graph = Graph((Edge("default/web", "default/cart", weight, "measured"),))
        measured = Measurements(Load({"n1": NodeLoad({"cpu": cpu}, 0)}), graph)
        before = rig.view.version
        measuring.step(SimpleNamespace(poll=lambda *_: measured))
        rig.view.refresh_graph()
        return rig.view.version != before

    return poll


def test_small_changes_reach_scoring_at_once_and_the_plan_when_they_add_up(rig, poll):
    assert poll(0.30, 10)
    assert not poll(0.36, 12)
    ledger = rig.view.ledger
    assert (ledger.table.utilization[ledger.table.rows["n1"], 0], ledger.total_weight) == (0.36, 12)
    assert poll(0.42, 12)


def test_an_edge_goes_with_its_workload_before_the_next_poll(rig, poll):
    poll(0.3, 10)
    rig.delete(objects.deployment("cart"))
    rig.view.refresh_graph()
    assert rig.view.graph.edges == ()


def test_a_fault_in_polling_leaves_load_unknown_and_the_loop_alive(rig):
    def polls():
        yield Measurements(Load({"n1": NodeLoad({"cpu": 0.9}, 0)}))
        raise ZeroDivisionError

    def poll(*_):
        if rig.metric("errors_total", part="measuring"):
            measuring.stop()
        return next(results)

    results = polls()
    measuring = Measuring(rig.view, rig.metrics, SimpleNamespace(poll=poll, interval=0))
    measuring.run(lambda: True)
    assert rig.metric("errors_total", part="measuring") == 2
    assert not rig.view.ledger.load.nodes
