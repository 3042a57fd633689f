"""`kindred serve`."""

from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from kindred.cli.settings import Settings
    from kindred.placement.policy import Policy
    from kindred.service import Service

DEFAULT_LISTEN = "127.0.0.1:8888"
# With "-scheduler" it also names a Lease.
SCHEDULER_NAME = r"^[a-z0-9]([-a-z0-9.]{0,241}[a-z0-9])?$"
HELP = (
    "Run the scheduler extender.\n\n"
    "Each flag is also a variable, such as KINDRED_MAX_SHARE, and a key of the --config file."
)
# The flags are made from the settings only once this command runs, to keep the others quick.
OWN_FLAGS: dict[str, Any] = {
    "allow_extra_args": True,
    "ignore_unknown_options": True,
    "help_option_names": [],
}


def serve(context: typer.Context) -> None:
    """Run the scheduler extender."""
    from kindred.cli.settings import parse

    if (settings := parse(context.args)) is None:
        return

    from kindred.api import server
    from kindred.cli.access import ports_of
    from kindred.scheduler import logs

    logs.configure(level=settings.log_level, form=settings.log_format)
    with ports_of(settings) as ports:
        server.serve(_build(settings), ports)


def policy_of(settings: "Settings") -> "Policy":
    from kindred.cli.options import build_policy

    return build_policy(
        goal=settings.goal,
        routing=settings.routing,
        max_share=settings.max_share,
        ceiling=settings.ceiling,
        cloud=settings.cloud,
        distances=settings.distances,
        node_prices=settings.node_prices,
    )


def _build(settings: "Settings") -> "Service":
    from kindred.cli.options import find_strategy
    from kindred.cli.rebalance import schedule_of
    from kindred.kube.client import Client
    from kindred.kube.lease import lease_path
    from kindred.scheduler.replication.status import open_store
    from kindred.service import Service
    from kindred.sources.files.traffic import read_traffic

    policy = policy_of(settings)
    name = settings.strategy or "kindred"
    strategy = find_strategy(name)
    traffic = read_traffic(settings.traffic) if settings.traffic else None
    collector = settings.sources.collector(interval=settings.poll_interval)
    lease = settings.lease or ""
    if lease:
        lease_path(lease)
    store = open_store(settings.redis_url, password=settings.redis_password)
    return Service(
        Client.connect(settings.kubeconfig),
        policy,
        scheduler=settings.scheduler_name,
        strategy=strategy,
        # More time does nothing for a reference strategy.
        budget=settings.budget if name == "kindred" else 0.0,
        traffic=traffic,
        collector=collector,
        config_maps=settings.config_maps,
        rebalance=schedule_of(settings),
        lease=lease,
        store=store,
    )
