"""Experiments and their finished iterations, in one SQLite file."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec
from pydantic import BaseModel

from kindred.api.experiments.database import Database, StorageError
from kindred.formats.text_file import name_of
from kindred.model.errors import InputError, KindredError
from kindred.simulator.outline import Outline, outline_of
from kindred.simulator.redaction import redacted
from kindred.simulator.schema import Experiment
from kindred.simulator.topologies import layouts
from kindred.simulator.trial import Iteration

State: TypeAlias = Literal["new", "running", "completed", "interrupted", "failed"]

# Format 1 has no outlines, and its definitions were not redacted.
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
_OUTLINES = """
CREATE TABLE IF NOT EXISTS outlines (
    experiment TEXT PRIMARY KEY REFERENCES experiments ON DELETE CASCADE,
    json TEXT NOT NULL
)
"""
# Not a write-ahead log: on a full disk it holds pages that the file has no room for, and then
# nothing can be deleted. The temporary table is in memory, for the states that did not fit.
_SETTINGS = """
PRAGMA journal_mode = TRUNCATE;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = FAST;
PRAGMA foreign_keys = ON;
CREATE TEMP TABLE unsaved (id TEXT PRIMARY KEY, state TEXT, error TEXT);
CREATE TEMP VIEW records AS
SELECT e.rowid AS position, id, name, created, done, total,
    coalesce(u.state, e.state) AS state, coalesce(u.error, e.error) AS error
FROM experiments e LEFT JOIN unsaved u USING (id);
"""
_DELETE_A_FEW = """
DELETE FROM iterations WHERE rowid IN (SELECT rowid FROM iterations WHERE experiment = ? LIMIT 8)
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
    """Any method may raise StorageError, and has then changed nothing."""

    def __init__(self, path: Path) -> None:
        try:
            self._db = Database(path)
            try:
                self._open(name_of(path))
            except BaseException:
                self._db.close()
                raise
        except (sqlite3.Error, StorageError) as error:
            found = error.cause if isinstance(error, StorageError) else error
            busy = found.sqlite_errorcode == sqlite3.SQLITE_BUSY
            cause = "another server is using it" if busy else found
            raise InputError(f"{name_of(path)}: {cause}") from None

    def _open(self, name: str) -> None:
        db = self._db
        db.script("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY")
        if not db.run("SELECT name FROM sqlite_master"):
            db.script(_TABLES)
        if db.run("PRAGMA application_id")[0][0] != _APPLICATION:
            raise InputError(f"{name}: not a database of Kindred's experiments")
        if (found := db.run("PRAGMA user_version")[0][0]) not in (1, FORMAT):
            raise InputError(f"{name}: has format {found}, and this Kindred reads format {FORMAT}")
        db.script(f"BEGIN EXCLUSIVE; {_OUTLINES}; COMMIT")
        if found == 1:
            self._migrate()
        db.script(_SETTINGS)
        db.set_room_aside()
        # The server that was running them has died.
        for (key,) in db.run("SELECT id FROM experiments WHERE state = 'running'"):
            self.end(key, "interrupted")

    def _migrate(self) -> None:
        for key, state in self._db.run(
            "SELECT id, state FROM experiments JOIN definitions ON experiment = id"
        ):
            experiment = redacted(self.definition(key), strict=False)
            self._db.run(_SET_DEFINITION, experiment.as_json(), key)
            with suppress(InputError):
                if state != "new":
                    self.set_outline(key, self.outline(key))
        # Free pages and the log would still hold the old text.
        self._db.script(f"VACUUM; PRAGMA journal_mode = TRUNCATE; PRAGMA user_version = {FORMAT}")

    def close(self) -> None:
        self._db.close()

    def create(self, experiment: Experiment, total: int) -> Record:
        key, now = secrets.token_hex(6), datetime.now(UTC).isoformat(timespec="seconds")
        row = key, experiment.name, now, total
        with self._db.transaction() as db:
            db.execute("INSERT INTO experiments VALUES (?, ?, 'new', '', ?, 0, ?)", row)
            db.execute("INSERT INTO definitions VALUES (?, ?)", (key, experiment.as_json()))
        return self.get(key)

    def update(self, key: str, experiment: Experiment, total: int) -> None:
        row = experiment.name, total, key
        with self._db.transaction() as db:
            db.execute("UPDATE experiments SET name = ?, total = ? WHERE id = ?", row)
            db.execute(_SET_DEFINITION, (experiment.as_json(), key))

    def delete(self, key: str) -> None:
        """On a full disk it goes in steps, and one that fails leaves the earlier ones done."""
        statement = "DELETE FROM experiments WHERE id = ?"
        try:
            self._db.run(statement, key)
        except StorageError:
            with self._db.using_reserve():
                while self._db.run("SELECT 1 FROM iterations WHERE experiment = ? LIMIT 1", key):
                    self._db.run(_DELETE_A_FEW, key)
                self._db.run(statement, key)

    def get(self, key: str) -> Record:
        return Record(**self._one("SELECT * FROM records WHERE id = ?", key))

    def count(self) -> int:
        return int(self._one("SELECT count(*) FROM experiments")[0])

    def find(self, *, name: str, state: State | None, limit: int, offset: int) -> list[Record]:
        """Those whose name contains `name`, the newest first."""
        query = (
            "SELECT * FROM records WHERE instr(lower(name), lower(?)) "
            "AND state = coalesce(?, state) ORDER BY position DESC LIMIT ? OFFSET ?"
        )
        return [Record(**row) for row in self._db.run(query, name, state, limit, offset)]

    def definition(self, key: str) -> Experiment:
        row = self._one("SELECT json FROM definitions WHERE experiment = ?", key)
        return Experiment.model_validate_json(row[0])

    def outline(self, key: str) -> Outline:
        for (text,) in self._db.run("SELECT json FROM outlines WHERE experiment = ?", key):
            return msgspec.json.decode(text, type=Outline)
        return outline_of(experiment := self.definition(key), layouts(experiment))

    def set_outline(self, key: str, outline: Outline) -> None:
        text = msgspec.json.encode(outline).decode()
        self._db.run("INSERT OR REPLACE INTO outlines VALUES (?, ?)", key, text)

    def set_state(self, key: str, state: State, error: str = "") -> None:
        self._db.run("UPDATE experiments SET state = ?, error = ? WHERE id = ?", state, error, key)
        self._db.run("DELETE FROM unsaved WHERE id = ?", key)

    def end(self, key: str, state: State, error: str = "") -> None:
        """A run is over whether or not the disk can say so."""
        try:
            self.set_state(key, state, error)
        except StorageError:
            self._db.run("INSERT OR REPLACE INTO unsaved VALUES (?, ?, ?)", key, state, error)

    def add(self, key: str, iteration: Iteration, done: int, total: int) -> None:
        row = key, iteration.topology, iteration.number, msgspec.json.encode(iteration).decode()
        with self._db.transaction() as db:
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
        while rows := self._db.run(query, key, *after, _PAGE):
            yield from (msgspec.json.decode(row["json"], type=Iteration) for row in rows)
            after = rows[-1]["topology"], rows[-1]["number"]

    def _one(self, query: str, *values: object) -> Any:
        if not (rows := self._db.run(query, *values)):
            raise NotFoundError
        return rows[0]
