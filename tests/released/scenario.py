"""What the stored data was made from. Recordings depend on it, so only add to it."""

import random

from kindred.cli.scheduler_config import configuration
from kindred.sandbox import objects
from tests.released.support import await_ready, calling


def catalogue(edits):
    draw = random.Random(0)
    items = [{"id": f"{draw.getrandbits(32):08x}", "name": "café", "stock": 5} for _ in range(250)]
    for item in items[:edits]:
        item["stock"] = 0
    return items


CACHED = {
    "booking:17": {"total": 240, "state": "reserved", "guest": "Zoë", "note": None},
    "bytes": bytes(range(256)),
    "compressed": "again and " * 200,
    "catalogue": catalogue(3),
}


def patient(url):
    """A stall of the machine does not make this scheduler go on without Kindred."""
    config = configuration(url)
    config["extenders"][0]["httpTimeout"] = "10s"
    return config


def apart(cluster, *deployments):
    """Runs these on n1, and then a `db` that never moves on n2 in each of their namespaces."""
    api, spaces = cluster.api, sorted({one["metadata"]["namespace"] for one in deployments})
    api.create_all([objects.node("n1"), *map(objects.namespace, spaces), *deployments])
    await_ready(api, pods := sum(one["spec"]["replicas"] for one in deployments))
    api.create(objects.node("n2"))
    fixed = {"spec": {"nodeName": "n2"}, "scheduler": "default-scheduler"}
    api.create_all([calling(f"{space}/db", **fixed) for space in spaces])
    await_ready(api, pods + len(spaces))


def opt_in(api, space, value="enabled"):
    api.patch("Namespace", space, {"metadata": {"labels": {"kindred/rebalance": value}}})


def waiting():
    """Replicas that have slots in the plan, but no pods."""
    item = calling("shop/later", "db", replicas=3)
    item["spec"]["paused"] = True
    return item
