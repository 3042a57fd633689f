"""Runs scripts on their master, and counts a write only once the replicas have it.

A script refuses to run unless the server has the replicas that the client last confirmed, so a
master that has been replaced does no more work. Only what is known not to have run is sent again.
"""

from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

from redis.exceptions import (
    AskError,
    ClusterCrossSlotError,
    ClusterDownError,
    MovedError,
    NoPermissionError,
    NoScriptError,
    ReadOnlyError,
    TryAgainError,
)

from kindred_cache._errors import InputError, UnavailableError, log
from kindred_cache._scripts import OTHER_STATE
from kindred_cache._server import FAILURES, Address, Server, UnsentError, pack
from kindred_cache._steps import Call, Exchange, Sleep, Steps
from kindred_cache._topology import topology_of

_PIPELINE = 256
_FREE_TRIES = 3
_PAUSE_SECONDS = 0.05
_ALONE = b"0 0"  # replicas that are online, and that are still joining
_LOST = (UnsentError, *FAILURES)
_ASKING = pack(b"ASKING")


class _State(NamedTuple):
    """What a server's scripts report, and the command that waits for its `online` replicas."""

    text: bytes
    online: int = 0
    wait: bytes = b""


class _Job:
    __slots__ = ("asked_to", "call", "done", "reply", "unloaded")

    def __init__(self, call: Call) -> None:
        self.call = call
        self.reply: Any = None
        self.done = self.unloaded = False
        self.asked_to: Address | None = None


class Router:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._topology = topology_of(server)
        self._states: dict[Address, _State] = {}
        self._first_state = _State(b"unconfirmed" if server.master else _ALONE)
        self._database = b"" if server.cluster else b"%d" % server.database
        self._wait_ms = b"%d" % max(server.timeout * 500, 1)
        self._generation = 0
        self._warned: set[str] = set()

    def listener(self, present: Address | None, lost: Address | None) -> Steps[Address]:
        if lost:
            self._topology.doubt(lost)
        if monotonic() >= self._topology.due:
            yield from self._topology.refresh()
        return self._topology.listener(present)

    def run(self, calls: Sequence[Call]) -> Steps[list[Any]]:
        topology = self._topology
        if len(calls) > 1 or monotonic() >= topology.due:
            jobs = [*map(_Job, calls)]
        else:
            # Most requests are one call that succeeds, which needs none of the bookkeeping below.
            call = calls[0]
            state = self._states.get(address := topology.master(call.keys[0]), self._first_state)
            packet, wait = self._pack(call, state), state.wait if call.durable else b""
            try:
                outcome = yield Exchange(address, packet, 1, wait, self._generation)
            except _LOST as error:
                outcome = error
            else:
                if not wait and not isinstance(outcome[0], Exception):
                    return outcome  # type: ignore[no-any-return]
            yield from self._settle(address, state, jobs := [_Job(call)], outcome, 0)
        tries, deadline = 0, monotonic() + self._server.timeout
        while waiting := [job for job in jobs if not job.done]:
            if tries >= _FREE_TRIES:
                if monotonic() >= deadline:
                    raise self._unavailable("its master is changing, or a slot is moving")
                yield Sleep(_PAUSE_SECONDS)
            if monotonic() >= topology.due:
                yield from topology.refresh()
            groups: dict[Address, list[_Job]] = {}
            for job in waiting:
                groups.setdefault(job.asked_to or topology.master(job.call.keys[0]), []).append(job)
            for address, group in groups.items():
                for start in range(0, len(group), _PIPELINE):
                    yield from self._send(address, group[start : start + _PIPELINE], tries)
            tries += 1
        return [job.reply for job in jobs]

    def _pack(self, call: Call, state: _State, *, unloaded: bool = False) -> bytes:
        script, keys, arguments, _ = call
        start = (b"EVAL", script.source) if unloaded else (b"EVALSHA", script.sha)
        return pack(*start, b"%d" % len(keys), *keys, state.text, self._database, *arguments)

    def _send(self, address: Address, jobs: list[_Job], tries: int) -> Steps[None]:
        state, packets = self._states.get(address, self._first_state), []
        for job in jobs:
            if job.asked_to:
                packets.append(_ASKING)
            packets.append(self._pack(job.call, state, unloaded=job.unloaded))
        wait = state.wait if any(job.call.durable for job in jobs) else b""
        try:
            outcome = yield Exchange(
                address, b"".join(packets), len(packets), wait, self._generation
            )
        except _LOST as error:
            outcome = error
        yield from self._settle(address, state, jobs, outcome, tries)

    def _settle(
        self, address: Address, state: _State, jobs: list[_Job], outcome: Any, tries: int
    ) -> Steps[None]:
        """Give each job its reply, or prepare its next try."""
        if isinstance(outcome, Exception):
            self._topology.doubt(address)
            if isinstance(outcome, UnsentError) and tries < _FREE_TRIES:
                yield from self._topology.refresh()
                if self._topology.master(jobs[0].call.keys[0]) != address:
                    return
            raise self._server.explain(outcome)
        replies, found = iter(outcome), None
        for job in jobs:
            if job.asked_to:
                next(replies)
            job.reply = next(replies)
            job.done = not isinstance(job.reply, Exception)
            if not job.done:
                found = self._refused(address, job) or found
        if (copies := next(replies, None)) is not None:
            self._check_copies(copies, state.online)
        if found:
            yield from self._adopt(address, state, found, tries)

    def _refused(self, address: Address, job: _Job) -> bytes | None:
        """Prepare the job's next try. Returns the server's state, if that was the cause."""
        error = job.reply
        if isinstance(error, NoScriptError):
            job.unloaded = True
        elif isinstance(error, ReadOnlyError):
            return b"replica"
        elif (text := str(error)).startswith(OTHER_STATE):
            return text.removeprefix(OTHER_STATE).encode()
        elif not isinstance(error, AskError | TryAgainError | ClusterCrossSlotError):
            if isinstance(error, ClusterDownError):
                self._topology.doubt(address)
            raise self._server.explain(error)
        elif not self._server.cluster:
            scheme = "rediss" if self._server.tls else "redis"
            raise InputError(f"Redis {self._server.label} is a cluster: use {scheme}+cluster://")
        elif isinstance(error, AskError) and not isinstance(error, MovedError):
            job.asked_to = Address(error.host or address.host, error.port)
        else:
            job.asked_to = None
            if isinstance(error, MovedError):
                self._topology.doubt(address)
        return None

    def _check_copies(self, copies: int | Exception, replicas: int) -> None:
        if isinstance(copies, NoPermissionError) or "unknown command" in str(copies):
            self._warn("WAIT", "a failover may bring back an older value")
            self._states.clear()
        elif isinstance(copies, Exception):
            raise self._server.explain(copies)
        elif copies < replicas:
            raise self._unavailable(f"{copies} of its {replicas} replicas confirmed the write")

    def _adopt(self, address: Address, before: _State, found: bytes, tries: int) -> Steps[None]:
        online = int(found.partition(b" ")[0]) if found[:1].isdigit() else 0
        alone = not (self._server.master or self._server.cluster)
        if alone and (found == b"replica" or online < before.online):
            self._generation += 1  # its name may lead to a new master by now
        if found == b"replica":
            if alone and tries >= _FREE_TRIES:
                raise self._unavailable("it is a replica, which may be behind; name the master")
            self._topology.doubt(address)
        elif (yield from self._topology.still_master(address)):
            waits = online and "WAIT" not in self._warned
            wait = pack(b"WAIT", b"%d" % online, self._wait_ms) if waits else b""
            self._states[address] = _State(found, online, wait)
            if found == b"hidden":
                self._warn("INFO", "a restart or a failover may bring back an older value")

    def _warn(self, command: str, risk: str) -> None:
        if command not in self._warned:
            self._warned.add(command)
            advice = "If it has ACLs, print them again with `kindred-cache acl`"
            log.warning("Redis %s refuses %s, so %s. %s", self._server.label, command, risk, advice)

    def _unavailable(self, cause: str) -> UnavailableError:
        return UnavailableError(f"Redis {self._server.label} is unavailable: {cause}")
