"""The commands of `kindred experiment` that drive one or several servers."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from kindred.cli.experiment_output import INTERRUPTED, Format, OutputFlag, SaveFlag, deliver, ready
from kindred.cli.flags import Flag
from kindred.cli.inputs import warn
from kindred.cli.options import Output
from kindred.formats.text_file import name_of, printable
from kindred.model.errors import InputError, KindredError

if TYPE_CHECKING:
    from kindred.cli.experiment_client import Server

DEFAULT_ADDRESS = "127.0.0.1:8890"

ServersFlag = Annotated[
    list[str] | None,
    typer.Option(
        "--server",
        metavar="URL",
        envvar="KINDRED_EXPERIMENT_SERVER",
        help="An experiment server. Repeat it for several.",
        show_default=f"http://{DEFAULT_ADDRESS}",
    ),
]
TokenFlag = Annotated[
    Path | None, Flag("Holds the token, unless KINDRED_EXPERIMENT_TOKEN does.", "FILE")
]
Id = Annotated[str, typer.Argument(metavar="ID", show_default=False)]


def submit(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", show_default=False)],
    servers: ServersFlag = None,
    *,
    token_file: TokenFlag,
) -> None:
    """Start each experiment on the least busy server, and print its id."""
    from kindred.simulator.files import read_experiment

    bodies = [read_experiment(file, warn=warn).as_json() for file in files]
    running = _listed(_servers(servers, token_file), state="running")
    for file, body in zip(files, bodies, strict=True):
        server = min(running, key=lambda one: len(running[one]))
        try:
            record = server.call("POST", "", body)
        except InputError as error:
            raise InputError(f"{name_of(file)}: {error}") from None
        print(printable(record["id"]), flush=True)
        running[server].append(server.call("POST", f"/{record['id']}/run"))
        print(f"{name_of(file)}: {server.url}/#{printable(record['id'])}", file=sys.stderr)


def find(
    name: Annotated[str, typer.Option(metavar="TEXT", help="Only names that contain this.")] = "",
    state: Literal["new", "running", "completed", "interrupted", "failed"] | None = None,
    *,
    output: Output,
    servers: ServersFlag = None,
    token_file: TokenFlag,
) -> None:
    """List the experiments of every server."""
    from kindred.report.experiment import print_listing

    query = {"name": name} | ({"state": state} if state else {})
    listed = _listed(_servers(servers, token_file), **query)
    found = [record | {"server": one.url} for one, records in listed.items() for record in records]
    if output == "json":
        print(json.dumps({"version": 1, "experiments": found}, indent=2))
        return
    rows = [
        [r["id"], r["name"], r["state"], f"{r['done']} of {r['total']}", r["created"], r["server"]]
        for r in found
    ]
    print_listing(["Id", "Name", "State", "Iterations", "Created", "Server"], rows)


def show(
    key: Id,
    wait: Annotated[bool, typer.Option(help="Follow a running experiment to its end.")] = True,
    *,
    output: OutputFlag,
    save: SaveFlag,
    servers: ServersFlag = None,
    token_file: TokenFlag,
) -> None:
    """Show an experiment's results."""
    from kindred.cli.progress import Progress

    server = _holder(key, servers, token_file)
    ready(save)
    record = server.call("GET", f"/{key}")
    if wait and record["state"] == "running":
        with Progress(record["name"]).shown(gently=False) as progress:
            for name, data in server.events(key):
                if name == "topology":
                    progress.announce(f"{record['name']} on {data['name']}")
                elif name == "progress":
                    progress.advance(data["done"], data["total"])
        record = server.call("GET", f"/{key}")
    _deliver(server, key, output, save)
    if record["state"] == "failed":
        raise KindredError(printable(record["error"]))
    if record["state"] == "interrupted":
        raise typer.Exit(INTERRUPTED)


def start(key: Id, servers: ServersFlag = None, *, token_file: TokenFlag) -> None:
    """Run a new experiment, or go on with an interrupted or failed one."""
    print(printable(_holder(key, servers, token_file).call("POST", f"/{key}/run")["state"]))


def interrupt(key: Id, servers: ServersFlag = None, *, token_file: TokenFlag) -> None:
    """Stop an experiment. Its finished iterations are kept."""
    print(printable(_holder(key, servers, token_file).call("POST", f"/{key}/interrupt")["state"]))


def clone(key: Id, servers: ServersFlag = None, *, token_file: TokenFlag) -> None:
    """Copy an experiment without its results, and print the copy's id."""
    print(printable(_holder(key, servers, token_file).call("POST", f"/{key}/clone")["id"]))


def update(key: Id, file: Path, servers: ServersFlag = None, *, token_file: TokenFlag) -> None:
    """Replace an experiment that has not run yet."""
    from kindred.simulator.files import read_experiment

    body = read_experiment(file, warn=warn).as_json()
    _holder(key, servers, token_file).call("PUT", f"/{key}", body)


def delete(key: Id, servers: ServersFlag = None, *, token_file: TokenFlag) -> None:
    """Delete an experiment and its results."""
    _holder(key, servers, token_file).text("DELETE", f"/{key}")


COMMANDS: dict[str, Callable[..., None]] = {
    "submit": submit,
    "list": find,
    "show": show,
    "start": start,
    "interrupt": interrupt,
    "clone": clone,
    "update": update,
    "delete": delete,
}


def _servers(addresses: list[str] | None, token_file: Path | None) -> list["Server"]:
    from kindred.cli.experiment_client import Server, read_token

    token = read_token(token_file)
    return [Server(one, token) for one in dict.fromkeys(addresses or [DEFAULT_ADDRESS])]


def _holder(key: str, addresses: list[str] | None, token_file: Path | None) -> "Server":
    from kindred.cli.experiment_client import holder

    return holder(_servers(addresses, token_file), key)


def _listed(servers: list["Server"], **query: str) -> dict["Server", list[Any]]:
    """A server that does not answer is a warning, unless none does."""
    found, problems = {}, []
    for server in servers:
        try:
            found[server] = server.call("GET", "", None, limit=10_000, **query)
        except KindredError as error:
            problems.append(str(error))
    if not found:
        raise KindredError("\n  ".join(problems))
    warn(problems)
    return found


def _deliver(server: "Server", key: str, output: Format, save: Path | None) -> None:
    import msgspec

    from kindred.simulator.results import Results

    try:
        results = msgspec.convert(server.call("GET", f"/{key}/results"), Results)
    except msgspec.ValidationError:
        raise KindredError(
            f"{server.url}: its results have a format that is unknown here"
        ) from None
    deliver(results, lambda: server.text("GET", f"/{key}/results.csv"), output=output, save=save)
