"""An experiment's results, whether it ran here or on a server."""

import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from kindred.cli.flags import Flag
from kindred.cli.inputs import warn
from kindred.cli.options import output_flag
from kindred.formats.text_file import name_of
from kindred.model.errors import InputError, KindredError

if TYPE_CHECKING:
    from kindred.simulator.results import Results

INTERRUPTED = 130

_FILES = {"json": "results.json", "csv": "results.csv", "html": "report.html"}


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
            raise InputError(_problem(self.save or Path(), error)) from None

    def write(self, results: "Results", csv: str) -> None:
        from kindred.report.experiment import print_results, render_report
        from kindred.simulator.results import as_json

        texts = {"json": as_json(results) + "\n", "csv": csv}
        if self.save or self.output == "html":
            texts["html"] = render_report(results) + "\n"
        problems = []
        if self.save and not results.topologies:
            warn([f"--save: no iteration has finished, so {name_of(self.save)} is left as it was"])
        elif self.save:
            try:
                _save(self.save, texts)
            except OSError as error:
                problems.append(f"{_problem(self.save, error)}; its files are as they were")
        try:
            if self.output == "table":
                print_results(results)
            else:
                sys.stdout.write(texts[self.output])
            sys.stdout.flush()
        except BrokenPipeError:
            if not problems:
                raise
        except OSError as error:
            problems.append(f"standard output: {error.strerror}")
            # Or Python would try again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if problems:
            with suppress(OSError):
                _save(elsewhere := Path(tempfile.mkdtemp(prefix="kindred-results-")), texts)
                problems.append(f"The results are in {name_of(elsewhere)}")
            raise KindredError("\n  ".join(problems))


def _save(folder: Path, texts: Mapping[str, str]) -> None:
    """No file is replaced until all are written."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as draft:
        for kind, text in texts.items():
            with Path(draft, _FILES[kind]).open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
        for kind in texts:
            Path(draft, _FILES[kind]).replace(folder / _FILES[kind])


def _problem(folder: Path, error: OSError) -> str:
    return f"--save: {name_of(folder)}: {error.strerror}"
