"""The dashboard, the alert rules and the page, on a Kindred that is placing the shop."""

import json
import math
import re
import shutil
from types import SimpleNamespace

import httpx
import msgspec
import pytest
import yaml

from kindred.agent.delivery import post
from kindred.sandbox import demo, objects
from kindred.sandbox.observe import await_placement
from kindred.sandbox.processes import free_port, wait_for
from kindred.sandbox.programs import program
from testing import agents
from testing.redis_server import RedisServer
from tests.browser import Browser
from tests.chart.support import CHART
from tests.e2e.stack import Stack, needs, patient
from tests.waiting import becomes

TOKEN = "0123456789abcdef"
DASHBOARD = json.loads((CHART / "dashboards" / "kindred.json").read_text())
VARIABLES = {"$job": "kindred", "$node": ".+", "$__rate_interval": "5m"}


def start_exporter(plane):
    path, address = shutil.which("prometheus-node-exporter"), f"127.0.0.1:{free_port()}"
    assert path, "install the Debian package prometheus-node-exporter"
    flags = [f"--collector.{name}" for name in ("disable-defaults", "cpu", "meminfo", "netdev")]
    plane.start("exporter", [path, f"--web.listen-address={address}", *flags])
    return address


def start_prometheus(plane, address, targets):
    """It looks at its targets only after 5 s, so it is started first."""
    jobs = [{"job_name": job, "static_configs": [{"targets": [at]}]} for job, at in targets.items()]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(CHART / "alerts.yaml")],
        "scrape_configs": jobs,
    }
    (path := plane.directory / "monitoring.yaml").write_text(yaml.safe_dump(config))
    flags = [f"--config.file={path}", f"--storage.tsdb.path={plane.directory / 'monitoring'}"]
    return plane.start(
        "prometheus", [program("prometheus"), *flags, f"--web.listen-address={address}"]
    )


def planned(stack):
    plan = stack.get("/debug/plan").json()
    return plan["current"] and sum(sum(nodes.values()) for nodes in plan["placement"].values())


@pytest.fixture(scope="module")
def world(control_plane):
    address, status = (f"127.0.0.1:{free_port()}" for _ in range(2))
    try:
        with (
            RedisServer() as redis,
            httpx.Client(base_url=f"http://{address}/api/v1/", trust_env=False) as http,
        ):
            targets = {"kindred": status, "node-exporter": start_exporter(control_plane)}
            start_prometheus(control_plane, address, targets)
            flags = [f"--status-listen={status}", f"--debug-token={TOKEN}"]
            flags += [f"--prometheus-url=http://{address}", "--poll-interval=1"]
            flags += [f"--redis-url={redis.url}", "--rebalance=dry-run", "--rebalance-interval=0.5"]
            flags += ["--manage-routing=on", "--routing-quiet-time=1"]
            agents.install(control_plane.api)
            stack = Stack(control_plane, *flags, f"--agent-listen=127.0.0.1:{free_port()}")

            def ask(path, **params):
                reply = http.get(path, params=params, timeout=30).json()
                assert reply["status"] == "success", reply
                return reply["data"]

            world = SimpleNamespace(stack=stack, redis=redis, status=status, ask=ask)
            items = demo.manifests("kindred")
            stack.add_nodes(*(item for item in items if item["kind"] == "Node"))
            # A slow apply would have its first pods placed before their partners are known.
            stack.pause_scheduler()
            stack.api.create_all([item for item in items if item["kind"] != "Node"])
            wait_for(lambda: len(stack.api.list("Pod")) == 36, "the shop's pods")
            wait_for(lambda: planned(stack) == 36, "a plan for the whole shop")
            stack.scheduler.resume()
            await_placement(stack.api, 36)
            # A series that is born above zero shows no rate until it grows again.
            wait_for(lambda: values(world, "kindred_requests_total"), "a scrape of the burst")
            stack.deploy("shop/late", **needs("cart"))
            # Last, since this machine's real load may make every node count as hot.
            metered = objects.node("metered", zone="zone-a")
            metered["status"]["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
            stack.add_nodes(metered)
            (receiver,) = agents.receivers(stack.api).values()
            body = msgspec.msgpack.encode(agents.report(seconds=300, interval=60))
            post(receiver, agents.token_for(stack.api, "a1"), body)
            yield world
    finally:
        control_plane.reset()


def values(world, expression):
    """Those that a panel could draw."""
    for name, value in VARIABLES.items():
        expression = expression.replace(name, value)
    found = [
        (one["metric"], float(one["value"][1]))
        for one in world.ask("query", query=expression)["result"]
    ]
    return [(labels, value) for labels, value in found if math.isfinite(value)]


def rules(world):
    return [rule for group in world.ask("rules")["groups"] for rule in group["rules"]]


def raised(world):
    return {rule["name"] for rule in rules(world) if rule["state"] != "inactive"}


def test_every_query_of_the_dashboard_has_data(world):
    wait_for(lambda: values(world, "kindred_nodes == 10"), "a scrape of the last node")
    first = {}
    for panel in DASHBOARD["panels"]:
        assert panel["type"] == "row" or panel["targets"]
        for target in panel.get("targets", ()):
            query = target["expr"]
            found = wait_for(lambda query=query: values(world, query), query, timeout=30)
            named = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            assert all(named == labels.keys() - {"job", "__name__"} for labels, _ in found), query
            first.setdefault(panel["title"], query)

    def shown(title):
        return sum(value for _, value in values(world, first[title]))

    # A scrape that takes over 500 ms fails, which leaves a gap until the next.
    for title, wanted in {"Replicas up": 1, "Leaders": 1, "What Kindred sees": 10}.items():
        wait_for(lambda t=title, n=wanted: shown(t) == n, f"{title} to be {wanted}")
    wait_for(
        lambda: 0.5 < shown("Traffic on its node") <= shown("Traffic in its zone") <= 1,
        "the shares of local traffic",
    )
    for title in ("Node memory", "Time to answer"):
        wait_for(lambda t=title: 0 < shown(t) < 1, f"{title} to be between 0 and 1")

    for variable in DASHBOARD["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        (choice,) = world.ask(f"label/{label}/values", **{"match[]": metric})
        assert re.fullmatch(VARIABLES[f"${variable['name']}"], choice)


def test_every_alert_rule_runs_on_series_that_exist(world):
    written = yaml.safe_load((CHART / "alerts.yaml").read_text())["groups"][0]["rules"]
    wait_for(lambda: [r["health"] for r in rules(world)] == ["ok"] * len(written), "every rule")
    for rule in written:
        selectors = re.findall(r"\b(?:kindred_\w+|up\b)(?:{[^}]*})?", rule["expr"])
        assert selectors
        for selector in selectors:
            wait_for(lambda s=selector: values(world, s), f"{selector} of {rule['alert']}")
    wait_for(lambda: not raised(world), "a working Kindred to raise no alert")


def test_a_bypass_raises_an_alert_until_the_scheduler_asks_again(world):
    stack = world.stack
    for path, bypassed in (("/wrong", True), ("", False)):
        stack.scheduler.kill()
        stack.scheduler = stack.cluster.start_scheduler(patient(stack.kindred.url + path))
        stack.deploy(f"shop/bypassed-{bypassed}".lower())
        wait_for(
            lambda b=bypassed: ("KindredBypassed" in raised(world)) == b, "the alert to follow"
        )


def test_the_page_follows_the_cluster_and_alerts_follow_faults(world):
    stack = world.stack
    with Browser() as browser:
        browser.open(f"http://me:{TOKEN}@{world.status}/")
        browser.shows("#decisions", "shop/late-")

        def agrees():
            on_node = stack.get("/debug/plan").json()["local_traffic"]["now"]["delivered_node"]
            return browser.each(".figure b")[0] == f"{on_node:.1%}" or browser.poll()

        # The page may be from before the last test's pods, or the last change of routing.
        wait_for(agrees, "the page to have the plan's share of local traffic", interval=0.2)
        assert browser.each("h4") == ["zone-a", "zone-b", "zone-c"]
        browser.shows(".node", "in use")
        browser.click(".vertex", "late")
        stack.api.delete("Node", "metered")

        space = objects.namespace("apart", labels={"kindred/rebalance": "enabled"})
        stack.api.create(space)
        stack.add_nodes(*(objects.node(name, labels={"pool": "apart"}) for name in "xyz"))
        pool = {"nodeSelector": {"pool": "apart"}}
        webs = stack.deploy("apart/web", replicas=2, spec=pool)
        (other,) = {"x", "y", "z"} - webs.keys()
        stack.deploy("apart/db", spec={"nodeName": other}, **needs("web=3000"))
        stack.api.create(objects.deployment("shop/huge", cpu="99", **needs("<i>crat")))
        browser.shows("#mistakes", "<i>crat")
        browser.shows("#mistakes", "Insufficient cpu")
        # Although a second namespace has changed every label.
        assert browser.each(".vertex.picked") == ["shop/late"]
        browser.click("#drawing h2")
        browser.shows("#moves", f"→ {other}")
        becomes(lambda: browser.each(".switch button"), ["Now", "Planned"])
        browser.shows(".figure:has(.better)", "planned")
        assert [one for one in browser.complaints() if "401" not in one] == []

        world.redis.kill()
        stack.cluster.api_server.kill()
        try:
            browser.shows("#alerts", "cannot watch the cluster")
            browser.shows("#alerts", "State is not shared")
            becomes(lambda: browser.text("#status"), "Stale")
            expected = {"KindredReplicasUnplaced", "KindredRedisDown", "KindredViewStale"}
            wait_for(lambda: raised(world) >= expected, "the alerts of an outage")
            stack.kindred.kill()
        finally:
            stack.cluster.start_api_server()
        browser.shows("#alerts", "Kindred does not answer")
        wait_for(lambda: raised(world) >= {"KindredDown", "KindredReplicaDown"}, "its absence")
