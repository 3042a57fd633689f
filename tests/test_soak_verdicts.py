"""How the soak judges memory and explains a failed move."""

import json

import pytest

from testing.soak import memory, moves
from testing.soak.churn import NODE_CPU, Change
from testing.soak.faults import Outage
from testing.soak.witness import Life

WEB = "shop/web"
MOVE = moves.Failure(WEB, "b1", start=100, end=105, message="")


def replacement(scheduler="kindred", **fields):
    return Life(WEB, scheduler, 100, created=101, node="c1", bound=103, **fields)


def test_memory_may_grow_only_at_first():
    size, step = 200 * memory.MIB, 10_000
    assert not list(memory.growth([size + min(second, 300) * step * 10 for second in range(900)]))
    assert list(memory.growth([size + second * step for second in range(900)]))


def test_a_move_starts_when_its_pod_leaves_even_if_the_log_is_late():
    failed = "Failed to move web-1 from a1 to b1: its replacement landed on c1"
    events = [(44, "Rebalanced", "Moving"), (45, "RebalanceFailed", failed)]
    lines = [
        json.dumps({"time": f"1970-01-01T00:01:{s}Z", "object": WEB, "reason": r, "message": text})
        for s, r, text in events
    ]
    lives = {"shop/web-1": Life(WEB, "kindred", 100, created=0, left=100)}
    assert list(moves.failures(lines, lives)) == [MOVE._replace(message=failed)]


@pytest.mark.parametrize(
    ("lives", "changes", "outages", "cause"),
    [
        ([], [Change("b1", "lost", 101, 102)], [], "target node was lost"),
        ([], [Change(WEB, "was scaled", 101, 102)], [], "workload was scaled"),
        ([replacement("default")], [], [Outage("scheduler", "paused", 99, 102)], "webhook"),
        ([replacement(left=104)], [], [], "replacement was deleted"),
        ([replacement()], [], [Outage("kindred", "paused", 100, 102)], "Kindred was paused"),
        ([], [], [Outage("api-server", "killed", 101, 120)], "API server was killed"),
        ([replacement(), Life("", "", NODE_CPU, 0, "b1", bound=102)], [], [], "took the room"),
    ],
)
def test_a_failed_move_gets_its_cause(lives, changes, outages, cause):
    assert cause in moves.cause(MOVE, lives, changes, outages)


def test_what_befell_others_or_came_at_another_time_explains_nothing():
    changes = [Change("a1", "lost", 101, 102), Change(WEB, "was scaled", 90, 91)]
    outages = [
        Outage("redis", "killed", 100, 104),
        Outage("kindred", "paused", 104, 108),
        Outage("kindred", "paused", 101, 101.5),
        Outage("api-server", "killed", 10, 20),
    ]
    assert moves.cause(MOVE, [replacement()], changes, outages) == moves.UNEXPLAINED
    assert moves.cause(MOVE, [replacement("default")], [], []) == moves.UNEXPLAINED
