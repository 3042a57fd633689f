"""Progress on standard error, and Ctrl-C to end the work early."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from rich import progress
from rich.console import Console

from kindred.formats.text_file import printable

# Without a terminal, a line is logged this often.
_LOG_SECONDS = 5.0


class Progress:
    def __init__(self, title: str, *, hint: str = "") -> None:
        self.interrupted = threading.Event()
        self._title, self._hint, self._logged_at = printable(title), hint, time.monotonic()
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[words]}"),
            progress.TextColumn(hint, style="dim"),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task(self._title, total=1.0, words="")

    @contextmanager
    def shown(self, *, gently: bool = True) -> Iterator[Self]:
        """If `gently`, the first Ctrl-C only sets `interrupted`; the second ends the program."""
        usual = signal.getsignal(signal.SIGINT)

        def interrupt(*_: object) -> None:
            self.interrupted.set()
            signal.signal(signal.SIGINT, usual)

        signal.signal(signal.SIGINT, interrupt if gently else usual)
        try:
            with self._bar:
                yield self
        finally:
            signal.signal(signal.SIGINT, usual)

    def announce(self, title: str) -> None:
        self._title = printable(title)
        self._bar.update(self._task, description=self._title)
        if self._hint:
            self._log(f"{self._title} ({self._hint})")
            self._hint = ""

    def advance(self, done: float, iterations: int | None = None) -> None:
        """`done` counts that many iterations, or else is a share."""
        words = f"{done:,} of {iterations:,} iterations" if iterations else f"{done:.0%}"
        self._bar.update(self._task, completed=done / (iterations or 1), words=words)
        if time.monotonic() > self._logged_at + _LOG_SECONDS:
            self._log(f"{self._title}: {words}")

    def _log(self, line: str) -> None:
        self._logged_at = time.monotonic()
        if not self._console.is_terminal:
            self._console.print(line, soft_wrap=True)


@contextmanager
def message_if_slow(message: str, *, seconds: float) -> Iterator[None]:
    timer = threading.Timer(seconds, Console(stderr=True).print, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
