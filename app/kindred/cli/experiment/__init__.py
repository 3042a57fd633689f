"""`kindred experiment`."""

import typer

from kindred.cli.experiment.local import run, schema, serve
from kindred.cli.experiment.remote import ON_A_SERVER
from kindred.cli.flags import command

experiment = typer.Typer(help="Compare strategies in simulation.", no_args_is_help=True)
for _function in (run, schema, serve):
    experiment.command()(command(_function))
for _function in ON_A_SERVER:
    _name = _function.__name__.rstrip("_")
    experiment.command(_name, rich_help_panel="On a server")(command(_function))
