"""Child processes that never outlive their parent, however it ends."""

import os
import secrets
import signal
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from kindred.model.errors import KindredError

T = TypeVar("T")

# The descriptors that hold the latest ports from `free_port`.
_claims: deque[int] = deque()
_MAX_CLAIMS = 64


def wait_for(
    condition: Callable[[], T | None], what: str, *, timeout: float = 60, interval: float = 0.05
) -> T:
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        # Only a look that began after the deadline may fail, or a stall during one would.
        late = time.monotonic() > deadline
        if result := condition():
            return result
        if late:
            raise KindredError(f"waited {timeout:g} s in vain for {what}")
        time.sleep(interval)


def free_port() -> int:
    """A loopback port below the ephemeral range, so that no outgoing connection takes it.

    Its user may take seconds to listen. Holding the UDP port of the same number keeps any process
    from being given it meanwhile.
    """
    while True:
        port = 12000 + secrets.randbelow(20000)
        with socket.socket() as probe, socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind(("127.0.0.1", port))
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            _claims.append(claim.detach())
        if len(_claims) > _MAX_CLAIMS:
            os.close(_claims.popleft())
        return port


class Process:
    def __init__(self, name: str, child: subprocess.Popen[bytes], log_path: Path, url: str) -> None:
        self.name = name
        self.pid = child.pid
        self.log_path = log_path
        # Where it listens, if it does.
        self.url = url
        self._child = child

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def log(self) -> str:
        """Its standard output and error so far."""
        return self.log_path.read_text(errors="replace")

    def pause(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def terminate(self, *, timeout: float = 30) -> int:
        """Ask it to shut down, and return its exit status."""
        self._child.terminate()
        self.resume()
        return self._child.wait(timeout)

    def wait_until(self, ready: Callable[[], object], *, timeout: float = 120) -> None:
        """Wait for it to be ready. If it exits or never is, the error ends with its log."""
        try:
            wait_for(lambda: not self.running or ready(), f"{self.name} to start", timeout=timeout)
        except KindredError as error:
            problem = str(error)
        else:
            if self.running:
                return
            problem = f"{self.name} exited with status {self._child.returncode}"
        raise KindredError("\n".join([f"{problem}:", *self.log().splitlines()[-15:]]))


class ProcessGroup:
    """Processes and a private directory, all gone after `close` or the death of this process.

    A watchdog waits for the end of a pipe that only this process writes to, then kills the group.
    The group is not the terminal's, so Ctrl-C reaches this process alone.
    """

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="kindred-sandbox-"))
        self.processes: list[Process] = []
        read_end, write_end = os.pipe()
        self._watchdog_pipe = os.fdopen(write_end, "wb")
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read _"], stdin=read_end, process_group=0
        )
        script = 'trap "" HUP INT TERM; read _; kill -s KILL -- "-$1"; rm -rf "$2" || rm -rf "$2"'
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", script, "watchdog", str(self._leader.pid), self.directory],
            stdin=read_end,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.close(read_end)

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        url: str = "",
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> Process:
        log_path = self.directory / f"{len(self.processes)}-{name}.log"
        with log_path.open("wb") as log:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=cwd,
                process_group=self._leader.pid,
            )
        self.processes.append(Process(name, child, log_path, url))
        return self.processes[-1]

    def close(self) -> None:
        try:
            for process in reversed(self.processes):
                process.kill()
        finally:
            self._watchdog_pipe.close()
            self._watchdog.wait()
            self._leader.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
