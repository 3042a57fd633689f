"""Experiments and their finished iterations, in one SQLite file."""

import secrets
import sqlite3
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
from pydantic import BaseModel

from kindred.formats.text_file import name_of
from kindred.model.errors import InputError, KindredError
from kindred.simulator.redaction import redacted
from kindred.simulator.schema import Experiment
from kindred.simulator.trial import Iteration

State: TypeAlias = Literal["new", "running", "completed", "interrupted", "failed"]

# Format 1 has the same tables, but its definitions were not redacted.
FORMAT = 2
_APPLICATION = int.from_bytes(b"Kndr")
_TABLES = f"""
BEGIN;
CREATE TABLE experiments (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    error TEXT NOT NULL,
    created TEXT NOT NULL,
    done INTEGER NOT NULL,
    total INTEGER NOT NULL
);
CREATE TABLE definitions (
    experiment TEXT PRIMARY KEY REFERENCES experiments ON DELETE CASCADE,
    json TEXT NOT NULL
);
CREATE TABLE iterations (
    experiment TEXT NOT NULL REFERENCES experiments ON DELETE CASCADE,
    topology INTEGER NOT NULL,
    number INTEGER NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (experiment, topology, number)
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_SET_DEFINITION = "UPDATE definitions SET json = ? WHERE experiment = ?"
_PAGE = 200


class Record(BaseModel):
    id: str
    name: str
    state: State
    # Why it failed, or empty.
    error: str
    created: str
    # Iterations, over all topologies.
    done: int
    total: int


class NotFoundError(KindredError):
    def __init__(self) -> None:
        super().__init__("no experiment has this id")


class Store:
    """For any thread, but one process: the file stays locked while it is open."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.RLock()
        try:
            self._db = sqlite3.connect(path, timeout=1, check_same_thread=False)
            try:
                self._open(name_of(path))
            except BaseException:
                self._db.close()
                raise
        except sqlite3.Error as error:
            busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            cause = "another server is using it" if busy else error
            raise InputError(f"{name_of(path)}: {cause}") from None

    def _open(self, name: str) -> None:
        db = self._db
        db.row_factory = sqlite3.Row
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if not self._run("SELECT name FROM sqlite_master"):
            db.executescript(_TABLES)
        if self._run("PRAGMA application_id")[0][0] != _APPLICATION:
            raise InputError(f"{name}: not a database of Kindred's experiments")
        if (found := self._run("PRAGMA user_version")[0][0]) not in (1, FORMAT):
            raise InputError(f"{name}: has format {found}, and this Kindred reads format {FORMAT}")
        if found == 1:
            self._redact()
        for setting in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
            db.execute(f"PRAGMA {setting}")
        # The server that was running them has died.
        self._run("UPDATE experiments SET state = 'interrupted' WHERE state = 'running'")

    def _redact(self) -> None:
        for (key,) in self._run("SELECT experiment FROM definitions"):
            self._run(_SET_DEFINITION, redacted(self.definition(key), strict=False).as_json(), key)
        # Free pages and the log would still hold the old text.
        self._db.executescript(
            f"VACUUM; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA user_version = {FORMAT}"
        )

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def create(self, experiment: Experiment, total: int) -> Record:
        key, now = secrets.token_hex(6), datetime.now(UTC).isoformat(timespec="seconds")
        row = key, experiment.name, now, total
        with self._lock, self._db as db:
            db.execute("INSERT INTO experiments VALUES (?, ?, 'new', '', ?, 0, ?)", row)
            db.execute("INSERT INTO definitions VALUES (?, ?)", (key, experiment.as_json()))
        return self.get(key)

    def update(self, key: str, experiment: Experiment, total: int) -> None:
        row = experiment.name, total, key
        with self._lock, self._db as db:
            db.execute("UPDATE experiments SET name = ?, total = ? WHERE id = ?", row)
            db.execute(_SET_DEFINITION, (experiment.as_json(), key))

    def delete(self, key: str) -> None:
        self._run("DELETE FROM experiments WHERE id = ?", key)

    def get(self, key: str) -> Record:
        return Record(**self._one("SELECT * FROM experiments WHERE id = ?", key))

    def count(self) -> int:
        return int(self._one("SELECT count(*) FROM experiments")[0])

    def find(self, *, name: str, state: State | None, limit: int, offset: int) -> list[Record]:
        """Those whose name contains `name`, the newest first."""
        query = (
            "SELECT * FROM experiments WHERE instr(lower(name), lower(?)) "
            "AND state = coalesce(?, state) ORDER BY rowid DESC LIMIT ? OFFSET ?"
        )
        return [Record(**row) for row in self._run(query, name, state, limit, offset)]

    def definition(self, key: str) -> Experiment:
        row = self._one("SELECT json FROM definitions WHERE experiment = ?", key)
        return Experiment.model_validate_json(row[0])

    def set_state(self, key: str, state: State, error: str = "") -> None:
        self._run("UPDATE experiments SET state = ?, error = ? WHERE id = ?", state, error, key)

    def add(self, key: str, iteration: Iteration, done: int, total: int) -> None:
        row = key, iteration.topology, iteration.number, msgspec.json.encode(iteration).decode()
        with self._lock, self._db as db:
            db.execute("INSERT INTO iterations VALUES (?, ?, ?, ?)", row)
            db.execute(
                "UPDATE experiments SET done = ?, total = ? WHERE id = ?", (done, total, key)
            )

    def iterations(self, key: str) -> Iterator[Iteration]:
        query = (
            "SELECT topology, number, json FROM iterations WHERE experiment = ? "
            "AND (topology, number) > (?, ?) ORDER BY topology, number LIMIT ?"
        )
        after = -1, -1
        while rows := self._run(query, key, *after, _PAGE):
            yield from (msgspec.json.decode(row["json"], type=Iteration) for row in rows)
            after = rows[-1]["topology"], rows[-1]["number"]

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._db as db:
            return db.execute(statement, values).fetchall()

    def _one(self, query: str, *values: object) -> Any:
        if not (rows := self._run(query, *values)):
            raise NotFoundError
        return rows[0]
