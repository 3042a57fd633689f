"""Finds the labels of any name that tell clusters, or copies of a series, apart.

A Prometheus adds them to all that it scrapes, so the nodes' own series show them.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from frozendict import frozendict

from kindred.sources.prometheus.client import Query, Reply
from kindred.sources.prometheus.nodes import NodeFinder
from kindred.sources.prometheus.promql import COPIES, PART, Scope, by, union

QUERY = "cluster labels"
# They describe one target or container, and mean something else in other series.
_OF_TARGETS = frozenset(
    {PART, "instance", "node", "namespace", "pod", "container", "cpu", "id", "image", "name"}
)
# With more values than this, a label names nodes and not clusters.
_MOST_VALUES = 200
_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")


class Found(NamedTuple):
    # For each label on which this cluster's nodes agree: their value, and those of other nodes.
    foreign: Mapping[str, tuple[str, frozenset[str]]] = frozendict()
    # The labels in which two series of one of this cluster's nodes differ.
    twins: frozenset[str] = frozenset()


def query(scope: Scope) -> Query:
    """A series for each node's exporter, and one for its kubelet, with all their labels."""
    idle = scope.series("node_cpu_seconds_total", 'mode="idle"')
    used = scope.series("container_cpu_usage_seconds_total", 'pod!=""')
    one = by("topk", ("instance", "node", *COPIES), f"1, {used} * 0")
    return Query(union(exporter=f"count without (cpu,mode) ({idle})", kubelet=one))


def read(reply: Reply, finder: NodeFinder) -> Found:
    ours: list[Mapping[str, str]] = []
    others: list[Mapping[str, str]] = []
    for one in reply.series:
        (ours if finder.find(one.labels) else others).append(one.labels)
    foreign = {}
    for label in {name for one in reply.series for name in one.labels} - _OF_TARGETS:
        if not _NAME.fullmatch(label):
            continue
        own = {labels[label] for labels in ours if label in labels} or {""}
        theirs = frozenset(labels.get(label, "") for labels in others) - own
        if ours and len(own) == 1 and 0 < len(theirs) <= _MOST_VALUES:
            foreign[label] = own.pop(), theirs
    targets = defaultdict(list)
    for labels in ours:
        targets[tuple(map(labels.get, (PART, "instance", "node", *COPIES)))].append(labels.items())
    twins = {name for first, *rest in targets.values() for one in rest for name, _ in first ^ one}
    return Found(frozendict(foreign), frozenset(filter(_NAME.fullmatch, twins)) - _OF_TARGETS)
