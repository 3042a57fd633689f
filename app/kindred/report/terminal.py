"""Plans and graphs as tables."""

import io
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from kindred.formats.text_file import printable
from kindred.report import advice_text, measured, wording
from kindred.report.document import GraphDocument, GraphEdge, PlanDocument
from kindred.report.first_screen import FirstScreen
from kindred.report.study import Study
from kindred.report.wording import count, percent

# Past these sizes a listing is better read as JSON or HTML.
_MAX_PLACES = 150
_MAX_ROWS = 20
_MAX_COLUMN = 84
_PIPE_WIDTH = 400
_COLOURS = {"better": "green", "worse": "red", "same": ""}


def print_plan(study: Study, origin: wording.Origin) -> None:
    document = study.document
    short = wording.shortener([*document.placement, *document.unplaced])
    _print_first_screen(study.first_screen)
    print_line(f"{wording.scope(document)} {origin}", "dim")
    before = wording.before_title(document)
    rows: Sequence[Iterable[str | Text]] = [
        [
            row.label,
            row.before,
            row.after,
            Text(row.change, _COLOURS[row.verdict]),
        ]
        for row in wording.comparison(document)
    ]
    if rows:
        print_table("Before and after", ["", before, "After", "Change"], rows, numeric=range(1, 4))
    for row in (row for row in wording.comparison(document) if row.note):
        print_line(f"{row.label}, after: {row.after} {row.note}", "dim")

    if document.unplaced:
        reasons = document.unplaced_reasons
        rows = [[short(key), f"{n:,}", reasons[key]] for key, n in document.unplaced.items()]
        header = ["Workload", "Pods", "Why"]
        print_table("Could not be placed", header, rows, numeric=[1], limit=_MAX_ROWS)
    _print_placement(document)
    if document.staying:
        rows = [
            [short(one.workload), wording.some(one.pods), one.reason, percent(one.leaves_node)]
            for one in document.staying
        ]
        header = ["Workload", "Pods", "Why", "Its traffic between nodes"]
        print_table("Pods that stay where they are", header, rows, numeric=[3], limit=_MAX_ROWS)
    if study.crossing:
        zones = document.cluster.zones > 1
        header = ["Source", "Target", "Routing", "Leaves node", *["Leaves zone"] * zones]
        rows = [
            [short(one.source), short(one.target), one.routing, percent(one.leaves_node)]
            + [percent(one.leaves_zone)] * zones
            for one in study.crossing
        ]
        title = "Heaviest edges still crossing, as shares of all traffic"
        print_table(title, header, rows, numeric=[3, 4])
    if cases := wording.alternatives(document):
        print_table("What other settings would give", cases[0], cases[1:], numeric=range(1, 5))
        if price := wording.spread_price(document):
            print_line(price)
    if document.imbalances:
        print_line(advice_text.IMBALANCES_TITLE, "bold", gap=True)
        for one in document.imbalances[:_MAX_ROWS]:
            for line in f"{one.message} {one.fix}".replace("\n", "\n  ").split("\n"):
                print_line(line)
    if document.patches and wording.shows_gains(document):
        print_line(advice_text.PATCHES_TITLE, "bold", gap=True)
        print_line(advice_text.PATCHES_GO_STALE)
        for patch in document.patches:
            print_line(f"  {patch.command}")
    for part in (
        *advice_text.sections(document, short),
        *measured.sections(document.measured, short),
    ):
        print_table(part.title, part.header, part.rows, numeric=part.numeric, limit=_MAX_ROWS)
        print_line(part.note, "dim")
    print()
    for note in wording.notes(document):
        print_line(note, "dim")


def print_graph(document: GraphDocument) -> None:
    edges = document.edges
    origins = Counter(edge.origin for edge in edges)
    known = ", ".join(f"{n:,} {origin}" for origin, n in sorted(origins.items()))
    title = f"{count(len(document.workloads), 'workload')}, {count(len(edges), 'edge')}"
    if not edges:
        print_line(
            f"{title}. Add kindred/depends-on labels, or pass --traffic or --prometheus-url."
        )
        return
    print_line(f"{title} ({known})", "bold")
    rows = [
        [e.source, e.target, _weight(e.weight), e.routing, e.origin, _evidence(e)] for e in edges
    ]
    header = ["Source", "Target", "Weight", "Routing", "Origin", "Known from"]
    print_table("", header, rows, numeric=[2])
    linked = {key for edge in edges for key in (edge.source, edge.target)}
    if alone := [key for key in document.workloads if key not in linked]:
        more = f" and {len(alone) - _MAX_ROWS:,} more" * (len(alone) > _MAX_ROWS)
        print_line(f"No known traffic: {', '.join(alone[:_MAX_ROWS])}{more}", "dim", gap=True)


def _console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # In a pipe there is no width to fit, and a folded name would be lost to grep.
    return Console() if sys.stdout.isatty() else Console(width=_PIPE_WIDTH)


def _print_first_screen(screen: FirstScreen) -> None:
    print_line(screen.headline, f"bold {_COLOURS.get(screen.tone, '')}")
    for line in screen.details:
        print_line(line)
    print_line(" ".join(f"{one.label}: {one.text}." for one in screen.known), "dim")
    for line in screen.alerts:
        print_line(line, "red")
    if screen.split:
        print_table("", screen.split[0], screen.split[1:], numeric=range(1, 4))
    print_line("What to do", "bold", gap=True)
    for number, step in enumerate(screen.steps, 1):
        print_line(f"{number}. {step.title}. {step.text}")
        if step.command:
            print_line(f"     {step.command}")
    print()
    for fact in screen.facts:
        print_line(f"{fact.title}: {fact.value}. {fact.text}", "red" * fact.alarming)
    print_line(screen.prices, "dim")


def _print_placement(document: PlanDocument) -> None:
    if sum(map(len, document.placement.values())) > _MAX_PLACES:
        print_line("For each node's pods, use -o html or -o json.", "dim", gap=True)
        return
    short = wording.shortener(document.placement)
    held = defaultdict(list)
    for key, counts in document.placement.items():
        for node, n in counts.items():
            held[node].append(short(key) + f"({n})" * (n > 1))
    if held:
        rows = [[node, ", ".join(names)] for node, names in sorted(held.items())]
        print_table("Placement", ["Node", "Pods"], rows)


def _evidence(edge: GraphEdge) -> str:
    if edge.age_seconds is None:
        return edge.evidence
    return f"{edge.evidence}, {measured.duration(edge.age_seconds)} ago"


def _weight(weight: float) -> str:
    return f"{weight:,.0f}" if weight >= 1000 else f"{weight:.4g}"


def print_line(text: str, style: str = "", *, gap: bool = False) -> None:
    # Left to the terminal to wrap, so that a command can be copied whole.
    _console().print(Text("\n" * gap + printable(text), style), soft_wrap=True)


def print_table(
    title: str,
    header: Sequence[str],
    rows: Sequence[Iterable[str | Text]],
    *,
    numeric: Collection[int] = (),
    limit: int | None = None,
) -> None:
    print_line(title, "bold", gap=bool(title))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="")
    for index, name in enumerate(header):
        side: JustifyMethod = "right" if index in numeric else "left"
        table.add_column(name, justify=side, overflow="fold", max_width=_MAX_COLUMN)
    for row in rows[:limit]:
        table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    console = _console()
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
    if limit and len(rows) > limit:
        print_line(f"and {len(rows) - limit:,} more, which -o json lists", "dim")
