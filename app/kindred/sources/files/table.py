"""Delimited text with a header, as people and spreadsheets save it."""

import csv
import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from kindred.formats.text_file import quoted
from kindred.model.errors import InputError
from kindred.sources.files.titles import Titles, plain

MAX_ROWS = 200_000
MAX_ROW_LENGTH = 100_000
MAX_NUMBER = 1e18

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
# No name in Kubernetes has a space in it.
_TOTAL = re.compile(r"\W*((grand|sub)?\W?totals?|sum)(\W*|\s.*)", re.IGNORECASE)
_BLANK = re.compile(r'(?:[\s,;|]++|"")*+')
_COLUMNS_SHOWN = 5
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


@lru_cache(maxsize=64)
def log_once(warning: str) -> None:
    logging.getLogger(__name__).warning("%s", warning)


class Table:
    """`columns` gives each column's name and the other titles that it may have.

    `units` gives, by column, the units that its title may end with, and what each stands for.
    """

    def __init__(
        self,
        text: str,
        *,
        name: str,
        columns: Mapping[str, Sequence[str]],
        required: Sequence[str],
        units: Mapping[str, Mapping[str, str]] | None = None,
        warn: Callable[[str], None] = log_once,
    ) -> None:
        self.name = name
        titles = Titles(columns, units or {})
        self.header_line, self._delimiter, header = self._find_header(text, titles, required)
        self.titles = [cell for cell in header if cell]
        self.columns: dict[str, int] = {}
        self.units: dict[str, str] = {}
        for index, (key, unit) in titles.find(header).items():
            if self.columns.setdefault(key, index) != index:
                raise self.error(self.header_line, f"two columns stand for {key}; keep one")
            self.units[key] = unit
        self._filled: set[int] = set()
        self.rows = list(self._rows(text, header))
        if unread := sorted(self._filled - {*self.columns.values()}):
            shown = [quoted(header[i]) if header[i] else f"number {i + 1}" for i in unread]
            shown[_COLUMNS_SHOWN:] = ["…"] * (len(shown) > _COLUMNS_SHOWN)
            cause = f"columns that are not read: {', '.join(shown)}"
            if missing := [key for key in columns if key not in self.columns]:
                cause += f"; if one is {' or '.join(missing)}, give it that title"
            warn(str(self.error(self.header_line, cause)))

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
        self, text: str, titles: Titles, required: Sequence[str]
    ) -> tuple[int, str, list[str]]:
        for number, line in enumerate(text.split("\n", _TITLE_LINES)[:_TITLE_LINES], 1):
            for delimiter in _DELIMITERS:
                _, cells = next(self._records(line[:10_000], delimiter, strict=False), (0, []))
                if {key for key, _ in titles.find(cells).values()} >= set(required):
                    return number, delimiter, cells
        if not text or text.isspace():
            raise InputError(f"{self.name}: the file is empty")
        raise self.error(1, f"no header found; the first row should be {','.join(titles.names)}")

    def _rows(self, text: str, header: list[str]) -> Iterator[Row]:
        body = "".join(text.split("\n", self.header_line)[self.header_line :])
        width = max(index for index, title in enumerate(header) if title) + 1
        for count, (line, cells) in enumerate(
            self._records(body, self._delimiter, after=self.header_line)
        ):
            if count >= MAX_ROWS:
                raise self.error(line, f"more than the limit of {MAX_ROWS:,} rows")
            if not any(cells) or cells == header:
                continue
            if _SPREADSHEET_ERROR.fullmatch(cells[0]):
                raise self.error(line, f"{quoted(cells[0])} is a spreadsheet's error, not a value")
            numbered = cells[0][1:].isdigit() and 0 not in self.columns.values()
            if cells[0].startswith(("#", "```")) and not numbered:
                continue
            read = {key: "".join(cells[index : index + 1]) for key, index in self.columns.items()}
            if all(set(cell) <= set("-:+") for cell in cells) or _is_total(cells, read):
                continue
            if any(cells[width:]):
                cause = "more cells than the header has; put a number with a comma in quotes"
                raise self.error(line, cause)
            self._filled.update(index for index, cell in enumerate(cells) if cell)
            yield Row(line, read)

    def _records(
        self, text: str, delimiter: str, *, after: int = 0, strict: bool = True
    ) -> Iterator[tuple[int, list[str]]]:
        """Without empty rows, of which a spreadsheet may save a million."""
        start = position = 0
        line = after + 1

        def lines() -> Iterator[str]:
            nonlocal position
            while position < len(text):
                begin, position = position, text.find("\n", position) + 1 or len(text)
                if position - start > MAX_ROW_LENGTH:
                    cause = f"longer than the limit of {MAX_ROW_LENGTH:,} characters"
                    raise self.error(line, f"the row is {cause}, or a quote is never closed")
                yield text[begin:position]

        reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
        while True:
            blank = _BLANK.match(text, position)
            position = max(position, text.rfind("\n", position, blank.end() if blank else 0) + 1)
            line, start = line + text.count("\n", start, position), position
            try:
                if (cells := next(reader, None)) is None:
                    return
            except csv.Error as error:
                raise self.error(line, str(error)) from None
            if strict and cells and cells[-1].endswith("\n") and delimiter in cells[-1]:
                raise self.error(line, "a quote is never closed")
            yield line, [cell.translate(_INVISIBLE).strip() for cell in cells]


def _is_total(cells: list[str], read: Mapping[str, str]) -> bool:
    """Such a row names nothing else, while a service called total has a partner."""
    if not _TOTAL.fullmatch(next(filter(None, cells))):
        return False
    named = [cell for cell in read.values() if plain(cell) and not _readings(cell)]
    return cells[1:2] == [""] or all(map(_TOTAL.fullmatch, named))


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
