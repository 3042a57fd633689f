"""`kindred demo`."""

from __future__ import annotations

import shlex
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from kindred.cli.scheduler_config import configuration

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from kindred.sandbox.control_plane import ControlPlane
    from kindred.sandbox.demo import Comparison


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave the cluster up for kubectl, until Ctrl-C.")
    ] = False,
) -> None:
    """Deploy a sample shop on a real local control plane, without Kindred and with it."""
    from rich.console import Console

    from kindred.sandbox.control_plane import ControlPlane
    from kindred.sandbox.demo import compare

    def report(step: str) -> None:
        print(f"{step}...", file=sys.stderr)

    # Unwind as for Ctrl-C, so that all is gone by the time this process is.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    report("Starting a Kubernetes control plane on loopback (the first run downloads it)")
    with ControlPlane() as cluster:
        result = compare(cluster, scheduler_config=configuration, report=report)
        console = Console(highlight=False, markup=False)
        _show(console, result)
        if keep:
            _keep(cluster, result.kindred_url)


def _show(console: Console, result: Comparison) -> None:
    console.print()
    console.print(_placements(result))
    console.print()
    console.print(_figures(result))
    console.print(
        "\nPlacements are the API server's bindings, and routing is its EndpointSlices'\n"
        "hints. Traffic is modelled from the shop's declared call rates, as kube-proxy\n"
        "routes them. The busiest endpoint's calls are a multiple of an even share.\n"
        "The last two rows are over the workloads that have several replicas."
    )


def _table() -> Table:
    from rich import box
    from rich.table import Table

    return Table(box=box.SIMPLE_HEAD, padding=(0, 1), pad_edge=False, show_edge=False)


def _placements(result: Comparison) -> Table:
    cluster = result.kindred.snapshot
    names = sorted(cluster.nodes)
    sides = {"default scheduler": result.default.placement, "Kindred": result.kindred.placement}

    def across(cells: list[str]) -> str:
        """One cell for each node, with a gap between zones."""
        zones: dict[str, list[str]] = {}
        for name, cell in zip(names, cells, strict=True):
            zones.setdefault(cluster.nodes[name].zone, []).append(cell)
        return "  ".join(" ".join(zone) for zone in zones.values())

    table = _table()
    table.add_column("Replicas\nin zone\non node")
    heading = "\n".join(across([name[place] for name in names]) for place in (0, 1))
    for title in sides:
        table.add_column(f"{title}\n{heading}", justify="right", no_wrap=True)
    table.add_column("Kindred set", no_wrap=True)
    partners_first = sorted(cluster.graph.edges, key=lambda edge: -edge.weight)
    ends = [key for edge in partners_first for key in (edge.source, edge.target)]
    for key in dict.fromkeys([*ends, *result.kindred.placement]):
        counts = ([str(side[key].get(name, ".")) for name in names] for side in sides.values())
        service = cluster.services[key]
        table.add_row(service.name, *map(across, counts), service.distribution * service.managed)
    return table


def _figures(result: Comparison) -> Table:
    from kindred.placement.exposure import exposure
    from kindred.report.wording import times

    stages = result.default, result.prefer_close, result.kindred
    table = _table()
    table.add_column("")
    for title in ("Without Kindred", "PreferClose alone", "Kindred"):
        table.add_column(title, justify="right")
    kept = [stage.delivered() for stage in stages]
    table.add_row("Traffic on its node", *(f"{one.node:.0%}" for one in kept), style="bold")
    table.add_row("Traffic in its zone", *(f"{one.zone:.0%}" for one in kept), style="bold")
    table.add_row("Busiest endpoint", *(times(one.peak_load) for one in kept), style="bold")
    exposed = [exposure(*stage) for stage in stages]
    for scope in ("node", "zone"):
        losses = (f"{getattr(one, scope).share:.0%}" for one in exposed)
        table.add_row(f"Worst loss with one {scope}", *losses)
    return table


def _keep(cluster: ControlPlane, kindred_url: str) -> None:
    tools = shlex.quote(str(cluster.program("kubectl").parent))
    print(
        "\nThe cluster is up. In another terminal:\n\n"
        f"  export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}\n"
        f'  export PATH={tools}:"$PATH"\n'
        "  kubectl -n shop get pods -o wide\n"
        "  kubectl -n shop get events\n"
        f"  curl {kindred_url}/debug/routing\n\n"
        f"The cluster page is at {kindred_url}\n"
        "Press Ctrl-C to remove it.",
        flush=True,
    )
    try:
        while True:
            signal.pause()
    except KeyboardInterrupt:
        print("\nRemoving the cluster...", file=sys.stderr)
