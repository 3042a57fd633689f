import typer

from kindred.cli.flags import command
from kindred.cli.settings import Settings


def parse(arguments):
    """The settings that `kindred serve` gets from this command line."""
    app, found = typer.Typer(), []

    @app.command()
    @command
    def serve(settings: Settings):
        found.append(settings)

    app(arguments, standalone_mode=False)
    return found[0]
