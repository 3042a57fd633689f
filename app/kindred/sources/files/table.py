"""Delimited text with a header, as people and spreadsheets save it."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from kindred.formats.text_file import quoted
from kindred.model.errors import InputError

MAX_ROWS = 200_000
MAX_NUMBER = 1e18

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_TOTALS = ("total", "totals", "sum", "grandtotal")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200c\u200d\u200e\u200f\u2060"))
# Such as #N/A and #DIV/0!, which would pass for comments.
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z][A-Z/0]+[!?]")
_SPACED = re.compile(r"[0-9]{1,3}([ '\u2019\u00a0\u202f][0-9]{3})+([.,][0-9]*)?")
# By decimal mark. The other mark may group thousands.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(([1-9][0-9]{{0,2}}(\{group}[0-9]{{3}})+|[0-9]+)(\{mark}[0-9]*)?|\{mark}[0-9]+)"
        r"([eE][+-]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


class Table:
    """`columns` gives each column's name and the other titles that it may have."""

    def __init__(
        self,
        text: str,
        *,
        name: str,
        columns: Mapping[str, Sequence[str]],
        required: Sequence[str],
    ) -> None:
        self.name = name
        titles = {_title(t): key for key, others in columns.items() for t in (key, *others)}
        self.header_line, self._delimiter, header = self._find_header(text, titles, required)
        self.titles = [cell for cell in header if cell]
        keys = [titles.get(_title(cell)) for cell in header]
        self.columns = {key: index for index, key in enumerate(keys) if key}
        for key in self.columns:
            if keys.count(key) > 1:
                raise self.error(self.header_line, f"two columns stand for {key}; keep one")
        self.rows = list(self._rows(text, header))

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}")

    def texts(self, column: str) -> list[str]:
        for line, cells in self.rows:
            if not cells[column]:
                raise self.error(line, f"{column} is empty")
        return [row.cells[column] for row in self.rows]

    def numbers(self, column: str) -> list[float]:
        self.texts(column)
        return [number or 0.0 for number in self.optional_numbers(column)]

    def optional_numbers(self, column: str) -> list[float | None]:
        """None for an empty cell. The decimal mark is decided once, by the whole column."""
        marks = set(".,")
        doubtful: Row | None = None
        readings = []
        for row in self.rows:
            cell = row.cells.get(column, "")
            readings.append(values := _readings(cell))
            if not cell:
                continue
            if not values:
                raise self.error(row.line, f"{column} {quoted(cell)} is not a number")
            if min(values.values()) < 0:
                raise self.error(row.line, f"{column} {quoted(cell)} is negative")
            if min(values.values()) > MAX_NUMBER:
                raise self.error(row.line, f"{column} {quoted(cell)} is above {MAX_NUMBER:g}")
            if not (marks := marks & values.keys()):
                cause = "has another decimal mark than the lines above"
                raise self.error(row.line, f"{column} {quoted(cell)} {cause}")
            # Where commas separate the cells, 1.234 is what it seems.
            if len(set(values.values())) > 1 and ("," in cell or self._delimiter != ","):
                doubtful = doubtful or row
        if doubtful and len(marks) > 1:
            cell = doubtful.cells[column]
            raise self.error(
                doubtful.line,
                f"{column} {quoted(cell)} can be read in two ways; "
                f"write {re.sub('[.,]', '', cell)} or {cell}0",
            )
        return [values.get(max(marks)) for values in readings]

    def _find_header(
        self, text: str, titles: Mapping[str, str], required: Sequence[str]
    ) -> tuple[int, str, list[str]]:
        for number, line in enumerate(islice(io.StringIO(text), _TITLE_LINES), 1):
            for delimiter in _DELIMITERS:
                _, cells = next(self._records(line[:10_000], delimiter, strict=False))
                if {titles.get(_title(cell)) for cell in cells} >= set(required):
                    return number, delimiter, cells
        if not text.strip():
            raise InputError(f"{self.name}: the file is empty")
        expected = ",".join(dict.fromkeys(titles.values()))
        raise self.error(1, f"no header found; the first row should be {expected}")

    def _rows(self, text: str, header: list[str]) -> Iterator[Row]:
        body = "".join(islice(io.StringIO(text), self.header_line, None))
        for count, (line, cells) in enumerate(
            self._records(body, self._delimiter, after=self.header_line)
        ):
            if not any(cells) or cells == header:
                continue
            if _SPREADSHEET_ERROR.fullmatch(cells[0]):
                raise self.error(line, f"{quoted(cells[0])} is a spreadsheet's error, not a value")
            if cells[0].startswith(("#", "```")) or all(set(cell) <= set("-:+") for cell in cells):
                continue
            if _title(cells[0]) in _TOTALS and "" in cells[1:2]:
                continue
            if count >= MAX_ROWS:
                raise self.error(line, f"more than the limit of {MAX_ROWS:,} rows")
            if any(cells[max(i for i, title in enumerate(header) if title) + 1 :]):
                cause = "more cells than the header has; put a number with a comma in quotes"
                raise self.error(line, cause)
            cells += [""] * len(header)
            yield Row(line, {key: cells[index] for key, index in self.columns.items()})

    def _records(
        self, text: str, delimiter: str, *, after: int = 0, strict: bool = True
    ) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        line = after + 1
        try:
            for cells in reader:
                if strict and cells and cells[-1].endswith("\n") and delimiter in cells[-1]:
                    raise self.error(line, "a quote is never closed")
                yield line, [cell.translate(_INVISIBLE).strip() for cell in cells]
                line = after + reader.line_num + 1
        except csv.Error as error:
            raise self.error(line, str(error)) from None


def _title(cell: str) -> str:
    return re.sub("[^a-z0-9]", "", cell.lower())


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that fits it."""
    cell = cell.replace("\u2212", "-").removeprefix("$")
    if _SPACED.fullmatch(cell):
        cell = re.sub("[^0-9.,]", "", cell)
    found = {
        mark: float(cell.replace("," if mark == "." else ".", "").replace(mark, "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(cell)
    }
    return {mark: value for mark, value in found.items() if math.isfinite(value)}
