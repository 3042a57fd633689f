"""The life of an experiment on the server: its states, its thread and its events."""

import logging
import threading
import time
from itertools import count

import msgspec

from kindred.api.experiments.database import StorageError
from kindred.api.experiments.store import Record, State, Store
from kindred.model.errors import InputError, KindredError
from kindred.simulator import runner
from kindred.simulator.collector import Collector
from kindred.simulator.outline import Outline
from kindred.simulator.prepared import prepare
from kindred.simulator.redaction import redacted
from kindred.simulator.results import Results
from kindred.simulator.schema import Experiment
from kindred.simulator.trial import Iteration

_log = logging.getLogger(__name__)

MAX_EXPERIMENTS = 10_000
MAX_RUNNING = 4
_PROGRESS_SECONDS = 0.25
_RESULTS_SECONDS = 1.0
# Results take longer to work out as they grow, and get at most this share of the time.
_RESULTS_SHARE = 0.1
_STOP_SECONDS = 5.0


class ConflictError(KindredError):
    """The experiment's state, or the server's, does not allow this now."""


def event(name: str, data: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), msgspec.json.encode(data))


def state_event(record: Record) -> bytes:
    return event("state", {"state": record.state, "error": record.error})


def progress_event(done: int, total: int) -> bytes:
    return event("progress", {"done": done, "total": total})


class EventLog:
    """A run's events. A newer one replaces the last of its kind, so a slow reader costs nothing."""

    def __init__(self) -> None:
        self._numbers = count(1)
        self._latest: dict[str, tuple[int, bytes]] = {}
        self.ended = False

    def publish(self, kind: str, message: bytes) -> None:
        self._latest[kind] = next(self._numbers), message

    def since(self, number: int) -> list[tuple[int, bytes]]:
        return sorted(entry for entry in self._latest.copy().values() if entry[0] > number)


class Runs:
    def __init__(self, store: Store, pool: runner.Pool) -> None:
        self.store, self._pool = store, pool
        self.closing = threading.Event()
        # Held from checking a state to changing it.
        self._lock = threading.Lock()
        self._running: dict[str, _Run] = {}

    def create(self, experiment: Experiment) -> Record:
        experiment, total = _admitted(experiment)
        with self._lock:
            if self.store.count() >= MAX_EXPERIMENTS:
                raise ConflictError(
                    f"the server holds its limit of {MAX_EXPERIMENTS:,} experiments"
                )
            return self.store.create(experiment, total)

    def update(self, key: str, experiment: Experiment) -> Record:
        experiment, total = _admitted(experiment)
        with self._lock:
            self._expect(key, "change", "new", hint="; change a clone of it")
            self.store.update(key, experiment, total)
            return self.store.get(key)

    def delete(self, key: str) -> None:
        with self._lock:
            self._expect(key, "delete", "new", "completed", "interrupted", "failed")
            self.store.delete(key)

    def start(self, key: str) -> Record:
        """An interrupted or failed experiment goes on from the iterations that it has."""
        with self._lock:
            self._expect(key, "run", "new", "interrupted", "failed")
            if len(self._running) >= MAX_RUNNING or self.closing.is_set():
                raise ConflictError(f"the server runs at most {MAX_RUNNING} experiments at once")
            self.store.set_state(key, "running")
            record = self.store.get(key)
            run = self._running[key] = _Run(self.store, key)
            run.events.publish("start", state_event(record))
            threading.Thread(target=self._work, args=[key, run], daemon=True).start()
            return record

    def interrupt(self, key: str) -> Record:
        with self._lock:
            self._expect(key, "interrupt", "running")
            run = self._running[key]
        run.stop.set()
        run.finished.wait(_STOP_SECONDS)
        return self.store.get(key)

    def look(self, key: str) -> tuple[Record, EventLog | None]:
        """The record, and its events if it is running."""
        with self._lock:
            run = self._running.get(key)
            return self.store.get(key), run.events if run else None

    def collected(self, key: str) -> Collector:
        return _collected(self.store, key, self.store.outline(key))

    def recent_results(self, key: str) -> Results:
        """For pages, which ask often: a run's own, while it keeps them up to date."""
        run = self._running.get(key)
        return (run and run.recent_results()) or self.collected(key).results()

    def close(self) -> None:
        with self._lock:
            self.closing.set()
            running = list(self._running.values())
        for run in running:
            run.stop.set()
        for run in running:
            run.finished.wait(_STOP_SECONDS)

    def _expect(self, key: str, action: str, *states: State, hint: str = "") -> None:
        if (state := self.store.get(key).state) not in states:
            raise ConflictError(f"cannot {action} an experiment whose state is {state}{hint}")

    def _work(self, key: str, run: "_Run") -> None:
        state: State = "failed"
        cause = ""
        try:
            state = "completed" if run.execute(self._pool) else "interrupted"
        except KindredError as error:
            cause = str(error)
        except Exception as error:
            _log.exception("experiment %s failed", key)
            cause = f"{type(error).__name__}; the server's log has more"
        with self._lock:
            try:
                self.store.end(key, state, cause)
                run.events.publish("end", state_event(self.store.get(key)))
            finally:
                del self._running[key]
                run.events.ended = True
                run.finished.set()


class _Run:
    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self.events, self.stop, self.finished = EventLog(), threading.Event(), threading.Event()
        self._progress_due = self._results_due = 0.0
        self._results: Results | None = None

    def recent_results(self) -> Results | None:
        return self._results if time.monotonic() < self._results_due + _RESULTS_SECONDS else None

    def execute(self, pool: runner.Pool) -> bool:
        """Whether every iteration has finished."""
        store, key = self._store, self._key
        prepared = prepare(store.definition(key))
        if store.get(key).done and _columns(store.outline(key)) != _columns(prepared.outline):
            raise KindredError("this Kindred would run it differently; run a clone of it")
        store.set_outline(key, prepared.outline)
        collector = _collected(store, key, prepared.outline)

        def on_topology(name: str) -> None:
            self.events.publish(f"topology {name}", event("topology", {"name": name}))

        def on_iteration(iteration: Iteration) -> None:
            store.add(key, iteration, *collector.progress())
            self._report(collector, time.monotonic())

        try:
            runner.run(
                prepared,
                collector,
                pool,
                stop=self.stop.is_set,
                on_topology=on_topology,
                on_iteration=on_iteration,
            )
        except StorageError:
            # Without the iteration that did not fit.
            collector = _collected(store, key, prepared.outline)
            raise
        finally:
            self._report(collector, float("inf"))
        done, total = collector.progress()
        return done == total

    def _report(self, collector: Collector, now: float) -> None:
        if now >= self._progress_due:
            self.events.publish("progress", progress_event(*collector.progress()))
            self._progress_due = now + _PROGRESS_SECONDS
        if now >= self._results_due:
            started = time.thread_time()
            self._results = collector.results()
            self.events.publish("results", event("results", self._results))
            pause = max(_RESULTS_SECONDS, (time.thread_time() - started) / _RESULTS_SHARE)
            self._results_due = time.monotonic() + pause


def _columns(outline: Outline) -> object:
    return [topology.name for topology in outline.topologies], list(outline.measures)


def _collected(store: Store, key: str, outline: Outline) -> Collector:
    collector = Collector(outline)
    for iteration in store.iterations(key):
        collector.add(iteration)
    return collector


def _admitted(experiment: Experiment) -> tuple[Experiment, int]:
    """What is to be stored of it, and its iterations over all topologies."""
    try:
        # What is stored must be readable again.
        prepared = prepare(Experiment.model_validate_json(experiment.as_json()))
    except ValueError:
        raise InputError("the experiment is nested too deeply, or has broken Unicode") from None
    return redacted(experiment), len(prepared.layouts) * experiment.iterations
