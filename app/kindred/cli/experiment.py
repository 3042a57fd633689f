"""`kindred experiment`: run, schema and serve."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kindred.cli import experiment_remote as remote
from kindred.cli.experiment_output import INTERRUPTED, OutputFlag, SaveFlag, Watcher, deliver, ready
from kindred.model.errors import InputError, KindredError

if TYPE_CHECKING:
    from kindred.simulator.lab import Lab

experiment = typer.Typer(help="Compare strategies in simulation.", no_args_is_help=True)

WorkersFlag = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=256,
        metavar="N",
        help="Local worker processes. 1 stays in this process.",
        show_default="one for each core",
    ),
]
DaskFlag = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the cluster of this Dask scheduler.")
]


@experiment.command()
def run(
    file: Annotated[Path, typer.Argument(help="The experiment, in YAML.", show_default=False)],
    output: OutputFlag = "table",
    save: SaveFlag = None,
    workers: WorkersFlag = None,
    dask: DaskFlag = None,
) -> None:
    """Run an experiment here, and show its results."""
    from kindred.report.experiment import as_csv
    from kindred.simulator import runner
    from kindred.simulator.tally import Tally

    tally = Tally(_prepared(file))
    ready(save)
    failure = None
    with (
        Watcher(tally.lab.experiment.name).shown() as watcher,
        runner.open_pool(workers=workers, address=dask, lab=tally.lab) as pool,
    ):
        try:
            runner.run(
                tally,
                pool,
                stop=watcher.interrupted.is_set,
                on_topology=watcher.topology,
                on_iteration=lambda _: watcher.advance(*tally.progress()),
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
def serve(
    listen: Annotated[str, typer.Option(metavar="HOST:PORT")] = remote.DEFAULT_ADDRESS,
    database: Annotated[
        Path, typer.Option(metavar="FILE", help="The SQLite file that keeps the experiments.")
    ] = Path("experiments.db"),
    token_file: remote.TokenFlag = None,
    workers: WorkersFlag = None,
    dask: DaskFlag = None,
) -> None:
    """Keep and run experiments for others, with a page that shows them live."""
    from kindred.api.experiments import server
    from kindred.api.ports import experiment_port
    from kindred.cli.experiment_client import read_token
    from kindred.cli.settings import _split
    from kindred.simulator.runner import open_pool

    try:
        host, port = _split(listen)
    except ValueError:
        raise InputError(
            f"--listen: expected HOST:PORT, such as {remote.DEFAULT_ADDRESS}"
        ) from None
    pool = partial(open_pool, workers=workers, address=dask)
    server.serve(experiment_port((host, port), read_token(token_file)), database, pool)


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
    experiment.command(_name, rich_help_panel="On a server")(_command)
