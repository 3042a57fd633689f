"""The agent's loop."""

import random
import signal
import time
from contextlib import closing
from pathlib import Path

from kindred.agent.conntrack import Conntrack
from kindred.agent.delivery import Delivery
from kindred.agent.node import Reporter

_FOLLOW_SECONDS, _LAST_REPORT_SECONDS = 0.05, 5.0
_STOP = {signal.SIGINT, signal.SIGTERM}


def run(delivery: Delivery, *, interval: float, sysctls: Path) -> None:
    """Until SIGTERM or SIGINT, and then reports once more."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP)
    with closing(Conntrack()) as table:
        reporter = Reporter(table, interval=interval, sysctls=sysctls)
        # Agents that start together must not report together.
        due = time.monotonic() + interval * random.uniform(0.2, 1.2)
        while not signal.sigtimedwait(_STOP, _FOLLOW_SECONDS):
            reporter.follow()
            if time.monotonic() >= due:
                due = time.monotonic() + interval
                delivery.send(reporter.report())
        delivery.wait(_LAST_REPORT_SECONDS)
        delivery.send(reporter.report())
        delivery.wait(_LAST_REPORT_SECONDS)
