import typer

from kindred.cli.flags import command
from kindred.cli.settings import Settings
from kindred.sandbox import objects

QUICK = ("--steps", "20000")


def running(name, node, number=0, **fields):
    """A pod of the Deployment `shop/NAME`."""
    labels = {"app": name, "pod-template-hash": "5d4f8"}
    pod = objects.pod(
        f"shop/{name}-5d4f8-{number}", labels=labels, spec={"nodeName": node}, **fields
    )
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-5d4f8", "uid": name}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return pod


def parse(arguments):
    """The settings that `kindred serve` gets from this command line."""
    app, found = typer.Typer(), []

    @app.command()
    @command
    def serve(settings: Settings):
        found.append(settings)

    app(arguments, standalone_mode=False)
    return found[0]
