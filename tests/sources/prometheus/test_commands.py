"""`kindred plan` and `kindred graph` on manifests and a real Prometheus."""

import json
import sys
import time

import pytest
import yaml

from kindred.cli.main import main
from kindred.model.resources import GIB
from kindred.sandbox import objects
from kindred.sandbox.processes import ProcessGroup, free_port
from testing.exporters.series import Flow, istio, node_series, pod_series
from testing.exporters.servers import backfill, start_prometheus

FLOW = Flow("web", "cart", 50, 2e6, 8e6)


@pytest.fixture(scope="module")
def url():
    series = [*istio(FLOW), *pod_series("web-7d9f8c6b5d-x2x4q", cores=0.1, memory=GIB / 20)]
    series += pod_series("cart-7d9f8c6b5d-x2x4q", cores=1.0, memory=GIB / 20)
    for name, cpu in {"n1": 0.95, "n2": 0.1, "n3": 0.1}.items():
        series += node_series({"instance": name}, cpu=cpu)
    with ProcessGroup() as group:
        url, now = start_prometheus(group).url, int(time.time())
        # Into the future too, so that the rates are whole however late a test runs.
        backfill(url, series, start=now - 600, end=now + 590)
        yield url


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    manifests = tmp_path / "shop.yaml"
    nodes = [objects.node(f"n{i}", zone=f"z{i}") for i in (1, 2, 3)]
    pods = [objects.deployment("shop/web", cpu="3500m"), objects.deployment("shop/cart", cpu="1")]
    manifests.write_text(yaml.safe_dump_all([*nodes, *pods]))

    def run(command, *flags, status=0):
        steps = ["--steps", "20000"] * (command == "plan")
        monkeypatch.setattr(sys, "argv", ["kindred", command, str(manifests), *steps, *flags])
        with pytest.raises(SystemExit) as ended:
            main()
        assert (ended.value.code or 0) == status
        return capsys.readouterr()

    return run


def test_plan_prices_bytes_avoids_heat_and_suggests_requests(run, url):
    plan = json.loads(run("plan", "--prometheus-url", url, "-o", "json").out)
    assert {node for counts in plan["placement"].values() for node in counts} == {"n2", "n3"}
    # 10 MB/s for 730 hours, at a cent a gigabyte.
    assert plan["after"]["traffic_cost"] == pytest.approx(262.8)
    measured = plan["measured"]
    assert measured["nodes"]["n1"]["used"]["cpu"] == 0.95
    assert measured["workloads"]["shop/cart"]["measured_class"] == "cpu"
    assert [(r["workload"], r["requested"], r["suggested"]) for r in measured["requests"]] == [
        ("shop/web", 3500, 120)
    ]
    assert (measured["nodes_freed"], measured["traffic_sources"]) == (1, ["istio"])


@pytest.mark.parametrize("form", ["table", "html"])
def test_reports_show_the_figures_with_their_sources(run, url, form):
    shown = run("plan", "--prometheus-url", url, "--ceiling", "0.8", "-o", form).out
    for text in ("95%", "ceiling of 80%: 1 before", "cadvisor", "120m", "1 fewer", "by istio, "):
        assert text in shown


def test_graph_takes_its_settings_from_variables_too(run, url, monkeypatch):
    monkeypatch.setenv("KINDRED_PROMETHEUS_URL", url)
    (edge,) = json.loads(run("graph", "--weigh-by", "requests", "-o", "json").out)["edges"]
    assert (edge["weight"], edge["origin"]) == (pytest.approx(50), "measured")
    assert 0 <= edge["age_seconds"] < 60
    assert " s ago" in run("graph").out


def test_a_dead_prometheus_is_a_warning_that_shows_no_password(run):
    address = f"127.0.0.1:{free_port()}"
    shown = run("plan", "--prometheus-url", f"http://ann:secret@{address}", "-o", "json")
    assert len(json.loads(shown.out)["placement"]) == 2
    assert f"http://{address}: cannot be reached (connection refused)" in shown.err
    assert "secret" not in shown.out + shown.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prometheus-tenant", "a"], "--prometheus-tenant needs --prometheus-url"),
        (["--node-exporter-port", "0"], "--node-exporter-port: expected a port"),
        (["--prometheus-timeout", "nan"], "--prometheus-timeout: expected seconds"),
        (["--ceiling", "70"], "--ceiling: expected a share"),
    ],
)
def test_bad_flags_are_named(run, flags, message):
    assert message in run("plan", *flags, status=2).err
