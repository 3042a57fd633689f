"""The flags that say where measurements come from, shared by `serve`, `plan` and `graph`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from kindred.cli.flags import Flag, number, positive_seconds
from kindred.model.errors import InputError

if TYPE_CHECKING:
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
