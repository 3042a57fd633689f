"""Has the installed Kindred write one of everything that it stores. See README.md.

python -m tests.released.record tests/released/data/VERSION
"""

import base64
import json
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import date
from pathlib import Path

import yaml

from kindred.sandbox import objects
from kindred.sandbox.control_plane import ControlPlane
from kindred_cache import Cache
from testing.exporters import series
from testing.exporters.servers import Exporter, start_prometheus
from tests.released import scenario
from tests.released.support import (
    HERE,
    KINDRED,
    await_ready,
    call,
    calling,
    experiment_server,
    get,
    redis_server,
    save,
    until,
)

EXPERIMENT = """
name: completed
description: Shops and jobs
topologies: [{zones: 2, racks: 2, nodes: [{name: general, count: 1, cpu: 4, memory: 16Gi}]}]
workload:
  count: 4
  families:
    - name: shop
      services:
        - {name: web, replicas: 3, cpu: 500m, memory: 1Gi, calls: {db: 10}}
        - {name: db, replicas: 2, cpu: 1, memory: 4Gi, class: storage}
    - {name: job, lifetime: {mean: 10m}, generate: {cpu: {min: 1, max: 2}, memory: [2Gi, 8Gi]}}
  modifiers: [jitter: 0.2]
strategies: [default, fullest]
failures: [lose: zone]
iterations: 3
seed: 1
"""
# Added to the plugin: in the second iteration, it does what a file beside it says.
MISHAP = """
import pathlib, time
usual, order, ledgers = fullest, pathlib.Path(__file__).with_name("order"), []

def fullest(ledger, workload, spec, rows):
    begins = not ledger.pods and rows.sum() == 4 and ledger not in ledgers
    if begins and order.exists():
        ledgers.append(ledger)
        if len(ledgers) > 1 and order.read_text() == "fail":
            raise ValueError("out of order")
        while len(ledgers) > 1:
            time.sleep(1)
    return usual(ledger, workload, spec, rows)
"""


def write(path, value):
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def record_plan(folder):
    items = [objects.node(f"n{i}", zone="ab"[i % 2]) for i in range(4)]
    items += [calling("web", "cart=3", replicas=2), calling("cart", "db", replicas=2)]
    items += [calling("db"), objects.service("cart")]
    (folder / "traffic.csv").write_text("source,target,weight,bytes_per_second\ncart,db,9,2000\n")
    files = [save(folder / "shop.json", *items).name, "--traffic", "traffic.csv", "-o", "json"]
    for command in (["graph"], ["plan", "--steps=20000", "--max-share=0.5"]):
        text = subprocess.check_output([KINDRED, *command, *files], cwd=folder)
        (folder / f"{command[0]}.json").write_bytes(text)


def record_cache(folder):
    with redis_server() as (url, redis), Cache(url, namespace="checkout") as cache:
        for edits in range(3):
            cache.set("catalogue", scenario.catalogue(edits))
        for key, value in scenario.CACHED.items():
            cache.set(key, value)

        @cache.memoize(ttl=60, key=lambda room: f"day:{room}")
        def free_from(room: str) -> date:
            return date(2030, 1, 2)

        free_from("double")
        entries = {
            key.decode(): [base64.b64encode(one).decode() for one in redis.lrange(key, 0, -1)]
            for key in sorted(redis.keys())
        }
    write(folder / "cache.json", entries)


def record_experiments(folder, scratch):
    plugin = shutil.copytree(HERE / "plugin", scratch / "plugin")
    with (plugin / "own_strategies.py").open("a") as file:
        file.write(MISHAP)
    database, order, shown = folder / "experiments.db", plugin / "order", {}

    def create(url, name):
        reply = call("POST", f"{url}/experiments", json=yaml.safe_load(EXPERIMENT) | {"name": name})
        return f"{url}/experiments/{reply.raise_for_status().json()['id']}"

    def note(path):
        record = get(path)
        shown[record["name"]] = {
            "record": record,
            "definition": get(f"{path}/definition"),
            "csv": call("GET", f"{path}/results.csv").text,
        }

    with experiment_server(database, plugin=plugin) as (url, server):
        note(create(url, "new"))
        for state in ("completed", "failed"):
            call("POST", f"{(path := create(url, state))}/run")
            until(lambda path=path, state=state: get(path)["state"] == state, state)
            note(path)
            order.write_text("fail")
        key = shown["completed"]["record"]["id"]
        command = [KINDRED, "experiment", "show", key, "--server", url, "--save", scratch]
        subprocess.check_output(command)
        for name in ("results.json", "results.csv"):
            shutil.copy(scratch / name, folder)
        server.terminate()
        server.wait()
    # Killed in mid-run, which leaves that experiment in the write-ahead log.
    with experiment_server(database, plugin=plugin) as (url, server):
        order.write_text("hang")
        call("POST", f"{(path := create(url, 'interrupted'))}/run")
        until(lambda: get(path)["done"], "the first iteration", timeout=20)
        note(path)
    write(folder / "experiments.json", shown)


def record_scheduler(folder):
    with ControlPlane() as cluster, redis_server() as (url, redis), Exporter() as exporter:
        prometheus, api = start_prometheus(cluster, exporter.address), cluster.api
        flags = [f"--redis-url={url}", f"--prometheus-url={prometheus.url}", "--poll-interval=1"]
        flags += ["--rebalance=on", "--rebalance-interval=0.5", "--rebalance-cooldown=3600"]
        kindred = cluster.start_kindred(*flags, "--max-share=1", "--budget=0")
        cluster.start_controller_manager()
        cluster.start_kubelet()
        cluster.start_scheduler(scenario.patient(kindred.url))
        scenario.apart(cluster, calling("shop/web", "db", replicas=2))
        scenario.opt_in(api, "shop")
        until(lambda: {p["spec"].get("nodeName") for p in api.list("Pod")} == {"n2"}, "the moves")
        await_ready(api, 3)
        api.create(scenario.waiting())
        (db,) = (pod["metadata"]["name"] for pod in api.list("Pod", labels="app=db"))
        flow = series.Flow("web", "db", 100, 5000, 20000)
        exporter.show([*series.istio(flow), *series.pod_series(db, cores=2)])

        def debug(route):
            return get(f"{kindred.url}/debug/{route}")

        def memoized():
            """A search that a busy machine delays is not kept, so this asks for more."""
            for replicas in (1, scenario.waiting()["spec"]["replicas"]):
                api.patch("Deployment", "shop/later", {"spec": {"replicas": replicas}})
                until(lambda n=replicas: debug("plan")["waiting"] == {"shop/later": n}, "replicas")
                until(lambda: debug("plan")["current"], "the plan")
            return debug("cache")["caches"]["plans"]["entries"]

        until(memoized, "a memoized plan", timeout=120)
        until(lambda: any(e["origin"] == "measured" for e in debug("graph")["edges"]), "traffic")
        until(lambda: debug("nodes")["usage"].get("shop/db", {}).get("measured_class"), "a class")
        prometheus.kill()
        until(lambda: all(query["error"] for query in debug("graph")["queries"]), "a failed poll")
        until(lambda: debug("plan")["current"], "the plan")
        shown = {
            "placement": debug("plan")["placement"]["shop/later"],
            "decisions": debug("decisions")["decisions"],
            "edges": debug("graph")["edges"],
            "usage": debug("nodes")["usage"],
            "searches": debug("cache")["caches"]["plans"]["entries"],
        }
        prefix = debug("cache")["store"]["prefix"]
        # It writes every part as it ends.
        kindred.terminate()
        parts = {key.decode().removeprefix(prefix): redis.get(key) for key in sorted(redis.keys())}
    values = {k: v.decode() for k, v in parts.items() if not k.startswith(("reply:", "writer"))}
    write(folder / "scheduler.json", {"at": int(time.time()), "values": values, "shown": shown})


if __name__ == "__main__":
    (target := Path(sys.argv[1]).resolve()).mkdir()
    record_plan(target)
    record_cache(target)
    with tempfile.TemporaryDirectory() as temporary:
        record_experiments(target, Path(temporary))
    record_scheduler(target)
