"""The one evictor. Every move passes through it, in a dry run too."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import islice

from kindred.model.errors import KindredError
from kindred.model.plan import Placement
from kindred.placement.ledger import Ledger
from kindred.rebalance.checks import overloads_endpoint
from kindred.rebalance.client import EvictionClient, Refused
from kindred.rebalance.eviction_filter import EvictionFilter
from kindred.rebalance.journal import Journal
from kindred.rebalance.limits import PER_NODE, Limits
from kindred.rebalance.migration import Migration, MigrationEvent, NotHeld
from kindred.rebalance.moves import Batch, Step

_TICK = 0.02
# How far a move may jump the queue, for each that may be under way.
_AHEAD = 8
# After this long the traffic may have changed, so no new step starts.
_FRESH_SECONDS = 900.0


class Evictor:
    """Makes one round of moves. It stops at the first replacement that goes wrong."""

    def __init__(
        self,
        client: EvictionClient,
        eviction_filter: EvictionFilter,
        limits: Limits,
        journal: Journal,
        *,
        hourly: int,
        leads: Callable[[], bool] = lambda: True,
        stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self._client, self._eviction_filter, self._limits, self._journal = (
            client,
            eviction_filter,
            limits,
            journal,
        )
        self._hourly, self._leads, self._stop = hourly, leads, stop
        # Why the round ended early, or the empty string.
        self.halted = ""
        self._waiting: list[Migration] = []
        self._running: dict[Migration, Generator[MigrationEvent | None, None, None]] = {}
        self._begun: set[int] = set()
        self._moved = 0
        self._expected: dict[str, Counter[str]] = {}
        # Workloads and nodes whose counts will not be as the steps assume.
        self._stale: set[tuple[str, str]] = set()

    def run(self, steps: Sequence[Step], before: Placement) -> Iterator[MigrationEvent]:
        """`before` is the placement for which the steps were worked out."""
        client, timeout = self._client, self._limits.timeout
        self._expected = {key: Counter(counts) for key, counts in before.items()}
        self._waiting = [
            Migration(
                client, self._eviction_filter, step, batch, timeout=timeout, permit=self._permit
            )
            for step in steps
            for batch in step.batches
        ]
        stale_at = client.now() + _FRESH_SECONDS
        with ExitStack() as cleanup:
            while (self._running or (self._waiting and not self.halted)) and not self._stop():
                if client.now() > stale_at:
                    self._waiting = [f for f in self._waiting if id(f.step) in self._begun]
                if not self.halted and (migration := self._next()):
                    self._waiting.remove(migration)
                    if not (why := self._refusal(migration.step)):
                        self._begun.add(id(migration.step))
                        self._running[migration] = cleanup.enter_context(closing(migration.run()))
                    else:
                        for move in migration.batch:
                            yield self._note(
                                MigrationEvent("skipped", move, migration.step, why=why)
                            )
                    continue
                running = len(self._running)
                yield from self._advance()
                if len(self._running) == running:
                    client.pause(_TICK)
        if self._moved and not self.halted:
            self._journal.good_round()

    def _advance(self) -> Iterator[MigrationEvent]:
        for migration, progress in list(self._running.items()):
            try:
                while event := next(progress):
                    if event.result == "skipped":
                        self._journal.leave_alone(event.move.workload)
                    yield self._note(event)
            except StopIteration:
                del self._running[migration]
            except NotHeld as refusal:
                del self._running[migration]
                self.halted = str(refusal)

    def _next(self) -> Migration | None:
        """The first that depends on no earlier move, and is within the caps."""
        # So whatever keeps replacements from being made or scheduled costs one move.
        if not all(migration.scheduled for migration in self._running):
            return None
        moves = [move for migration in self._running for move in migration.batch]
        # One at a time at first, so that a broken cluster loses one pod and not several.
        room = min(self._limits.at_once, 1 + self._moved) - len(moves)
        workloads, leaving = {move.workload for move in moves}, Counter(m.source for m in moves)
        sources = set(leaving)
        for migration in islice(self._waiting, _AHEAD * self._limits.at_once):
            batch = migration.batch
            free = not any(move.workload in workloads or move.target in sources for move in batch)
            if free and moves and len(batch) > room:
                return None
            if free and all(n <= PER_NODE - leaving[node] for node, n in _sources(batch).items()):
                return migration
            workloads.update(move.workload for move in batch)
            sources.update(move.source for move in batch)
        return None

    def _permit(self, batch: Batch) -> None:
        if self.halted:
            pass
        elif not self._limits.is_open(self._client.now()):
            self.halted = "the time window is closed"
        elif self._journal.moves_this_hour() + len(batch) > self._hourly:
            self.halted = f"the cap of {self._hourly} moves an hour is reached"
        elif not self._leads():
            self.halted = "this Kindred is not the leader"
        else:
            try:
                self._journal.write_ahead(batch)
            except KindredError as error:
                self.halted = f"the move could not be recorded: {error}"
        if self.halted:
            raise Refused(self.halted)

    def _refusal(self, step: Step) -> str:
        """Why a step must not begin, or the empty string."""
        if id(step) in self._begun:
            return ""
        if not self._still_pays(step):
            return "it or its partners are no longer where they were"
        with self._client.reading() as ledger:
            if not overloads_endpoint(ledger, step):
                return ""
        # Or the next round would find the same step.
        self._journal.leave_alone(step.moves[0].workload)
        return "it would overload an endpoint"

    def _still_pays(self, step: Step) -> bool:
        """Whether the movers and their partners are on the nodes concerned as was assumed."""
        running = {move.workload for migration in self._running for move in migration.batch}
        with self._client.reading() as ledger:
            for move in step.moves:
                for key in {move.workload, *_partners(ledger, move.workload)}:
                    now, expected = ledger.placement_of(key), self._expected.get(key, Counter())
                    for node in (move.source, move.target):
                        drifted = key not in running and now.get(node, 0) != expected.get(node, 0)
                        if drifted or (key, node) in self._stale:
                            return False
        return True

    def _note(self, event: MigrationEvent) -> MigrationEvent:
        move = event.move
        if event.result == "started":
            self._journal.record(move)
        elif event.result == "moved":
            self._moved += 1
            self._expected[move.workload].update({move.source: -1, move.target: 1})
        elif event.result == "skipped":
            self._stale.update(
                (m.workload, node) for m in event.step.moves for node in (m.source, m.target)
            )
            self._waiting = [
                migration for migration in self._waiting if migration.step is not event.step
            ]
        else:
            if not self._journal.paused_for():
                self._journal.back_off(max(self._limits.cooldown, self._limits.timeout))
            self.halted = f"{move.workload}: {event.why}"
            # The next round saves it, if this fails.
            with suppress(KindredError):
                self._journal.save()
        return event


def _sources(batch: Batch) -> Counter[str]:
    return Counter(move.source for move in batch)


def _partners(ledger: Ledger, key: str) -> Iterator[str]:
    return (e.partner_of(key) for e in ledger.edges_of.get(key, ()))
