"""`kindred guard-routing`."""

import signal
import time
from contextlib import closing
from typing import Annotated

from kindred.cli import options
from kindred.cli.flags import Flag

_INTERVAL = 2.0
_STOP = {signal.SIGINT, signal.SIGTERM}


def guard_routing(
    namespace: Annotated[str, Flag("That of the Helm release.", "NAME", "kindred")],
    kubeconfig: options.Kubeconfig,
) -> None:
    """Take the routing back while Kindred is down, or once the chart no longer lets it route.

    The chart runs this. When it is done, it deletes the chart's objects kindred-routing-guard.
    """
    from kindred.kube.client import Client
    from kindred.routing.live.guard import Guard
    from kindred.scheduler import logs

    # Its own pod is told to stop while it still has a request to make.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP)
    logs.configure(level="info", form="json")
    with closing(Client.connect(kubeconfig)) as client:
        guard = Guard(client, namespace, time.monotonic)
        while not signal.sigtimedwait(_STOP, _INTERVAL):
            guard.step()
