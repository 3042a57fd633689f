"""The objective's formulas.

They have no branches, so that the same code runs on arrays for the extender and is compiled for
the planner. Numba does not notice an edit here: see docs/architecture.md.
"""

from typing import Any, TypeAlias

import numpy as np

# A number, or an array of them.
Amount: TypeAlias = Any


def overlap(source: Amount, target: Amount, even: Amount) -> Amount:
    """The share of an edge that stays in a place holding these shares of its two ends."""
    return even * (source * target) + (1 - even) * np.minimum(source, target)


def excess(count: Amount, cap: Amount) -> Amount:
    return np.maximum(count - cap, 0)


def breach(count: Amount, cap: Amount, unit: Amount) -> Amount:
    """Of the spread rule. Convex, so that where it must give way, it does so evenly."""
    over = np.maximum(count - cap, 0)
    return over + over * (over - 1) / 2 * unit


def overload(utilization: Amount, ceiling: Amount) -> Amount:
    """Convex, so that among hot nodes the coolest is the cheapest."""
    over = np.maximum(utilization - ceiling, 0.0)
    return over + 25 * over * over


def endpoint_excess(share: Amount) -> Amount:
    """For an endpoint that is over its limit by this share of all its Service's calls."""
    return share + share * share


def surge(count: Amount) -> Amount:
    """The fourth power of the room that a rollout needs beside so many replicas, in replicas.

    By default, only a quarter of the old pods are sure to be gone before the last new one comes.
    """
    return np.ceil(0.75 * count) ** 4


def shortage(free: Amount, held: Amount, surges: Amount, least: Amount) -> Amount:
    """From 0 to 1: the risk on a node that lacks its headroom, the fourth root of `surges`."""
    wanted = np.maximum(np.sqrt(np.sqrt(np.maximum(surges, 0.0))), least) + held
    lacking = np.maximum(1 - np.maximum(free, 0.0) / wanted, 0.0)
    return lacking * (1 + lacking) / 2


def pairs(count: Amount) -> Amount:
    return count * (count - 1) / 2


def unmet(attracts: Amount, owners: Amount, matching: Amount, both: Amount) -> Amount:
    """Breaches of a peer rule in one topology domain.

    `owners` carry the rule, `matching` pods are those it selects, and `both` are in both groups.
    A rule that attracts counts owners without company; one that repels counts pairs.
    """
    lonely = (owners - both) * (matching == 0) + both * (matching == 1)
    return attracts * lonely + (1 - attracts) * (owners * matching - both)
