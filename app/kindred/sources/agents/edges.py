"""The agents' rates, as a history and as edges of the traffic graph."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from kindred.gil import give_way
from kindred.model.graph import Edge, Graph
from kindred.model.outside import CLIENTS, is_outside
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.model.traffic import NODE, OUTSIDE
from kindred.sources.agents.attribution import BYTES, FORWARDED, UNCOUNTED
from kindred.sources.agents.uncounted import Uncounted, estimates
from kindred.sources.agents.window import Rates
from kindred.sources.kubernetes.dependencies.names import Names
from kindred.sources.prometheus.history import History, Pair, Trace

# An edge's evidence.
AGENTS = "agents"
# For each workload, the addresses outside the cluster that it exchanges most with.
MAX_PARTNERS = 32


class Histories(NamedTuple):
    counted: History
    uncounted: History


# Their keys among what is learned.
HISTORY_KEYS = (AGENTS, "agents-uncounted")


def learn(old: Histories, rates: Rates, running: Placement, now: float) -> Histories:
    """A node with no agent is not taken to be silent: its pods are like their other replicas."""
    if not rates.seconds:
        return old
    measured = {
        key: sum(n for node, n in counts.items() if node in rates.nodes) / sum(counts.values())
        for key, counts in running.items()
    }
    sample = _sample(old.counted, rates, BYTES, measured)
    counted = _without_replaced(old.counted, sample).after(sample, now)
    uncounted = old.uncounted.after(_sample(old.uncounted, rates, UNCOUNTED, measured), now)
    # A pair's mean starts once nearly all of it is counted, or it would be too low for a day.
    missed = {pair: each.bytes_per_second for pair, each in estimates(old.uncounted).items()}
    traces = (
        replace(t, mean=t.latest) if missed.get((t.source, t.target), 0) > t.mean / 20 else t
        for t in counted.traces
    )
    return Histories(replace(counted, traces=tuple(traces)), uncounted)


def _sample(
    history: History, rates: Rates, place: int, measured: Mapping[str, float]
) -> dict[Pair, float]:
    """Of one place in the tallies. `measured` has the share of each workload's pods with agents."""
    sample = {
        (trace.source, trace.target): trace.latest
        for trace in history.traces
        if measured.get(trace.source) == 0
    }
    sizes: defaultdict[Pair, float] = defaultdict(float)
    for (source, target, _), tally in rates.tallies.items():
        give_way()
        wanted = tally[place] and (source != target or place == UNCOUNTED)
        if wanted and source != NODE and target not in (NODE, OUTSIDE):
            sizes[source, target] += tally[place] / (measured.get(source) or 1.0)
    partners: Counter[str] = Counter()
    for (source, target), size in sorted(sizes.items(), key=lambda item: -item[1]):
        if is_outside(target):
            partners[source] += 1
            if partners[source] > MAX_PARTNERS:
                continue
        sample[source, target] = size
    return sample


def _without_replaced(history: History, sample: Mapping[Pair, float]) -> History:
    """A partner that has no Service fails over to another address, and the old one must not pull.

    An address that is merely quiet stays, unless its caller's other partners have gained its bytes.
    They then get its mean too, which they would otherwise need a day to reach.
    """
    traces = {(trace.source, trace.target): trace for trace in history.traces}
    gains: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for pair, size in sample.items():
        if is_outside(pair[1]):
            gains[pair[0]][pair[1]] = max(size - (traces[pair].mean if pair in traces else 0), 0)
    for old in history.traces:
        quiet = "/" not in old.target and not sample.get((old.source, old.target))
        if not quiet or (gained := sum(gains[old.source].values())) <= old.mean / 2:
            continue
        del traces[old.source, old.target]
        for target, gain in gains[old.source].items():
            if moved := gain * min(old.mean / gained, 1):
                new = traces.get(pair := (old.source, target)) or Trace(*pair, 0, 0, 0, 0)
                traces[pair] = replace(new, mean=new.mean + moved)
                gains[old.source][target] -= moved
    return replace(history, traces=tuple(traces.values()))


def called_addresses(known: Mapping[Pair, str], rates: Rates, both: Histories) -> dict[Pair, str]:
    """The one that takes most of each pair's bytes. A pair that is quiet keeps its own."""
    rising = sorted(rates.tallies.items(), key=lambda item: item[1][BYTES])
    found = {**known, **{(source, target): called for (source, target, called), _ in rising}}
    pairs = ((trace.source, trace.target) for history in both for trace in history.traces)
    return {pair: found[pair] for pair in pairs if pair in found}


def graph_of(
    both: Histories, called: Mapping[Pair, str], snapshot: Snapshot, names: Names
) -> Graph:
    services = {address: one for one in snapshot.services.values() for address in one.addresses}
    plane, edges = snapshot.data_plane, []
    # These choose the endpoint before the node sees the call, and follow its Service's routing.
    proxied = any(each is not None for each in (plane.cilium, plane.istio, plane.linkerd))
    traces = {(trace.source, trace.target): trace for trace in both.counted.traces if trace.level}
    uncounted, none = estimates(both.uncounted), Uncounted(0.0, 0.0)
    for pair in sorted(traces.keys() | uncounted.keys()):
        give_way()
        if not all(end in snapshot.workloads or is_outside(end) for end in pair):
            continue
        (source, target), trace, more = pair, traces.get(pair), uncounted.get(pair, none)
        edge = Edge(
            source,
            target,
            weight=(trace.level if trace else 0.0) + more.weight,
            origin="measured",
            routing="even",
            bytes_per_second=trace.mean if trace else None,
            evidence=AGENTS,
            sampled_at=both.counted.at,
            uncounted=more.bytes_per_second,
            forwarded=called.get(pair) == FORWARDED,
        )
        # No Service's routing bears on a call that goes straight to a pod.
        if called.get(pair) != "" or proxied or source == CLIENTS:
            service = services.get(called.get(pair, ""))
            edge = names.routed(edge, service if service and target in service.workloads else None)
        edges.append(edge)
    return Graph(tuple(edges))
