"""`kindred explain`."""

import json
import re
from typing import Annotated, Any

import typer

from kindred.cli.flags import Flag
from kindred.cli.options import DEFAULT_LISTEN, Namespace, Output
from kindred.model.errors import InputError, KindredError

_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_ROWS = 15
_NAMED_NODES = 4


def explain(
    pod: Annotated[str, typer.Argument(metavar="POD", help="NAME or NAMESPACE/NAME.")],
    namespace: Namespace,
    url: Annotated[
        str,
        Flag(
            "Of `kindred serve`. Also KINDRED_URL.",
            "URL",
            f"http://{DEFAULT_LISTEN}",
            variable=True,
        ),
    ],
    output: Output,
) -> None:
    """Show why a pod went, or would go, where."""
    found = _fetch(url, _key(pod, namespace))
    if output == "json":
        print(json.dumps(found, indent=2))
    else:
        _show(found)


def _key(pod: str, namespace: str | None) -> str:
    written, _, name = pod.strip().rpartition("/")
    if written in ("pod", "pods"):
        # As `kubectl get -o name` prints it.
        written = ""
    if written and namespace and written != namespace:
        raise InputError(f"POD is in the namespace {written!r}, but --namespace is {namespace!r}")
    parts = (written or namespace or "default", name)
    if not all(_NAME.fullmatch(part) for part in parts):
        raise InputError(f"expected NAME or NAMESPACE/NAME in lower case, not {'/'.join(parts)!r}")
    return "/".join(parts)


def _fetch(url: str, key: str) -> dict[str, Any]:
    import httpx

    try:
        base = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host or (base.port or 0) > 65535:
        raise InputError("--url: expected http://HOST:PORT")
    # Without any password that the URL holds.
    shown = base.netloc.decode()
    address = base.copy_with(path=f"{base.path.rstrip('/')}/debug/explain/{key}")
    try:
        loopback = base.host in ("localhost", "127.0.0.1", "::1")
        reply = httpx.get(address, timeout=30, trust_env=not loopback)
    except httpx.HTTPError as error:
        raise KindredError(
            f"no answer from Kindred at {shown}: {error}; start `kindred serve`, or give --url"
        ) from None
    try:
        found = reply.json()
    except ValueError:
        found = None
    match reply.status_code, found:
        case 200, {"candidates": list(), "refused": dict()}:
            return dict(found)
        case 404, {"detail": str(detail)} if key in detail:
            raise InputError(f"Kindred knows no pod {key}")
    raise KindredError(f"{shown} answered {reply.status_code}, with no explanation in it")


def _show(found: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    from kindred.formats.text_file import printable
    from kindred.report.measured import load_words, usage_words

    console = Console(markup=False, emoji=False, highlight=False)

    def say(text: str) -> None:
        console.print(printable(text), soft_wrap=True)

    if found["node"] is None:
        say(f"{found['pod']} fits nowhere: {found['reason']}")
    else:
        verb = "went to" if found["bound"] else "would go to"
        slot = " (a planned slot)" if found["planned"] else ""
        say(f"{found['pod']} {verb} {found['node']}{slot}: {found['reason']}")
    if found["basis"] == "recorded":
        say(f"Decided at {found['time']}.")
    else:
        say(f"No decision is on record, so this is as of now. Its scheduler: {found['scheduler']}.")
    if usage := found.get("usage"):
        say(usage_words(usage))

    if candidates := found["candidates"]:
        best = candidates[0]
        parts = [
            part
            for part, cost in best["parts"].items()
            if any(abs(each["parts"][part] - cost) > 1e-12 for each in candidates)
        ]
        table = Table(box=None, pad_edge=False)
        table.add_column("node", overflow="fold")
        for title in ("score", *parts):
            table.add_column(title, justify="right")
        if measured := any(each.get("load") for each in candidates):
            table.add_column("load now")
        table.add_column("note")
        for each in candidates[:_ROWS]:
            more = [each["parts"][part] - best["parts"][part] for part in parts]
            note = "planned slot" if each["has_slot"] else ""
            table.add_row(
                printable(each["node"]),
                str(each["score"]),
                *(f"{cost:+.3g}" if cost else "0" for cost in more),
                *([printable(load_words(each["load"]))] if measured else []),
                note if each["has_room"] else "no room",
            )
        console.print()
        console.print(table)
        if parts:
            say("Each part is a cost relative to the first row; lower is better.")
        if len(candidates) > _ROWS:
            say(f"{len(candidates) - _ROWS} more candidates are in -o json.")

    by_cause: dict[str, list[str]] = {}
    for node, cause in found["refused"].items():
        by_cause.setdefault(cause, []).append(node)
    if by_cause:
        console.print("\nRuled out:")
    for cause, nodes in by_cause.items():
        rest = len(nodes) - _NAMED_NODES
        say(f"  {cause}: {', '.join(nodes[:_NAMED_NODES])}" + f" and {rest} more" * (rest > 0))
