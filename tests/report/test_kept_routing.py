"""A report promises no routing that the controller would refuse."""

import pytest

from kindred.model.graph import Service
from kindred.placement.figures import measure
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.report.advice.patches import advise_routing
from kindred.report.kept_routing import as_kept
from tests.builders import edge, node, pods, snapshot, workload

CART = "shop/cart"
MANAGED = Policy(manage_routing=True)


def cluster(callers, carts, origin="measured", **service):
    """Each node's zone is the first letter of its name."""
    places = {f"web{n}": where.split() for n, where in enumerate(callers)} | {"cart": carts.split()}
    loads = {name: workload(name, len(where)) for name, where in places.items()}
    return snapshot(
        [node(f"{zone}{n}", zone=zone) for zone in "abc" for n in (1, 2)],
        list(loads.values()),
        [pod for name, where in places.items() for pod in pods(loads[name], *where)],
        [
            edge(name, "cart", routing="even", service=CART, origin=origin)
            for name in places
            if name != "cart"
        ],
        services={CART: Service(CART, (CART,), **service)},
    )


@pytest.mark.parametrize(
    ("origin", "value", "in_zone"), [("measured", "PreferSameNode", 1), ("inferred", "", 1 / 3)]
)
def test_callers_that_balance_only_by_guessed_weights_are_promised_nothing(origin, value, in_zone):
    given = cluster(["a1", "b1", "c1"], "a1 b1 c1", origin, options=("local", "zone"))
    ledger = Ledger(given, MANAGED)
    kept = as_kept(given, MANAGED, ledger.placement())
    figures = measure(kept, MANAGED, ledger.placement(), unplaced=0)
    assert figures.delivered_zone == pytest.approx(in_zone, abs=1e-6)
    assert advise_routing(given, ledger).managed == {CART: value}


def test_guessed_weights_get_no_patch_but_the_reason_and_a_way_out():
    given = cluster(["a1", "b1", "c1"], "a1 b1 c1", "inferred")
    advice = advise_routing(given, Ledger(given, Policy()))
    [unsafe] = advice.unsafe
    assert advice.patches == []
    assert "2.00 times its share if the callers' shares of the calls shift" in unsafe.reason
    assert unsafe.fix.startswith("Measure its callers' traffic")
    assert "--max-endpoint-load 2," in unsafe.fix
    assert advise_routing(given, Ledger(given, Policy(max_endpoint_load=2))).patches


@pytest.mark.parametrize("exposed", [False, True])
def test_a_patch_must_bear_the_calls_from_outside(exposed):
    places = "a1 a1 a1 a1 b1 c1"
    given = cluster([places], places, exposed=exposed)
    advice = advise_routing(given, Ledger(given, Policy()))
    assert len(advice.patches) == (not exposed)
    assert len(advice.unsafe) == exposed
    assert all("from outside" in text for one in advice.unsafe for text in (one.reason, one.fix))
