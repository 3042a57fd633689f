"""Many small cases side by side on one cluster, each in a namespace of its own."""

from collections import Counter

from kindred.sandbox import objects
from kindred.sandbox.client import key_of
from kindred.sandbox.processes import wait_for

PINNED = {"kindred/pin": "true"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
DRIVER = "disks.example.com"


class Tenant:
    """With `nodes`, it has a pool of its own. The first letter of each is its zone."""

    def __init__(self, name, nodes=""):
        self.name, self.pool = name, {"pool": name} if nodes else {}
        self.items = [objects.namespace(name)]
        self.items += [objects.node(self.at(n), zone=n[0], labels=self.pool) for n in nodes.split()]
        self.homes, self.later = {}, []

    def at(self, node):
        return f"{self.name}-{node}" if self.pool else node

    def node(self, name):
        return next(item for item in self.items if item["metadata"]["name"] == self.at(name))

    def run(self, app, where, annotations=None, *, calls="", kind="Deployment", **spec):
        """Returns the workload's spec."""
        self.homes[app] = [self.at(node) for node in where.split()]
        item = objects.deployment(
            f"{self.name}/{app}",
            replicas=len(self.homes[app]),
            cpu="10m",
            spec={"nodeSelector": self.pool, **spec},
        )
        calls = {"kindred/depends-on": calls} if calls else {}
        item["metadata"]["annotations"] = {**(annotations or {}), **calls}
        if kind == "StatefulSet":
            item["kind"], item["spec"]["podManagementPolicy"] = kind, "Parallel"
        self.items.append(item)
        return item["spec"]

    def apart(self, **web):
        """`web` would gain by joining its pinned `db`."""
        self.run("db", "a3 a4", PINNED)
        return self.run("web", "a1 a2", calls="db", **web)

    def thing(self, kind, name, spec, version="v1"):
        metadata = {"name": name, "namespace": self.name}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}

    def claim(self, name, mode="ReadWriteOnce", zone=""):
        """A bound claim. Returns a pod's volume for it."""
        disk, size = f"{self.name}-{name}", {"storage": "1Gi"}
        volume = {
            "accessModes": [mode],
            "capacity": size,
            "csi": {"driver": DRIVER, "volumeHandle": disk},
            "claimRef": {"namespace": self.name, "name": name},
        }
        if zone:
            term = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]}
            terms = [{"matchExpressions": [term]}]
            volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        spec = {"accessModes": [mode], "resources": {"requests": size}, "volumeName": disk}
        claim = self.thing("PersistentVolumeClaim", name, spec)
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        self.items += [
            claim,
            self.thing("PersistentVolume", disk, volume) | {"metadata": {"name": disk}},
        ]
        return {"name": name, "persistentVolumeClaim": {"claimName": name}}

    def claims_of_its_own(self, app, spec, zones=None):
        """For each replica of a StatefulSet."""
        wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": wanted}]
        for ordinal in range(spec["replicas"]):
            self.claim(f"data-{app}-{ordinal}", zone=zones[ordinal] if zones else "")

    def device_claims(self):
        """A pod's `resourceClaims`, for a device that no further pod could get."""
        request = {"name": "gpu", "exactly": {"deviceClassName": "gpu"}}
        spec = {"devices": {"requests": [request]}}
        self.items.append(self.thing("ResourceClaim", "gpu", spec, "resource.k8s.io/v1"))
        return [{"name": "gpu", "resourceClaimName": "gpu"}]


class World:
    """The tenants' pods, bound by hand to their homes. Then each tenant's `later` is created."""

    def __init__(self, stack, tenants, nodes=()):
        self.stack, self.api, self.tenants = stack, stack.api, {t.name: t for t in tenants}
        api, items = self.api, [*nodes, *(item for tenant in tenants for item in tenant.items)]
        owners = [item for item in items if item["kind"] in ("Deployment", "StatefulSet")]
        stack.add_nodes(*(item for item in items if item["kind"] == "Node"))
        api.create_all(item for item in items if item["kind"] != "Node" and item not in owners)
        stack.scheduler.pause()
        api.create_all(owners)
        homes = {(t.name, app): [*where] for t in tenants for app, where in t.homes.items()}
        total = sum(map(len, homes.values()))
        wait_for(lambda: len(api.list("Pod")) == total, "the pods")
        for pod in sorted(api.list("Pod"), key=key_of):
            metadata = pod["metadata"]
            node = homes[metadata["namespace"], metadata["labels"]["app"]].pop(0)
            binding = {"metadata": {"name": metadata["name"]}, "target": {"name": node}}
            api.request("POST", api.path("Pod", key_of(pod)) + "/binding", binding)
        stack.scheduler.resume()
        wait_for(lambda: self.ready().total() == total, "the pods to be Ready")
        api.create_all(item for tenant in tenants for item in tenant.later)
        for kind, field in (("ResourceQuota", "used"), ("PodDisruptionBudget", "expectedPods")):
            wait_for(lambda k=kind, f=field: all(i["status"].get(f) for i in api.list(k)), kind)
        self.before = {pod["metadata"]["uid"]: key_of(pod) for pod in api.list("Pod")}

    def opt_in(self, *names):
        labels = {"kindred/rebalance": "enabled"}
        for name in names or self.tenants:
            self.api.patch("Namespace", name, {"metadata": {"labels": labels}})

    def ready(self):
        """By `namespace/APP`."""
        return Counter(
            f"{pod['metadata']['namespace']}/{pod['metadata']['labels']['app']}"
            for pod in self.api.list("Pod")
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        )

    def evicted(self, name=""):
        """The first pods that are gone or going, of one tenant or of all."""
        pods = [pod["metadata"] for pod in self.api.list("Pod")]
        left = {pod["uid"] for pod in pods if "deletionTimestamp" not in pod}
        gone = (key for uid, key in self.before.items() if uid not in left)
        return sorted(key for key in gone if not name or key.startswith(f"{name}/"))

    def homes(self, key):
        prefix, counts = key.partition("/")[0] + "-", self.stack.placement()[key]
        return sorted(node.removeprefix(prefix) for node in Counter(counts).elements())

    def settle(self):
        """Until the rebalancer has nothing left to try. Its cooldown must outlast the test."""
        status = lambda: self.stack.get("/debug/rebalance").json()  # noqa: E731
        after = status()["rounds"] + 2

        def done():
            now = status()
            idle = now["rounds"] >= after and now["state"] in ("cooling", "settled")
            return now if idle or now["state"] == "backing off" else None

        return wait_for(done, "the rebalancer to settle", timeout=240)
