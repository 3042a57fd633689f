"""When each process is killed or paused."""

import random
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from testing.soak.rig import Rig

# Seconds from one fault to the next. Each target has its own turns, so faults overlap.
_PERIODS = {"api-server": 60, "redis": 30, "prometheus": 37.5, "kindred": 30}


class Fault(NamedTuple):
    at: float
    target: str
    kind: Literal["killed", "paused"]
    seconds: float


def script(draw: random.Random, target: str, seconds: float, *, kill: bool) -> list[Fault]:
    """One target's faults in a stretch. However short that is, it has one of each kind."""
    count = max(2, round(seconds / _PERIODS[target]))
    turn = seconds / count
    return [
        Fault(
            at=turn * (index + draw.uniform(0, 0.6)),
            target=target,
            kind="killed" if kill and index % 2 == 0 else "paused",
            seconds=min(turn, 30) * draw.uniform(0.02, 0.3),
        )
        for index in range(count)
    ]


def inflict(rig: Rig, faults: Sequence[Fault]) -> Sequence[Fault]:
    """Returns once the target is up again after the last of them."""
    start = time.monotonic()
    for fault in faults:
        time.sleep(max(start + fault.at - time.monotonic(), 0))
        process = rig.process(fault.target)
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
    return faults
