"""A target scaled from 3 replicas to 9 and back, under load."""

import threading
from contextlib import ExitStack, suppress
from typing import Literal, NamedTuple

import httpx

from kindred.cli.scheduler_config import configuration
from kindred.model.graph import ROUTING_KEY, Routing
from kindred.sandbox import objects
from kindred.sandbox.client import Client as Api
from kindred.sandbox.processes import wait_for
from testing.wire.app import App
from testing.wire.client import Client
from testing.wire.rig import Rig

_CALLER, _TARGET = "scaled/caller", "scaled/target"
_RATE, _CALLS_EACH = 30, 5
# Only the pace differs from the defaults.
_MANAGING = ("--manage-routing=on", "--routing-quiet-time=1")


class Outcome(NamedTuple):
    requests: int
    # A request fails if any of its calls does.
    calls: int
    failures: list[str]
    # The values that the target's `trafficDistribution` took, in order.
    distributions: list[str | None]


def scale_under_load(rig: Rig, routing: Routing | Literal["managed"]) -> Outcome:
    """Kindred places the pods, and under "managed" sets the routing too."""
    cluster, managed = rig.cluster, routing == "managed"
    items = [
        objects.namespace("scaled", labels={ROUTING_KEY: "enabled"}),
        objects.service(_TARGET),
        objects.deployment(_CALLER, replicas=3, annotations={"kindred/depends-on": "target"}),
        objects.deployment(_TARGET, replicas=3),
    ]
    app = App("scaled", items, _CALLER, _RATE, {(_CALLER, _TARGET): _RATE * _CALLS_EACH})
    rig.clear()
    with ExitStack() as stack:
        kindred = cluster.start_kindred(*_MANAGING if managed else ())
        stack.callback(kindred.kill)
        stack.callback(cluster.start_scheduler(configuration(kindred.url)).kill)
        rig.deploy(app.manifests("kindred", "even" if routing == "managed" else routing))
        distributions, client = _follow_distribution(cluster.api), Client(rig, app)
        with client.calling():
            if managed:
                wait_for(lambda: any(distributions), "Kindred to set a routing", timeout=120)
            for replicas in (9, 3):
                cluster.api.patch("Deployment", _TARGET, {"spec": {"replicas": replicas}})
                rig.settle()
                # Calls to an endpoint that is gone would fail only now.
                enough = client.sent + _RATE
                wait_for(lambda enough=enough: client.sent >= enough, "more requests")
    return Outcome(client.sent, client.sent * _CALLS_EACH, client.failures, distributions[:])


def _follow_distribution(api: Api) -> list[str | None]:
    """A list that grows until the Service is deleted."""
    values: list[str | None] = []

    def follow() -> None:
        # These two errors mean that the run is over, and the client closed.
        with suppress(httpx.TransportError, RuntimeError):
            for change, service in api.watch("Service", fields="metadata.name=target"):
                if change == "DELETED":
                    return
                if values[-1:] != [value := service["spec"].get("trafficDistribution")]:
                    values.append(value)

    threading.Thread(target=follow, daemon=True).start()
    return values
