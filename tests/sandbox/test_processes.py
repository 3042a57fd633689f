import secrets
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from kindred.sandbox.processes import free_port, wait_for

LISTENER = """
import socket, sys, time
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("listening", flush=True)
time.sleep(300)
"""
PARENT = """
import sys, time
from kindred.sandbox.processes import ProcessGroup
with ProcessGroup() as group:
    for port in sys.argv[2:]:
        child = group.start("listener", [sys.executable, "-c", sys.argv[1], port])
        child.wait_until(child.log)
    child.pause()
    print(group.directory, flush=True)
    time.sleep(300)
"""


def is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
        return True


def test_a_port_that_nothing_listens_on_yet_is_not_given_out_again(monkeypatch):
    first, offset = free_port(), secrets.randbelow
    draws = [first - 12000]
    monkeypatch.setattr(secrets, "randbelow", lambda n: draws.pop() if draws else offset(n))
    assert (free_port() != first, draws, is_free(first)) == (True, [], True)


def test_a_stall_during_a_look_does_not_end_the_wait(monkeypatch):
    answers = ["there", None]
    clock = SimpleNamespace(monotonic=lambda: -100 * len(answers), sleep=lambda _: None)
    monkeypatch.setattr("kindred.sandbox.processes.time", clock)
    assert wait_for(answers.pop, "it") == "there"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_neither_children_nor_files_outlive_the_parent(ending):
    ports = [free_port(), free_port()]
    # A shell's background jobs inherit an ignored SIGINT.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + PARENT
    command = [sys.executable, "-c", script, LISTENER, *map(str, ports)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        directory = Path(parent.stdout.readline().strip())
        before = (len(list(directory.glob("*.log"))), any(map(is_free, ports)))
        parent.send_signal(ending)
    assert before == (2, False)
    wait_for(lambda: all(map(is_free, ports)) and not directory.exists(), "all to be gone")
