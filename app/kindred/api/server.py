"""Runs the service on its ports."""

import gc
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from prometheus_client import disable_created_metrics
from starlette.types import ASGIApp

from kindred.api.launcher import Launcher, listen
from kindred.api.ports import Port
from kindred.api.status import status_app
from kindred.api.verbs import Verbs
from kindred.api.webhook.server import Webhook
from kindred.service import Service

_log = logging.getLogger(__name__)


def serve(service: Service, ports: Sequence[Port], webhook: Webhook | None = None) -> None:
    """Returns after SIGTERM or SIGINT, once the requests under way are answered."""
    with ExitStack() as stack:
        listeners = [stack.enter_context(listen(port)) for port in ports]
        _tune_interpreter()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        status, launcher = status_app(service), Launcher()
        for port, listener in zip(ports, listeners, strict=True):
            launcher.add(_verbs(service, status) if port.verbs else status, port, listener)
        if webhook:
            launcher.add(webhook.app, webhook.port, stack.enter_context(listen(webhook.port)))
            stack.enter_context(webhook)
        launcher.stop_on_signals()
        for port in ports:
            where = {"host": port.address[0], "port": port.address[1]}
            _log.info("listening", extra={**where, "verbs": port.verbs, "debug": port.rule.admits})
            for warning in port.warnings:
                _log.warning("%s", warning, extra=where)
        with service:
            launcher.run()


def _verbs(service: Service, rest: ASGIApp) -> ASGIApp:
    parts = service.extender, service.preemptor, service.binder, service.metrics
    return Verbs(*parts, rest=rest, asked=service.bypass.asked)


def _tune_interpreter() -> None:
    # A request waits up to this long each time it needs the interpreter back from the planner.
    sys.setswitchinterval(0.0002)
    # The view is many long-lived objects with no cycles; walking them only makes pauses.
    gc.freeze()
