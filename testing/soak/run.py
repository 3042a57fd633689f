"""Stretches of churn and faults, each followed by a calm in which the checks must come to hold."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import NamedTuple

from kindred.sandbox.control_plane import ControlPlane
from testing.exporters.servers import Exporter
from testing.redis_server import RedisServer
from testing.scrape import metric
from testing.soak import checks, faults, memory, moves
from testing.soak.agents import Agents
from testing.soak.churn import Churn
from testing.soak.rig import TARGETS, Rig
from testing.soak.trap import Trap
from testing.soak.witness import Witness

# The seconds of calm for which a check may fail on end. A watch may back off for a minute. The
# scheduler retries even a forgotten pod after five, and the rebalancer may pause for as long.
_PATIENCE, _PATIENCE_FOR = 120.0, {"spread": 360.0}
_LONGEST_CALM = 480.0


class Calm(NamedTuple):
    # Until every check held, or else until the wait ended.
    seconds: float
    # For each check that failed at some time in it, the most seconds on end.
    failing: dict[str, float]
    complaints: dict[str, list[str]]


class Soak:
    def __init__(self, rig: Rig, churn: Churn, witness: Witness, seed: int) -> None:
        self.rig, self.churn, self.witness = rig, churn, witness
        self.trap, self.agents = churn.trap, churn.agents
        self._draw = random.Random(f"faults {seed}")
        self.outages: list[faults.Outage] = []
        # Of the Kindred that is no longer killed, about once a second.
        self.resident: list[float] = []

    def stretch(self, seconds: float, *, kill_kindred: bool, per_second: float = 0.4) -> None:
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
        self.outages += [outage for one in striking for outage in one.result()]

    def calm(self, *, steady: float = 5) -> Calm:
        """Waits until all checks have held together for `steady` seconds."""
        start = failed_at = time.monotonic()
        since: dict[str, float] = {}
        failing: dict[str, float] = {}
        while True:
            self.churn.collect_orphans()
            found, now = self.complaints(), time.monotonic()
            since = {name: since.get(name, now) for name in found}
            failing |= {name: max(now - at, failing.get(name, 0)) for name, at in since.items()}
            if found:
                failed_at = now
                late = any(failing[name] > _PATIENCE_FOR.get(name, _PATIENCE) for name in found)
                if late or now > start + _LONGEST_CALM:
                    break
            elif now >= failed_at + steady:
                break
            time.sleep(1)
        return Calm(failed_at - start, failing, found)

    def complaints(self) -> dict[str, list[str]]:
        """Of the checks that fail now."""
        return {k: found for k, found in checks.complaints(self.rig, self.witness).items() if found}

    def failed_moves(self) -> list[tuple[moves.Failure, str]]:
        """Each with its cause."""
        lives, events = self.witness.lives.copy(), self.logged('"reason": "Rebalance')
        evidence = list(lives.values()), self.churn.changes, self.outages
        return [(move, moves.cause(move, *evidence)) for move in moves.failures(events, lives)]

    def work(self) -> dict[str, int]:
        """What each part was seen to do. One that did nothing has not been soaked."""
        lives = [p for p in self.witness.lives.copy().values() if p.workload in self.churn.unnamed]
        claimed, kindred = sum(p.scheduler == "kindred" for p in lives), self.rig.kindred
        written = metric(kindred, "kindred_deletion_cost_writes_total", result="written")
        counted = metric(kindred, "kindred_agent_reports_total", result="counted")
        edges = self.rig.debug("graph")["edges"]
        return {
            "Pods placed by Kindred": len(self.logged('"Placed"')),
            "Pods deleted mid-bind": self.trap.caught,
            "Pods that the webhook claimed": claimed,
            "Pods that it left to the default scheduler": len(lives) - claimed,
            "Groups released": len(self.logged('"GroupReleased"')),
            "Searches for the standing target": len(self.logged("found a target")),
            "Changes of routing": len(self.logged('"RoutingChanged"')),
            "Moves begun": len(self.logged('"Rebalanced"')),
            "Evictions seen by the watch": self.witness.evictions,
            "Deletion costs written by the last Kindred": round(written),
            "Agents' reports counted by the last Kindred": round(counted),
            "Edges from the agents at the end": sum(e["evidence"] == "agents" for e in edges),
        }

    def logged(self, text: str) -> list[str]:
        logs = (kindred.log() for kindred in self.rig.kindreds)
        return [line for log in logs for line in log.splitlines() if text in line]


@contextmanager
def soaking(cluster: ControlPlane, seed: int, *, bind: bool = False) -> Iterator[Soak]:
    with RedisServer() as redis, Exporter() as exporter, closing(Trap(cluster.api)) as trap:
        rig = Rig(cluster, redis, exporter.address, trap.url, bind=bind)
        with (
            closing(Witness(cluster.api)) as witness,
            closing(Agents(cluster.api, witness, cluster.directory)) as agents,
        ):
            yield Soak(rig, Churn(cluster.api, exporter, agents, trap, seed), witness, seed)
