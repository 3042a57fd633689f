"""Who won, by how much and how surely; and that curves, colours and tables say the same."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from kindred.report.experiment_view import view_of
from kindred.simulator import statistics
from kindred.simulator.collector import Collector
from kindred.simulator.curves import MeanCurve
from kindred.simulator.measures import CURVES
from kindred.simulator.trial import Iteration, Trial, run_iteration
from tests.simulator.support import collected, prepared_of, write

UNTIL_FULL = """
topologies: [{nodes: [{count: 4, cpu: 8, memory: 64Gi}]}]
workload: {families: [{name: a, generate: {cpu: [50m, 100m, 250m, 1]}}], modifiers: [%s]}
failures: []
stop: first-refusal
"""


def view_given(key="monthly_cost", **values):
    """Of strategies whose iterations gave these values for one measure."""
    strategies = [{"use": "default", "name": name} for name in values]
    count = len(next(iter(values.values())))
    outline = prepared_of(
        f"strategies: {strategies}\niterations: {count}\ndecide_by: [{key}]"
    ).outline
    collector = Collector(outline)
    for number, row in enumerate(zip(*values.values(), strict=True)):
        trials = [Trial(dict.fromkeys(outline.measures, 1) | {key: v}, "end", {}) for v in row]
        collector.add(Iteration(0, number, trials))
    view = view_of(collector.results()).topologies[0]
    (row,) = (row for row in view.tables[-1].rows if row[0].text == outline.measures[key].label)
    return view.answer, [cell.tone for cell in row[1:]], collector.results().topologies[0]


def test_a_winner_is_named_with_its_lead():
    streams = np.arange(10) * 100.0 + 100
    answer, tones, _ = view_given(a=streams, b=streams - [9, 11] * 5, c=streams + 30)
    assert (answer.headline, tones) == ("b wins.", ["", "better", "worse"])
    assert answer.details == [
        "Nodes in use and traffic, a month: b wins, with $540.00 against $550.00 for a. "
        "Its lead is $10.00 ± $0.75 (p = 0.0059)."
    ]


@pytest.mark.parametrize(
    ("values", "headline", "words"),
    [
        ({"a": [9] * 5, "b": [1] * 5}, "Too few iterations", "at least 6 iterations, not 5"),
        ({"a": [9], "b": [1]}, "Too few iterations", "at least 6 iterations, not 1"),
        ({"a": [9] * 6, "b": [1] * 6}, "b wins", "Its lead is $8.00 (p = 0.031)"),
        ({"a": [1, 9] * 5, "b": [8, 1] * 5}, "No single strategy", "which may be chance"),
        ({"a": [9] * 9, "b": [1] * 9, "c": [1] * 9}, "No single", "b and c are too close to tell"),
        ({"a": [1, 9] * 5, "b": [1, 9] * 5}, "The strategies did equally well", "Equal in every"),
    ],
)
def test_it_claims_no_more_than_the_iterations_show(values, headline, words):
    answer, tones, _ = view_given(**values)
    assert answer.headline.startswith(headline)
    assert words in answer.details[0]
    assert any(tones) == (headline in ("b wins", "No single"))


def test_a_worse_mean_is_never_coloured_as_better():
    # A little cheaper on most streams, and far dearer on the rest.
    answer, tones, topology = view_given(a=[10] * 150, b=[9, 9, 9, 9, 50] * 30)
    (test,) = (one for one in topology.comparisons if one.measure == "monthly_cost")
    assert (test.a_above_b, test.p_adjusted < 0.05) == (0.8, True)
    assert (answer.headline, tones) == ("a wins.", ["", "worse"])


def test_the_paired_test_is_scipys_and_seldom_finds_what_is_not_there():
    values = np.random.default_rng(1).normal(size=(2, 30, 400))
    tests = statistics.compare(values, "ab", list(map(str, range(400))))
    theirs = ttest_rel(*values)
    assert [one.p_paired for one in tests] == pytest.approx(theirs.pvalue, rel=1e-4)
    highs = [one.difference + one.difference_margin for one in tests]
    assert highs == pytest.approx(theirs.confidence_interval().high, abs=1e-5)
    assert 8 < sum(one.differs for one in tests) < 32


@pytest.mark.parametrize("modifiers", ["", "burst: 3"])
def test_curves_are_exact_means_and_end_at_the_tables(modifiers):
    prepared = prepared_of(UNTIL_FULL % modifiers + "iterations: 22\nstrategies: [spread]")
    iterations = [run_iteration(prepared, 0, number, lambda: False) for number in range(22)]
    forwards, backwards = Collector(prepared.outline), Collector(prepared.outline)
    for early, late in zip(iterations, reversed(iterations), strict=True):
        forwards.add(early)
        backwards.add(late)
    assert forwards.results() == backwards.results()
    (outcome,) = forwards.results().topologies[0].strategies
    for key in CURVES:
        assert outcome.curves[key][-1] == pytest.approx(outcome.measures[key].mean, abs=2e-6)
    # Each arrival is one pod, so an iteration's pods say where it stopped.
    found = [one.trials[0].values for one in iterations]
    ends = [(one["pods_placed"] + one["pods_refused"], one["pods_refused"]) for one in found]
    assert max(ends)[0] > 64
    expected = [sum(n for end, n in ends if end <= x) / 22 for x in outcome.curves["arrivals"]]
    assert outcome.curves["pods_refused"] == pytest.approx(expected, abs=1e-6)


def test_the_refusal_that_stops_a_run_counts_against_nobody():
    rules = ("end", "first-refusal", "full")
    measures = (prepared_of(f"stop: {rule}").outline.measures for rule in rules)
    assert [one["pods_refused"].better for one in measures] == ["lower", None, None]


def test_a_stored_curve_without_its_last_arrival_still_ends_right():
    mean = MeanCurve()
    mean.add({2: [0.0] * 5, 4: [0.0] * 5}, dict.fromkeys(CURVES, 1.0))
    assert mean.as_lists()["pods_refused"] == [0, 0, 1]


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ("cpu: 1Gi", "it asks for more cpu than any node has (4 cores)"),
        ("memory: 17Gi", "it asks for more memory than any node has (16Gi)"),
        ("node_selector: {pool: none}", "node selector or affinity does not match"),
        ("resources: {nvidia.com/gpu: 1}", "it asks for nvidia.com/gpu, which is not on any node"),
    ],
)
def test_what_fits_nowhere_says_why(command, tmp_path, monkeypatch, sizes, cause):
    monkeypatch.setenv("COLUMNS", "200")
    family = f"{{name: shop.eu, services: [{{name: web, {sizes}}}]}}"
    file = write(tmp_path, f"workload: {{count: 3, families: [{family}]}}")
    printed = command("run", file).stdout
    assert "shop.eu/web fits no node, even empty" in printed
    assert "No pod was placed, so there is no winner." in printed
    outcome = collected(prepared_of(file.read_text())).results().topologies[0].strategies[0]
    assert outcome.refusals == {f"shop.eu/web fits no node, even empty: {cause}": 3}


def test_every_refused_pod_has_a_cause():
    recipe = "{services: 30, cpu: [1, 9]}"
    prepared = prepared_of(f"workload: {{count: 3, families: [{{name: a, generate: {recipe}}}]}}")
    for outcome in collected(prepared).results().topologies[0].strategies:
        assert len(outcome.refusals) == 9
        assert outcome.refusals["No node that the pod may use had room left"] > 0
        assert sum(outcome.refusals.values()) == pytest.approx(
            outcome.measures["pods_refused"].mean, abs=1e-4
        )


def test_a_search_gives_the_size_the_price_and_what_held_means(command, tmp_path):
    file = write(
        tmp_path,
        """
topologies: [{zones: 3, nodes: [{count: {min: 1, max: 6}, cpu: 4, memory: 4Gi, price: 100}]}]
workload: {count: 3, families: [{name: a, generate: {replicas: 2, cpu: 3}}]}
strategies: [greedy]
failures: [{lose: zone, pick: worst}]
search: {}
iterations: 5
""",
    )
    printed = command("run", file).stdout
    assert "The whole cluster costs $900.00 a month; the table's cost leaves out empty" in printed
    assert printed.splitlines()[-3:] == [
        "The cheapest cluster costs $900.00 a month, with greedy.",
        "greedy: cluster (node=3), which is 9 nodes in 3 zones with 36 cores and 36 GiB, for "
        "$900.00 a month. It held in 5 of 5 iterations, so with 95% confidence it holds at least "
        f"{0.05 ** (1 / 5):.0%} of the time.",
        "An iteration held if no pod was refused, all services and call paths were up after "
        "zone-lost and every lost pod found a new node after zone-lost. A cluster needs all of "
        "them to hold.",
    ]
