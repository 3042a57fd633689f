"""Real experiment servers."""

import json
from contextlib import contextmanager, suppress

import httpx

from kindred.sandbox.processes import ProcessGroup, free_port, wait_for
from tests.simulator.support import KINDRED, document

TOKEN = "a-token-for-the-tests"


@contextmanager
def serving(database, environment, *, token=None, pool="--workers=1", inside=()):
    """A client of a new server, whose process is `client.process`."""
    port = free_port()
    flags = [f"--listen=127.0.0.1:{port}", f"--database={database}", pool]
    variables = environment | ({"KINDRED_EXPERIMENT_TOKEN": token} if token else {})
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    url = f"http://127.0.0.1:{port}"
    with (
        ProcessGroup() as group,
        httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client,
    ):
        client.url = url
        client.process = group.start(
            "server", [*inside, KINDRED, "experiment", "serve", *flags], env=variables
        )

        def answers():
            assert client.process.running, client.process.log()
            with suppress(httpx.TransportError):
                return client.get("/healthz").is_success

        wait_for(answers, "the server", timeout=120)
        yield client
        assert "Traceback" not in client.process.log()


def create(server, changes=""):
    """The new experiment's path."""
    reply = server.post("/experiments", json=document(changes))
    assert reply.status_code == 201, reply.text
    return f"/experiments/{reply.json()['id']}"


def events(reply):
    for line in (lines := reply.iter_lines()):
        if line.startswith("event: "):
            yield line.removeprefix("event: "), json.loads(next(lines).removeprefix("data: "))


def ended(server, path):
    wait_for(lambda: server.get(path).json()["state"] != "running", "its end", timeout=120)
    return server.get(path).json()
