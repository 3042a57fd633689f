"""A small cluster whose agents report on a clock of its own."""

from datetime import UTC, datetime

import msgspec

from kindred.sandbox import objects
from kindred.scheduler import measuring
from kindred.scheduler.agents import controller
from kindred.sources.prometheus.collector import Collector
from testing.agents import report
from tests.scheduler.rig import Rig, pod

WEB, CART, MAIL = (f"default/{name}" for name in ("web", "cart", "mail"))
SERVICE = "10.96.0.10"
# A month of 1 MB/s between zones, at $0.01 for a GB.
MB, MONTH = 1_000_000, 26.28


class World(Rig):
    """Nodes a1 and a2 are in one zone, and b1 in another."""

    def __init__(self):
        super().__init__()
        self.now, self.current, self.sequence = 30_000.0, True, 0
        self.agents = controller.AgentsController(
            self.manager, self.cache, current=lambda: self.current, now=lambda: self.now
        )
        self.collector = Collector(None, clock=lambda: self.now)
        self.measuring = measuring.MeasuringController(
            self.manager, self.cache, self.plans, self.collector, agents=self.agents
        )
        for number, name in enumerate(("a1", "a2", "b1"), 1):
            self.add_node(name, f"192.168.0.{number}")
        self.start("web-1", "a1", "10.0.1.1", "fd00::1")
        self.start("cart-1", "a1", "10.0.1.2")
        self.start("cart-2", "a2", "10.0.2.2")
        self.start("cart-3", "b1", "10.0.3.2", "fd00::3")
        self.load(objects.service(CART, spec={"clusterIP": SERVICE, "clusterIPs": [SERVICE]}))
        self.poll()

    def add_node(self, name, address):
        node = objects.node(name, zone=name[0])
        node["status"]["addresses"] = [{"type": "InternalIP", "address": address}]
        self.load(node)

    def start(self, name, node, *addresses, **spec):
        made = pod(name, node)
        made["spec"] |= spec
        made["metadata"]["creationTimestamp"] = datetime.fromtimestamp(self.now, UTC).isoformat()
        self.load(made | {"status": {"podIPs": [{"ip": each} for each in addresses]}})
        return made

    def send(self, node, made, age=0):
        self.agents.accept(node, msgspec.msgpack.encode(made), age)

    def take_in(self):
        while self.manager.step(self.agents) == 0:
            pass

    def poll(self):
        self.take_in()
        self.measuring.reconcile()
        return self.measuring.traffic

    def reports(self, count=3, fields=None, **flows):
        """Each of these nodes reports its flows, in bytes a second, every 30 s."""
        for _ in range(count):
            self.now += 25
            self.sequence += 1
            for node, its in flows.items():
                sizes = [(*flow[:3], flow[3] * 30) for flow in its]
                self.send(node, report(sizes, sequence=self.sequence, **fields or {}))
            self.now += 5
            traffic = self.poll()
        assert self.metric("errors_total", part="agents") == 0
        return traffic

    @property
    def edges(self):
        return {(edge.source, edge.target): edge for edge in self.state.graph.edges}
