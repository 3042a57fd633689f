import itertools
import random

import pytest

from kindred.placement.routing import deliver, inflow_of
from kindred.routing.decision import History
from kindred.routing.imbalance import imbalances
from kindred.routing.risk import GUESS, risk
from kindred.routing.situation import Move, replicas_of
from tests.builders import pods, workload
from tests.routing.support import NAMES, NODES, SPREAD, caller, situation

QUIET = 60


class Followed:
    """A Service whose routing follows each verdict."""

    def __init__(self, current="even"):
        self.history, self.current, self.now = History(limit=1.5, quiet=QUIET), current, 0

    def after(self, seconds, case):
        for self.now in range(self.now, self.now + seconds + 1, 5):  # noqa: B020
            self.verdict = self.history.decide(case, self.current, self.now)
            if self.verdict.routing != self.current:
                self.history.changed(self.current, self.verdict.routing, self.now)
                self.current = self.verdict.routing
        return self.current


@pytest.mark.parametrize(
    ("endpoints", "callers", "routing"),
    [
        (SPREAD, SPREAD, "local"),
        ("a1 a2 b1 b2 c1 c2", SPREAD, "zone"),
        ("a1 a1 b1 c1", SPREAD, "local"),
        ("a1 a1 b1 b1 c1", SPREAD, "even"),
        # Exactly at the limit, where no weight can change it.
        (SPREAD, "a1 b1", "local"),
        (SPREAD, "a1", "even"),
        ("a1", SPREAD, "even"),
        ("a1 a2", "a1", "even"),
    ],
)
def test_a_quiet_service_gets_its_nearest_safe_routing(endpoints, callers, routing):
    case, service = situation(endpoints, caller(callers, sampled_at=1.0)), Followed()
    assert service.after(QUIET - 5, case) == "even"
    assert service.after(5, case) == routing
    assert service.after(100 * QUIET, case) == routing


def test_it_steps_back_at_once_and_no_further_than_it_must():
    service = Followed("local")
    assert service.after(0, situation("a1 a2 b1 b2 c1 c2", SPREAD)) == "zone"
    assert service.verdict.reason == "an endpoint would get 2.00 times its share"
    assert service.after(0, situation("a1 a2 b1 b2 c1", SPREAD)) == "even"


def test_changing_endpoints_start_the_quiet_time_afresh():
    service = Followed()
    for endpoints in [SPREAD, "a1 a1 b1 c1"] * 3:
        assert service.after(QUIET - 5, situation(endpoints, SPREAD)) == "even"


def test_each_further_step_back_doubles_the_wait():
    service, good, bad = Followed("local"), situation(SPREAD, SPREAD), situation(SPREAD, "a1")
    for wait in (QUIET, 2 * QUIET, 4 * QUIET):
        assert service.after(0, bad) == "even"
        assert service.after(wait - 5, good) == "even"
        assert service.after(5, good) == "local"


def test_a_weight_that_may_drift_needs_a_margin_to_step_nearer_but_not_to_stay():
    def case(**fields):
        return situation(SPREAD, caller(SPREAD, 77, **fields), caller("a1", 23, **fields))

    assert risk(case(), "local").load == pytest.approx(1.46)
    assert Followed().after(QUIET, case()) == "local"
    assert Followed().after(10 * QUIET, case(sampled_at=1.0)) == "even"
    assert Followed("local").after(10 * QUIET, case(sampled_at=1.0)) == "local"


@pytest.mark.parametrize(
    ("origin", "weights", "routing"),
    [
        ("measured", (1, 1, 1), "local"),
        ("declared", (10, 11, 12), "local"),
        ("declared", (1, 1, 1), "even"),
        ("inferred", (1, 1, 1), "even"),
    ],
)
def test_callers_that_balance_only_by_guessed_weights_do_not_count_as_even(
    origin, weights, routing
):
    apart = [caller(*pair, origin) for pair in zip(SPREAD.split(), weights, strict=True)]
    assert Followed().after(QUIET, situation(SPREAD, *apart)) == routing
    alike = [caller(nodes, 1, origin) for nodes in (SPREAD, "c1 b1 a1")]
    assert Followed().after(QUIET, situation(SPREAD, *alike)) == "local"


def test_calls_from_outside_may_arrive_at_any_node():
    lopsided = "a1 a1 a1 a1 b1 c1"
    assert Followed().after(QUIET, situation(lopsided, lopsided)) == "local"
    assert Followed().after(QUIET, situation(lopsided, lopsided, exposed=True)) == "even"
    assert Followed().after(QUIET, situation(SPREAD, SPREAD, exposed=True)) == "local"


def test_with_no_known_caller_nothing_is_safe():
    assert Followed().after(QUIET, situation(SPREAD)) == "even"
    assert Followed("local").after(0, situation(SPREAD)) == "even"


def test_measured_use_overrules_the_model_and_is_remembered():
    service, fine = Followed("zone"), situation(SPREAD, SPREAD)
    skewed = situation(SPREAD, SPREAD, skew=2.4)
    assert service.after(QUIET, skewed) == "zone"
    assert service.after(QUIET, skewed) == "even"
    assert "2.40 times the mean CPU" in service.verdict.reason
    assert service.after(55 * QUIET, fine) == "even"
    assert service.after(10 * QUIET, fine) == "local"


def test_a_service_that_scales_often_keeps_to_the_zone():
    service = Followed("local")
    for size, routing in ((3, "local"), (6, "local"), (3, "local"), (6, "zone")):
        case = situation(" ".join([SPREAD] * (size // 3)), SPREAD, size=size)
        assert service.after(2 * QUIET, case) == routing
    assert service.after(60 * QUIET, case) == "local"


def test_only_options_are_set_and_a_lost_one_is_taken_back():
    assert Followed().after(QUIET, situation(SPREAD, SPREAD, options=("zone",))) == "zone"
    assert Followed("local").after(0, situation(SPREAD, SPREAD, options=())) == "even"


def test_the_stages_of_a_move_and_of_a_scaling():
    api = workload("api", 3)
    running = pods(api, "a1", "b1", ready=True) + pods(api, "c1", "", start=2)
    assert replicas_of(api, running) == ({"a1": 1, "b1": 1},) * 2 + ({"a1": 1, "b1": 1, "c1": 1},)
    moved = replicas_of(api, running, Move(running[0], "b2"))
    assert moved[1:] == ({"b1": 1}, {"b1": 1, "b2": 1, "c1": 1})
    landed = running[1:] + pods(api, "b2", start=9)
    assert replicas_of(api, landed, Move(running[0], "b2", landed[-1].uid)).ahead == moved.ahead
    stateful = workload("db", 10, kind="StatefulSet")
    members = pods(stateful, *["a1"] * 10, "b1", ready=True)
    assert replicas_of(stateful, members).ahead == {"a1": 10}


def test_the_risk_is_the_worst_load_over_all_weights_in_doubt():
    for seed in range(200):
        dice = random.Random(seed)

        def some(dice=dice):
            return " ".join(dice.choices(NAMES, k=dice.randint(1, 6)))

        origins = dice.choices(["measured", "inferred"], k=dice.randint(1, 4))
        callers = {c.edge.source: c for c in (caller(some(), dice.random(), o) for o in origins)}
        case, routing = situation(some(), *callers.values()), dice.choice(["local", "zone"])
        ranges = [(1,) if c.edge.origin == "measured" else (GUESS, 1 / GUESS) for c in case.callers]
        placement = {key: each.replicas.now for key, each in callers.items()}
        peaks = []
        for factors in itertools.product(*ranges):
            edges = [
                type(c.edge)(c.edge.source, c.edge.target, c.edge.weight * factor)
                for c, factor in zip(case.callers, factors, strict=True)
            ]
            peaks.append(deliver(inflow_of(edges, placement), case.endpoints.now, routing, NODES))
        assert risk(case, routing).load == pytest.approx(max(p.peak_load for p in peaks)), seed


def test_an_imbalance_comes_with_the_least_step_back_that_ends_it():
    def found(endpoints, callers, **fields):
        fields = {"routing": "local", "distribution": "PreferSameNode", **fields}
        return imbalances(situation(endpoints, callers, **fields), 1.5)

    overloaded, starved = found(" ".join(NAMES), SPREAD)
    assert "on a1 gets 3.00 times its share" in overloaded.message
    assert "6 of the 9 endpoints" in starved.message
    assert overloaded.fix.endswith("""-p '{"spec":{"trafficDistribution":"PreferClose"}}'""")
    assert found(SPREAD, "a1")[0].fix.endswith("""'{"spec":{"trafficDistribution":null}}'""")
    assert not found(SPREAD, SPREAD)
    assert not found(SPREAD, "a1", routing="even")
    assert "mean CPU" in found(SPREAD, SPREAD, skew=2.5)[0].message
