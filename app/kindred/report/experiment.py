"""An experiment's results as a table, as CSV and as pages."""

import csv
import io
from collections.abc import Iterable, Sequence

import msgspec
from rich.text import Text

from kindred.formats.text_file import printable
from kindred.report.experiment_view import Answer, Table, view_of
from kindred.report.page import render
from kindred.report.terminal import print_line, print_table
from kindred.simulator.results import Results

_STYLES = {"better": "green", "worse": "dark_orange"}


def print_results(results: Results) -> None:
    view = view_of(results)
    print_line(results.name, "bold")
    print_line(view.facts, "dim")
    shown = view.topologies
    if results.cheapest:
        # If none holds, the dearest shows why.
        shown = [one for one in shown if one.name in results.cheapest.values()] or shown[-1:]
    for one in shown:
        for table in reversed(one.tables):
            _print(table)
        if not view.answer:
            _say(one.answer)
    if view.overview:
        _print(view.overview)
    if view.answer:
        _say(view.answer)


def _print(table: Table) -> None:
    rows = [
        [Text(printable(cell.text + cell.margin), _STYLES.get(cell.tone, "")) for cell in row]
        for row in table.rows
    ]
    print_table(table.title, table.header, rows, numeric=range(1, len(table.header)))
    if table.note:
        print_line(table.note, "dim")


def _say(answer: Answer) -> None:
    print_line(answer.headline, "bold", gap=True)
    for line in answer.details:
        print_line(line)


def print_listing(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print_table("", header, rows)


def as_csv(rows: Iterable[Sequence[str | float]]) -> str:
    """No cell can be a formula: the schema lets a name start only with a letter or a digit."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [cell if isinstance(cell, str) else f"{cell:.15g}" for cell in row] for row in rows
    )
    return text.getvalue()


def page_data(results: Results) -> object:
    """What a page draws: the view's words, and the results for its charts."""
    return msgspec.to_builtins({"results": results, "view": view_of(results)})


def render_report(results: Results) -> str:
    """One file that loads nothing."""
    return _render(results.name, "experiment-report.js", page_data(results))


def render_server_page() -> str:
    return _render("Kindred experiments", "experiment-server.js", None)


def _render(title: str, start: str, results: object) -> str:
    scripts = ["live.js", "experiment-charts.js", "experiment.js", start]
    styles = ["experiment.css"]
    directives = "" if results else "; connect-src 'self'; form-action 'none'"
    return render("experiment.html", scripts, styles, directives, title=title, results=results)[0]
