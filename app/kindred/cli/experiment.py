"""`kindred experiment`: run, schema and serve."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kindred.cli import experiment_remote as remote
from kindred.cli.experiment_output import INTERRUPTED, OutputFlag, SaveFlag, deliver, ready
from kindred.cli.flags import Flag, address, command, integer
from kindred.model.errors import InputError, KindredError

if TYPE_CHECKING:
    from kindred.simulator.lab import Lab

experiment = typer.Typer(help="Compare strategies in simulation.", no_args_is_help=True)

WorkersFlag = Annotated[
    int | None,
    Flag(
        "Local worker processes. 1 stays in this process.",
        "N",
        parse=integer(1, 256),
        otherwise="one for each core",
    ),
]
DaskFlag = Annotated[str | None, Flag("Use the cluster of this Dask scheduler.", "ADDRESS")]


@experiment.command()
@command
def run(
    file: Annotated[Path, typer.Argument(help="The experiment, in YAML.", show_default=False)],
    output: OutputFlag,
    save: SaveFlag,
    workers: WorkersFlag,
    dask: DaskFlag,
) -> None:
    """Run an experiment here, and show its results."""
    from kindred.cli.progress import Progress
    from kindred.report.experiment import as_csv
    from kindred.simulator import runner
    from kindred.simulator.tally import Tally

    tally = Tally(_prepared(file))
    ready(save)
    failure = None
    with (
        Progress(name := tally.lab.experiment.name).shown() as progress,
        runner.open_pool(workers=workers, address=dask, lab=tally.lab) as pool,
    ):
        try:
            runner.run(
                tally,
                pool,
                stop=progress.interrupted.is_set,
                on_topology=lambda topology: progress.announce(f"{name} on {topology}"),
                on_iteration=lambda _: progress.advance(*tally.progress()),
            )
        except KindredError as error:
            failure = error
    results = tally.results()
    if results.topologies or not failure:
        deliver(results, lambda: as_csv(tally.rows()), output=output, save=save)
    if failure:
        raise failure
    if not results.complete:
        raise typer.Exit(INTERRUPTED)


@experiment.command()
def schema() -> None:
    """Print the JSON Schema of an experiment file."""
    from kindred.simulator.schema import Experiment

    print(json.dumps(Experiment.model_json_schema(), indent=2))


@experiment.command()
@command
def serve(
    listen: Annotated[
        tuple[str, int], Flag("Where to answer.", "HOST:PORT", remote.DEFAULT_ADDRESS, address)
    ],
    database: Annotated[
        Path, Flag("The SQLite file that keeps the experiments.", "FILE", "experiments.db")
    ],
    token_file: remote.TokenFlag,
    workers: WorkersFlag,
    dask: DaskFlag,
) -> None:
    """Keep and run experiments for others, with a page that shows them live."""
    from kindred.api.experiments import server
    from kindred.api.ports import experiment_port
    from kindred.cli.experiment_client import read_token
    from kindred.simulator.runner import open_pool

    pool = partial(open_pool, workers=workers, address=dask)
    server.serve(experiment_port(listen, read_token(token_file)), database, pool)


def _prepared(file: Path) -> "Lab":
    from kindred.cli.inputs import warn
    from kindred.formats.text_file import name_of
    from kindred.simulator.files import read_experiment
    from kindred.simulator.lab import prepare

    found = read_experiment(file, warn=warn)
    try:
        return prepare(found)
    except InputError as error:
        raise InputError(f"{name_of(file)}: {error}") from None


for _name, _command in remote.COMMANDS.items():
    experiment.command(_name, rich_help_panel="On a server")(command(_command))
