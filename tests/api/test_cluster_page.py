"""The cluster page in a real Chromium, showing clusters that no API server would admit."""

import asyncio
import random
import socket
import threading
import time
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from fastapi import FastAPI, HTTPException
from msgspec.structs import replace

from kindred.api.page import Shared, Status, _Page, page_routes
from kindred.model.graph import Notice, Service
from kindred.model.node import Taint
from kindred.model.traffic import AgentProblem, Flow, MeasuredTraffic
from kindred.rebalance.moves import Move, Step
from kindred.report.overview import PageData
from kindred.sandbox.processes import wait_for
from kindred.sources.agents.figures import namespace_flows, total_of
from tests.browser import Browser
from tests.builders import edge, node, pods, snapshot, workload
from tests.report.test_overview import data, steps
from tests.report.test_page import HOSTILE


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        yield browser


class Site:
    """Serves whatever its fields are, below a prefix as a proxy would."""

    def __init__(self):
        self.shown, self.state, self.thawed = None, Status(), threading.Event()
        self.thawed.set()

    def data(self):
        self.thawed.wait(60)
        return self.shown

    def status(self):
        if isinstance(self.state, Exception):
            raise self.state
        return self.state


@pytest.fixture
def site(monkeypatch):
    for rest in ("_DATA_REST", "_ADVICE_REST", "_SLOW_REST", "_SHORTEST_REST"):
        monkeypatch.setattr(f"kindred.api.page.{rest}", 0)
    site, app = Site(), FastAPI()
    app.include_router(page_routes(site), prefix="/proxy")
    for route in ("pods", "decisions"):
        app.add_api_route(
            f"/proxy/debug/{route}", lambda: {"pods": [], "decisions": [], "total": 0}
        )
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        site.url = f"http://127.0.0.1:{listener.getsockname()[1]}/proxy/"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield site
        site.thawed.set()
        server.should_exit = True
        thread.join()


def decisions(pods, reason=lambda _: "next to a partner"):
    fields = {"bound": True, "planned": True, "time": "2026-01-01T00:00:00+00:00"}
    found = [{"pod": p.key, "node": p.node, "reason": reason(p), **fields} for p in pods]
    return {"decisions": found, "total": len(found)}


def large(services, *, nodes=60, replicas=4, noise=0.0):
    rng, wobble = random.Random(1), random.Random(noise)
    all_nodes = [node(f"ip-{n}.ec2.internal", zone=f"zone-{n % 3}") for n in range(nodes)]
    workloads = [workload(f"w{n}", replicas) for n in range(services)]
    running = [
        p for w in workloads for p in pods(w, *(n.name for n in rng.sample(all_nodes, replicas)))
    ]
    edges = [
        edge(f"w{rng.randrange(n)}", f"w{n}", rng.paretovariate(1) * (1 + noise * wobble.random()))
        for n in range(1, services)
    ]
    cluster = snapshot(all_nodes, workloads, running, edges)
    return data(cluster, decisions=decisions(running[:100]))


def test_hostile_text_stays_text_and_nothing_else_is_loaded(browser, site):
    workloads = [workload(name) for name in HOSTILE]
    running = [pod for name in HOSTILE for pod in pods(workload(name), name)]
    ring = [edge(a, b) for a, b in zip(HOSTILE, HOSTILE[1:] + HOSTILE[:1], strict=True)]
    cluster = snapshot([node(name, zone=name) for name in HOSTILE], workloads, running, ring)
    notices = tuple(Notice(f"shop/{name}", "BadSetting", name) for name in HOSTILE)
    site.shown = data(
        replace(cluster, graph=replace(cluster.graph, notices=notices)),
        steps=steps(*(Move(f"shop/{name}", name, HOSTILE[0], name) for name in HOSTILE)),
        rebalancer=HOSTILE[1],
        decisions=decisions(running, lambda pod: pod.node),
    )
    site.state = Status("live", HOSTILE)
    browser.open(site.url)
    browser.shows("#status", "Live")
    for where in (
        ".chip",
        ".node-name",
        "h4",
        "#alerts p",
        "#mistakes td",
        "#moves td",
        "#decisions td",
    ):
        assert set(browser.each(where)) >= set(HOSTILE), where
    browser.click(".chip", "<img")
    assert browser.each(".tip div")[0] == f"shop/{HOSTILE[1]}"
    assert HOSTILE[1] in browser.each(".calls bdi")
    assert browser.each("script, img, [src]", "one.tagName") == ["SCRIPT"]
    assert (browser.run("document.title"), browser.complaints()) == ("Kindred", [])
    assert all(url.startswith(("data:", site.url)) for url in browser.requests())

    # Even a slip in the page's own code could not turn text into markup.
    slip = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }"
    assert browser.run(slip) == "TypeError"
    policy = httpx.get(site.url, trust_env=False).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert "unsafe" not in policy


def test_measured_dollars_stand_beside_the_models(browser, site):
    flows = (
        Flow("shop/w0", HOSTILE[1], 9e6, 8e6, 6e6, 0, 157.68, 3e6, 78.84),
        Flow("pay/w1", "outside:10.0.0.5", 2e6, 2e6, 0, 2e6),
    )
    missing = AgentProblem("missing", ("n",), "No agent reports from n.", "Read its log.")
    namespaces = tuple(namespace_flows(flows))
    site.shown = large(3, nodes=6)
    browser.open(site.url)
    browser.shows("#status", "Live")
    assert "measured" not in browser.text("#figures")
    traffic = MeasuredTraffic(300, total_of(flows), flows, namespaces, 6, 5, (missing,))
    site.shown = replace(site.shown, measured=traffic)
    browser.shows("#measured", "In the last 5 min, on 5 of 6 nodes")
    assert "$157.68measured$78.84 modelled" in browser.each("#figures .figure")[2]
    assert browser.each("#measured td")[-10:] == [
        *(f"shop/w0 \u2192 {HOSTILE[1]}", "9.0 MB/s", "6.0 MB/s", "$157.68", "$78.84"),
        *("pay/w1 \u2192 outside:10.0.0.5", "2.0 MB/s", "unknown", "unpriced", "unpriced"),
    ]
    assert missing.message in browser.text("#measured")
    assert browser.complaints() == []


def test_it_marks_imbalanced_endpoints_and_gives_the_fix_and_the_advice(browser, site):
    web, api, db = workload("web", 3), workload("api", 9), workload("db")
    names = [f"{zone}{n}" for n in range(3) for zone in "abc"]
    running = [*pods(web, *names[:3], ready=True), *pods(api, *names, ready=True)]
    cluster = snapshot(
        [node(name, zone=name[0]) for name in names],
        [web, api, db],
        [*running, *pods(db, "a1", ready=True)],
        [edge("web", "api", routing="local", service=api.key), edge("api", "db")],
        services={api.key: Service(api.key, (api.key,), "local", distribution="PreferSameNode")},
    )
    site.shown = data(cluster)
    browser.open(site.url)
    browser.shows("#imbalances", "3.00 times its share")
    assert "PreferClose" in browser.each("#imbalances pre")[0]
    homes = "one.closest('.node').firstChild.textContent"
    assert browser.each(".chip.overloaded", homes) == names[:3]
    assert sorted(browser.each(".chip.starved", homes)) == sorted(names[3:])
    figures = browser.figures()
    assert figures["Busiest endpoint"] == "3.00x"
    assert figures["Worst loss with one node"] == figures["Worst loss with one zone"] == "33.3%"
    browser.shows("#advice", "shop/db: 3 replicas instead of 1")
    assert browser.complaints() == []


def test_500_services_hold_still_and_keep_the_readers_choices(browser, site):
    first = large(500)
    pod = next(iter(first.snapshot.pods.values()))
    moves = steps(Move(pod.workload, pod.node, "ip-0.ec2.internal"))
    site.shown = replace(first, steps=moves)
    browser.open(site.url)
    browser.shows("#status", "Live")
    assert browser.run("document.querySelectorAll('.pods i').length") == 2 * 2000
    assert browser.each(".node-name")[0] == "ip-0"
    assert 30 <= len(browser.each(".name:not(.spare)")) <= 45
    assert browser.run("document.documentElement.scrollWidth <= innerWidth")

    browser.click(".switch button", "Planned")
    browser.click("input")
    browser.type("w1")

    def standing():
        place = "[one.getAttribute('cx'), one.getAttribute('cy'), getComputedStyle(one).fill]"
        return {
            "dots": browser.each("circle", place),
            "scene": browser.text("[aria-pressed=true]"),
            "picked": browser.each(".name.picked"),
            "calls": sorted(browser.each(".calls td:first-child"))[:1],
            "typing": browser.run("[document.activeElement.selectionStart, scrollY]"),
        }

    before, widths = standing(), browser.each(".line", "one.getAttribute('stroke-width')")
    assert (before["scene"], before["picked"]) == ("Planned", ["w1"])
    site.shown = replace(large(500, noise=0.1), steps=moves, rebalancer="again")
    browser.shows("#moves", "again")
    assert browser.each(".line", "one.getAttribute('stroke-width')") != widths
    assert standing() == before

    # One that the picture has no room for can still be looked up.
    hidden = min({f"w{n}" for n in range(100, 500)} - set(browser.each(".name")))
    browser.run("document.activeElement.select()")
    browser.type(hidden)
    assert hidden in browser.each(".calls bdi")
    assert browser.complaints() == []


def test_a_huge_cluster_shows_counts_and_fits_a_phone(browser, site):
    site.shown = large(40, nodes=400, replicas=400)
    browser.open(site.url, width=390)
    browser.shows(".tally", "40 pods")
    assert (len(browser.each(".tally")), browser.each(".pods")) == (400, [])
    assert browser.run("document.documentElement.scrollWidth") <= 390


def test_any_service_gives_its_nodes_and_all_its_calls_and_any_node_its_pods(browser, site):
    cluster = large(547).snapshot
    calls = [edge(f"w{n}", "w546") for n in range(33)]
    twin = replace(workload("w546-old"), key="other/w546-old")
    cluster = replace(
        cluster,
        workloads={**cluster.workloads, twin.key: twin},
        graph=replace(cluster.graph, edges=(*cluster.graph.edges, *calls)),
        services={"shop/front": Service("shop/front", ("shop/w546",))},
    )
    site.shown = data(cluster)
    browser.open(site.url)
    browser.shows("#status", "Live")
    homes = {pod.node for pod in cluster.pods.values() if pod.workload == "shop/w546"}
    browser.click("input")
    for name in ("w546", "shop/w546", "W546.shop.svc.cluster.local", "front"):
        browser.run("document.activeElement.select()")
        browser.type(name)
        assert (len(browser.each(".calls tbody tr")), set(browser.each(".links .link"))) == (
            34,
            homes,
        )
    browser.click(".links .link", home := min(homes))
    tenants = {pod.workload for pod in cluster.pods.values() if pod.node == home}
    assert set(browser.each(".links .link")) == tenants
    assert browser.each(".node.chosen", "one.dataset.key") == [home]
    browser.click(".found .link", "Close")
    browser.click(".node-name", "ip-7", times=2)
    assert browser.each(".found h3") == ["ip-7.ec2.internal"]
    assert browser.complaints() == []


def test_before_adoption_it_opens_with_the_bill(browser, site):
    cluster = large(3, nodes=6).snapshot
    site.shown = data(cluster, scheduler="not-yet")
    browser.open(site.url, width=390)
    browser.shows("#outlook .first-screen", "$")
    assert browser.run("document.documentElement.scrollWidth") <= 390
    site.shown = data(cluster)
    wait_for(lambda: not (browser.text("#outlook") or browser.poll()), "the bill to go")
    assert browser.complaints() == []


def troubled():
    """Names that differ only far from either end, on nodes in every state."""
    names = [f"payments-platform-reconciliation-{word}-worker-production" for word in ("eu", "us")]
    names.append("payments-platform-reconciliation-eu-worker-staging")
    taints = {"cordoned": "node.kubernetes.io/unschedulable", "tainted": "gpu"}
    nodes = [node(name, taints=(Taint(key),)) for name, key in taints.items()]
    nodes += [node("unready", ready=False), node("idle"), node("busy")]
    workloads = [workload(name, 2) for name in names]
    running = [pod for one in workloads for pod in pods(one, "busy")]
    cluster = snapshot(nodes, workloads, running, [edge(names[0], one) for one in names[1:]])
    step = Step(((Move(workloads[0].key, "busy", "idle", "to spread replicas"),),), 1, -0.25, 0.125)
    return data(cluster, steps=[step], decisions=decisions(running))


def test_closed_nodes_are_not_free_names_differ_and_moves_have_a_gain(browser, site):
    site.shown = troubled()
    browser.open(site.url)
    browser.shows("#moves", "-25.0 points on the node, +12.5 in the zone")
    states = browser.each(
        "[data-key=Now] .node:has(em)", "[one.className, one.children[1].textContent]"
    )
    assert states == [
        ["node closed", "cordoned"],
        ["node free", "free"],
        ["node closed", "tainted gpu"],
        ["node closed", "not ready"],
    ]
    labels = browser.each(".vertex text:not(.count)")
    assert (len(set(labels)), max(map(len, labels)) <= 28) == (3, True)
    assert browser.text("h2 .total").split()[0] == "3"


@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (718, "print"), (800, "screen")])
def test_it_reads_on_a_phone_and_on_paper(browser, site, width, media):
    site.shown = troubled()
    browser.open(site.url, width=width)
    browser.shows("#status", "Live")
    browser.click(".chip")
    browser.call("Emulation.setEmulatedMedia", media=media)
    assert browser.broken_words("th, td") == []
    wide = "td, .node, .figure" + ", .graph" * (media == "print")
    assert max(browser.each(wide, "one.getBoundingClientRect().right")) <= width
    assert browser.run("document.documentElement.scrollWidth") <= width


def test_a_selection_outlasts_redraws_and_hides_neither_a_fault_nor_the_recovery(browser, site):
    site.shown = first = large(5)
    browser.open(site.url)
    wait_for(lambda: 304 in browser.statuses() or browser.poll(), "an unchanged answer")
    browser.run("getSelection().selectAllChildren(document.querySelector('#decisions td'))")
    browser.run("document.querySelector('#decisions').scrollTop = 50")
    running = [*pods(workload("new"), "ip-0.ec2.internal"), *first.snapshot.pods.values()]
    site.shown = replace(first, decisions=decisions(running))
    browser.shows("#decisions", "shop/new-0")
    site.state = HTTPException(503, "the API server could not review the token")
    browser.shows("#status", "Stale: as of")
    assert "503: the API server could not review" in browser.text("#alerts")
    site.state, site.shown = Status(), None
    browser.shows("#alerts", "answered 500")

    # After a restart, the last picture stays until there is a whole new one.
    site.state, site.shown = Status("starting", ["Kindred is starting."]), PageData(starting=True)
    browser.shows("#status", "Starting")
    assert (len(browser.each(".vertex")), "4 edges" in browser.text("#scope")) == (5, True)
    assert browser.run("String(getSelection())") == "shop/w0-0"
    assert browser.run("document.querySelector('#decisions').scrollTop") >= 50
    site.state, site.shown = Status(), PageData()
    browser.shows("#status", "Live")
    assert browser.each(".vertex, #alerts p") == []


def test_it_is_not_live_while_its_data_hangs_or_kindred_is_silent(browser, site, monkeypatch):
    site.shown = large(5)
    browser.open(site.url)
    browser.shows("#status", "Live")
    site.thawed.clear()
    # The page's clock is put forward by the longest that it may take to notice.
    browser.run("fetch = () => new Promise(() => {})")
    browser.run("{ const now = Date.now; Date.now = () => now() + 9000 }")
    browser.shows("#status", "Stale: as of")
    assert "does not answer" in browser.text("#alerts")
    browser.open(site.url)
    browser.shows("#scope", "5 workloads")
    # The data is from before it hung, however often Kindred answers with it.
    later = SimpleNamespace(monotonic=lambda: time.monotonic() + 9, thread_time=time.thread_time)
    monkeypatch.setattr("kindred.api.page.time", later)
    browser.shows("#status", "As of")


def test_any_number_of_readers_cost_a_twentieth_of_the_time_and_none_of_the_loop():
    now, looks, may_end = [0.0], [], threading.Event()

    def look():
        looks.append(now[0])
        # Only the event loop sets this, so it must be free meanwhile.
        assert may_end.wait(30)
        now[0] += 0.5

    async def readers():
        shared = Shared(look, 19, clock=lambda: now[0])
        impatient, *others = (
            asyncio.ensure_future(asyncio.wait([shared.renew()])) for _ in range(100)
        )
        await asyncio.sleep(0)
        impatient.cancel()
        may_end.set()
        await asyncio.gather(*others)
        while now[0] < 29:
            now[0] += 0.25
            await shared.renew()

    asyncio.run(readers())
    assert looks == [0, 10, 20]


def test_the_bill_is_made_again_at_once_when_agents_report_or_pods_are_adopted(monkeypatch):
    for rest, value in (("_DATA_REST", 0), ("_SHORTEST_REST", 0), ("_ADVICE_REST", 1e12)):
        monkeypatch.setattr(f"kindred.api.page.{rest}", value)
    monkeypatch.setattr("kindred.api.page._SLOW_REST", 0)
    site, advised, web = Site(), [], workload("web", 1)
    monkeypatch.setattr("kindred.api.page.advise", lambda *asked: advised.append(asked[-2:]))
    cluster, measured = snapshot([node("a")], [web], pods(web, "a")), MeasuredTraffic(30)
    stages = [("not-yet", None), ("not-yet", measured), ("kindred", measured)]

    async def reader():
        page = _Page(site)
        for scheduler, measured in stages:
            site.shown = data(cluster, scheduler=scheduler, measured=measured)
            for _ in range(3):
                await page.body.renew()
                await page.latest()
                await page._advised.renew(page._stage)

    asyncio.run(reader())
    assert advised == stages


def test_a_stall_of_a_minute_does_not_freeze_the_page_for_twenty():
    now = [0.0]

    async def reader():
        shared = Shared(lambda: now.append(60.0), 19, clock=lambda: now[-1])
        await shared.renew()
        return shared.last.due

    assert asyncio.run(reader()) < 70
