"""The settings of `kindred serve`. Each field is a flag, a variable and a key of a file."""

import difflib
import inspect
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from kindred.cli import access, measuring, options
from kindred.cli import rebalance as moving
from kindred.cli.serve import DEFAULT_LISTEN, HELP, SCHEDULER_NAME
from kindred.formats import yaml_stream
from kindred.formats.text_file import name_of, printable, quoted, read_text
from kindred.model.errors import InputError
from kindred.rebalance.limits import parse_windows

_PREFIX = "KINDRED_"
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]*)):([0-9]{1,5})")


def _flag(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, frozen=True, str_strip_whitespace=True
    )

    kubeconfig: Annotated[
        Path | None,
        _flag("Else $KUBECONFIG, the pod's service account or ~/.kube/config.", "FILE"),
    ] = None
    listen: Annotated[str, _flag("Where to answer.", "HOST:PORT")] = DEFAULT_LISTEN
    status_listen: access.StatusListenFlag = None
    debug_access: access.DebugAccessFlag = "token"
    debug_token: access.DebugTokenFlag = None
    tls_cert_file: access.CertFlag = None
    tls_key_file: access.KeyFlag = None
    client_ca_file: access.ClientCaFlag = None
    insecure_verbs: access.InsecureVerbsFlag = False
    scheduler_name: Annotated[
        str,
        Field(pattern=SCHEDULER_NAME),
        _flag("Pods of other schedulers pass through.", "NAME"),
    ] = "kindred"
    traffic: options.TrafficFlag = None
    config_maps: Annotated[bool, _flag("Read ConfigMaps to infer dependencies.")] = False
    budget: Annotated[
        float,
        Field(ge=0, le=3600, allow_inf_nan=False),
        _flag("How long to improve a plan while its replicas wait for nodes.", "SECONDS"),
    ] = 13.0
    lease: Annotated[
        str | None, _flag("The scheduler's Lease, if there are several replicas.", "NAMESPACE/NAME")
    ] = None
    redis_url: Annotated[str | None, _flag("Share state through this Redis.", "URL")] = None
    redis_password: Annotated[
        str | None, _flag("Better set as KINDRED_REDIS_PASSWORD.", "PASSWORD")
    ] = None
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], _flag("The least that is logged.")
    ] = "info"
    log_format: Annotated[Literal["json", "text"], _flag("Of logs on standard error.")] = "json"
    strategy: options.StrategyFlag = None
    goal: options.GoalFlag = None
    routing: options.RoutingFlag = None
    max_share: Annotated[options.MaxShareFlag, Field(gt=0, le=1)] = None
    ceiling: Annotated[options.CeilingFlag, Field(gt=0, le=1)] = None
    cloud: options.CloudFlag = None
    distances: options.DistancesFlag = None
    node_prices: options.NodePricesFlag = None
    rebalance: moving.ModeFlag = "off"
    rebalance_interval: Annotated[moving.IntervalFlag, Field(ge=0.1, le=604_800)] = 60.0
    rebalance_min_gain: Annotated[moving.MinGainFlag, Field(gt=0, allow_inf_nan=False)] = 0.25
    rebalance_per_hour: Annotated[moving.PerHourFlag, Field(ge=1)] = None
    rebalance_at_once: Annotated[moving.AtOnceFlag, Field(ge=1, le=100)] = 4
    rebalance_cooldown: Annotated[moving.CooldownFlag, Field(ge=0, le=604_800)] = None
    rebalance_timeout: Annotated[moving.TimeoutFlag, Field(gt=0, le=moving.MAX_TIMEOUT)] = 300.0
    rebalance_window: moving.WindowFlag = ""
    prometheus_url: measuring.UrlFlag = None
    prometheus_token: measuring.TokenFlag = None
    prometheus_token_file: measuring.TokenFileFlag = None
    prometheus_ca_file: measuring.CaFileFlag = None
    prometheus_tenant: measuring.TenantFlag = None
    prometheus_match: measuring.MatchFlag = None
    prometheus_timeout: measuring.TimeoutFlag = None
    node_exporter_port: measuring.ExporterPortFlag = None
    weigh_by: measuring.WeighByFlag = None
    requests_query: measuring.RequestsQueryFlag = None
    bytes_query: measuring.BytesQueryFlag = None
    poll_interval: Annotated[
        float, Field(ge=0.1, le=600, allow_inf_nan=False), measuring.POLL_INTERVAL
    ] = 15.0

    @field_validator("rebalance_window")
    @classmethod
    def _check_window(cls, value: str) -> str:
        parse_windows(value)
        return value

    @field_validator("listen", "status_listen")
    @classmethod
    def _check_listen(cls, value: str | None) -> str | None:
        if value is not None:
            _split(value)
        return value

    @field_validator(
        "debug_access",
        "log_level",
        "log_format",
        "rebalance",
        "goal",
        "routing",
        "cloud",
        "weigh_by",
        mode="before",
    )
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @property
    def sources(self) -> measuring.Sources:
        return measuring.Sources(*(getattr(self, name) for name in measuring.Sources._fields))

    @property
    def address(self) -> tuple[str, int]:
        return _split(self.listen)

    @property
    def status_address(self) -> tuple[str, int] | None:
        return _split(self.status_listen) if self.status_listen else None


def parse(arguments: Sequence[str], *, name: str = "serve", text: str = HELP) -> Settings | None:
    """Reads a command line whose flags are made from `Settings`. None if it asked for help."""

    def command(context: typer.Context, config: Path | None, **flags: Any) -> Settings:
        sources = {name: context.get_parameter_source(name) for name in flags}
        given = [
            name for name, source in sources.items() if source and source.name == "COMMANDLINE"
        ]
        return load({name: flags[name] for name in given}, config=config)

    config = typer.Option(help="A YAML file of settings.", metavar="FILE", envvar="KINDRED_CONFIG")
    hints = {"context": typer.Context, "config": Annotated[Path | None, config]}
    hints |= inspect.get_annotations(Settings)
    defaults = {name: field.default for name, field in Settings.model_fields.items()}
    parameters = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=defaults.get(name), annotation=hint
        )
        for name, hint in hints.items()
    ]
    command.__annotations__ = hints
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(help=text)(command)
    try:
        result = app(list(arguments), prog_name=f"kindred {name}", standalone_mode=False)
    except typer.BadParameter as error:
        raise InputError(printable(error.format_message())) from None
    return result if isinstance(result, Settings) else None


def load(flags: Mapping[str, Any], *, config: Path | None = None) -> Settings:
    """A flag outranks a variable, which outranks the file. Raises InputError."""
    variables = {name.upper() for name, value in os.environ.items() if value}
    from_file = {
        name: value
        for name, value in (_read(config) if config else {}).items()
        if _PREFIX + name.upper() not in variables
    }
    try:
        return Settings(**{**from_file, **flags})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        where, key = _PREFIX + name.upper(), name.replace("_", "-")
        if name in flags:
            where = f"--{key}"
        elif config and name in from_file:
            where = f"{name_of(config)}: {key}"
        cause = first["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
        raise InputError(f"{where}: {cause}, not {quoted(str(first['input']))}") from None


def _read(path: Path) -> dict[str, Any]:
    """Keys may be written max-share, max_share or maxShare. Paths start at the file's folder."""
    where = name_of(path)
    # Text pasted from a web page has no-break spaces.
    text = read_text(path, max_mib=1).replace("\xa0", " ")
    document = yaml_stream.single(text, name=where, as_text=True)
    if not isinstance(given := {} if document.value is None else document.value, dict):
        raise InputError(f"{where}: expected one mapping, with lines such as `max-share: 0.5`")
    keys = {name.replace("_", ""): name for name in Settings.model_fields}
    values: dict[str, Any] = {}
    for written, number in document.keys:
        line, value = f"{where}, line {number}", given.get(written)
        plain = re.sub("[-_]", "", written).lower()
        if (name := keys.get(plain)) is None:
            close = difflib.get_close_matches(plain[:60], keys, n=1)
            hint = f"; did you mean {keys[close[0]].replace('_', '-')}?" if close else ""
            raise InputError(f"{line}: no setting is called {quoted(written)}{hint}")
        if name in values:
            raise InputError(f"{line}: {written} is set twice")
        if not isinstance(value, str | None):
            raise InputError(f"{line}: {written} takes a single value")
        # Left as text, so that it is read just as a variable is.
        if value:
            is_path = Settings.model_fields[name].annotation == Path | None
            values[name] = path.parent / os.path.expanduser(value) if is_path else value  # noqa: PTH111
    return values


def _split(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"expected HOST:PORT, such as {DEFAULT_LISTEN}")
    return match[1] or match[2] or "0.0.0.0", int(match[3])
