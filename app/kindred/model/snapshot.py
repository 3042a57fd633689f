"""A cluster at one moment."""

from collections.abc import Mapping

from frozendict import frozendict
from msgspec import Struct

from kindred.model.data_plane import DataPlane
from kindred.model.graph import Graph, Service
from kindred.model.load import Load
from kindred.model.node import Node
from kindred.model.pod import Pod
from kindred.model.quota import Quota
from kindred.model.selectors import Labels
from kindred.model.workload import Workload


class Snapshot(Struct, frozen=True):
    """Nobody changes a snapshot's mappings after making it, so threads may share it."""

    # By name.
    nodes: Mapping[str, Node] = frozendict()
    # By key. Every pod's workload is here.
    workloads: Mapping[str, Workload] = frozendict()
    # By UID.
    pods: Mapping[str, Pod] = frozendict()
    graph: Graph = Graph()
    # By key.
    services: Mapping[str, Service] = frozendict()
    # Each namespace's labels.
    namespaces: Mapping[str, Labels] = frozendict()
    load: Load = Load()
    # By namespace.
    quotas: Mapping[str, tuple[Quota, ...]] = frozendict()
    data_plane: DataPlane = DataPlane()
