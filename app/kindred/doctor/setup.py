"""What is to be checked."""

from typing import NamedTuple

from kindred.kube.client import Client
from kindred.model.claiming import Claiming
from kindred.placement.policy import Policy
from kindred.sources.files.traffic import TrafficFile
from kindred.sources.prometheus.collector import Collector
from kindred.store.interface import Store


class Setup(NamedTuple):
    """The parts that `serve` would make of the same settings."""

    client: Client
    # Where Kindred's /readyz is in plain HTTP, if anywhere.
    address: tuple[str, int] | None = None
    scheduler: str = "kindred"
    config_maps: bool = False
    claiming: Claiming | None = None
    deletion_order: bool = True
    lease: str = ""
    rebalance: str = "off"
    reviews_tokens: bool = False
    traffic: TrafficFile | None = None
    collector: Collector | None = None
    # Where the debug routes are, if that Kindred takes agents' reports.
    agents_at: tuple[str, int] | None = None
    store: Store | None = None
    policy: Policy = Policy()
    manage_routing: str = "off"
    # Whether the webhook makes its certificate, and lists it in its configuration.
    own_certificate: bool = False
