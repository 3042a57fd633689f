"""One placement, measured against its prediction."""

from typing import NamedTuple

from benchmarks.wire.prediction import predict
from kindred.model.graph import Routing
from kindred.sandbox.client import key_of
from testing.wire.app import DISTRIBUTIONS, App
from testing.wire.client import Client, Sample
from testing.wire.network import Bytes
from testing.wire.rig import Rig


class Bench(NamedTuple):
    rig: Rig
    bytes_per_call: float
    # How long each placement is measured.
    seconds: float


class Result(NamedTuple):
    measured: Sample
    predicted: Bytes


def trial(bench: Bench, app: App, scheduler: str, routing: Routing) -> Result:
    bench.rig.deploy(app.manifests(scheduler, routing))
    return measure(bench, app, Client(bench.rig, app))


def patched(bench: Bench, app: App) -> Result:
    """The pods stay where the last trial left them, and every Service turns local-first."""
    patch = {"spec": {"trafficDistribution": DISTRIBUTIONS["local"]}}
    for item in app.items:
        if item["kind"] == "Service":
            bench.rig.cluster.api.patch("Service", key_of(item), patch)
    bench.rig.settle()
    return measure(bench, app, Client(bench.rig, app))


def measure(bench: Bench, app: App, client: Client) -> Result:
    predicted = predict(bench.rig.cluster, app, bench.bytes_per_call)
    return Result(client.measure(bench.seconds), predicted)
