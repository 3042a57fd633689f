"""When each process is killed or paused."""

import random
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from testing.soak.rig import Rig

# The seconds from one fault to the next, and one in how many is a kill. Each target has its own
# turns, so faults overlap. Watches back off for longer and longer unless the API server stays up
# for two minutes. The scheduler is never killed: a new one would hide a pod that was left Pending.
_TURNS = {
    "api-server": (24, 5),
    "redis": (7.5, 2),
    "prometheus": (10, 4),
    "kindred": (9, 4),
    "scheduler": (20, 0),
}


class Fault(NamedTuple):
    at: float
    target: str
    kind: Literal["killed", "paused"]
    seconds: float


class Outage(NamedTuple):
    """A fault as it happened, in Unix times."""

    target: str
    kind: str
    start: float
    end: float


def script(draw: random.Random, target: str, seconds: float, *, kill: bool) -> list[Fault]:
    """One target's faults in a stretch. However short that is, it has one of each kind."""
    period, every = _TURNS[target]
    count = max(2, round(seconds / period))
    turn, first_kill = seconds / count, draw.randrange(min(every, count) or 1)
    return [
        Fault(
            at=turn * (index + draw.uniform(0, 0.6)),
            target=target,
            kind="killed" if kill and every and index % every == first_kill else "paused",
            seconds=min(turn, period) * draw.uniform(0.02, 0.3),
        )
        for index in range(count)
    ]


def inflict(rig: Rig, faults: Sequence[Fault]) -> list[Outage]:
    """Returns once the target is up again after the last of them."""
    start, outages = time.monotonic(), []
    for fault in faults:
        time.sleep(max(start + fault.at - time.monotonic(), 0))
        process, struck = rig.process(fault.target), time.time()
        if not process.running:
            raise RuntimeError(f"{fault.target} ended by itself:\n{process.log()[-2000:]}")
        if fault.kind == "killed":
            process.kill()
            time.sleep(fault.seconds)
            rig.restart(fault.target)
        else:
            process.pause()
            time.sleep(fault.seconds)
            process.resume()
        outages.append(Outage(fault.target, fault.kind, struck, time.time()))
    return outages
