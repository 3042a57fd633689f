"""An agent for each node. Its flows are made up; its token and its delivery are the real ones."""

import itertools
import logging
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import httpx

from kindred.agent.delivery import Delivery
from kindred.agent.protocol import Flow
from kindred.sandbox.client import ApiError, Client, key_of
from testing import agents
from testing.soak.witness import Witness

_INTERVAL, _BYTES = 2.0, 2e6


class Agents:
    def __init__(self, api: Client, witness: Witness, folder: Path) -> None:
        self._api, self._witness, self._folder = api, witness, folder / "agents"
        # The calling workload and the called one. Replaced whole.
        self.calls: list[tuple[str, str]] = []
        self._deliveries: dict[str, Delivery] = {}
        self._closed = threading.Event()
        # Each would tell of every fault.
        logging.getLogger("kindred.agent").setLevel(logging.ERROR)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        last, services = time.monotonic(), dict[str, str]()
        for sequence in itertools.count(1):
            if self._closed.wait(_INTERVAL):
                return
            with suppress(ApiError, httpx.TransportError):
                self._play_kubelet()
                services = {
                    key_of(s): s["spec"].get("clusterIP") for s in self._api.list("Service")
                }
            now = time.monotonic()
            flows = self._flows(services, now - last)
            for node, delivery in self._deliveries.items():
                fields = {"sequence": sequence, "seconds": now - last, "interval": _INTERVAL}
                delivery.send(agents.report(flows[node], **fields))
            last = now

    def _play_kubelet(self) -> None:
        self._folder.mkdir(exist_ok=True)
        for name, text in self._api.get("ConfigMap", agents.KEY).get("data", {}).items():
            (self._folder / name).write_text(text)
        nodes = set(map(key_of, self._api.list("Node")))
        self._deliveries = {name: one for name, one in self._deliveries.items() if name in nodes}
        for name in nodes - self._deliveries.keys():
            (token := self._folder / name).write_text(agents.token_for(self._api, name))
            self._deliveries[name] = Delivery(self._folder, token)

    def _flows(self, services: dict[str, str], seconds: float) -> defaultdict[str, list[Flow]]:
        """Both ends' nodes track a connection, and only the caller's sees the Service."""
        flows: defaultdict[str, list[Flow]] = defaultdict(list)
        for source, target in self.calls:
            pairs = list(itertools.product(*map(self._witness.ready, (source, target))))
            for caller, called in pairs if target in services else ():
                ends, size = (caller.address, called.address), int(_BYTES * seconds / len(pairs))
                flows[caller.node].append((*ends, services[target], size))
                if called.node != caller.node:
                    flows[called.node].append((*ends, "", size))
        return flows
