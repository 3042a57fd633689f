"""An experiment's results, whether it ran here or on a server."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from kindred.cli.flags import Flag
from kindred.cli.options import output_flag
from kindred.formats.text_file import name_of
from kindred.model.errors import InputError, KindredError

if TYPE_CHECKING:
    from kindred.simulator.results import Results

Format: TypeAlias = Literal["table", "json", "csv", "html"]
OutputFlag = Annotated[Format, output_flag]
SaveFlag = Annotated[
    Path | None, Flag("Also write results.json, results.csv and report.html.", "FOLDER")
]
INTERRUPTED = 130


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
