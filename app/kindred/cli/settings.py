"""The settings of `kindred serve` and `kindred doctor`. Each is a flag, a variable and a key."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from kindred.cli import options
from kindred.cli.flags import Flag, address, integer, seconds
from kindred.cli.measuring import Agents, Sources, measuring_flag
from kindred.cli.webhook import WebhookSettings

if TYPE_CHECKING:
    from kindred.api.ports import Port
    from kindred.model.claiming import Claiming
    from kindred.placement.policy import Policy
    from kindred.rebalance.limits import Window
    from kindred.rebalance.live.controller import Schedule
    from kindred.store.interface import Store

_COOLDOWN_INTERVALS = 10
_WEEK = 604_800
_access, _moves = partial(Flag, panel="Access"), options.rebalancing_flag
_routing = partial(Flag, panel="Routing")


def _lease(text: str) -> str:
    from kindred.kube.lease import lease_path

    if text:
        lease_path(text)
    return text


def _secret(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*", text):
        raise ValueError("expected NAMESPACE/NAME")
    return text


def _windows(text: str) -> object:
    from kindred.rebalance.limits import parse_windows

    return parse_windows(text)


class Access(NamedTuple):
    listen: Annotated[
        tuple[str, int], Flag("Where to answer.", "HOST:PORT", options.DEFAULT_LISTEN, address)
    ]
    status_listen: Annotated[
        tuple[str, int] | None,
        _access("A second port, with every route but the verbs.", "HOST:PORT", parse=address),
    ]
    debug_access: Annotated[
        Literal["token", "kubernetes", "anyone"],
        _access("Who sees the page and the debug routes.", default="token"),
    ]
    debug_token: Annotated[
        str, _access("A shared token for them; better set as KINDRED_DEBUG_TOKEN.", "TOKEN", "")
    ]
    tls_cert_file: Annotated[Path | None, _access("The certificate of --listen, as PEM.", "FILE")]
    tls_key_file: Annotated[Path | None, _access("Its key.", "FILE")]
    client_ca_file: Annotated[
        Path | None, _access("The authority of the scheduler's client certificate.", "FILE")
    ]
    insecure_verbs: Annotated[
        bool, _access("Allow --listen off loopback with no certificates.", default="off")
    ]

    @contextmanager
    def ports(self, kubeconfig: Path | None) -> Iterator["list[Port]"]:
        """Opens none of them. Raises InputError."""
        from kindred.api.ports import ports
        from kindred.api.review import Reviewer
        from kindred.kube.client import Client

        with ExitStack() as stack:
            review = None
            if self.debug_access == "kubernetes":
                review = stack.enter_context(closing(Reviewer(Client.connect(kubeconfig))))
            yield ports(**self._asdict(), review=review)


class Rebalancing(NamedTuple):
    rebalance: Annotated[
        Literal["off", "dry-run", "on"], _moves("Whether to move running pods.", default="off")
    ]
    rebalance_interval: Annotated[
        float, _moves("Between rounds.", "SECONDS", "60", seconds(0.1, _WEEK))
    ]
    rebalance_min_gain: options.MinGain
    rebalance_per_hour: Annotated[
        int | None,
        _moves(
            "The most moves in any hour.",
            "N",
            parse=integer(1),
            otherwise="a tenth of the pods, at least 20",
        ),
    ]
    rebalance_at_once: Annotated[
        int, _moves("The most moves under way at a time.", "N", "4", integer(1, 100))
    ]
    rebalance_cooldown: Annotated[
        float | None,
        _moves(
            "How long a moved workload is left alone.",
            "SECONDS",
            parse=seconds(0, _WEEK),
            otherwise=f"{_COOLDOWN_INTERVALS} intervals",
        ),
    ]
    rebalance_timeout: options.MoveTimeout
    rebalance_window: Annotated[
        tuple["Window", ...],
        _moves(
            "When to move, such as 'Mon-Fri 22:00-06:00 Europe/Paris'.",
            "TIMES",
            "",
            _windows,
            otherwise="any time",
        ),
    ]

    def schedule(self) -> "Schedule":
        from kindred.rebalance.limits import Limits
        from kindred.rebalance.live.controller import Schedule

        interval, cooldown = self.rebalance_interval, self.rebalance_cooldown
        limits = Limits(
            min_gain=self.rebalance_min_gain,
            per_hour=self.rebalance_per_hour,
            at_once=self.rebalance_at_once,
            cooldown=_COOLDOWN_INTERVALS * interval if cooldown is None else cooldown,
            timeout=self.rebalance_timeout,
            windows=self.rebalance_window,
        )
        return Schedule(self.rebalance, interval, limits)


class Settings(NamedTuple):
    config: Annotated[
        Path | None, Flag("A YAML file of settings. Also KINDRED_CONFIG.", "FILE", variable=True)
    ]
    kubeconfig: options.Kubeconfig
    access: Access
    scheduler_name: options.SchedulerName
    claim_namespaces: Annotated[
        bool, Flag("Admission gives the pods of labelled namespaces to Kindred.", default="off")
    ]
    webhook: WebhookSettings
    traffic: options.Traffic
    config_maps: Annotated[bool, Flag("Read ConfigMaps to infer dependencies.", default="off")]
    budget: Annotated[
        float,
        Flag(
            "How long to improve a plan while its replicas wait for nodes.",
            "SECONDS",
            "13",
            seconds(0, 3600),
        ),
    ]
    deletion_order: Annotated[
        Literal["on", "off"],
        Flag("Keep pod-deletion-cost, so that a scale-down leaves pods spread.", default="on"),
    ]
    lease: Annotated[
        str,
        Flag("The scheduler's Lease, if there are several replicas.", "NAMESPACE/NAME", "", _lease),
    ]
    redis_url: Annotated[str | None, Flag("Share state through this Redis.", "URL")]
    redis_password: Annotated[str | None, Flag("Better set as KINDRED_REDIS_PASSWORD.", "PASSWORD")]
    redis_password_secret: Annotated[
        str | None,
        Flag("A Secret in which to make that password up.", "NAMESPACE/NAME", parse=_secret),
    ]
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        Flag("The least that is logged.", default="info"),
    ]
    log_format: Annotated[
        Literal["json", "text"], Flag("Of logs on standard error.", default="json")
    ]
    strategy: options.Strategy
    placement: options.Placement
    manage_routing: Annotated[
        Literal["off", "dry-run", "on"],
        _routing("Whether to set trafficDistribution in labelled namespaces.", default="off"),
    ]
    routing_quiet_time: Annotated[
        float,
        _routing(
            "How long a nearer routing must be safe before it is set.",
            "SECONDS",
            "60",
            seconds(0.1, 86_400),
        ),
    ]
    rebalancing: Rebalancing
    sources: Sources
    agents: Agents
    poll_interval: Annotated[
        float, measuring_flag("The pause between measurements.", "SECONDS", "15", seconds(0.1, 600))
    ]

    def claiming(self) -> "Claiming | None":
        """Raises InputError."""
        from kindred.model.claiming import Claiming

        own_namespace = self.lease.partition("/")[0]
        self.webhook.check(lease=self.lease)
        claims = self.claim_namespaces or self.webhook.webhook_listen
        return Claiming(self.scheduler_name, own_namespace) if claims else None

    def store(self, *, create_password: bool) -> "Store | None":
        """Raises KindredError."""
        from kindred.kube.client import Client
        from kindred.kube.secrets import shared_password
        from kindred.scheduler.replication.status import open_store

        password = self.redis_password
        if (secret := self.redis_password_secret) and not password:
            with closing(Client.connect(self.kubeconfig)) as client:
                password = shared_password(client, secret, create=create_password)
        return open_store(self.redis_url, password=password)

    def policy(self) -> "Policy":
        """Reads the files. Raises InputError."""
        return self.placement.policy(manage_routing=self.manage_routing == "on")
