"""An SQLite file that stays whole, readable and able to shrink when its disk is full."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kindred.model.errors import KindredError

# Enough for the journal of a small deletion.
_RESERVE_BYTES = 128 << 10


class StorageError(KindredError):
    def __init__(self, error: sqlite3.Error) -> None:
        super().__init__(f"the server cannot use its database: {error}")
        self.cause = error


class Database:
    """For any thread, but one process: the file stays locked while it is open."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.RLock()
        self._reserve = path.with_name(f"{path.name}-reserve")
        self._db = sqlite3.connect(path, timeout=1, check_same_thread=False)
        self._db.row_factory = sqlite3.Row

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._db as db:
                yield db
        except sqlite3.OperationalError as error:
            raise StorageError(error) from None

    def run(self, statement: str, *values: object) -> list[Any]:
        with self.transaction() as db:
            return db.execute(statement, values).fetchall()

    def script(self, statements: str) -> None:
        with self.transaction() as db:
            db.executescript(statements)

    def set_room_aside(self) -> None:
        """Deleting takes room too, until it is committed."""
        with suppress(OSError):
            if not self._reserve.exists() or self._reserve.stat().st_size < _RESERVE_BYTES:
                # Some file systems would store zeros in no room at all.
                self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))

    @contextmanager
    def using_reserve(self) -> Iterator[None]:
        with self._lock:
            with suppress(OSError):
                self._reserve.unlink()
            try:
                yield
            finally:
                self.set_room_aside()
