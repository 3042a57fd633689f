"""Turns an order into deletion costs, changing as few as it can.

Costs are positive, so that a pod too new to have one goes first. They are small, because Karpenter
adds them to what it reckons a node's disruption costs. They have gaps, so that a pod can be put
between two others with one write.
"""

from bisect import bisect_right
from collections.abc import Collection, Sequence

_TOP, _STEP = 1000, 10
_LEAST_ROOM_EACH = 4


def assign_costs(earlier: Sequence[int | None], foreign: Collection[int] = ()) -> list[int] | None:
    """Falling costs for the pods that have these now, or None if there is no room for them.

    `foreign` are the costs that others gave to the pods' siblings, and they keep their meaning:
    a positive one outlasts all of these, and any other goes before them.
    """
    count = len(earlier)
    span = max(_TOP, _LEAST_ROOM_EACH * count)
    # Both bounds are exclusive.
    high = max(span, max((cost for cost in earlier if cost is not None), default=0) + 1)
    high = min([high, *(cost for cost in foreign if cost > 0)])
    low = 0
    if high < _LEAST_ROOM_EACH * count:
        low = max([high - span, *(cost for cost in foreign if cost <= 0)])
    if high - low <= count:
        return None
    costs, above, start = [], high, 0
    for end in (*_longest_run(earlier, low, high), count):
        below = (earlier[end] or 0) if end < count else low
        step = (above - below) // (end - start + 1)
        if end == count:
            # The rest of the range is for the pods to come.
            step = max(min(step // 2, _STEP), 1)
        costs += [above - step * number for number in range(1, end - start + 1)] + [below]
        above, start = below, end + 1
    return costs[:count]


def _longest_run(costs: Sequence[int | None], low: int, high: int) -> list[int]:
    """The places of the most costs that can stay, with room between them for all the others."""
    levels: list[int] = []
    ends: list[int] = []
    before: dict[int, int] = {}
    for place, cost in enumerate(costs):
        # Two costs leave enough room exactly if cost + place does not rise.
        if cost is None or not low + len(costs) <= cost + place < high:
            continue
        length = bisect_right(levels, -(cost + place))
        before[place] = ends[length - 1] if length else -1
        levels[length : length + 1], ends[length : length + 1] = [-(cost + place)], [place]
    run, place = [], ends[-1] if ends else -1
    while place >= 0:
        run.append(place)
        place = before[place]
    return run[::-1]
