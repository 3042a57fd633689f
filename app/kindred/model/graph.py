"""Who talks to whom."""

from typing import Literal, TypeAlias

from msgspec import Struct

from kindred.model.outside import Outside, outside_key

Origin: TypeAlias = Literal["declared", "inferred", "measured"]

# Where a call goes: to an endpoint on the caller's node if there is one and else in its zone,
# to one in its zone, or to any.
Routing: TypeAlias = Literal["local", "zone", "even"]

NEAREST_FIRST: tuple[Routing, ...] = ("local", "zone", "even")

# "enabled" on a Namespace lets Kindred route its Services, and "off" on a Service exempts it.
ROUTING_KEY = "kindred/routing"
FIELD_MANAGER = "kindred-routing"


class Service(Struct, frozen=True):
    # `namespace/name`.
    key: str
    # The workloads that its selector matches.
    workloads: tuple[str, ...]
    routing: Routing = "even"
    # Clients of a headless Service choose an endpoint themselves, so no patch can route them.
    headless: bool = False
    # The annotations to remove before `trafficDistribution` has any effect.
    overrides: tuple[str, ...] = ()
    # `internalTrafficPolicy: Local`: a call from a node without an endpoint is dropped.
    node_only: bool = False
    # The routings that Kindred may set besides "even", nearest first. None if it may not touch it.
    options: tuple[Routing, ...] = ()
    # Its `trafficDistribution`, and whether Kindred alone set that.
    distribution: str = ""
    managed: bool = False
    # Why it would have no options even in a labelled namespace. Completes "The Service ...".
    exempt: str = ""
    uid: str = ""
    # An Ingress, a load balancer or a node port sends it calls from outside the cluster.
    exposed: bool = False
    # Its cluster IPs.
    addresses: tuple[str, ...] = ()
    # It stands for something outside the cluster, by an ExternalName or by hand-made endpoints.
    outside: bool = False
    external_name: str = ""
    # The key of the Service that its ExternalName names, if that is one of this cluster.
    alias: str = ""

    @property
    def targets(self) -> tuple[str, ...]:
        """The ends of the edges that pass it."""
        return (outside_key(self.key),) if self.outside else self.workloads

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]


class Edge(Struct, frozen=True):
    """Calls from one workload to another. It pulls both ends."""

    source: str
    target: str
    weight: float = 1.0
    origin: Origin = "declared"
    routing: Routing = "local"
    # Both directions together. None when the weight has no unit.
    bytes_per_second: float | None = None
    # How it is known: a label, a variable's name, a file, a mesh. Never a value from a manifest.
    evidence: str = ""
    # Unix time of the measurement, for a measured edge.
    sampled_at: float | None = None
    # The key of the Service that the calls pass, if there is one.
    service: str = ""
    # Whether that Service drops them unless the caller's node has an endpoint.
    node_only: bool = False
    # Set if the target is outside the cluster.
    outside: Outside | None = None
    # About how many more bytes a second pass on connections that the agents cannot count.
    uncounted: float = 0.0
    # For calls from outside: whether they enter through any node, which passes them on.
    forwarded: bool = False

    @property
    def bytes_at_stake(self) -> float:
        return (self.bytes_per_second or 0.0) + self.uncounted

    def partner_of(self, key: str) -> str:
        """The other end than this workload."""
        return self.target if self.source == key else self.source


class Notice(Struct, frozen=True):
    """A harmless mistake in a workload's labels, or why a plan leaves replicas out."""

    workload: str
    reason: Literal[
        "BadWeight",
        "UnknownDependency",
        "BadSetting",
        "OverQuota",
        "Gated",
        "OverLimit",
        "AddressBook",
    ]
    message: str


class Graph(Struct, frozen=True):
    # Sorted, at most one per source and target, none from a workload to itself.
    edges: tuple[Edge, ...] = ()
    notices: tuple[Notice, ...] = ()
