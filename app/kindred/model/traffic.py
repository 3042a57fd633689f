"""What the agents measured, with the model's figures beside it."""

from typing import Literal

from msgspec import Struct

# In place of a workload: a node itself or a pod in its network, and any other address.
NODE, OUTSIDE = "(node)", "(outside)"


class Flow(Struct, frozen=True, gc=False):
    """Both directions together, as IP packets."""

    source: str = ""
    target: str = ""
    bytes_per_second: float = 0.0
    cross_node_bytes_per_second: float = 0.0
    cross_zone_bytes_per_second: float = 0.0
    # With an end whose zone is not known. They may cross zones too.
    unpriced_bytes_per_second: float = 0.0
    monthly_cost: float = 0.0
    # For the same bytes, with the pods and the routing of now. The model knows only workloads.
    modelled_cross_zone_bytes_per_second: float = 0.0
    modelled_monthly_cost: float = 0.0


class AgentProblem(Struct, frozen=True):
    reason: Literal[
        "unlisted", "missing", "no_accounting", "bypassed", "uncounted", "no_events", "dropping"
    ]
    nodes: tuple[str, ...]
    message: str
    fix: str


class MeasuredTraffic(Struct, frozen=True):
    # The time that the rates cover. It is 0 while no agent reports.
    window_seconds: float = 0.0
    total: Flow = Flow()
    # The dearest first. A namespace is the `source` of the calls that its pods make.
    edges: tuple[Flow, ...] = ()
    namespaces: tuple[Flow, ...] = ()
    # The nodes that run pods, and those of them whose agent reports.
    nodes: int = 0
    nodes_measured: int = 0
    problems: tuple[AgentProblem, ...] = ()
