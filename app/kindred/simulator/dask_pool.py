"""Iterations on Dask. It runs a dead worker's tasks again by itself."""

import logging
import signal
import time
import uuid
import warnings
import zlib
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count, islice
from queue import Empty, SimpleQueue
from typing import Any

import dask
import msgspec
from distributed import Client, KilledWorker, LocalCluster, Reschedule, get_worker

from kindred import __version__
from kindred.model.errors import InputError, KindredError
from kindred.simulator.prepared import PreparedExperiment, prepare
from kindred.simulator.schema import Experiment
from kindred.simulator.trial import Iteration, Stop, StoppedError, Unit, run_iteration

# Long enough to hide the cost of a task, and short enough that an interruption loses little.
_TASK_SECONDS = 0.4
_MOST_IN_A_TASK = 100
_POLL_SECONDS = 0.2
_CONNECT_SECONDS = 10
_WITHOUT_WORKERS_SECONDS = 300
_LOCAL_SETTINGS = {
    # Dask always opens these HTTP ports, and they ask for no credentials.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    # Dask's records of past tasks would otherwise grow with the run.
    "distributed.admin.low-level-log-length": 100,
    "distributed.scheduler.dashboard.tasks.task-stream-length": 100,
}


class DaskPool:
    def __init__(self, client: Any) -> None:
        self._client = client

    def run(
        self, prepared: PreparedExperiment, units: Iterator[Unit], stop: Stop
    ) -> Generator[Iteration, None, None]:
        client, pending = self._client, set[Any]()
        finished: SimpleQueue[Any] = SimpleQueue()
        priorities = count(step=-1)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                # A task, not scattered data, so that it outlives the worker that holds it.
                packed = zlib.compress(prepared.experiment.as_json().encode())
                experiment = client.submit(bytes, packed, key=f"experiment-{uuid.uuid4().hex}")
            size, threads, counted_at, staffed_at = 1, 0, -1e9, time.monotonic()
            while not stop():
                if (now := time.monotonic()) > counted_at + 2:
                    threads, counted_at = sum(client.nthreads().values()), now
                    staffed_at = now if threads else staffed_at
                    if now > staffed_at + _WITHOUT_WORKERS_SECONDS:
                        raise KindredError("the Dask cluster has had no workers for five minutes")
                while len(pending) < 2 * max(threads, 1) and (some := list(islice(units, size))):
                    # Dask takes the newest of equal tasks first, which would leave a stopped run
                    # without its first iterations.
                    future = client.submit(
                        _work, experiment, some, __version__, pure=False, priority=next(priorities)
                    )
                    future.add_done_callback(finished.put)
                    pending.add(future)
                if not pending:
                    return
                with suppress(Empty):
                    iterations, seconds = _collect(finished.get(timeout=_POLL_SECONDS), pending)
                    size = max(1, min(int(_TASK_SECONDS / seconds), _MOST_IN_A_TASK))
                    yield from iterations
            for future in [future for future in pending if future.status == "finished"]:
                yield from _collect(future, pending)[0]
        except KilledWorker:
            raise KindredError("an iteration killed every worker that tried it") from None
        except (OSError, CancelledError) as error:
            raise KindredError(f"lost the Dask scheduler ({type(error).__name__})") from None
        finally:
            for future in pending:
                future.release()


@contextmanager
def local(workers: int) -> Iterator[DaskPool]:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with (
        dask.config.set(_LOCAL_SETTINGS),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            # Dask runs any client's code. This is mutual TLS, with a key that only we hold.
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=None,
            silence_logs=logging.CRITICAL,
            preload=[__name__],
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield DaskPool(client)


@contextmanager
def connect(address: str) -> Iterator[DaskPool]:
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError):
        raise InputError(
            "--dask: expected a scheduler's address, such as tcp://HOST:8786"
        ) from None
    except OSError:
        raise KindredError("--dask: no Dask scheduler answers at that address") from None
    with client:
        yield DaskPool(client)


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker. Ctrl-C is for the process that started it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _collect(future: Any, pending: set[Any]) -> tuple[list[Iteration], float]:
    pending.discard(future)
    encoded, seconds = future.result()
    future.release()
    return msgspec.json.decode(encoded, type=list[Iteration]), seconds


@lru_cache(maxsize=4)
def _prepared(packed: bytes) -> PreparedExperiment:
    return prepare(Experiment.model_validate_json(zlib.decompress(packed)))


def _work(packed: bytes, units: list[Unit], version: str) -> tuple[bytes, float]:
    """The iterations, and the seconds that one took."""
    if version != __version__:
        raise KindredError(f"a worker has Kindred {__version__}, and this is {version}")
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())

    def cancelled() -> bool:
        # Dask cannot stop a running task, but marks it.
        return task is None or task.state == "cancelled" or worker.status.name.startswith("clos")

    prepared, started = _prepared(packed), time.perf_counter()
    try:
        done = [run_iteration(prepared, *unit, cancelled) for unit in units]
    except StoppedError:
        # If anyone still wants the task, another worker runs it.
        raise Reschedule from None
    return msgspec.json.encode(done), (time.perf_counter() - started) / len(units)
