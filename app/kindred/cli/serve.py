"""`kindred serve`."""

from kindred.cli.settings import Settings


def serve(settings: Settings) -> None:
    """Run the scheduler extender.

    Each flag is also a variable, such as KINDRED_MAX_SHARE, and a key of the --config file.
    """
    from kindred.api import server
    from kindred.api.webhook.server import Webhook
    from kindred.kube.client import Client
    from kindred.planner.strategies import STRATEGIES
    from kindred.routing.live.controller import Management
    from kindred.scheduler import logs
    from kindred.service import Service
    from kindred.sources.files.traffic import read_traffic
    from kindred.sources.prometheus.collector import Collector

    logs.configure(level=settings.log_level, form=settings.log_format)
    with settings.access.ports(settings.kubeconfig) as ports:
        policy = settings.policy()
        traffic = read_traffic(settings.traffic) if settings.traffic else None
        collector = settings.sources.collector(interval=settings.poll_interval)
        if agents := settings.agents.settings():
            collector = collector or Collector(None, interval=settings.poll_interval)
        store = settings.store(create_password=True)
        service = Service(
            client := Client.connect(settings.kubeconfig),
            policy,
            scheduler=settings.scheduler_name,
            strategy=STRATEGIES[settings.strategy],
            # More time does nothing for a reference strategy.
            budget=settings.budget if settings.strategy == "kindred" else 0.0,
            traffic=traffic,
            collector=collector,
            agents=agents,
            config_maps=settings.config_maps,
            claiming=settings.claiming(),
            rebalance=settings.rebalancing.schedule(),
            routing=Management(settings.manage_routing, settings.routing_quiet_time),
            deletion_order=settings.deletion_order == "on",
            lease=settings.lease,
            store=store,
        )
        webhook, (address, cert_dir, probe) = None, settings.webhook
        if address and probe and (claiming := settings.claiming()):
            webhook = Webhook(
                service, client, claiming, listen=address, cert_dir=cert_dir, scheduler_probe=probe
            )
        server.serve(service, ports, webhook)
