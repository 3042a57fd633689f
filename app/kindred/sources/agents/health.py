"""What each agent says of itself, and what a user should do about it."""

from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct

from kindred.agent.protocol import Report
from kindred.model.traffic import AgentProblem

# In intervals.
_SILENT_AFTER, _DROPS_SHOWN = 3, 10
# Below this many bytes a second, a link's own chatter could be most of its traffic.
_BUSY = 20_000
# A tunnel's headers can double the bytes of small packets.
_LEAST_TRACKED = 1 / 3
_NAMED = 5


class AgentState(Struct):
    run: str = ""
    sequence: int = 0
    # Unix times.
    silent_at: float = 0.0
    dropping_until: float = 0.0
    accounting: bool = True
    events: bool = True
    addresses: tuple[str, ...] = ()
    uncounted: frozenset[str] = frozenset()
    # Sums in which each report counts twice as much as the one before.
    seconds: float = 0.0
    link_bytes: float = 0.0
    tracked_bytes: float = 0.0

    def update(self, report: Report, uncounted: Collection[str], at: float) -> None:
        health = report.health
        self.run, self.sequence = report.run, report.sequence
        self.silent_at = at + _SILENT_AFTER * report.interval + 10
        if report.dropped.events or report.dropped.connections or report.dropped.bytes:
            self.dropping_until = at + _DROPS_SHOWN * report.interval
        self.accounting, self.events = health.accounting, health.events
        self.addresses, self.uncounted = tuple(report.addresses), frozenset(uncounted)
        self.seconds = self.seconds / 2 + report.seconds
        self.link_bytes = self.link_bytes / 2 + health.link_bytes
        self.tracked_bytes = self.tracked_bytes / 2 + health.tracked_bytes

    @property
    def bypassed(self) -> bool:
        busy = self.link_bytes > _BUSY * self.seconds
        unseen = self.tracked_bytes < _LEAST_TRACKED * self.link_bytes
        return busy and unseen and self.accounting and not self.uncounted


def problems(
    agents: Mapping[str, AgentState], expected: Collection[str], now: float, *, unlisted: str = ""
) -> Iterator[AgentProblem]:
    """`agents` are those that report. `unlisted` is why Kindred is not in their ConfigMap."""
    if unlisted:
        yield AgentProblem(
            "unlisted",
            tuple(sorted(expected)),
            f"Kindred cannot tell the agents where to report: {unlisted}.",
            "Let Kindred get and patch the ConfigMap kindred-agent in --agent-namespace.",
        )
    if nodes := tuple(sorted(name for name in expected if name not in agents)):
        yield AgentProblem(
            "missing",
            nodes,
            f"No agent reports from {_listed(nodes)}, so the calls made there are not measured.",
            "A start takes up to three minutes. See that the DaemonSet kindred-agent has a pod "
            "there, read its log, and let the nodes reach the port of --agent-listen.",
        )
    if nodes := tuple(sorted(name for name, one in agents.items() if not one.accounting)):
        yield AgentProblem(
            "no_accounting",
            nodes,
            f"Connection tracking has no byte counters on {_listed(nodes)}, and the agent may not "
            "turn them on.",
            "Run this there, and at each boot:\nsysctl net.netfilter.nf_conntrack_acct=1",
        )
    if nodes := tuple(sorted(name for name, one in agents.items() if one.bypassed)):
        yield AgentProblem(
            "bypassed",
            nodes,
            f"Most traffic on {_listed(nodes)} bypasses connection tracking, and is not measured.",
            "Agents cannot see an eBPF data plane (Cilium, Calico's), Open vSwitch or offloaded "
            "flows. Use a source in Prometheus there, such as Hubble or Beyla. It can also be a "
            "connection of the node's own, such as to NFS, that is older than the agent.",
        )
    counting = {name: one for name, one in agents.items() if one.accounting}
    if nodes := tuple(sorted(name for name, one in counting.items() if one.uncounted)):
        callers = sorted({key for name in nodes for key in agents[name].uncounted})
        yield AgentProblem(
            "uncounted",
            nodes,
            f"Some connections of {_listed(callers)} are older than the agents and have no byte "
            "counters. They have no price, and their ends are kept in the zones that they share.",
            "Wait until they reconnect, or restart them once with `kubectl rollout restart`.",
        )
    if nodes := tuple(sorted(name for name, one in agents.items() if not one.events)):
        yield AgentProblem(
            "no_events",
            nodes,
            f"The kernel tells of no ended connections on {_listed(nodes)}, so short ones can be "
            "missed.",
            "Run this on those nodes:\nsysctl net.netfilter.nf_conntrack_events=1",
        )
    if nodes := tuple(sorted(name for name, one in agents.items() if one.dropping_until > now)):
        yield AgentProblem(
            "dropping",
            nodes,
            f"The agents on {_listed(nodes)} are past their limits, and may miss some bytes.",
            "kindred_agent_dropped_total says of what. Give them more CPU if it is events, and a "
            "shorter interval if it is bytes.",
        )


def _listed(names: Collection[str]) -> str:
    more = len(names) - _NAMED
    return ", ".join(list(names)[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")
