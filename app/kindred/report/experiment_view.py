"""An experiment's answer and tables in words, which the terminal and the pages both show."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from kindred.report.wording import count, dollars, percent, points
from kindred.simulator.measures import Measure
from kindred.simulator.results import Demands, OnTopology, Outcome, Results, Verdict
from kindred.simulator.statistics import SIGNIFICANT, fewest_iterations, least_share

_MARKS = {"better": "* ", "worse": "! ", "differs": "~ ", "": ""}


class Cell(Struct, frozen=True, omit_defaults=True):
    text: str
    margin: str = ""
    tone: Literal["better", "worse", "differs", ""] = ""


class Table(Struct, frozen=True):
    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str


class Answer(Struct, frozen=True):
    headline: str
    details: list[str]


class TopologyView(Struct, frozen=True):
    name: str
    answer: Answer
    tables: list[Table]


class View(Struct, frozen=True):
    facts: str
    # Of a search.
    answer: Answer | None
    overview: Table | None
    topologies: list[TopologyView]


def view_of(results: Results) -> View:
    facts = f"Simulated; {count(results.iterations, 'iteration')}, seed {results.seed}."
    if not results.topologies:
        return View(f"{facts} No iteration has finished.", None, None, [])
    if not results.complete:
        facts += " Not complete: these are the iterations that have finished."
    each = [
        TopologyView(one.name, _answer(results, one), [*_refusals(one), _means(results, one)])
        for one in results.topologies
    ]
    answer = _cheapest(results, results.search) if results.search else None
    return View(facts, answer, _overview(results, each) if answer or each[1:] else None, each)


def _answer(results: Results, topology: OnTopology) -> Answer:
    outcomes, verdicts = topology.strategies, topology.verdicts
    if not any(one.measures["pods_placed"].max for one in outcomes):
        return Answer("No pod was placed, so there is no winner.", [])
    if not outcomes[1:]:
        return Answer(f"{outcomes[0].name} is the only strategy, so there is no winner.", [])
    if topology.iterations < (fewest := fewest_iterations(len(outcomes))):
        cause = f"Comparing {len(outcomes)} strategies takes at least {fewest} iterations"
        return Answer(
            "Too few iterations to name a winner.", [f"{cause}, not {topology.iterations}."]
        )
    told = [one for one in verdicts if results.decide_by or one.result != "unclear"]
    details = [_sentence(results.measures[one.measure], one, topology) for one in told]
    differing = {one.measure for one in verdicts}
    for start, keys in (
        ("No clear winner on", [one.measure for one in verdicts if one not in told]),
        ("Equal in every iteration", [key for key in results.decide_by if key not in differing]),
    ):
        if keys:
            details.append(f"{start}: {'; '.join(results.measures[key].label for key in keys)}.")
    return Answer(_headline(verdicts), details)


def _headline(verdicts: list[Verdict]) -> str:
    if not verdicts:
        return "The strategies did equally well in every iteration."
    wins = Counter(one.leaders[0] for one in verdicts if one.result == "won").most_common()
    if not wins:
        return "No single strategy wins."
    (name, most), *others = wins
    if most == len(verdicts):
        return f"{name} wins."
    first = f"{name} wins on {most} of the {len(verdicts)} measures that differ"
    return _listed([first, *(f"{other} on {number}" for other, number in others)]) + "."


def _sentence(measure: Measure, verdict: Verdict, topology: OnTopology) -> str:
    outcomes = {one.name: one for one in topology.strategies}
    best, rival = outcomes[verdict.leaders[0]], outcomes[verdict.rival]
    its, other = (_shown(one.measures[verdict.measure].mean, measure) for one in (best, rival))
    gap = points if measure.unit == "share" else lambda value: _shown(value, measure)
    lead = gap(verdict.lead)
    if verdict.lead_margin:
        lead = f"{lead.removesuffix(' points')} ± {gap(verdict.lead_margin)}"
    p = verdict.p or 0
    sure = "p < 0.001" if p < 0.001 else f"p = {p:.2g}"
    start, doubt = f"{best.name} wins, with", ""
    if verdict.result == "shared":
        start = f"{_listed(verdict.leaders)} are too close to tell apart. {best.name} has"
    elif verdict.result != "won":
        start, doubt = f"no clear winner. {best.name} has", ", which may be chance"
    text = (
        f"{measure.label}: {start} {its} against {other} for {rival.name}. "
        f"Its lead is {lead}{doubt} ({sure})."
    )
    # Fewer pods cost less, and fewer are lost.
    fewer = rival.measures["pods_placed"].mean > best.measures["pods_placed"].mean
    return text + " It also placed fewer pods." * fewer


def _means(results: Results, topology: OnTopology) -> Table:
    first = topology.strategies[0]
    differing = {(t.measure, t.b) for t in topology.comparisons if t.a == first.name and t.differs}

    def cell(key: str, measure: Measure, outcome: Outcome) -> Cell:
        summary = outcome.measures[key]
        tone: Literal["better", "worse", "differs", ""] = ""
        if (key, outcome.name) in differing:
            higher = summary.mean > first.measures[key].mean
            good = higher == (measure.better == "higher")
            tone = ("better" if good else "worse") if measure.better else "differs"
        margin = ""
        if summary.stdev and summary.ci_high is not None:
            margin = f" ± {_shown(summary.ci_high - summary.mean, measure)}"
        return Cell(_MARKS[tone] + _shown(summary.mean, measure), margin, tone)

    rows = [
        [Cell(measure.label), *(cell(key, measure, one) for one in topology.strategies)]
        for key, measure in results.measures.items()
    ]
    note = f"Means of {count(topology.iterations, 'iteration')}"
    note += ", ± their 95% confidence interval." if topology.iterations > 1 else "."
    if differing:
        note += (
            f" Beside {first.name}, * (green) is better, ! (orange) is worse, and ~ differs on a "
            f"measure that has no better side (paired t-test, Holm-adjusted p < {SIGNIFICANT})."
        )
    note += (
        f" The whole cluster costs {dollars(topology.monthly_price)} a month; the table's cost "
        "leaves out empty nodes, and adds traffic between zones."
    )
    header = ["", *(one.name for one in topology.strategies)]
    return Table(f"{topology.name}: {_size(topology)}", header, rows, note)


def _refusals(topology: OnTopology) -> Iterator[Table]:
    outcomes = topology.strategies
    if causes := outcomes[0].refusals:
        rows = [
            [Cell(cause), *(Cell(_number(one.refusals[cause])) for one in outcomes)]
            for cause in causes
        ]
        header = ["", *(one.name for one in outcomes)]
        yield Table("Why pods were refused", header, rows, "Pods in an iteration, on average.")


def _cheapest(results: Results, search: Demands) -> Answer:
    topologies = {one.name: one for one in results.topologies}
    # Strategies by what is to be said of them.
    answers, prices = defaultdict[str, list[str]](list), {}
    for index, (strategy, name) in enumerate((results.cheapest or {}).items()):
        text = f"none {'of these' if results.complete else 'so far'}."
        if found := topologies.get(name or ""):
            held, prices[strategy] = _held(found, found.strategies[index]), found.monthly_price
            least = least_share(held, found.iterations)
            text = (
                f"{name}, which is {_size(found)}, for {dollars(found.monthly_price)} a month. "
                f"It held in {held:,} of {count(found.iterations, 'iteration')}, so with 95% "
                f"confidence it holds at least {least:.0%} of the time."
            )
        answers[text].append(strategy)
    details = [f"{_listed(strategies)}: {text}" for text, strategies in answers.items()]
    details.append(_meaning_of_held(search))
    if not prices:
        return Answer(f"No cluster {'holds' if results.complete else 'has held so far'}.", details)
    least = min(prices.values())
    winners = _listed([strategy for strategy, price in prices.items() if price == least], "or")
    headline = f"The cheapest cluster costs {dollars(least)} a month, with {winners}."
    if dearer := [(price, strategy) for strategy, price in prices.items() if price > least]:
        price, strategy = min(dearer)
        headline += f" That is {dollars(price - least)} less than with {strategy}."
    return Answer(headline, details)


def _meaning_of_held(search: Demands) -> str:
    demands = ["no pod was refused"]
    if search.failures and search.survival:
        share = "all" if search.survival == 1 else f"{search.survival * 100:g}% of"
        demands.append(f"{share} services and call paths were up after {_listed(search.failures)}")
    if search.recovered:
        demands.append(f"every lost pod found a new node after {_listed(search.recovered)}")
    share = "all" if search.confidence == 1 else f"{search.confidence * 100:g}%"
    return f"An iteration held if {_listed(demands)}. A cluster needs {share} of them to hold."


def _overview(results: Results, views: list[TopologyView]) -> Table:
    header = ["Topology", "Nodes", "Cores", "GiB", "All nodes, a month"]
    header += results.cheapest or ["Answer"]
    rows = []
    for one, view in zip(results.topologies, views, strict=True):
        cells = [one.name, *map(_number, (one.nodes, one.cores, one.gib))]
        cells.append(dollars(one.monthly_price))
        held = [f"{_held(one, s):,} of {one.iterations:,}" for s in one.strategies]
        rows.append([*map(Cell, cells + (held if results.search else [view.answer.headline]))])
    return Table("Iterations that held" if results.search else "Topologies", header, rows, "")


def _held(topology: OnTopology, outcome: Outcome) -> int:
    return round((outcome.held or 0) * topology.iterations)


def _size(topology: OnTopology) -> str:
    return (
        f"{count(topology.nodes, 'node')} in {count(topology.zones, 'zone')} "
        f"with {_number(topology.cores)} cores and {_number(topology.gib)} GiB"
    )


def _shown(value: float, measure: Measure) -> str:
    if measure.unit == "share":
        return percent(value)
    if measure.unit == "dollars":
        return dollars(value)
    return f"{value:,.2f}" if measure.unit == "ratio" else _number(value)


def _number(value: float) -> str:
    return f"{value:.1g}" if 0 < value < 0.05 else f"{value:,.1f}".removesuffix(".0")


def _listed(words: list[str], last: str = "and") -> str:
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if words[1:] else words[0]
