"""The server's page and the report, in Chromium."""

import json
import re

import pytest

from kindred.sandbox.processes import wait_for
from tests.browser import Browser
from tests.report.test_page import HOSTILE
from tests.simulator.servers import TOKEN, create, ended, serving
from tests.simulator.support import write
from tests.waiting import becomes

NAME = " ".join(HOSTILE[:2])
SEVERAL = "strategies: [default, binpack, spread, greedy, dependency]\n"
# Two clusters of one price.
TWO = """
topologies:
  - {name: wide, zones: 2, nodes: [{count: 2, cpu: 4, memory: 16Gi}]}
  - {name: tall, zones: 2, nodes: [{count: 1, cpu: 8, memory: 32Gi}]}
"""
# The page's clock stops while the machine stalls, and its first notice of staleness is kept.
NOTE_STALENESS = """{
    let now = Date.now();
    setInterval(() => (now += 100), 100);
    Date.now = () => now;
    new MutationObserver(() => (window.notice ||= byId("stale").textContent))
        .observe(byId("stale"), {childList: true});
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, environment):
    with serving(tmp_path_factory.mktemp("pages") / "db", environment, token=TOKEN) as client:
        yield client


@pytest.fixture(scope="module")
def tab():
    with Browser() as tab:
        yield tab


def visit(tab, server, path, **size):
    tab.open(f"{server.url}/#{path.rpartition('/')[2]}", **size)
    tab.shows("#login:not([hidden])", "token")
    tab.click("#login input")
    tab.type(TOKEN)
    tab.click("#login button")
    tab.shows("#experiments:not([hidden]) #list", "iterations")


def press(tab, text, times=1):
    """Several times is on the same spot, whatever is there by then."""
    tab.shows("#status [aria-disabled=false]", text)
    (box,) = tab.each(f"[data-action={text.lower()}]", "one.getBoundingClientRect().toJSON()")
    at = {"x": box["x"] + 9, "y": box["y"] + 9, "button": "left"}
    for count in range(1, times + 1):
        for kind in ("mousePressed", "mouseReleased"):
            tab.call("Input.dispatchMouseEvent", type=kind, clickCount=count, **at)


def choose(tab, name):
    tab.run(f"""{{
        const select = document.querySelector("select");
        select.focus();
        select.value = {json.dumps(name)};
        select.dispatchEvent(new Event("change", {{bubbles: true}}));
    }}""")


def fits(tab):
    return not tab.run("document.documentElement.scrollWidth > innerWidth")


def test_live_results_keep_the_readers_place_and_a_click_acts_once(server, tab):
    path = create(server, f"{SEVERAL}iterations: 10000\nname: {json.dumps(NAME)}")
    visit(tab, server, path, width=390)
    assert tab.each("#list b")[0] == NAME
    press(tab, "Run")
    tab.shows(".histogram", "binpack")
    place = "[scrollY, table.scrollLeft, document.activeElement === table, table.isConnected]"
    tab.run("""
        var table = [...document.querySelectorAll(".scroll")].at(-1);
        table.focus(); table.scrollLeft = 30; scrollTo(0, 700);
    """)
    before, note = tab.run(place), tab.text("#results section .aside")
    wait_for(lambda: tab.text("#results section .aside") != note, "newer results")
    assert tab.run(place)[1:] == before[1:] == [30, True, True]
    assert tab.run("scrollY") > 500
    assert fits(tab)

    tab.run("scrollTo(0, 0)")
    press(tab, "Interrupt", times=2)
    done = ended(server, path)["done"]
    tab.shows("#status", f"interrupted, {done} of 10000")
    tab.shows("#results section .aside", f"Means of {done:,} iterations")
    press(tab, "Clone", times=2)
    tab.shows("#status", "new, 0 of 10000")
    assert [one["state"] for one in server.get("/experiments").json()] == ["new", "interrupted"]
    becomes(lambda: len(set(tab.each("#list a"))), 2)
    assert tab.run("[document.title, document.images.length]") == ["Kindred experiments", 0]
    assert [one for one in tab.complaints() if "status of 401" not in str(one)] == []


def test_a_chosen_topology_stays_live_and_a_frozen_server_does_not_look_it(server, tab, gate):
    third = "  - {name: third, zones: 2, nodes: [{cpu: 9, memory: 9Gi}]}\n"
    path = create(server, f"{TWO}{third}strategies: [default, gated]\niterations: 1")
    gate.close()
    server.post(f"{path}/run")
    visit(tab, server, path)
    tab.shows("select", "tall")
    choose(tab, "tall")
    assert tab.each("option") == ["wide", "tall"]
    tab.run(NOTE_STALENESS)
    server.process.pause()
    try:
        tab.shows("#stale:not([hidden])", "Stale")
        assert int(re.search(r"from (\d+) s ago", tab.run("notice"))[1]) <= 10
    finally:
        server.process.resume()
    tab.shows("#status", "No iteration has finished for")
    gate.open()
    tab.shows("select", "third")
    tab.shows("#status", "completed")
    # The results are fetched apart from the status.
    becomes(lambda: "Not complete" in tab.text("#results"), False)
    becomes(lambda: tab.run("[document.activeElement.value, byId('stale').hidden]"), ["tall", True])
    assert "tall: 2 nodes" in tab.text("h2")


def test_interrupt_works_with_six_more_tabs_open(server, tab, gate):
    """A browser gives all the tabs of a server six connections."""
    gate.close()
    path = create(server, "strategies: [gated]")
    server.post(f"{path}/run")
    visit(tab, server, path)
    tab.run("var others = []; performance.setResourceTimingBufferSize(1e6)")
    try:
        for _ in range(6):
            another = "void others.push(open(location.href, '_blank', 'popup'))"
            tab.call("Runtime.evaluate", expression=another, userGesture=True)
        state = "one.document.querySelector('#status span')?.textContent"

        def all_show(word):
            return tab.run(f"others.map((one) => !one.document.hidden && {state})") == [word] * 6

        wait_for(lambda: all_show("running"), "every tab to follow the run")
        press(tab, "Interrupt")
        # The run ends only with its iteration, so the gate opens once the request is answered.
        sent = "performance.getEntries().some((one) => one.name.endsWith('/interrupt'))"
        wait_for(lambda: tab.run(sent), "the answer")
        gate.open()
        wait_for(lambda: all_show("interrupted"), "every tab to show its end")
    finally:
        tab.run("others.forEach((one) => one.close())")
    assert server.get(path).json()["state"] == "interrupted"


def test_links_lead_to_their_own_experiment_or_say_that_there_is_none(server, tab, tmp_path):
    server.post(f"{(old := create(server, 'name: the old one'))}/run")
    ended(server, old)
    newer = [create(server) for _ in range(101)]
    visit(tab, server, old)
    tab.shows("#status h2", "the old one")
    tab.shows(".answer h2", "wins")
    assert tab.each(".answer", "one.getBoundingClientRect().top < 400") == [True]
    for _ in range(2):
        first = tab.each("#list a")[0]
        tab.click("#pages button", "Older")
        wait_for(lambda first=first: tab.each("#list a")[0] != first, "the next page")
    assert "the old one" in tab.text("#list")
    tab.click("#search")
    tab.type("OLD")
    wait_for(lambda: tab.each("#list b") == ["the old one"], "the search")

    tab.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    for text, name, route in (
        ("CSV", "results.csv", "results.csv"),
        ("Report", "report.html", "report"),
        ("Definition", "definition.json", "definition"),
    ):
        tab.click("#status a", text)
        file = tmp_path / f"{old.rpartition('/')[2]}-{name}"
        wait_for(file.exists, name)
        becomes(file.read_bytes, server.get(f"{old}/{route}").content)

    server.delete(old)
    tab.shows("#status", "It may have been deleted")
    assert tab.text("#results") == ""
    tab.run("location.hash = '../healthz'")
    tab.shows("#status", "No experiment has the id ../healthz")
    for path in newer:
        server.delete(path)


def test_a_refusal_stays(server, tab, gate):
    gate.close()
    paths = [create(server, "strategies: [gated]") for _ in range(5)]
    for path in paths[:4]:
        server.post(f"{path}/run")
    visit(tab, server, paths[4])
    press(tab, "Run")
    tab.shows("#refusal:not([hidden])", "Run: the server runs at most 4 experiments at once.")
    asked = len(tab.requests())
    wait_for(lambda: len(tab.requests()) > asked + 4, "more polls")
    assert "at most 4" in tab.text("#refusal:not([hidden])")


def test_the_report_on_a_phone_and_on_paper(tab, command, tmp_path):
    file = write(tmp_path, f"{TWO}{SEVERAL}name: {json.dumps(NAME)}\niterations: 20")
    printed = command("run", file, "--save", tmp_path).stdout
    tab.open((tmp_path / "report.html").as_uri(), width=390)
    tab.shows("h2", "wide: 4 nodes")
    choose(tab, "tall")
    tab.shows("h2", "tall: 2 nodes")
    assert all(line in printed for line in tab.each(".answer > *"))
    assert tab.each(".better")
    assert "* (green) is better, ! (orange) is worse" in tab.text(".aside")
    assert tab.run("[document.title, document.images.length]") == [NAME, 0]
    assert "Traffic on its node" in tab.each(".histogram figcaption")
    assert "CPU requested" in tab.each(".lines figcaption")
    assert set(tab.each(".dots", "one.querySelectorAll('circle').length")) == {2 * 5}
    assert not tab.run("document.querySelector('#results').innerHTML.includes('NaN')")
    assert fits(tab)
    assert (tab.complaints(), len(tab.requests())) == ([], 1)

    paper = {"width": 700, "height": 990, "deviceScaleFactor": 1, "mobile": False}
    tab.call("Emulation.setDeviceMetricsOverride", **paper)
    tab.call("Emulation.setEmulatedMedia", media="print")
    assert not any(tab.each(".scroll", "one.scrollWidth > one.clientWidth"))
