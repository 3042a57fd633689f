"""An experiment's results as a table, as CSV and as pages."""

import csv
import io
from collections.abc import Iterable, Sequence

import msgspec
from rich.text import Text

from kindred.report.page import render
from kindred.report.terminal import print_line, print_table
from kindred.report.wording import count, dollars, percent
from kindred.simulator.measures import Measure
from kindred.simulator.results import OnTopology, Results, Summary

_SIGNIFICANT = 0.05


def print_results(results: Results) -> None:
    print_line(results.name, "bold")
    print_line(f"Simulated; {count(results.iterations, 'iteration')}, seed {results.seed}", "dim")
    shown = results.topologies
    if results.cheapest is not None:
        header = ["Topology", "Nodes", "A month", *results.cheapest]
        rows = [
            [
                one.name,
                f"{one.nodes:,}",
                dollars(one.monthly_price),
                *(f"{outcome.held or 0:.0%}" for outcome in one.strategies),
            ]
            for one in shown
        ]
        print_table("Iterations that held", header, rows, numeric=range(1, len(header)))
        none = "none of these" if results.complete else "none so far"
        rows = [[name, found or none] for name, found in results.cheapest.items()]
        print_table("Cheapest cluster", ["Strategy", "Topology"], rows)
        shown = [one for one in shown if one.name in results.cheapest.values()]
    for one in shown:
        title = (
            f"{one.name}: {count(one.nodes, 'node')} in {count(one.zones, 'zone')}, "
            f"{count(one.iterations, 'iteration')}"
        )
        header = ["", *(outcome.name for outcome in one.strategies)]
        cells = [_row(one, key, measure) for key, measure in results.measures.items()]
        print_table(title, header, cells, numeric=range(1, len(header)))
    if any(one.comparisons for one in shown):
        note = (
            "Means, ± their 95% confidence interval. * differs from "
            f"{shown[0].strategies[0].name} (Mann-Whitney, Holm-adjusted p < {_SIGNIFICANT})."
        )
        print_line(note, "dim", gap=True)
    if not results.complete:
        print_line("Not complete: these are the iterations that have finished.", gap=True)


def print_listing(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print_table("", header, rows)


def as_csv(rows: Iterable[Sequence[str | float]]) -> str:
    """No cell can be a formula: the schema lets a name start only with a letter or a digit."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [cell if isinstance(cell, str) else f"{cell:.15g}" for cell in row] for row in rows
    )
    return text.getvalue()


def render_report(results: Results) -> str:
    """One file that loads nothing."""
    return _render(results.name, "experiment-report.js", msgspec.to_builtins(results))


def render_server_page() -> str:
    return _render("Kindred experiments", "experiment-server.js", None)


def _render(title: str, start: str, results: object) -> str:
    scripts, styles = ["experiment-charts.js", "experiment.js", start], ["experiment.css"]
    directives = "" if results else "; connect-src 'self'; form-action 'none'"
    return render("experiment.html", scripts, styles, directives, title=title, results=results)[0]


def _row(topology: OnTopology, key: str, measure: Measure) -> list[str | Text]:
    first = topology.strategies[0].name
    tests = {one.b: one for one in topology.comparisons if one.measure == key and one.a == first}
    cells: list[str | Text] = [measure.label]
    for outcome in topology.strategies:
        text, test = _cell(outcome.measures[key], measure), tests.get(outcome.name)
        if not test or test.p_adjusted >= _SIGNIFICANT:
            cells.append(text)
            continue
        better = (test.a_above_b < 0.5) == (measure.better == "higher")
        cells.append(Text(f"* {text}", ("green" if better else "red") if measure.better else ""))
    return cells


def _cell(summary: Summary, measure: Measure) -> str:
    def shown(value: float) -> str:
        if measure.unit == "share":
            return percent(value)
        if measure.unit == "dollars":
            return dollars(value)
        return f"{value:,.2f}" if measure.unit == "ratio" else f"{value:,.1f}".removesuffix(".0")

    if summary.ci_high is None or not summary.stdev:
        return shown(summary.mean)
    return f"{shown(summary.mean)} ± {shown(summary.ci_high - summary.mean)}"
