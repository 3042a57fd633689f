"""`kindred reset-routing`."""

from contextlib import closing
from typing import Annotated

import typer

from kindred.cli import options
from kindred.cli.flags import Flag
from kindred.model.errors import KindredError


def reset_routing(
    *,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    remove_guard: Annotated[
        str | None, Flag("Then delete the chart's guard, which runs there.", "NAMESPACE")
    ],
    kubeconfig: options.Kubeconfig,
    context: options.Context,
) -> None:
    """Take back every trafficDistribution that Kindred set. It works while Kindred is down.

    A Kindred that still runs with --manage-routing on sets them again.
    """
    from kindred.formats.text_file import printable
    from kindred.kube.client import Client
    from kindred.report.wording import count
    from kindred.routing.live import guard
    from kindred.routing.live.client import apply, routed_services

    with closing(Client.connect(kubeconfig, context=context)) as client:
        services = list(routed_services(client))
        ours = [service for service in services if service.managed]
        failures = {} if dry_run else apply(client, dict.fromkeys(ours, ""))
        if remove_guard and not dry_run and not failures:
            guard.remove(client, remove_guard)
    for service in services:
        if not service.managed:
            outcome = "left {}, which someone else set"
        elif service in failures:
            outcome = "could not take back {}"
        else:
            outcome = "would take back {}" if dry_run else "took back {}"
        print(printable(f"{service.key}: {outcome.format(service.distribution)}"))
    if failures:
        first = next(iter(failures.values()))
        raise KindredError(f"still set on {count(len(failures), 'Service')}: {first}")
    if not (dry_run and ours):
        print("No Service has a routing of Kindred's.")
