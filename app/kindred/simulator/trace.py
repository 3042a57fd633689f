"""A recorded stream: a table with a row for each service that arrived."""

import csv
import io
import math
import re
from collections.abc import Callable

from frozendict import frozendict

from kindred.formats.text_file import quoted
from kindred.model.errors import InputError
from kindred.model.graph import Edge
from kindred.model.pod import PodSpec
from kindred.model.resources import CLASSES, CPU, MEMORY
from kindred.model.workload import Workload
from kindred.simulator import fields
from kindred.simulator.families import Arrival
from kindred.sources.files.table import Table

_COLUMNS = {
    "time": ("arrival", "start"),
    "family": ("application", "app"),
    "service": ("name", "workload"),
    "replicas": ("pods",),
    "cpu": (),
    "memory": (),
    "class": (),
    "lifetime": ("duration",),
    "calls": ("depends-on",),
}
# By column: the units that its title may name, and how a cell would write each.
_TIMES = {"s": "s", "min": "m", "minutes": "m", "h": "h", "hours": "h", "days": "d"}
_SIZES = {"Mi": "Mi", "MiB": "Mi", "Gi": "Gi", "GiB": "Gi", "MB": "M", "GB": "G", "bytes": ""}
_CORES = {"cores": "", "m": "m", "millicores": "m"}
_UNITS = {"time": _TIMES, "lifetime": _TIMES, "memory": _SIZES, "cpu": _CORES}
_REQUIRED = "time", "service", "cpu", "memory"
_WITH_UNIT = re.compile(r"(.*[0-9])\s*([A-Za-z]{1,2})")
_CALL = re.compile(r"([^=]+)(?:=([0-9]{1,12}(?:\.[0-9]{1,9})?))?")


def read_trace(text: str, *, name: str) -> list[Arrival]:
    """Rows with the same time and family arrive together. Raises InputError, naming the line."""
    table = _table(text, name)
    if not table.rows:
        raise InputError(f"{name}: no rows under the header")
    for column in _REQUIRED:
        table.texts(column)
    times, lifetimes = (_amounts(table, column, fields.seconds) for column in ("time", "lifetime"))
    cpus = _amounts(table, "cpu", fields.millicores)
    memories = _amounts(table, "memory", fields.memory)
    counts = table.optional_numbers("replicas")
    groups: dict[tuple[float, str], dict[str, int]] = {}
    for index, (line, cells) in enumerate(table.rows):
        group = groups.setdefault((times[index] or 0, cells.get("family") or "trace"), {})
        if group.setdefault(cells["service"], index) != index:
            raise table.error(line, f"service {quoted(cells['service'])} is in this family twice")

    arrivals = []
    for number, ((time, _), group) in enumerate(sorted(groups.items(), key=lambda g: g[0][0])):
        space, owners, edges = f"trace.{number}", [], []
        for service, index in group.items():
            line, cells = table.rows[index]
            count, written = counts[index], cells.get("class", "").lower()
            if count is not None and (count < 1 or count % 1):
                raise table.error(line, "replicas must be a whole number from 1 up")
            if (kind := next((k for k in CLASSES if k == written), None)) is None and written:
                raise table.error(line, f"class {quoted(written)} is none of {', '.join(CLASSES)}")
            requests = frozendict({CPU: int(cpus[index] or 0), MEMORY: int(memories[index] or 0)})
            spec = PodSpec(space, frozendict(app=service), requests)
            owners.append(
                Workload(f"{space}/{service}", int(count or 1), spec, resource_class=kind)
            )
            calls = {}
            for call in cells.get("calls", "").split():
                if not (match := _CALL.fullmatch(call)) or match[1] not in group.keys() - {service}:
                    cause = "is not NAME or NAME=WEIGHT of another service in this family"
                    raise table.error(line, f"calls {quoted(call)} {cause}")
                calls[match[1]] = float(match[2] or 1)
            edges += [Edge(owners[-1].key, f"{space}/{to}", weight) for to, weight in calls.items()]
        stays = [math.inf if (stay := lifetimes[i]) is None else stay for i in group.values()]
        arrivals.append(Arrival(tuple(owners), tuple(edges), time, max(stays)))
    return arrivals


def without_other_columns(text: str, *, name: str) -> str:
    """An exported trace may also say who ran what, and with which command line."""
    table = _table(text, name)
    if len(table.titles) == len(table.columns):
        return text
    writer = csv.writer(kept := io.StringIO(), lineterminator="\n")
    writer.writerow(_COLUMNS)
    for number, arrival in enumerate(read_trace(text, name=name)):
        stay = "" if arrival.lifetime == math.inf else f"{arrival.lifetime:f}"
        for owner in arrival.workloads:
            asked, edges = owner.spec.requests, (e for e in arrival.edges if e.source == owner.key)
            calls = " ".join(f"{e.target.partition('/')[2]}={e.weight:.9f}" for e in edges)
            who = f"{arrival.time:f}", number, owner.key.partition("/")[2], owner.replicas
            sizes = f"{asked[CPU]}m", asked[MEMORY], owner.resource_class
            writer.writerow([*who, *sizes, stay, calls])
    return kept.getvalue()


def _table(text: str, name: str) -> Table:
    return Table(text, name=name, columns=_COLUMNS, required=_REQUIRED, units=_UNITS)


def _amounts(table: Table, column: str, read: Callable[[str], float]) -> list[float | None]:
    """The table reads the numbers, whatever their decimal mark, with the units set aside."""
    units = []
    for _, cells in table.rows:
        match = _WITH_UNIT.fullmatch(cells.get(column, ""))
        units.append(match[2] if match else table.units.get(column, ""))
        if match:
            cells[column] = match[1]
    amounts: list[float | None] = []
    for row, number, unit in zip(table.rows, table.optional_numbers(column), units, strict=True):
        try:
            digits = f"{number or 0:f}".rstrip("0").rstrip(".")
            amounts.append(None if number is None else read(digits + unit))
        except InputError as error:
            raise table.error(row.line, f"{column} {error}") from None
    return amounts
