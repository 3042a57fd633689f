"""The commands of `kindred experiment` that drive one or several servers."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from kindred.cli.experiment.output import INTERRUPTED, ResultsOutput
from kindred.cli.flags import Flag
from kindred.cli.inputs import warn
from kindred.cli.options import Output
from kindred.formats.text_file import name_of, printable, quoted
from kindred.model.errors import InputError, KindredError

if TYPE_CHECKING:
    from kindred.cli.experiment.client import Server

DEFAULT_ADDRESS = "127.0.0.1:8890"

TokenFlag = Annotated[
    Path | None, Flag("Holds the token, unless KINDRED_EXPERIMENT_TOKEN does.", "FILE")
]
Id = Annotated[str, typer.Argument(metavar="ID", show_default=False)]


class Servers(NamedTuple):
    server: Annotated[
        list[str],
        Flag(
            "An experiment server. Repeat it for several. Also KINDRED_EXPERIMENT_SERVER.",
            "URL",
            f"http://{DEFAULT_ADDRESS}",
            str.split,
            variable="KINDRED_EXPERIMENT_SERVER",
        ),
    ]
    token_file: TokenFlag

    def having(self, key: str) -> "Server":
        if not re.fullmatch("[0-9a-f]{1,64}", key):
            raise InputError(f"{quoted(key)} is not an id; `kindred experiment list` shows them")
        errors: list[KindredError] = []
        for server, _ in self._answers(errors, f"/{key}"):
            return server
        raise _together(errors)

    def listed(self, **query: str) -> dict["Server", list[Any]]:
        """A server that does not answer is a warning, unless none does."""
        errors: list[KindredError] = []
        if not (found := dict(self._answers(errors, "", limit=10_000, **query))):
            raise KindredError("\n  ".join(map(str, errors)))
        warn(list(map(str, errors)))
        return found

    def _answers(
        self, errors: list[KindredError], path: str, **query: str | int
    ) -> Iterator[tuple["Server", Any]]:
        from kindred.cli.experiment.client import Server, read_token

        token = read_token(self.token_file)
        for server in [Server(url, token) for url in dict.fromkeys(self.server or [""])]:
            try:
                yield server, server.call("GET", path, None, **query)
            except KindredError as error:
                errors.append(error)


def submit(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", show_default=False)],
    servers: Servers,
) -> None:
    """Start each experiment on the least busy server, and print its id."""
    from kindred.simulator.files import read_experiment

    bodies = [read_experiment(file, warn=warn).as_json() for file in files]
    running = servers.listed(state="running")
    problems: list[KindredError] = []
    for file, body in zip(files, bodies, strict=True):
        server, key = min(running, key=lambda one: len(running[one])), ""
        try:
            print(key := printable(server.call("POST", "", body)["id"]), flush=True)
            running[server].append(server.call("POST", f"/{key}/run"))
            print(f"{name_of(file)}: started, {server.url}/#{key}", file=sys.stderr)
        except KindredError as error:
            hint = f"; it is kept, for `kindred experiment start {key}`" if key else ""
            problems.append(type(error)(f"{name_of(file)}: not started: {error}{hint}"))
    if problems:
        started = f"{len(files) - len(problems)} of {len(files)} started"
        raise _together(problems, *[started] * (len(files) > 1))


def _together(errors: list[KindredError], *first: str) -> KindredError:
    kind = InputError if all(isinstance(one, InputError) for one in errors) else KindredError
    return kind("\n  ".join([*first, *map(str, errors)]))


def list_(
    name: Annotated[str, typer.Option(metavar="TEXT", help="Only names that contain this.")] = "",
    state: Literal["new", "running", "completed", "interrupted", "failed"] | None = None,
    *,
    output: Output,
    servers: Servers,
) -> None:
    """List the experiments of every server."""
    from kindred.report.experiment import print_listing

    query = {"name": name} | ({"state": state} if state else {})
    listed = servers.listed(**query)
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
    output: ResultsOutput,
    servers: Servers,
) -> None:
    """Show an experiment's results."""
    from kindred.cli.progress import Progress

    server = servers.having(key)
    output.check()
    record = server.call("GET", f"/{key}")
    # A proxy may end the stream early.
    while wait and record["state"] == "running":
        with Progress(record["name"]).shown(gently=False) as progress:
            for name, data in server.events(key):
                if name == "topology":
                    progress.announce(f"{record['name']} on {data['name']}")
                elif name == "progress":
                    progress.advance(data["done"], data["total"])
        record = server.call("GET", f"/{key}")
    bundle = server.bundle(key)
    output.write(bundle.results, bundle.csv)
    if record["state"] == "failed":
        raise KindredError(printable(record["error"]))
    if record["state"] == "interrupted":
        raise typer.Exit(INTERRUPTED)
    if output.save and not bundle.results.topologies:
        hint = f"; `kindred experiment start {key}` runs it" * (record["state"] == "new")
        raise KindredError(f"{key} has no results to save{hint}")


def start(key: Id, servers: Servers) -> None:
    """Run a new experiment, or go on with an interrupted or failed one."""
    print(printable(servers.having(key).call("POST", f"/{key}/run")["state"]))


def interrupt(key: Id, servers: Servers) -> None:
    """Stop an experiment. Its finished iterations are kept."""
    print(printable(servers.having(key).call("POST", f"/{key}/interrupt")["state"]))


def clone(key: Id, servers: Servers) -> None:
    """Copy an experiment without its results, and print the copy's id."""
    print(printable(servers.having(key).call("POST", f"/{key}/clone")["id"]))


def update(key: Id, file: Path, servers: Servers) -> None:
    """Replace an experiment that has not run yet."""
    from kindred.simulator.files import read_experiment

    body = read_experiment(file, warn=warn).as_json()
    servers.having(key).call("PUT", f"/{key}", body)


def delete(key: Id, servers: Servers) -> None:
    """Delete an experiment and its results."""
    servers.having(key).text("DELETE", f"/{key}")


ON_A_SERVER: list[Callable[..., None]] = [
    submit,
    list_,
    show,
    start,
    interrupt,
    clone,
    update,
    delete,
]
