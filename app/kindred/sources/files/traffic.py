"""Measured traffic from a CSV file or from Jaeger's dependency JSON."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from kindred.formats.text_file import name_of, printable, quoted, read_text
from kindred.model.errors import InputError
from kindred.model.graph import Edge, Graph, Notice, Service
from kindred.sources.files.table import MAX_NUMBER, MAX_ROWS, Table, log_once
from kindred.sources.kubernetes.dependencies.names import Names, Resolution

MAX_MIB = 32

_COLUMNS = {
    "source": ("from", "src", "client", "caller", "parent"),
    "target": ("to", "dst", "destination", "server", "callee", "child"),
    "weight": ("calls", "call_count", "requests"),
    "bytes_per_second": ("bytes/s", "bytes_per_sec"),
}
_UNITS = {"weight": {"per second": ""}}
_JSON = re.compile(r'\s*(\{|\[\s*[{\]"0-9\[])')
_JAEGER = 'expected Jaeger\'s {"data": [{"parent": …, "child": …, "callCount": …}]}'
_PROBLEMS_SHOWN = 10
_VALUES_PER_ROW = 8


class Call(NamedTuple):
    line: int
    source: str
    target: str
    weight: float
    bytes_per_second: float | None = None


class TrafficFile(NamedTuple):
    name: str
    calls: tuple[Call, ...]

    def resolve(self, names: Names, *, strict: bool) -> Graph:
        """The calls as measured edges. Repeated rows add up.

        A name that finds no workload is an InputError if `strict`. Otherwise its row is left out,
        with a notice whose workload is the row's other end, or empty if that is unknown too.
        """
        totals: dict[tuple[str, str], tuple[float, float | None]] = {}
        services: dict[tuple[str, str], Service | None] = {}
        notices: dict[str, Notice] = {}
        known: dict[str, Resolution] = {}
        for call in self.calls:
            for name in {call.source, call.target} - known.keys():
                known[name] = _find(names, name)
            sources, targets = known[call.source].workloads, known[call.target].workloads
            for name in (call.source, call.target):
                if not known[name].workloads and name not in notices:
                    message = f"{self.name}, line {call.line}: {printable(known[name].problem)}"
                    other = (*sources, *targets, "")[0]
                    notices[name] = Notice(other, "UnknownDependency", message)
            # A Service in front of several workloads shares its traffic among them.
            pairs = list(product(sources, targets))
            for pair in pairs:
                services[pair] = known[call.target].service
                weight, rate = totals.get(pair, (0.0, None))
                if call.bytes_per_second is not None:
                    rate = (rate or 0.0) + call.bytes_per_second / len(pairs)
                totals[pair] = weight + call.weight / len(pairs), rate
        if strict and notices:
            lines = [notice.message for notice in notices.values()]
            if (more := len(lines) - _PROBLEMS_SHOWN) > 0:
                lines[_PROBLEMS_SHOWN:] = [f"and {more} more"]
            raise InputError("\n  ".join(lines))
        evidence = Path(self.name).name
        edges = (
            names.routed(
                Edge(source, target, weight, "measured", bytes_per_second=rate, evidence=evidence),
                services[source, target],
            )
            for (source, target), (weight, rate) in sorted(totals.items())
            if source != target
        )
        return Graph(tuple(edges), tuple(notices.values()))


def read_traffic(path: Path, *, warn: Callable[[str], None] = log_once) -> TrafficFile:
    """Raises InputError, naming the line."""
    name, text = name_of(path), read_text(path, max_mib=MAX_MIB)
    calls = _jaeger(text, name) if _JSON.match(text) else _csv(text, name, warn)
    return TrafficFile(name, tuple(calls))


def _find(names: Names, name: str) -> Resolution:
    found = names.resolve(name, as_host=True)
    if found.workloads or name.islower():
        return found
    # Tracers keep a name's capitals, which Kubernetes does not allow.
    lowered = names.resolve(name.lower(), as_host=True)
    return lowered if lowered.workloads else found


def _csv(text: str, name: str, warn: Callable[[str], None]) -> Iterator[Call]:
    required = ("source", "target")
    table = Table(text, name=name, columns=_COLUMNS, required=required, units=_UNITS, warn=warn)
    sources, targets = table.texts("source"), table.texts("target")
    rates = table.optional_numbers("bytes_per_second")
    if "weight" in table.columns:
        weights = table.numbers("weight")
    elif "bytes_per_second" in table.columns:
        weights = table.numbers("bytes_per_second")
    elif len(table.titles) == 2:
        weights = [1.0] * len(table.rows)
    else:
        raise table.error(table.header_line, "no column is called weight or bytes_per_second")
    return map(Call, (row.line for row in table.rows), sources, targets, weights, rates)


def _jaeger(text: str, name: str) -> Iterator[Call]:
    # Counted before parsing, since a tiny value takes twenty times its size in memory.
    if sum(map(text.count, "{[,")) > _VALUES_PER_ROW * MAX_ROWS:
        raise InputError(f"{name}: more than the limit of {MAX_ROWS:,} rows")
    try:
        document = json.loads(text, parse_int=float)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{name}, line 1: nested too deeply; {_JAEGER}") from None
    links = (
        document.get("data", document.get("dependencies"))
        if isinstance(document, dict)
        else document
    )
    if not isinstance(links, list):
        raise InputError(f"{name}, line 1: {_JAEGER}")
    if len(links) > MAX_ROWS:
        raise InputError(f"{name}: more than the limit of {MAX_ROWS:,} rows")
    lines = _lines_of(text, r'"parent"\s*:')
    line = 1
    for number, link in enumerate(links, 1):
        line = next(lines, line)
        match link:
            case {"parent": str(parent), "child": str(child), "callCount": float(n) | str(n)}:
                # Protobuf's JSON writes a 64-bit count as a string.
                count = float(n) if isinstance(n, float) or n.isdecimal() else -1.0
                if not 0 <= count <= MAX_NUMBER:
                    cause = f"is not a number from 0 to {MAX_NUMBER:g}"
                    shown = quoted(n) if isinstance(n, str) else f"{n:g}"
                    raise InputError(f"{name}, line {line}: callCount {shown} {cause}")
                yield Call(line, parent.strip(), child.strip(), count)
            case _:
                cause = "needs parent and child as text, and callCount as a number"
                raise InputError(f"{name}, line {line}: entry {number} {cause}")


def _lines_of(text: str, pattern: str) -> Iterator[int]:
    line, position = 1, 0
    for found in re.finditer(pattern, text):
        line += text.count("\n", position, found.start())
        position = found.start()
        yield line
