"""One node's reports: connection tracking, followed through time."""

import logging
import secrets
import time
from pathlib import Path

from kindred.agent.conntrack import Conntrack
from kindred.agent.links import link_bytes, own_addresses, uncounted_bytes
from kindred.agent.meter import Meter
from kindred.agent.protocol import MAX_ADDRESSES, Health, Report

_log = logging.getLogger(__name__)

SYSCTLS = Path("/proc/sys/net/netfilter")


class Reporter:
    def __init__(self, table: Conntrack, *, interval: float, sysctls: Path = SYSCTLS) -> None:
        """What connections carried before this moment is in no report."""
        self._table, self._meter, self._interval, self._sysctls = table, Meter(), interval, sysctls
        self._run, self._sequence = secrets.token_hex(8), 0
        self._links: dict[str, int] = {}
        self._lost, self._refused, self._at = 0, False, time.monotonic()
        self.report()

    def follow(self) -> None:
        """Call it often, so that the kernel's buffer of ended connections does not fill."""
        self._meter.ended(self._table.ended())

    def report(self) -> Report:
        """Of the time since the last."""
        meter, accounting = self._meter, self._keep_accounting_on()
        self.follow()
        meter.begin_dump()
        for some in self._table.dump():
            # First, since an ended connection's successor can have the same ports and id.
            self.follow()
            meter.seen(some)
        meter.end_dump()
        flows, dropped = meter.take()
        now, links, lost = time.monotonic(), link_bytes(), self._table.lost_events
        dropped.events = (lost - self._lost) % (1 << 32)
        moved = {name: size - self._links.get(name, size) for name, size in links.items()}
        health = Health(
            connections=meter.connections,
            accounting=accounting,
            events=self._is_on("nf_conntrack_events"),
            link_bytes=max([0, *moved.values()]),
            tracked_bytes=sum(flow[3] for flow in flows),
        )
        seconds = max(now - self._at, 0.001)
        own = own_addresses()[:MAX_ADDRESSES]
        report = Report(
            1, self._run, self._sequence, seconds, self._interval, own, flows, health, dropped
        )
        report.uncounted = uncounted_bytes(flows, moved)
        self._sequence, self._at, self._links, self._lost = self._sequence + 1, now, links, lost
        return report

    def _keep_accounting_on(self) -> bool:
        if self._is_on("nf_conntrack_acct"):
            return True
        try:
            with (self._sysctls / "nf_conntrack_acct").open("r+") as setting:
                setting.write("1")
        except OSError as error:
            if not self._refused:
                _log.warning("cannot set net.netfilter.nf_conntrack_acct: %s", error)
            self._refused = True
            return False
        _log.info("set net.netfilter.nf_conntrack_acct, which counts connections made from now on")
        return True

    @staticmethod
    def _is_on(name: str) -> bool:
        # A kernel that was built without the feature has no setting for it.
        setting = SYSCTLS / name
        return setting.exists() and setting.read_text().strip() != "0"
