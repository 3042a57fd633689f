"""What an earlier release left in Redis, as a standby and then a leader take it over."""

import json
import re
import time
import zlib

import pytest

from tests.released import scenario
from tests.released.support import (
    RELEASES,
    calling,
    failing_prometheus,
    get,
    has,
    holds,
    redis_server,
    until,
)


def as_if_just_written(value, written_at):
    """Only its Unix times change, since cooldowns and measurements expire."""
    name, version, checksum, payload = value.split(":", 3)
    assert int(checksum, 16) == zlib.crc32(payload.encode())
    shift = int(time.time()) - written_at

    def later(match):
        return str(int(match[0]) + shift * (abs(int(match[0]) - written_at) < 8 * 86400))

    payload = re.sub(r"(?<=[:,\[])\d{10}(?=\.)", later, payload)
    return f"{name}:{version}:{zlib.crc32(payload.encode()):08x}:{payload}"


def without(found, *fields):
    return {key: value for key, value in found.items() if key not in fields}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_part_opens_whole(cluster, release):
    stored, api = json.loads((release / "scheduler.json").read_text()), cluster.api
    has(stored["values"], "plan cooldowns decisions learned searches")
    shown = stored["shown"]
    cluster.start_controller_manager()
    cluster.start_kubelet()
    cluster.start_scheduler({"profiles": [{"schedulerName": "kindred"}]})
    # As when it was recorded, but `web` is apart again, and `other` has never been moved.
    scenario.apart(cluster, *(calling(f"shop/{n}", "db", replicas=2) for n in ("web", "other")))
    scenario.opt_in(api, "shop")
    api.create(scenario.waiting())
    prefix = f"kindred:{api.get('Namespace', 'kube-system')['metadata']['uid']}:kindred:"

    with redis_server() as (url, redis), failing_prometheus() as (prometheus, _):
        for part, value in stored["values"].items():
            redis.set(prefix + part, as_if_just_written(value, stored["at"]))
        flags = [f"--redis-url={url}", "--max-share=1", "--budget=0"]
        measuring = [f"--prometheus-url={prometheus}", "--poll-interval=0.2"]
        kindred = cluster.start_kindred(*flags, *measuring, "--lease=kube-system/absent")

        def debug(route):
            return get(f"{kindred.url}/debug/{route}")

        def measured():
            found = debug("graph")["edges"]
            return [edge for edge in found if edge["origin"] == "measured"]

        until(lambda: all(debug("cache")["shared"][p]["reads"] for p in stored["values"]), "reads")
        assert not any(debug("cache")["store"]["ignored"].values())
        assert debug("cache")["caches"]["plans"]["entries"] == shown["searches"] > 0
        until(lambda: debug("plan")["placement"].get("shop/later") == shown["placement"], "slots")
        holds(debug("decisions")["decisions"], [without(d, "time") for d in shown["decisions"]])
        (edge,) = (edge for edge in shown["edges"] if edge["origin"] == "measured")
        fields = ("source", "target", "weight", "bytes_per_second")
        holds(until(measured, "the learned traffic"), [{key: edge[key] for key in fields}])
        usage = {key: without(use, "age_seconds") for key, use in shown["usage"].items()}
        holds(debug("nodes")["usage"], usage)

        # Without measurements, only the cooldown sets `web` apart from `other`.
        kindred.kill()
        kindred = cluster.start_kindred(*flags, "--rebalance=dry-run", "--rebalance-interval=0.2")

        def only_other_moves():
            found = debug("rebalance")
            moved = {move["workload"] for move in found["moves"]}
            return moved == {"shop/other"} and 2 in found["staying"].values()

        until(only_other_moves, "the two pods of `web` to stay")
