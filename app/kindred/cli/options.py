"""The flags that several commands share."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from kindred.cli.flags import Flag, number, share

if TYPE_CHECKING:
    from kindred.placement.policy import Policy

DEFAULT_LISTEN = "127.0.0.1:8888"

placement_flag = partial(Flag, panel="Placement")
rebalancing_flag = partial(Flag, panel="Rebalancing")
output_flag = Flag("The form of the result.", default="table", short="-o")


def _scheduler_name(text: str) -> str:
    # With "-scheduler" it also names a Lease.
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,241}[a-z0-9])?", text):
        raise ValueError("expected lower-case letters, digits, '-' and '.'")
    return text


def _strategy(text: str) -> str:
    from kindred.planner.strategies import STRATEGIES

    if text not in STRATEGIES:
        raise ValueError(f"expected one of {', '.join(STRATEGIES)}")
    return text


def _volume_names(text: str) -> tuple[str, ...]:
    names = tuple(text.replace(",", " ").split())
    if not all(re.fullmatch(r"[-a-z0-9*]{1,63}", name) for name in names):
        raise ValueError("expected names of volumes, such as tmp,cache-*")
    return names


_gain = number(float, "a number above 0", lambda n: n > 0)
_timeout = number(float, "seconds above 0 and up to 3,600", lambda n: 0 < n <= 3600)

Output = Annotated[Literal["table", "json"], output_flag]
Kubeconfig = Annotated[
    Path | None, Flag("Else $KUBECONFIG, the pod's service account or ~/.kube/config.", "FILE")
]
Context = Annotated[str | None, Flag("The kubeconfig's context.", "NAME")]
Namespace = Annotated[
    str | None, Flag("Where to look. A bare NAME is otherwise in default.", "NAME", short="-n")
]
SchedulerName = Annotated[
    str, Flag("The schedulerName of Kindred's pods.", "NAME", "kindred", _scheduler_name)
]
Traffic = Annotated[
    Path | None, Flag("CSV of source,target,weight, or Jaeger's dependency JSON.", "FILE")
]
Subnets = Annotated[
    Path | None, Flag("CSV of subnet,zone: where partners outside the cluster are.", "FILE")
]
Strategy = Annotated[
    str,
    placement_flag("Kindred's own search, or a reference strategy.", "NAME", "kindred", _strategy),
]
MinGain = Annotated[
    float,
    rebalancing_flag(
        "The least gain of a move, as a multiple of the traffic per pod.", "X", "0.25", _gain
    ),
]
MoveTimeout = Annotated[
    float,
    rebalancing_flag("How long a replacement may take to be Ready.", "SECONDS", "300", _timeout),
]


class Placement(NamedTuple):
    """What a good placement is."""

    goal: Annotated[
        Literal["traffic", "cost", "balance"],
        placement_flag("Least traffic between nodes, least cost, or even load.", default="traffic"),
    ]
    routing: Annotated[
        Literal["auto", "local", "even"],
        placement_flag(
            "How calls find a replica: as each Service says, nearest first, or evenly.",
            default="auto",
        ),
    ]
    max_share: Annotated[
        float | None,
        placement_flag(
            "The largest share of a workload's replicas on one node or zone.",
            "SHARE",
            parse=share,
            otherwise="a third on a node, an even share in a zone",
        ),
    ]
    max_endpoint_load: Annotated[
        float,
        placement_flag(
            "The most calls that an endpoint may get, as a multiple of an even share.",
            "X",
            "1.5",
            number(float, "a number from 1 up", lambda n: n >= 1),
        ),
    ]
    ceiling: Annotated[
        float, placement_flag("The measured load above which a node is hot.", "SHARE", "0.7", share)
    ]
    cloud: Annotated[
        Literal["aws", "gcp", "azure"] | None,
        placement_flag("Whose fees to use between zones and regions.", otherwise="the nodes'"),
    ]
    distances: Annotated[
        Path | None,
        placement_flag("CSV of from,to,distance or price_per_gb between zones or regions.", "FILE"),
    ]
    node_prices: Annotated[
        Path | None,
        placement_flag("CSV of node,price: a month's price by node name or instance type.", "FILE"),
    ]
    subnets: Subnets
    allow_spot: Annotated[
        bool, placement_flag("Moves may put more of a workload on spot nodes.", default="off")
    ]
    allow_other_arch: Annotated[
        bool, placement_flag("Moves may take a workload to another architecture.", default="off")
    ]
    scratch_volumes: Annotated[
        tuple[str, ...],
        placement_flag(
            "Volumes that a pod may leave behind, such as 'tmp,cache-*'.",
            "NAMES",
            "",
            _volume_names,
            otherwise="those that known sidecars inject",
        ),
    ]

    def policy(self, *, manage_routing: bool = False) -> "Policy":
        """Reads the files. Raises InputError."""
        from frozendict import frozendict

        from kindred.placement.policy import Policy
        from kindred.sources.files.prices import FEES, PriceList, read_distances, read_node_prices
        from kindred.sources.files.subnets import read_subnets

        fee = FEES[self.cloud or ""].zones
        links = read_distances(self.distances, cross_zone_gb=fee) if self.distances else None
        return Policy(
            goal=self.goal,
            routing=self.routing,
            max_share=self.max_share,
            manage_routing=manage_routing,
            max_endpoint_load=self.max_endpoint_load,
            ceiling=self.ceiling,
            allow_spot=self.allow_spot,
            allow_other_arch=self.allow_other_arch,
            scratch_volumes=self.scratch_volumes,
            subnets=read_subnets(self.subnets) if self.subnets else (),
            distances=links.distances if links else frozendict(),
            prices=PriceList(
                cloud=self.cloud or "",
                cross_zone_gb=fee,
                links=links.prices if links else frozendict(),
                nodes=read_node_prices(self.node_prices) if self.node_prices else frozendict(),
            ),
        )
