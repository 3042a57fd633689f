"""The chart's and the kubelet's part in running agents, and reports made by hand."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from kindred.agent.protocol import NAME, Dropped, Flow, Health, Receiver, Report
from kindred.sandbox import objects
from kindred.sandbox.client import Client
from kindred.sandbox.processes import wait_for

KINDRED = [sys.executable, "-c", "from kindred.cli.main import main; main()"]
# Of the ServiceAccount and the ConfigMap, in the default --agent-namespace.
KEY = f"{NAME}/{NAME}"


def install(api: Client) -> None:
    api.create(objects.namespace(NAME))
    for kind in ("ServiceAccount", "ConfigMap"):
        api.create(
            {"apiVersion": "v1", "kind": kind, "metadata": {"namespace": NAME, "name": NAME}}
        )


def token_for(api: Client, node: str, *, account: str = KEY, audience: str = NAME) -> str:
    """As the kubelet asks for it, though bound to the node and not to a pod on it."""
    bound = {"apiVersion": "v1", "kind": "Node", "name": node}
    spec = {"audiences": [audience] if audience else [], "boundObjectRef": bound if node else None}
    body = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}
    reply = api.request("POST", api.path("ServiceAccount", account) + "/token", body)
    return str(reply["status"]["token"])


def receivers(api: Client, count: int = 1) -> dict[str, Receiver]:
    """Once that many are listed."""

    def listed() -> dict[str, str] | None:
        data = api.get("ConfigMap", KEY).get("data", {})
        return data if len(data) >= count else None

    found = wait_for(listed, "Kindred to list itself")
    return {name: msgspec.json.decode(text, type=Receiver) for name, text in found.items()}


def mount(listed: dict[str, Receiver], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, receiver in listed.items():
        (folder / name).write_bytes(msgspec.json.encode(receiver))


def report(flows: Iterable[Flow] = (), **fields: Any) -> Report:
    usual = {"run": "run", "sequence": 1, "seconds": 30.0, "interval": 30.0, "addresses": []}
    usual |= {"health": Health(), "dropped": Dropped()}
    return Report(version=1, flows=list(flows), **(usual | fields))
