"""One planning problem and one placement for it, as arrays that compiled code can share.

Records keep the number of arrays low, because numba passes every one of them on each call.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numba
import numpy as np

from kindred.placement.nesting import CHECKPOINTS

Array: TypeAlias = Any
_F = TypeVar("_F", bound=Callable[..., Any])

# The node of a pod that has none.
NOWHERE = -1
# The most pods that one move shifts.
MAX_MOVED = 512
ANTI_AFFINITY, AFFINITY, SPREAD = range(3)


def _record(**fields: Any) -> Any:
    return np.dtype(list(fields.items()), align=True)


HEAD = _record(
    # The objective, less its value with no pod placed. Unplaced pods are summed apart, so that
    # their size does not round the rest away.
    cost="f8",
    missing="f8",
    # Breaches of required peer rules: zero between moves.
    broken="i8",
    random="u8",
    work="i8",
    # The move in hand: its pods so far, its cost, and its number.
    moved="i8",
    delta="f8",
    delta_missing="f8",
    serial="i8",
    # The first so many of `order` take part in the search.
    active="i8",
    # How many pods of the move the Services have seen, and how many Services that touched.
    settled="i8",
    touched="i8",
    # What all Services cost, which is the most that a move can gain from them.
    services="f8",
    # The price of an overloaded endpoint. Only at infinity is `cost` the objective.
    firmness="f8",
    max_endpoint_load="f8",
    # From placement.weights.
    zone_traffic="f8",
    graded="?",
    zoned="?",
    measured="?",
    priced="?",
    ceiling="f8",
    overload="f8",
    utilization_balance="f8",
    class_clash="f8",
    # From planner.steering: the least headroom of a node, in CPU and memory. Zero turns it off.
    headroom=("f8", 2),
    # The share of a node's free room that the largest rollout takes.
    displaced="f8",
)
NODE = _record(
    zone="i8",
    spot="i8",
    # Its movable pods are slots[first : first + size].
    first="i8",
    size="i8",
    # Zero if a pod that stays put pays for it already.
    price="f8",
    # For CPU, memory and pods. What is requested is `top` less what is free.
    balance=("f8", 3),
    top=("f8", 3),
    utilization=("f8", 4),
    utilization_per_unit=("f8", 4),
    classed=("f8", 4),
    # From planner.steering.Room.
    stake="f8",
    surge=("f8", 2),
    held=("f8", 2),
    vacated=("f8", 2),
)
WORKLOAD = _record(
    # Its pods are first..fixed, which can move, and fixed..end, which only attract.
    first="i8",
    fixed="i8",
    end="i8",
    # Its edges up to `end_pair` are priced. The rest pass Services, and only suggest moves.
    first_edge="i8",
    end_pair="i8",
    end_edge="i8",
    first_role="i8",
    end_role="i8",
    first_link="i8",
    end_link="i8",
    # The share of it that one replica is.
    unit="f8",
    node_cap="i8",
    zone_cap="i8",
    # From placement.nesting: how many it has, their caps, and how many more those may leave out.
    checkpoints="i8",
    node_caps=("i4", CHECKPOINTS),
    zone_caps=("i4", CHECKPOINTS),
    spare=("i4", CHECKPOINTS),
    # How many more replicas spot nodes may take.
    spot_left="i8",
    crowding="f8",
    missing="f8",
    # One replica as a share of an average node.
    bulk="f8",
    kind="i8",
    # Its row in `penalties`.
    preference_class="i8",
    use=("f8", 4),
    # What a replica gains on one of its `home` nodes.
    move="f8",
    # From planner.steering: what its first replica on a node adds to the node's.
    stake="f8",
    surge=("f8", 2),
    vacated=("f8", 2),
    serial="i8",
)
# `reach` is the running share of the workload's edges, for drawing one at random.
EDGE = _record(partner="i8", even="i1", zone_even="i1", weight="f8", unit="f8", reach="f8")
SERVICE = _record(
    weight="f8",
    # The weight of its overload while `firmness` is finite.
    urgency="f8",
    # The load that node routing aims to stay under, for as long.
    aim="f8",
    # And afterwards.
    node_limit="f8",
    # The share of its endpoints that one is.
    unit="f8",
    # With the move in hand, and without.
    cost="f8",
    kept_cost="f8",
    # The nodes with endpoints are sites[first:end]. Those outside the problem are NOWHERE.
    first="i8",
    end="i8",
    # Not its own: the first `head.touched` records list the Services that are `listed`.
    touched="i8",
    listed="?",
    stale="?",
    may_local="?",
    may_zone="?",
    may_even="?",
    node_only="?",
    limited="?",
)
# What one replica is to a Service: the share of its calls that it sends, and whether an endpoint.
ROLE = _record(service="i8", sends="f8", serves="i8")
SITE = _record(node="i4", zone="i4", calls="f8", endpoints="f8")
# `site` is -1 on a node without endpoints.
INFLOW = _record(calls="f8", site="i8")
# `covered` is the calls from nodes with an endpoint, and `product` sums calls times endpoints over
# the nodes. `by_zone` and `by_node` are scratch: what each endpoint gets by the zone's hint, under
# those routings. `label` is from `zone_labels`.
ZONE_SUM = _record(
    calls="f8", endpoints="f8", covered="f8", product="f8", by_zone="f8", by_node="f8", label="i8"
)
# A workload's pods share out its `home` nodes, to draw from. The rest have NOWHERE.
POD = _record(workload="i8", node="i8", slot="i8", serial="i8", home="i8")
# `least` is false for a spread constraint with too few domains, whose minimum counts as zero.
RULE = _record(kind="i8", weight="f8", first="i8", end="i8", skew="f8", least="?", broken="i8")
LINK = _record(rule="i8", owns="i8", selected="i8")
TALLY = _record(owners="f8", matching="f8", both="f8")


_CHANGING = (
    *("head", "nodes", "workloads", "pods", "slots", "free"),
    *("counts", "zone_counts", "within_caps", "rules", "tallies", "journal", "cell"),
    *("services", "sites", "inflow", "zone_sums"),
)


class State(NamedTuple):
    head: Array
    nodes: Array
    workloads: Array
    pods: Array
    slots: Array
    # [node, resource] and [workload, resource].
    free: Array
    needs: Array
    # [node, workload] and [zone, workload], with the pods that stay put.
    counts: Array
    zone_counts: Array
    # [workload, zone, checkpoint]: its replicas, counting each node's up to that cap.
    within_caps: Array
    # [node, workload]: the counts before planning, or those to which it is steered.
    home: Array
    # [preference_class, node]: the cost of preferences, infinite where a rule forbids the node.
    penalties: Array
    edges: Array
    closeness: Array
    services: Array
    roles: Array
    sites: Array
    # [node, service] and [service, zone].
    inflow: Array
    zone_sums: Array
    rules: Array
    links: Array
    # [rule, node]: the node's entry in `tallies`, or -1.
    domains: Array
    tallies: Array
    # Movable pods, in the order in which they are first placed.
    order: Array
    # The move in hand: each pod with its old and new node, and each workload of a cell with the
    # number of its pods that went.
    journal: Array
    cell: Array

    def copy(self) -> "State":
        return self._replace(**{name: getattr(self, name).copy() for name in _CHANGING})

    @property
    def total(self) -> tuple[float, float]:
        """Orders placements as the objective does."""
        return float(self.head["missing"][0]), float(self.head["cost"][0])


def _compiler(**options: bool) -> Callable[[_F], _F]:
    # Nothing here allocates, so reference counting, which costs more than the sums, is off.
    return cast("Callable[[_F], _F]", numba.njit(_nrt=False, error_model="numpy", **options))


# Entry points are cached with all that they call. Numba checks only their own file for edits.
entry = _compiler(cache=True, nogil=True)
called = _compiler(no_cpython_wrapper=True, no_cfunc_wrapper=True)
inlined = _compiler(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
