"""The flags that say where measurements come from, shared by `serve`, `plan` and `graph`."""

import re
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from kindred.cli.flags import Flag, address, number, positive_seconds
from kindred.model.errors import InputError

if TYPE_CHECKING:
    from kindred.scheduler.agents.setup import AgentSettings
    from kindred.sources.prometheus.collector import Collector
    from kindred.sources.prometheus.reading import Reading

_TIMEOUT = 10.0
_port = number(int, "a port such as 9100", lambda n: 0 < n < 65536)
# Read from variables by every command, since a command line is no place for a password.
measuring_flag = _flag = partial(Flag, panel="Measurements", variable=True)


class Sources(NamedTuple):
    prometheus_url: Annotated[str | None, _flag("Read node load, use and traffic from it.", "URL")]
    prometheus_token: Annotated[str, _flag("A bearer token; safer as a variable.", "TOKEN", "")]
    prometheus_token_file: Annotated[Path | None, _flag("A bearer token that may rotate.", "FILE")]
    prometheus_ca_file: Annotated[Path | None, _flag("The certificates to trust, as PEM.", "FILE")]
    prometheus_tenant: Annotated[str, _flag("Sent as X-Scope-OrgID.", "ID", "")]
    prometheus_match: Annotated[str, _flag("Use only one cluster's series.", "LABEL=VALUE", "")]
    prometheus_timeout: Annotated[
        float | None,
        _flag("For one query.", "SECONDS", parse=positive_seconds, otherwise=f"{_TIMEOUT:g}"),
    ]
    node_exporter_port: Annotated[
        int | None,
        _flag("Scrape node load from each node's exporter directly.", "PORT", parse=_port),
    ]
    weigh_by: Annotated[
        Literal["requests", "bytes", "blend"] | None,
        _flag("What a measured edge weighs.", otherwise="blend"),
    ]
    requests_query: Annotated[
        str | None, _flag("Requests a second, by source and target.", "PROMQL")
    ]
    bytes_query: Annotated[str | None, _flag("Bytes a second, by source and target.", "PROMQL")]

    def collector(self, **options: Any) -> "Collector | None":
        """None if nothing is to be measured. Raises InputError."""
        for name, value in self._asdict().items():
            if value and name != "node_exporter_port" and not self.prometheus_url:
                raise InputError(f"--{name.replace('_', '-')} needs --prometheus-url")
        if not self.prometheus_url and not self.node_exporter_port:
            return None

        from kindred.sources.prometheus.client import Client
        from kindred.sources.prometheus.collector import Collector
        from kindred.sources.prometheus.meshes import own_query
        from kindred.sources.prometheus.promql import Scope

        client = None
        if self.prometheus_url:
            client = Client(
                self.prometheus_url,
                token=self.prometheus_token,
                token_file=self.prometheus_token_file,
                ca_file=self.prometheus_ca_file,
                tenant=self.prometheus_tenant,
                timeout=self.prometheus_timeout or _TIMEOUT,
            )
        meshes = [own_query("requests", self.requests_query)] if self.requests_query else []
        meshes += [own_query("bytes", self.bytes_query)] if self.bytes_query else []
        return Collector(
            client,
            exporter_port=self.node_exporter_port,
            scope=Scope.parse(self.prometheus_match),
            meshes=meshes,
            weighing=self.weigh_by or "blend",
            **options,
        )

    def reading(self, *, with_needs: bool = False) -> "Reading | None":
        from kindred.sources.prometheus.reading import Reading

        collector = self.collector()
        return Reading(collector, with_needs=with_needs) if collector else None


class Readings(NamedTuple):
    """For a command that reads once, and may ask a running Kindred too."""

    sources: Sources
    kindred_url: Annotated[
        str | None,
        Flag("Take the traffic that a running Kindred has measured.", "URL", panel="Measurements"),
    ]

    def reading(self, *, with_needs: bool = False) -> "Reading | None":
        if self.kindred_url is None:
            return self.sources.reading(with_needs=with_needs)
        from kindred.sources.agents.remote import RemoteReading

        return RemoteReading(self.kindred_url, self.sources.collector(), with_needs=with_needs)


def _own_address(text: str) -> tuple[str, int]:
    """The agents are told it, so it cannot stand for every address."""
    host, port = address(text)
    with suppress(ValueError):
        if not (found := ip_address(host)).is_unspecified:
            return str(found), port
    raise ValueError("expected the IP:PORT at which the nodes reach Kindred, such as 10.0.0.5:8891")


def _namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ValueError("expected the name of a namespace")
    return text


class Agents(NamedTuple):
    agent_listen: Annotated[
        tuple[str, int] | None,
        _flag("Take the agents' reports here.", "IP:PORT", parse=_own_address),
    ]
    agent_namespace: Annotated[
        str, _flag("Of their ServiceAccount and ConfigMap.", "NAME", "kindred-agent", _namespace)
    ]

    def settings(self) -> "AgentSettings | None":
        from kindred.scheduler.agents.setup import AgentSettings

        return AgentSettings(self.agent_listen, self.agent_namespace) if self.agent_listen else None
