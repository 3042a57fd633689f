"""The commands of `kindred experiment` that need no server: run, schema and serve."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kindred.cli.experiment.output import INTERRUPTED, ResultsOutput
from kindred.cli.experiment.remote import DEFAULT_ADDRESS, TokenFlag
from kindred.cli.flags import Flag, address, integer
from kindred.cli.inputs import warn
from kindred.formats.text_file import name_of
from kindred.model.errors import InputError, KindredError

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


def run(
    file: Annotated[Path, typer.Argument(help="The experiment, in YAML.", show_default=False)],
    output: ResultsOutput,
    workers: WorkersFlag,
    dask: DaskFlag,
) -> None:
    """Run an experiment here, and show its results."""
    from kindred.cli.progress import Progress
    from kindred.report.experiment import as_csv
    from kindred.simulator import runner
    from kindred.simulator.collector import Collector
    from kindred.simulator.files import read_experiment
    from kindred.simulator.prepared import prepare

    experiment = read_experiment(file, warn=warn)
    try:
        prepared = prepare(experiment)
    except InputError as error:
        raise InputError(f"{name_of(file)}: {error}") from None
    output.check()
    collector, failure = Collector(prepared.outline), None
    with (
        Progress(experiment.name).shown() as progress,
        runner.open_pool(workers=workers, address=dask, prepared=prepared) as pool,
    ):
        try:
            runner.run(
                prepared,
                collector,
                pool,
                stop=progress.interrupted.is_set,
                on_topology=lambda topology: progress.announce(f"{experiment.name} on {topology}"),
                on_iteration=lambda _: progress.advance(*collector.progress()),
            )
        except KindredError as error:
            failure = error
    results = collector.results()
    if results.topologies or not failure:
        output.write(results, as_csv(collector.rows()))
    if failure:
        raise failure
    if not results.complete:
        raise typer.Exit(INTERRUPTED)


def schema() -> None:
    """Print the JSON Schema of an experiment file."""
    from kindred.simulator.schema import Experiment

    print(json.dumps(Experiment.model_json_schema(), indent=2))


def serve(
    listen: Annotated[
        tuple[str, int], Flag("Where to answer.", "HOST:PORT", DEFAULT_ADDRESS, address)
    ],
    database: Annotated[
        Path, Flag("The SQLite file that keeps the experiments.", "FILE", "experiments.db")
    ],
    token_file: TokenFlag,
    workers: WorkersFlag,
    dask: DaskFlag,
) -> None:
    """Keep and run experiments for others, with a page that shows them live."""
    from kindred.api.experiments import server
    from kindred.api.ports import experiment_port
    from kindred.cli.experiment.client import read_token
    from kindred.simulator.runner import open_pool

    pool = partial(open_pool, workers=workers, address=dask)
    server.serve(experiment_port(listen, read_token(token_file)), database, pool)
