"""The `kindred` command."""

import gc
import sys
from typing import Annotated

import typer

from kindred import __version__
from kindred.cli.agent import agent
from kindred.cli.demo import demo
from kindred.cli.doctor import doctor
from kindred.cli.experiment import experiment
from kindred.cli.explain import explain
from kindred.cli.flags import command
from kindred.cli.graph import graph
from kindred.cli.guard_routing import guard_routing
from kindred.cli.plan import plan
from kindred.cli.rebalance import rebalance
from kindred.cli.release import release
from kindred.cli.reset_routing import reset_routing
from kindred.cli.sandbox import sandbox
from kindred.cli.scheduler_config import scheduler_config
from kindred.cli.serve import serve
from kindred.model.errors import InputError, KindredError

app = typer.Typer(
    help="Put services that talk to each other on the same node or zone.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _function in (
    demo,
    sandbox,
    graph,
    plan,
    serve,
    agent,
    explain,
    rebalance,
    doctor,
    release,
    reset_routing,
    guard_routing,
    scheduler_config,
):
    app.command()(command(_function))
app.add_typer(experiment, name="experiment")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kindred {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    # Imports and searches make many objects and few cycles. By default, collecting takes a third.
    gc.set_threshold(50_000, 20, 100)
    try:
        app()
    except KindredError as error:
        print(f"kindred: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
