"""An experiment's progress and results, whether it runs here or on a server."""

import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeAlias

import typer

from kindred.formats.text_file import name_of, printable
from kindred.model.errors import InputError, KindredError

if TYPE_CHECKING:
    from kindred.simulator.results import Results

Format: TypeAlias = Literal["table", "json", "csv", "html"]
OutputFlag = Annotated[Format, typer.Option("--output", "-o", help="What to print.")]
SaveFlag = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Also write results.json, results.csv and report.html."),
]
INTERRUPTED = 130

# Without a terminal, a line is logged this often.
_LOG_SECONDS = 5.0


class Watcher:
    """Progress on standard error."""

    def __init__(self, name: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

        self.interrupted = threading.Event()
        self._name = self._title = printable(name)
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task(self._title, total=None)
        self._logged_at = time.monotonic()

    @contextmanager
    def shown(self, *, gently: bool = True) -> Iterator[Self]:
        """If `gently`, the first Ctrl-C only sets `interrupted`."""
        usual = signal.getsignal(signal.SIGINT)

        def interrupt(*_: object) -> None:
            self.interrupted.set()
            signal.signal(signal.SIGINT, usual)

        signal.signal(signal.SIGINT, interrupt if gently else usual)
        try:
            with self._bar:
                yield self
        finally:
            signal.signal(signal.SIGINT, usual)

    def topology(self, name: str) -> None:
        self._title = f"{self._name} on {printable(name)}"
        self._bar.update(self._task, description=self._title)

    def advance(self, done: int, total: int) -> None:
        self._bar.update(self._task, completed=done, total=total)
        if not self._console.is_terminal and time.monotonic() > self._logged_at + _LOG_SECONDS:
            self._logged_at = time.monotonic()
            print(f"{self._title}: {done:,} of {total:,} iterations", file=sys.stderr)


def ready(save: Path | None) -> None:
    """A folder that cannot be written to should be found before the run, not after it."""
    if save:
        try:
            save.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=save).close()
        except OSError as error:
            raise InputError(f"--save: {name_of(save)}: {error.strerror}") from None


def deliver(
    results: "Results", csv: Callable[[], str], *, output: Format, save: Path | None
) -> None:
    from kindred.report.experiment import print_results, render_report
    from kindred.simulator.results import as_json

    makers: dict[str, tuple[str, Callable[[], str]]] = {
        "json": ("results.json", lambda: as_json(results) + "\n"),
        "csv": ("results.csv", csv),
        "html": ("report.html", lambda: render_report(results) + "\n"),
    }
    try:
        for name, make in makers.values() if save else ():
            Path(save or "", name).write_text(make(), "utf-8")
    except OSError as error:
        raise KindredError(f"--save: {name_of(save or Path())}: {error.strerror}") from None
    finally:
        if output == "table":
            print_results(results)
        else:
            sys.stdout.write(makers[output][1]())
