"""`kindred release`."""

import re
from contextlib import closing
from typing import Annotated

import typer

from kindred.cli import options
from kindred.model.errors import InputError, KindredError

_NAMESPACE = re.compile(r"[a-z0-9][-a-z0-9]{0,62}")


def release(
    group: Annotated[
        str | None, typer.Argument(metavar="[GROUP]", help="NAME or NAMESPACE/NAME.")
    ] = None,
    *,
    everything: Annotated[bool, typer.Option("--all", help="Release every group.")] = False,
    namespace: options.Namespace,
    kubeconfig: options.Kubeconfig,
    context: options.Context,
) -> None:
    """Release a group's gated pods, with no check for room. It works while Kindred is down.

    Without GROUP or --all, it lists the groups that wait and changes nothing.
    """
    from kindred.formats.text_file import printable
    from kindred.kube.client import Client
    from kindred.sources.kubernetes.gates import PodRef, gated_pods, open_gates

    if group is not None and everything:
        raise InputError("give GROUP or --all, not both")
    namespace, name = _target(group, namespace)
    with closing(Client.connect(kubeconfig, context=context)) as client:
        found: dict[str, list[PodRef]] = {}
        for its_group, pod in gated_pods(client, namespace):
            if name in ("", its_group):
                found.setdefault(f"{pod.namespace}/{its_group or '(no group)'}", []).append(pod)
        if not found:
            if name:
                raise InputError(printable(f"no pod of the group {namespace}/{name} is gated"))
            print("No pod waits at Kindred's gate.")
            return
        problems = []
        for key, pods in sorted(found.items()):
            if name or everything:
                failures = open_gates(client, pods)
                problems += [f"{p.namespace}/{p.name}: {error}" for p, error in failures.items()]
                print(printable(f"{key}: released {len(pods) - len(failures)} of {len(pods)}"))
            else:
                print(printable(f"{key}: {len(pods)} gated"))
    if problems:
        raise KindredError(printable(f"{len(problems)} still gated, such as {problems[0]}"))
    if not (name or everything):
        print("Nothing was changed. Name a group, or give --all.")


def _target(group: str | None, namespace: str | None) -> tuple[str, str]:
    """The namespace and the group's name. Empty means any."""
    written, _, name = (group or "").strip().rpartition("/")
    if group is not None and not name:
        raise InputError(f"GROUP: expected NAME or NAMESPACE/NAME, not {group[:80]!r}")
    if written and namespace and written != namespace:
        raise InputError(f"GROUP is in the namespace {written!r}, but --namespace is {namespace!r}")
    if written or (name and namespace is None):
        namespace = written or "default"
    if namespace is not None and not _NAMESPACE.fullmatch(namespace):
        raise InputError(f"{namespace[:80]!r} is not the name of a namespace")
    return namespace or "", name
