"""The webhook's parts, put together."""

from pathlib import Path
from typing import Self

from kindred.api.auth import Rule
from kindred.api.ports import Address, Port
from kindred.api.webhook.admission import Admission
from kindred.api.webhook.controller import IssuedCertificate, OwnCertificate
from kindred.api.webhook.probe import SchedulerProbe
from kindred.kube.client import Client
from kindred.model.claiming import Claiming
from kindred.scheduler.controller import Manager
from kindred.service import Service


class Webhook:
    """Its certificate is kept current from `__enter__` to `__exit__`."""

    def __init__(
        self,
        service: Service,
        client: Client,
        claiming: Claiming,
        *,
        listen: Address,
        cert_dir: Path | None,
        scheduler_probe: str,
    ) -> None:
        self._manager = manager = Manager(service.metrics)
        keeper = (
            IssuedCertificate(manager, cert_dir) if cert_dir else OwnCertificate(manager, client)
        )
        # It changes nothing, and tells a stranger only whether a scheduler is at work.
        self.port = Port(listen, Rule("anyone"), tls=keeper.context)
        probe = SchedulerProbe(service.leadership, scheduler_probe)
        self.app = Admission(claiming, probe, service.metrics)

    def __enter__(self) -> Self:
        self._manager.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.stop()
