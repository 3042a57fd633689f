"""An experiment's results, whether it ran here or on a server."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from kindred.cli.flags import Flag
from kindred.cli.options import output_flag
from kindred.formats.text_file import name_of
from kindred.model.errors import InputError, KindredError

if TYPE_CHECKING:
    from kindred.simulator.results import Results

INTERRUPTED = 130


class ResultsOutput(NamedTuple):
    output: Annotated[Literal["table", "json", "csv", "html"], output_flag]
    save: Annotated[
        Path | None, Flag("Also write results.json, results.csv and report.html.", "FOLDER")
    ]

    def check(self) -> None:
        """A folder that cannot be written to should be found before the run, not after it."""
        try:
            if self.save:
                self.save.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=self.save).close()
        except OSError as error:
            raise InputError(self._problem(error)) from None

    def write(self, results: "Results", csv: Callable[[], str]) -> None:
        from kindred.report.experiment import print_results, render_report
        from kindred.simulator.results import as_json

        makers: dict[str, tuple[str, Callable[[], str]]] = {
            "json": ("results.json", lambda: as_json(results) + "\n"),
            "csv": ("results.csv", csv),
            "html": ("report.html", lambda: render_report(results) + "\n"),
        }
        try:
            for name, make in makers.values() if self.save else ():
                Path(self.save or "", name).write_text(make(), "utf-8")
        except OSError as error:
            raise KindredError(self._problem(error)) from None
        finally:
            if self.output == "table":
                print_results(results)
            else:
                sys.stdout.write(makers[self.output][1]())

    def _problem(self, error: OSError) -> str:
        return f"--save: {name_of(self.save or Path())}: {error.strerror}"
