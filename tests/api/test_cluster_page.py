"""The cluster page in a real Chromium, showing clusters that no API server would admit."""

import asyncio
import random
import socket
import threading
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from fastapi import FastAPI
from msgspec.structs import replace

from kindred.api.page import PageCache, page_routes
from kindred.model.graph import Notice, Service
from kindred.model.snapshot import Snapshot
from kindred.rebalance.moves import Move
from kindred.report.overview import PageData
from kindred.sandbox.processes import wait_for
from tests.browser import Browser
from tests.builders import edge, node, pods, snapshot, workload
from tests.report.test_page import HOSTILE


@pytest.fixture(scope="module")
def browser():
    with Browser() as browser:
        yield browser


@pytest.fixture
def site(monkeypatch):
    """Serves whatever its `data` is, below a prefix as a proxy would."""
    # Or a stall while a frame is made would keep that frame for 19 times as long.
    monkeypatch.setattr("kindred.api.page._REST", 0)
    site, app = SimpleNamespace(), FastAPI()
    app.include_router(page_routes(PageCache(lambda: site.data)), prefix="/proxy")
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        site.url = f"http://127.0.0.1:{listener.getsockname()[1]}/proxy/"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield site
        server.should_exit = True
        thread.join()


def decision(pod, reason="next to a partner"):
    about = {"pod": pod.key, "workload": pod.workload, "node": pod.node, "reason": reason}
    return {**about, "bound": True, "planned": True, "time": "2026-01-01T00:00:00+00:00"}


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
    return PageData(snapshot=cluster, decisions=[decision(pod) for pod in running[:100]])


def test_hostile_text_stays_text_and_nothing_else_is_loaded(browser, site):
    workloads = [workload(name) for name in HOSTILE]
    running = [pod for one in workloads for pod in pods(one, one.name)]
    ring = [edge(a, b) for a, b in zip(HOSTILE, HOSTILE[1:] + HOSTILE[:1], strict=True)]
    cluster = snapshot([node(name, zone=name) for name in HOSTILE], workloads, running, ring)
    notices = tuple(Notice(one.key, "BadSetting", one.name) for one in workloads)
    site.data = PageData(
        snapshot=replace(cluster, graph=replace(cluster.graph, notices=notices)),
        moves=[Move(one.key, one.name, HOSTILE[0], one.name) for one in workloads],
        rebalancer=HOSTILE[1],
        decisions=[decision(pod, pod.node) for pod in running],
        alerts=HOSTILE,
    )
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
    fetched = {url for url in browser.requests() if not url.startswith("data:")}
    assert fetched == {site.url, f"{site.url}debug/page"}

    # Even a slip in the page's own code could not turn text into markup.
    slip = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }"
    assert browser.run(slip) == "TypeError"
    policy = httpx.get(site.url, trust_env=False).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert "unsafe" not in policy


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
    site.data = PageData(snapshot=cluster)
    browser.open(site.url)
    browser.shows("#imbalances", "3.00 times its share")
    assert "PreferClose" in browser.each("#imbalances pre")[0]
    homes = "one.closest('.node').firstChild.textContent"
    assert browser.each(".chip.overloaded", homes) == names[:3]
    assert sorted(browser.each(".chip.starved", homes)) == sorted(names[3:])
    figures = dict(
        zip(browser.each(".figure > :first-child"), browser.each(".figure b"), strict=True)
    )
    assert figures["Busiest endpoint"] == "3.00x"
    assert figures["Worst loss with one node"] == figures["Worst loss with one zone"] == "33.3%"
    assert "shop/db: 3 replicas instead of 1" in browser.text("#advice")
    assert browser.complaints() == []


def test_500_services_hold_still_and_keep_the_readers_choices(browser, site):
    first = large(500)
    pod = next(iter(first.snapshot.pods.values()))
    moves = [Move(pod.workload, pod.node, "ip-0.ec2.internal")]
    site.data = replace(first, moves=moves)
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
            "decisions": browser.each("#decisions td:nth-child(2)"),
            "calls": sorted(browser.each(".calls td:first-child"))[:1],
            "typing": browser.run("[document.activeElement.selectionStart, scrollY]"),
        }

    before, widths = standing(), browser.each(".line", "one.getAttribute('stroke-width')")
    assert (before["scene"], before["picked"]) == ("Planned", ["w1"])
    assert before["decisions"] == [f"shop/w1-{n}" for n in range(4)]
    site.data = replace(large(500, noise=0.1), moves=moves, rebalancer="again")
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
    site.data = large(40, nodes=400, replicas=400)
    browser.open(site.url, width=390)
    browser.shows(".tally", "40 pods")
    assert (len(browser.each(".tally")), browser.each(".pods")) == (400, [])
    assert browser.run("document.documentElement.scrollWidth") <= 390


def test_it_pauses_for_a_selection_says_when_it_is_stale_and_recovers(browser, site):
    site.data = large(5)
    browser.open(site.url)
    wait_for(lambda: 304 in browser.statuses(), "an unchanged answer")
    browser.run("getSelection().selectAllChildren(document.querySelector('#decisions td'))")
    browser.shows("#status", "Paused")
    site.data = None
    browser.run("getSelection().empty()")
    browser.shows("#status", "Stale: as of")
    assert "answered 500" in browser.text("#alerts")
    assert len(browser.each(".vertex")) == 5
    site.data = PageData(snapshot=Snapshot())
    browser.shows("#status", "Live")
    assert browser.each(".vertex, #alerts p") == []


def test_any_number_of_readers_cost_a_twentieth_of_the_time_and_none_of_the_loop():
    now, looks, may_end = [0.0], [], threading.Event()

    def look():
        looks.append(now[0])
        # Only the event loop sets this, so it must be free meanwhile.
        assert may_end.wait(30)
        now[0] += 0.5
        return PageData(snapshot=Snapshot())

    async def readers():
        frames = PageCache(look, clock=lambda: now[0])
        impatient, *others = (asyncio.ensure_future(frames.latest()) for _ in range(100))
        await asyncio.sleep(0)
        impatient.cancel()
        may_end.set()
        assert all(frame.body for frame in await asyncio.gather(*others))
        while now[0] < 29:
            now[0] += 0.25
            await frames.latest()

    asyncio.run(readers())
    assert looks == [0, 10, 20]
