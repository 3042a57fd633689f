"""Node load, through a real Prometheus and straight from exporters."""

import re
import shutil
from pathlib import Path

import pytest

from kindred.sandbox.processes import free_port, wait_for
from kindred.sources.prometheus.client import Client
from kindred.sources.prometheus.collector import Collector
from testing.exporters.series import gauge, node_series
from testing.exporters.servers import Exporter, Server, start_prometheus
from tests import builders as b
from tests.exporters.shop import NOW, SHOP, names_of

BUSY = {"cpu": 0.8, "memory": 0.6, "network": 0.4, "disk": 0.5, "pressure": {"cpu": 0.1, "io": 0.2}}


def assert_busy(load):
    assert load.used == pytest.approx({"cpu": 0.8, "memory": 0.6, "network": 0.4, "storage": 0.5})
    assert load.pressure == pytest.approx({"cpu": 0.1, "storage": 0.2})
    assert load.capacity == pytest.approx({"network": 125e6, "storage": 400e6})


def test_all_figures_survive_a_reboot_and_a_second_scrape_job(bench):
    for job in ("one", "two"):
        bench.write(node_series({"instance": "n1", "job": job}, **BUSY), resets={NOW - 30})
    measured = bench.poll(at=NOW + 5)
    assert measured.load.nodes.keys() == {"n1"}
    assert_busy(measured.load.nodes["n1"])
    assert measured.scraped_at == {"n1": NOW}
    # A pod placed within the smoothing window is not yet fully in the figure.
    assert measured.load.nodes["n1"].sampled_at == NOW - 90


def test_a_new_exporter_does_not_look_busy(bench):
    bench.write(node_series({"instance": "n1"}, cpu=0.1), start=NOW - 1, end=NOW + 1, step=1)
    assert bench.poll(at=NOW + 1).load.nodes["n1"].used["cpu"] == pytest.approx(0.1)


def test_a_spike_is_smoothed(bench):
    labels = {"instance": "n1", "cpu": "0", "mode": "idle"}
    idle = node_series({})[0]._replace(labels=labels, amount=lambda at: 0.9 * (at < NOW))
    bench.write([idle])
    assert 0.2 < bench.poll().load.nodes["n1"].used["cpu"] < 0.3


def test_an_old_kernel_and_a_link_of_unknown_speed(bench):
    bench.write(node_series({"instance": "n1"}, memory=0.6, network=1.0, old=True))
    load = bench.poll().load.nodes["n1"]
    assert (load.used["memory"], load.used["network"]) == pytest.approx((0.6, 0.1))
    assert not load.pressure


def test_series_find_their_nodes(bench):
    targets = {
        "labelled": {"node": "labelled", "instance": "named"},
        "named": {"instance": "named"},
        "ported.example": {"instance": "ported:9100"},
        "four": {"instance": "127.0.0.4:9100"},
        "six": {"instance": "[::1]:9100"},
        "uname": {"instance": "127.9.9.9:9100"},
        "twin-a": {"instance": "127.0.0.7:9100"},
    }
    addresses = {"four": "127.0.0.4", "six": "::1", "twin-a": "127.0.0.7", "twin-b": "127.0.0.7"}
    nodes = [b.node(n, addresses=(addresses.get(n, n),)) for n in (*targets, "twin-b")]
    for i, labels in enumerate(targets.values(), 1):
        bench.write(node_series(labels, cpu=i / 10))
    bench.write([gauge("node_uname_info", {**targets["uname"], "nodename": "UNAME"}, 1)])
    measured = bench.poll(snapshot=b.snapshot(nodes))
    assert {name: load.used["cpu"] for name, load in measured.load.nodes.items()} == pytest.approx(
        {name: i / 10 for i, name in enumerate(list(targets)[:-1], 1)}
    )
    assert {status.query: status.unmatched for status in measured.statuses}["node cpu"] == 1


def test_a_dead_exporter_becomes_unknown(bench):
    bench.write(node_series({"instance": "n1"}))
    bench.write(node_series({"instance": "n2"}), end=NOW + 300)
    assert bench.poll(at=NOW + 170).scraped_at == {"n1": NOW, "n2": NOW + 165}
    assert bench.poll(at=NOW + 190).load.nodes.keys() == {"n2"}


def test_nan_is_unknown_and_reported(bench):
    bench.write(node_series({"instance": "n1"}, cpu=float("nan"), memory=0.5))
    measured = bench.poll()
    assert "cpu" not in measured.load.nodes["n1"].used
    assert measured.load.nodes["n1"].used["memory"] == pytest.approx(0.5)
    assert measured.problems == [
        f"{bench.url}: ignored 1 NaN, negative or impossibly large values (node cpu)"
    ]


def test_scraping_gives_the_same_figures_and_outlasts_failures():
    now = NOW

    def poll(at):
        nonlocal now
        now = at
        return collector.poll(SHOP, names_of(SHOP))

    port = free_port()
    collector = Collector(None, exporter_port=port, clock=lambda: now)
    with (
        Exporter(node_series({}, **BUSY), clock=lambda: now, port=port) as exporter,
        Server(lambda _: (200, b"<html>"), host="127.0.0.2", port=port),
        Exporter(node_series({}, memory=0.3, old=True), host="127.0.0.3", port=port),
    ):
        assert poll(NOW + 15).load.nodes["n1"].used.keys() == {"memory"}
        measured = poll(NOW + 30)
        assert_busy(measured.load.nodes["n1"])
        assert measured.load.nodes["n3"].used["memory"] == pytest.approx(0.3)
        assert "1 of 3 failed; n2: no node-exporter series" in measured.problems[0]
        exporter.restart()
        assert_busy(poll(NOW + 45).load.nodes["n1"])
        assert_busy(poll(NOW + 60).load.nodes["n1"])
    measured = poll(NOW + 200)
    assert_busy(measured.load.nodes["n1"])
    assert "3 of 3 failed; n1: cannot be reached" in measured.statuses[0].error
    assert measured.statuses[0].answered_at == NOW + 60
    assert not poll(NOW + 250).load.nodes


def test_a_real_node_exporter_directly_and_through_prometheus(group):
    program, port = shutil.which("prometheus-node-exporter"), free_port()
    assert program, "install the Debian package prometheus-node-exporter"
    wanted = ("cpu", "meminfo", "netdev", "netclass", "diskstats", "pressure", "uname")
    flags = ["--collector.disable-defaults", *(f"--collector.{name}" for name in wanted)]
    exporter = group.start("exporter", [program, f"--web.listen-address=127.0.0.1:{port}", *flags])
    exporter.wait_until(lambda: "Listening on" in exporter.log())
    prometheus = start_prometheus(group, f"127.0.0.1:{port}")
    snapshot = b.snapshot([SHOP.nodes["n1"]])
    names = names_of(snapshot)

    direct = Collector(None, exporter_port=port).once(snapshot, names).load.nodes["n1"]
    collector = Collector(Client(prometheus.url))

    def figures(load):
        return load.used.keys(), load.pressure.keys()

    def complete():
        # The second scrape may land between two queries of one poll.
        load = collector.poll(snapshot, names).load.nodes.get("n1")
        return load and figures(load) == figures(direct) and load

    queried = wait_for(complete, "the same figures from Prometheus", interval=0.5)
    sizes = dict(re.findall(r"(\w+): +(\d+)", Path("/proc/meminfo").read_text()))
    memory = 1 - int(sizes["MemAvailable"]) / int(sizes["MemTotal"])
    for load in (direct, queried):
        assert load.used["memory"] == pytest.approx(memory, abs=0.2)
        assert 0 <= load.used["cpu"] <= 1
    assert (direct.source, queried.source) == ("node-exporter", "prometheus")
