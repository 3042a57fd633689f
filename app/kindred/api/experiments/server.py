"""Runs the experiment server."""

import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from pathlib import Path

from kindred.api.experiments.routes import application
from kindred.api.experiments.runs import Runs
from kindred.api.experiments.store import Store
from kindred.api.launcher import Launcher, listen
from kindred.api.ports import Port
from kindred.simulator.runner import Pool

_HEADERS = (
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "SAMEORIGIN"),
    # A cached answer would make a frozen server look live.
    ("cache-control", "no-store"),
)


def serve(
    port: Port, database: Path, open_pool: Callable[[], AbstractContextManager[Pool]]
) -> None:
    """Returns after SIGTERM or SIGINT, with whatever was running interrupted."""
    with (
        listen(port) as listener,
        closing(Store(database)) as store,
        open_pool() as pool,
        closing(Runs(store, pool)) as runs,
    ):
        launcher = Launcher()
        launcher.add(application(runs), port, listener, *_HEADERS)
        # The event streams end with the runs, and uvicorn waits for the streams.
        launcher.stop_on_signals(lambda: threading.Thread(target=runs.close, daemon=True).start())
        host, number = port.address
        shown = f"[{host}]" if ":" in host else host
        print(f"Experiments are served at http://{shown}:{number}", file=sys.stderr, flush=True)
        launcher.run()
