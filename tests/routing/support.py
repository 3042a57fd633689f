"""The routing controller on a clock that tests move. A node's first letter is its zone."""

from collections import Counter

from msgspec import json

from kindred.kube.events import EventRecorder
from kindred.model.graph import FIELD_MANAGER, Service
from kindred.placement.policy import Policy
from kindred.routing.live.controller import Management, RoutingController
from kindred.routing.situation import Caller, Replicas, Situation
from kindred.sandbox import objects
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Manager
from kindred.scheduler.metrics import Metrics
from kindred.sources.kubernetes.decode.kinds import decode, decode_document
from tests.builders import edge, node

NAMES = [zone + number for zone in "abc" for number in "123"]
NODES = {name: node(name, zone=name[0]) for name in NAMES}
API = "shop/api"
SPREAD = "a1 b1 c1"
ENABLED = objects.namespace("shop", labels={"kindred/routing": "enabled"})


def at(nodes):
    return Replicas(*[Counter(nodes.split())] * 3)


def caller(nodes, weight=1.0, origin="measured", **fields):
    return Caller(edge(nodes, "api", weight, origin=origin, service=API, **fields), at(nodes))


def situation(endpoints, *callers, size=0, skew=0.0, **fields):
    service = Service(API, (API,), **{"options": ("local", "zone"), **fields})
    callers = [caller(each) if isinstance(each, str) else each for each in callers]
    return Situation(service, callers, at(endpoints), NODES, size, skew)


def pod(name, where, *, calls="", ready=True):
    made = objects.pod(
        f"shop/{name}",
        labels={"app": name.partition("-")[0]},
        annotations={"kindred/depends-on": calls} if calls else {},
        spec={"nodeName": where},
    )
    made["metadata"]["uid"] = name
    return made | {"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}}


class Rig:
    def __init__(self, client, mode="on"):
        self.now, self.leading, self.current, self.skews = 0.0, True, True, {}
        self.measured = True
        self.cache = SchedulerCache(Policy(), scheduler="kindred", clock=lambda: self.now)
        self.metrics = Metrics()
        self.manager = Manager(self.metrics, leading=lambda: self.leading, clock=self.cache.clock)
        self.recorder = EventRecorder(client, clock=self.cache.clock)
        self.controller = RoutingController(
            self.manager,
            client,
            self.cache,
            self.recorder,
            Management(mode),
            current=lambda: self.current,
            measured=lambda: self.measured,
            skews=lambda: self.skews,
        )
        self.metrics.on_scrape(self.controller.gauges)

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now += self.manager.step(self.controller)
            self.recorder.flush()
        assert not self.metric("errors_total", part="routing")

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"kindred_{name}", labels)

    def status(self, key=API):
        return self.controller.status()["services"][key]


class Offline(Rig):
    """It stands in for the API server too, and its watch shows a write at once unless it `lags`."""

    def __init__(self, mode="on", *, endpoints=SPREAD, callers=SPREAD):
        super().__init__(self, mode)
        self.writes, self.events, self.error, self.lags = [], [], lambda _: None, False
        with self.cache.read() as state:
            self.index = state.index
        self.load(ENABLED, objects.service(API), *(objects.node(n, zone=n[0]) for n in NAMES))
        self.load(*(pod(f"api-{i}", name) for i, name in enumerate(endpoints.split())))
        self.load(*(pod(f"web-{i}", n, calls="api") for i, n in enumerate(callers.split())))

    def load(self, *documents):
        for document in documents:
            self.index.load(document)

    def delete(self, name):
        self.index.delete(decode_document(pod(name, ""), "shop"))

    def set(self, value, manager=FIELD_MANAGER, key=API, **metadata):
        service = objects.service(key, spec={"trafficDistribution": value})
        owned = {"manager": manager, "fieldsV1": {"f:spec": {"f:trafficDistribution": {}}}}
        service["metadata"] |= {"managedFields": [owned], **metadata}
        if not self.lags:
            self.index.put(decode("Service", json.encode(service)))
        return json.encode(service)

    def request(self, method, path, body, **_):
        if "/events" in path:
            self.events += [(body["reason"], body["message"])] if method == "POST" else []
            return b"{}"
        value = body.get("spec", {}).get("trafficDistribution", "")
        if error := self.error(value):
            raise error
        self.writes.append(value)
        return self.set(value, key="shop/" + body["metadata"]["name"])
