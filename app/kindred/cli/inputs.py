"""What `plan` and `graph` read: files, a live cluster, or both."""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kindred.model.errors import InputError

if TYPE_CHECKING:
    from kindred.model.outside import Subnet
    from kindred.model.snapshot import Snapshot
    from kindred.sources.kubernetes.cluster import Cluster
    from kindred.sources.prometheus.reading import Reading

PathsArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="PATH",
        help="Files or folders of YAML or JSON, or - for standard input. "
        "With none, the cluster of your kubeconfig is read.",
        show_default=False,
    ),
]

_WARNINGS_SHOWN = 20


def read_inputs(
    paths: Sequence[Path],
    *,
    kubeconfig: Path | None,
    context: str | None,
    traffic: Path | None,
    reading: "Reading | None" = None,
    scratch_volumes: Sequence[str] = (),
    subnets: Sequence["Subnet"] = (),
) -> tuple["Snapshot", list[str]]:
    """The snapshot with all its edges, and warnings, which are also printed."""
    from msgspec.structs import replace

    from kindred.formats.text_file import STDIN
    from kindred.model.claiming import Claiming
    from kindred.model.snapshot import as_running
    from kindred.sources.files.manifests import load_manifests
    from kindred.sources.files.traffic import read_traffic
    from kindred.sources.graph import traffic_graph
    from kindred.sources.kubernetes.cluster import Cluster
    from kindred.sources.kubernetes.locating import zone_problems

    if traffic == STDIN and STDIN in paths:
        raise InputError("standard input can hold the manifests or the traffic, not both")
    warnings: list[str] = []
    calls = read_traffic(traffic, warn=warnings.append) if traffic else None
    cluster = Cluster(scratch_volumes=scratch_volumes, subnets=subnets, claiming=Claiming())
    namespace = "default"
    if kubeconfig or context or not paths:
        namespace, unread = _read_live(cluster, kubeconfig, context)
        warnings += unread
    loaded = load_manifests(paths, cluster, namespace=namespace)
    snapshot = as_running(cluster.snapshot())
    file, prometheus = calls.resolve(cluster.names, strict=True) if calls else None, None
    if reading:
        measured = reading.take(snapshot, cluster.names)
        snapshot, prometheus = replace(snapshot, load=measured.load), measured.graph
        warnings += reading.warnings
    graph = traffic_graph(snapshot.graph, file=file, prometheus=prometheus)
    snapshot = replace(snapshot, graph=cluster.located(graph))

    warnings += loaded.warnings
    warnings += map(" ".join, zone_problems(snapshot.graph, snapshot.nodes.values()))
    if calls and not calls.calls:
        warnings.append(f"{calls.name}: no calls in it")
    for notice in snapshot.graph.notices:
        place = f"{loaded.places[notice.workload]}: " if notice.workload in loaded.places else ""
        warnings.append(f"{place}{notice.workload}: {notice.message}")
    warn(warnings)
    return snapshot, warnings


def warn(warnings: Sequence[str]) -> None:
    from kindred.formats.text_file import printable

    for warning in warnings[:_WARNINGS_SHOWN]:
        print(f"kindred: warning: {printable(warning)}", file=sys.stderr)
    if (more := len(warnings) - _WARNINGS_SHOWN) > 0:
        print(f"kindred: and {more:,} more warnings, which -o json lists", file=sys.stderr)


def _read_live(
    cluster: "Cluster", kubeconfig: Path | None, context: str | None
) -> tuple[str, list[str]]:
    """Returns the context's namespace, and warnings."""
    from kindred.kube.client import Client
    from kindred.sources.kubernetes.watch import read_cluster

    try:
        client = Client.connect(kubeconfig, context=context)
    except InputError as error:
        if kubeconfig or context:
            raise
        raise InputError(f"give a PATH with manifests, or a kubeconfig ({error})") from None
    with closing(client):
        return client.namespace, read_cluster(client, cluster, config_maps=True)
