"""`kindred explain`."""

import json
import re
from contextlib import suppress
from typing import Annotated, Any

import typer

from kindred.cli.flags import Flag
from kindred.cli.options import DEFAULT_LISTEN, Namespace, Output
from kindred.formats.text_file import printable
from kindred.model.errors import InputError, KindredError

_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_LONGEST = 1000
_KINDS = {
    name: kind
    for kind, short in {
        "pod": "po",
        "deployment": "deploy",
        "statefulset": "sts",
        "daemonset": "ds",
        "replicaset": "rs",
        "replicationcontroller": "rc",
        "job": "job",
        "cronjob": "cj",
        "rollout": "ro",
    }.items()
    for name in (kind, short)
}


def explain(
    pod: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="A pod or a workload: NAME, NAMESPACE/NAME or KIND/NAME."
        ),
    ],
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
    """Show why a pod, or each pod of a workload, is where it is or has no node."""
    *likelier, last = _readings(pod, namespace)
    found = None
    for key, kind in likelier:
        with suppress(InputError):
            found = _fetch(url, key, kind)
    found = found or _fetch(url, *last)
    if output == "json":
        print(json.dumps(found, indent=2))
    else:
        from kindred.report.explanation import show

        show(found)


def _readings(text: str, namespace: str | None) -> list[tuple[str, str]]:
    """Each key and kind that the argument may mean. A namespace may be named like a kind."""
    *before, name = text.strip().split("/")
    # As `kubectl get -o name` prints it, or as it is typed.
    word = before[-1].lower().partition(".")[0] if before else ""
    kind = _KINDS.get(word) or _KINDS.get(word.removesuffix("s"), "")
    written = "/".join(before[:-1] if kind else before)
    if written and namespace and written != namespace:
        raise InputError(f"NAME is in the namespace {written!r}, but --namespace is {namespace!r}")
    parts = (written or namespace or "default", name)
    if not all(_NAME.fullmatch(part) for part in parts):
        raise InputError(f"expected NAME or NAMESPACE/NAME in lower case, not {'/'.join(parts)!r}")
    ambiguous = bool(kind) and word not in ("pod", "pods") and before == [word]
    ambiguous &= namespace in (None, word)
    return [(f"{word}/{name}", "")] * ambiguous + [("/".join(parts), kind)]


def _fetch(url: str, key: str, kind: str) -> dict[str, Any]:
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
        reply = httpx.get(address, params={"kind": kind}, timeout=30, trust_env=not loopback)
    except httpx.HTTPError as error:
        raise KindredError(
            f"no answer from Kindred at {shown}: {error}; start `kindred serve`, or give --url"
        ) from None
    try:
        found = reply.json()
    except ValueError:
        found = None
    match reply.status_code, found:
        case 200, {"candidates": list(), "refused": dict()} | {"pods": list()}:
            return dict(found)
        case 404, {"detail": str(detail)} if key in detail:
            raise InputError(printable(detail[:_LONGEST]))
        case _, {"detail": str(detail)}:
            raise KindredError(
                f"{shown} answered {reply.status_code}: {printable(detail[:_LONGEST])}"
            )
    raise KindredError(f"{shown} answered {reply.status_code}, with no explanation in it")
