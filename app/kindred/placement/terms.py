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


def pairs(count: Amount) -> Amount:
    return count * (count - 1) / 2


def unmet(attracts: Amount, owners: Amount, matching: Amount, both: Amount) -> Amount:
    """Breaches of a peer rule in one topology domain.

    `owners` carry the rule, `matching` pods are those it selects, and `both` are in both groups.
    A rule that attracts counts owners without company; one that repels counts pairs.
    """
    lonely = (owners - both) * (matching == 0) + both * (matching == 1)
    return attracts * lonely + (1 - attracts) * (owners * matching - both)
