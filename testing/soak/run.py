"""Stretches of churn and faults, each followed by a calm in which the checks must come to hold."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import NamedTuple

from kindred.sandbox.control_plane import ControlPlane
from testing.exporters.servers import Exporter
from testing.redis_server import RedisServer
from testing.soak import checks, faults, memory
from testing.soak.churn import Churn
from testing.soak.rig import TARGETS, Rig
from testing.soak.trap import Trap


class Calm(NamedTuple):
    # Until every check held, or else until the wait ended.
    seconds: float
    # The checks that failed at some time in it.
    mended: set[str]
    complaints: dict[str, list[str]]


class Soak:
    def __init__(self, rig: Rig, churn: Churn, trap: Trap, seed: int) -> None:
        self.rig, self.churn, self.trap = rig, churn, trap
        self._draw = random.Random(f"faults {seed}")
        self.faults: Counter[tuple[str, str]] = Counter()
        # Of the Kindred that is no longer killed, about once a second.
        self.resident: list[float] = []

    def stretch(self, seconds: float, *, kill_kindred: bool, per_second: float = 1) -> None:
        scripts = [
            faults.script(self._draw, target, seconds, kill=kill_kindred or target != "kindred")
            for target in TARGETS
        ]
        with ThreadPoolExecutor(len(scripts) + 1) as pool:
            churning = pool.submit(self.churn.run, seconds, per_second=per_second)
            striking = [pool.submit(faults.inflict, self.rig, script) for script in scripts]
            while wait([churning, *striking], timeout=1).not_done:
                if not kill_kindred:
                    self.resident.append(memory.anonymous(self.rig.kindred.pid))
        churning.result()
        self.faults.update((f.target, f.kind) for one in striking for f in one.result())

    def calm(self, *, patience: float = 300, steady: float = 5) -> Calm:
        """Waits until all checks have held together for `steady` seconds."""
        start = failed_at = time.monotonic()
        failed: set[str] = set()
        while True:
            self.churn.collect_orphans()
            found, now = checks.complaints(self.rig), time.monotonic()
            if found:
                failed_at = now
                failed.update(found)
            if (now > start + patience) if found else (now > failed_at + steady):
                return Calm(failed_at - start, failed - found.keys(), found)
            time.sleep(0.5)

    def logged(self, text: str) -> list[str]:
        logs = (kindred.log() for kindred in self.rig.kindreds)
        return [line for log in logs for line in log.splitlines() if text in line]


@contextmanager
def soaking(cluster: ControlPlane, seed: int, *, bind: bool = False) -> Iterator[Soak]:
    with RedisServer() as redis, Exporter() as exporter, closing(Trap(cluster.api)) as trap:
        rig = Rig(cluster, redis, exporter.address, trap.url, bind=bind)
        yield Soak(rig, Churn(cluster.api, exporter, trap, seed), trap, seed)
