"""The experiment file. docs/experiments.md explains each field."""

# ruff: noqa: RUF012 - pydantic copies the defaults.

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from kindred.model.graph import Routing
from kindred.model.resources import ResourceClass
from kindred.placement.policy import Goal, Prices, RoutingChoice
from kindred.simulator import fields
from kindred.simulator.fields import (
    Amount,
    Amounts,
    Cpu,
    Duration,
    Memory,
    Name,
    Numbers,
    Section,
    Share,
    Weight,
    Word,
    several,
)
from kindred.sources.files.what_if import MAX_NODES

RACK_LABEL = "topology.kubernetes.io/rack"

Domain: TypeAlias = Literal["node", "rack", "zone", "region"]
Count = Annotated[int, Field(ge=1, le=MAX_NODES)]
Counts = Annotated[Numbers, several(Count, "CountRange")]
NodeCounts = Annotated[Numbers, several(Annotated[int, Field(ge=0, le=MAX_NODES)], "NodeRange")]
Weights = Annotated[Numbers, several(Annotated[int, Field(ge=1, le=10**9)], "WeightRange")]
Cpus = Annotated[Amounts, several(Cpu, "CpuRange")]
Memories = Annotated[Amounts, several(Memory, "MemoryRange")]
Factor = Annotated[float, Field(ge=0.001, le=1000)]
Money = Annotated[float, Field(ge=0, le=1e9)]
Labels = Annotated[dict[Word, Annotated[str, Field(max_length=63)]], Field(max_length=32)]
Extended = Annotated[dict[Word, Amount], Field(max_length=8)]
LocalPath = Annotated[str, Field(min_length=1, max_length=4096), Tag("<one>")]


class Call(Section):
    source: Word
    target: Word
    weight: Annotated[float, Field(ge=0, le=1e24)] = 1.0
    routing: Routing = "local"
    bytes_per_second: Annotated[float, Field(ge=0, le=1e24)] | None = None


class Objects(Section):
    """Kubernetes objects. The command line puts this in place of a path."""

    objects: list[dict[str, Any]]
    # In place of the edges that the objects declare or imply.
    calls: list[Call] | None = None


class Text(Section):
    """A file's content. The command line puts this in place of a path."""

    text: str


def _path_or_content(value: object) -> str:
    return "<mapping>" if fields.form_of(value) == "<mapping>" else "<one>"


Manifests = Annotated[
    LocalPath | Annotated[Objects, Tag("<mapping>")], Discriminator(_path_or_content)
]
Trace = Annotated[LocalPath | Annotated[Text, Tag("<mapping>")], Discriminator(_path_or_content)]


class NodeType(Section):
    name: Name = "node"
    # In each rack.
    count: NodeCounts = 1
    cpu: Cpu
    memory: Memory
    pods: Annotated[int, Field(ge=1, le=1000)] = 110
    resources: Extended = {}
    labels: Labels = {}
    price: Money | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        fields.check_ranges(self, count=int)
        if not fields.millicores(self.cpu) or not fields.memory(self.memory):
            raise ValueError("a node needs cpu and memory above 0")
        return self


class Topology(Section):
    name: Name = "cluster"
    regions: Counts = 1
    zones: Counts = 1
    racks: Counts = 1
    nodes: Annotated[list[NodeType], Field(min_length=1, max_length=16)] | None = None
    dump: Manifests | None = None
    keep_pods: bool = False
    rack_label: Word = RACK_LABEL

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.one_of("nodes", "dump")
        fields.check_ranges(self, regions=int, zones=int, racks=int)
        fields.check_unique(kind.name for kind in self.nodes or ())
        if self.dump is not None and (self.regions, self.zones, self.racks) != (1, 1, 1):
            raise ValueError("a dump has its own regions, zones and racks")
        if self.dump is None and (self.keep_pods or self.rack_label != RACK_LABEL):
            raise ValueError("keep_pods and rack_label are for a dump")
        return self


class Sized(Section):
    replicas: Counts = 1
    cpu: Cpus = "100m"
    memory: Memories = "128Mi"
    resources: Extended = {}
    node_selector: Labels = {}
    resource_class: (
        Annotated[
            Annotated[ResourceClass, Tag("<one>")]
            | Annotated[list[ResourceClass], Field(min_length=1, max_length=200), Tag("<list>")],
            Discriminator(lambda value: "<list>" if isinstance(value, list) else "<one>"),
        ]
        | None
    ) = Field(None, alias="class")

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        fields.check_ranges(self, replicas=int, cpu=fields.millicores, memory=fields.memory)
        return self


class Service(Sized):
    name: Name
    calls: Annotated[dict[Name, Weight], Field(max_length=100)] = {}


class Generated(Sized):
    services: Counts = 1
    shape: Literal["chain", "star", "tree", "mesh", "none"] = "tree"
    traffic: Weights = 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        fields.check_ranges(self, services=int, traffic=int)
        return self


class Lifetime(Section):
    mean: Duration
    pattern: Literal["exponential", "fixed"] = "exponential"


class Family(Section):
    name: Name
    weight: Weight = 1.0
    lifetime: Lifetime | None = None
    services: Annotated[list[Service], Field(min_length=1, max_length=1000)] | None = None
    generate: Generated | None = None
    manifests: Manifests | None = None
    traffic: LocalPath | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.one_of("services", "generate", "manifests")
        if self.traffic and not isinstance(self.manifests, str):
            raise ValueError("traffic goes with a path in manifests")
        names = [service.name for service in self.services or ()]
        fields.check_unique(names)
        for index, service in enumerate(self.services or ()):
            if unknown := service.calls.keys() - (set(names) - {service.name}):
                raise ValueError(f"services[{index}].calls: no other service is {min(unknown)}")
        return self


class Arrivals(Section):
    every: Duration = "1s"
    pattern: Literal["poisson", "steady"] = "poisson"


class Scale(Section):
    cpu: Factor = 1.0
    memory: Factor = 1.0
    replicas: Factor = 1.0


class Modifier(Section):
    scale: Scale | None = None
    jitter: Annotated[float, Field(gt=0, lt=1)] | None = None
    spread_over: Domain | None = None
    shuffle: Count | None = None
    largest_first: Count | None = None
    burst: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.one_of(*type(self).model_fields)
        return self


class Stream(Section):
    families: Annotated[list[Family], Field(min_length=1, max_length=100)] | None = None
    trace: Trace | None = None
    # How many arrive. Without it, families never stop arriving.
    count: Annotated[int, Field(ge=1, le=10**9)] | None = None
    arrivals: Arrivals = Arrivals()
    modifiers: Annotated[list[Modifier], Field(max_length=8)] = []
    bytes_per_weight: Amount | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.one_of("families", "trace")
        fields.check_unique(family.name for family in self.families or ())
        if self.trace is not None and self.arrivals != Arrivals():
            raise ValueError("a trace has its own arrivals")
        return self


class Contender(Section):
    use: Name
    name: Name | None = None
    goal: Goal = "traffic"
    max_share: Share | None = None
    steps_per_pod: Annotated[int, Field(ge=1, le=10**7)] = 20_000

    @property
    def title(self) -> str:
        return self.name or self.use


class Failure(Section):
    lose: Domain | None = None
    partition: Domain | None = None
    count: Count = 1
    pick: Literal["random", "worst"] = "random"
    recover: bool = True
    name: Name | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.one_of("lose", "partition")
        if self.pick == "worst" and self.count > 1:
            raise ValueError("pick: worst tries each one alone, so count must be 1")
        return self

    @property
    def domain(self) -> Domain:
        return self.lose or self.partition or "node"

    @property
    def title(self) -> str:
        what = f"{self.count}-{self.domain}s" if self.count > 1 else self.domain
        return self.name or f"{what}-{'lost' if self.lose else 'cut-off'}"


class Search(Section):
    survival: Annotated[float, Field(ge=0, le=1)] = 1.0
    confidence: Share = 1.0


class PriceList(Section):
    cpu_month: Money = Prices().cpu_month
    gib_month: Money = Prices().gib_month
    cross_zone_gb: Money = Prices().cross_zone_gb


class Experiment(Section):
    version: Literal[1] = 1
    name: Annotated[str, Field(min_length=1, max_length=120)]
    description: Annotated[str, Field(max_length=2000)] = ""
    topologies: Annotated[list[Topology], Field(min_length=1, max_length=50)]
    workload: Stream
    strategies: Annotated[
        list[
            Annotated[
                Annotated[Name, Tag("<one>")] | Annotated[Contender, Tag("<mapping>")],
                Discriminator(_path_or_content),
            ]
        ],
        Field(min_length=1, max_length=16),
    ]
    stop: Literal["end", "first-refusal", "full"] = "end"
    failures: Annotated[list[Failure], Field(max_length=8)] = []
    decide_by: Annotated[list[Word], Field(max_length=16)] = []
    search: Search | None = None
    routing: RoutingChoice = "auto"
    prices: PriceList = PriceList()
    timed: bool = False
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 10
    seed: Annotated[int, Field(ge=0, lt=1 << 53)] = 0

    @field_validator("topologies", "strategies", "failures")
    @classmethod
    def _named_apart(cls, items: list[Any]) -> list[Any]:
        fields.check_unique(
            item if isinstance(item, str) else getattr(item, "title", item.name) for item in items
        )
        return items

    @property
    def contenders(self) -> list[Contender]:
        return [Contender(use=one) if isinstance(one, str) else one for one in self.strategies]

    def as_json(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_unset=True)
