"""Kindred behind a real kube-scheduler, with the controllers and the kubelet stand-in."""

import httpx
from prometheus_client.parser import text_string_to_metric_families

from kindred.cli.scheduler_config import configuration
from kindred.sandbox import objects
from kindred.sandbox.client import key_of
from kindred.sandbox.observe import placement_of
from kindred.sandbox.processes import wait_for
from tests.waiting import becomes


def patient(url, *, bind=False):
    """The shipped configuration, but a stall of the machine does not make it go on alone."""
    config = configuration(url, bind=bind)
    config["extenders"][0]["httpTimeout"] = "5s"
    return config


class Stack:
    def __init__(self, cluster, *flags, bind=False):
        self.cluster, self.api, self._flags = cluster, cluster.api, flags
        cluster.start_controller_manager()
        self.kubelet = cluster.start_kubelet()
        self.kindred = cluster.start_kindred(*flags)
        self.scheduler = cluster.start_scheduler(patient(self.kindred.url, bind=bind))

    def reset(self):
        """Undo whatever a test did, and wait until Kindred has seen the cluster empty."""
        for process in (self.kubelet, self.kindred, self.scheduler):
            process.resume()
        self.cluster.clear()
        if not self.kindred.running:
            self.restart_kindred()
        wait_for(lambda: not self.known_nodes() and not self.plan(), "Kindred to forget")
        # Each kind has a watch of its own.
        becomes(lambda: self.metric("kindred_pods", "kindred_replicas_pending"), 0)

    def restart_kindred(self, *more):
        self.kindred.kill()
        port = httpx.URL(self.kindred.url).port
        self.kindred = self.cluster.start_kindred(*self._flags, *more, port=port)

    def pause_scheduler(self):
        """Once it knows every node, lest it wake up to pods first. Call it before any pod."""
        newest = max(self.api.list("Node"), key=lambda n: int(n["metadata"]["resourceVersion"]))
        self.api.create(objects.pod("probe", **on(key_of(newest))))
        wait_for(lambda: self.placement() and self.plan(), "the scheduler to see the nodes")
        self.api.delete("Pod", "probe", grace=0)
        wait_for(lambda: not self.metric("kindred_pods") and not self.plan(), "the probe to go")
        self.scheduler.pause()

    def get(self, path):
        return httpx.get(self.kindred.url + path, trust_env=False, timeout=30).raise_for_status()

    def known_nodes(self):
        return {node["name"] for node in self.get("/debug/nodes").json()["nodes"]}

    def plan(self):
        return self.get("/debug/plan").json()["placement"]

    def edges(self):
        return {(e["source"], e["target"]) for e in self.get("/debug/graph").json()["edges"]}

    def metric(self, *names, **labels):
        """The sum of the samples that have one of these names, and these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name in names and labels.items() <= sample.labels.items()
        )

    def add_nodes(self, *nodes):
        self.api.create_all(nodes)
        names = {key_of(node) for node in nodes}
        wait_for(lambda: names <= self.known_nodes(), "Kindred to see the nodes")

    def deploy(self, key, **fields):
        """Create a Deployment, and return its replicas by node once they are ready."""
        return self.rolled_out(key_of(self.api.create(objects.deployment(key, **fields))))

    def rolled_out(self, key):
        def done():
            deployment = self.api.get("Deployment", key)
            status, wanted = deployment["status"], deployment["spec"]["replicas"]
            return status.get("observedGeneration") == deployment["metadata"]["generation"] and all(
                status.get(count) == wanted
                for count in ("replicas", "updatedReplicas", "readyReplicas")
            )

        wait_for(done, f"{key} to roll out")
        return self.placement()[key if "/" in key else f"default/{key}"]

    def placement(self):
        return placement_of(self.api.list("Pod"))

    def events(self, **fields):
        """Wait for events with these fields. A `_` in a name stands for a dot."""
        selector = ",".join(f"{name.replace('_', '.')}={value}" for name, value in fields.items())
        return wait_for(lambda: self.api.list("Event", fields=selector), f"an event: {selector}")


def needs(dependencies, **more):
    """Arguments for `deploy` that declare dependencies."""
    return {"annotations": {"kindred/depends-on": dependencies, **more}}


def on(node, **more):
    """Arguments for `deploy` that hold a workload to one node."""
    return {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}, **more}}


def zoned(*names, **fields):
    """Nodes whose first letter is their zone."""
    return [objects.node(name, zone=name[0], **fields) for name in names]
