"""`kindred doctor`."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

import typer

from kindred.cli.options import Output
from kindred.cli.settings import Settings

if TYPE_CHECKING:
    from kindred.doctor.findings import Outcome
    from kindred.doctor.setup import Setup

_FINDINGS_SHOWN = 10
_STYLES = {"ok": "green", "skipped": "dim", "warning": "yellow", "problem": "bold red"}


def doctor(settings: Settings, output: Output) -> None:
    """Check an installation, and say how to fix it. Nothing is changed.

    Give it the flags, variables or --config file of `kindred serve`. It exits 1 on a problem.
    """
    from kindred.doctor.checks import run_checks

    with _set_up(settings) as setup:
        outcomes = run_checks(setup)
    healthy = all(outcome.status != "problem" for outcome in outcomes.values())
    if output == "json":
        print(json.dumps({"version": 1, "ok": healthy, **_plain(outcomes)}, indent=2))
    else:
        _show(outcomes)
    if not healthy:
        raise typer.Exit(1)


@contextmanager
def _set_up(settings: Settings) -> Iterator["Setup"]:
    """Raises InputError."""
    from kindred.doctor.setup import Setup
    from kindred.kube.client import Client
    from kindred.sources.files.traffic import read_traffic

    access = settings.access
    with ExitStack() as stack:
        policy = settings.policy()
        # Only so that what `serve` would refuse is refused here too.
        stack.enter_context(access.ports(settings.kubeconfig))
        if store := settings.store(create_password=False):
            stack.callback(store.close)
        yield Setup(
            traffic=read_traffic(settings.traffic) if settings.traffic else None,
            collector=settings.sources.collector(interval=settings.poll_interval),
            client=stack.enter_context(closing(Client.connect(settings.kubeconfig))),
            address=access.status_listen or (None if access.tls_cert_file else access.listen),
            scheduler=settings.scheduler_name,
            config_maps=settings.config_maps,
            claiming=settings.claiming(),
            deletion_order=settings.deletion_order == "on",
            lease=settings.lease,
            rebalance=settings.rebalancing.rebalance,
            reviews_tokens=access.debug_access == "kubernetes",
            agents_at=access.listen if settings.agents.agent_listen else None,
            store=store,
            policy=policy,
            manage_routing=settings.manage_routing,
            own_certificate=settings.webhook.makes_certificate,
        )


def _plain(outcomes: Mapping[str, "Outcome"]) -> dict[str, Any]:
    return {
        "checks": [
            {"check": name, "status": outcome.status, "summary": outcome.summary}
            for name, outcome in outcomes.items()
        ],
        "findings": [
            {"check": name, "level": one.level, "message": one.message, "fix": one.fix}
            for name, outcome in outcomes.items()
            for one in outcome.findings
        ],
    }


def _show(outcomes: Mapping[str, "Outcome"]) -> None:
    from rich.console import Console
    from rich.text import Text

    from kindred.formats.text_file import printable
    from kindred.report.wording import count

    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    for name, outcome in outcomes.items():
        status = (f"{outcome.status:9}", _STYLES[outcome.status])
        console.print(Text.assemble(status, f"{name:14}", printable(outcome.summary)))
    for name, outcome in outcomes.items():
        worst_first = sorted(outcome.findings, key=lambda one: one.level != "problem")
        for one in worst_first[:_FINDINGS_SHOWN]:
            title = (f"\n{one.level} ({name}): ", _STYLES[one.level])
            console.print(Text.assemble(title, printable(one.message)))
            console.print("  Fix: " + "\n    ".join(map(printable, one.fix.split("\n"))))
        if (more := len(worst_first) - _FINDINGS_SHOWN) > 0:
            console.print(f"\nAnd {more:,} more for {name}, which -o json lists.")
    levels = Counter(one.level for outcome in outcomes.values() for one in outcome.findings)
    console.print(
        f"\n{count(levels['problem'], 'problem')}, {count(levels['warning'], 'warning')}."
    )
