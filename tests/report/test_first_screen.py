"""The report's first screen and its tables, as Chromium lays them out."""

import json
from datetime import date
from importlib.resources import files

import msgspec
import pytest

from kindred.model.graph import Service
from kindred.placement.policy import Policy
from kindred.planner.task import Effort
from kindred.report.page import render_report
from kindred.report.study import study
from kindred.report.wording import Origin
from tests.browser import Browser
from tests.builders import edge, node, snapshot, workload

# A4 less the margins, in CSS pixels.
PAPER = 703
BROKEN_WORDS = """{
  const broken = [], range = new Range();
  for (const cell of document.querySelectorAll("main th, main td, .first-screen :is(h2, h3, b)")) {
    const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      for (const word of texts.currentNode.data.matchAll(/[\\w$%.,]+/g)) {
        range.setStart(texts.currentNode, word.index);
        range.setEnd(texts.currentNode, word.index + word[0].length);
        const lines = new Set([...range.getClientRects()].map((box) => box.top));
        if (lines.size > 1) broken.push(word[0]);
      }
    }
  }
  broken;
}"""


@pytest.fixture(scope="module")
def result():
    sizes = {"storefront": 6, "recommendations": 5, "catalog": 3, "payments": 1}
    keys = {name: f"shop/{name}" for name in sizes}
    cluster = snapshot(
        [node(f"{zone}{n}", zone=zone) for zone in "abc" for n in range(3)],
        [workload(name, replicas) for name, replicas in sizes.items()],
        edges=[
            edge("storefront", name, routing="even", service=keys[name], bytes_per_second=1e7)
            for name in list(sizes)[1:]
        ],
        services={key: Service(key, (key,)) for key in keys.values()},
    )
    return study(
        cluster, Policy(manage_routing=True), strategy="kindred", effort=Effort(steps=9999)
    )


@pytest.fixture(scope="module")
def opened(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(render_report(result, Origin(date(2026, 1, 2), ["shop.yaml"])), "ascii")
    with Browser() as browser:

        def opened(width, media=""):
            browser.open(path.as_uri(), width=width)
            browser.shows("#drawing", "Where the pods go")
            browser.call("Emulation.setEmulatedMedia", media=media)
            return browser

        yield opened


def test_it_fits_a_laptops_screen(opened):
    browser = opened(1280)
    assert browser.each(".first-screen", "one.getBoundingClientRect().bottom")[0] <= 800
    for words in ("would save $", "Calls known", "Routing alone", "What to do", "PreferClose"):
        assert words in browser.text(".first-screen")
    assert browser.complaints() == []


@pytest.mark.parametrize(("width", "media"), [(390, ""), (1280, ""), (PAPER, "print")])
def test_no_word_is_broken_and_the_page_does_not_scroll_sideways(opened, width, media):
    browser = opened(width, media)
    assert "Where a nearer routing is not safe" in browser.text("h2")
    assert browser.run(BROKEN_WORDS) == []
    assert browser.run("document.documentElement.scrollWidth") <= width
    assert not any(browser.each(".first-screen section", "one.scrollWidth > one.clientWidth"))


def test_nothing_is_cut_off_on_paper(opened):
    browser = opened(PAPER, "print")
    assert max(browser.each("table, pre, svg", "one.getBoundingClientRect().right")) <= PAPER
    assert not any(browser.each("pre, .wide, .scroll", "one.scrollWidth > one.clientWidth"))


def test_the_drawing_shows_the_traffic_of_the_headline(opened, result):
    view = json.loads(opened(1280).text("#view"))
    local = zip(view["edges"], view["scenes"][-1]["local"], strict=True)
    in_zone = sum(one["share"] * zone for one, (_, zone) in local)
    assert in_zone == pytest.approx(result.document.summary.after.delivered_zone, abs=1e-3)
    assert in_zone > result.document.after.delivered_zone + 0.1


def test_the_cluster_pages_script_builds_the_same_first_screen(opened, result):
    browser = opened(1280)
    browser.run((files("kindred.report") / "assets/first-screen.js").read_text() + ";0")
    value = msgspec.json.encode(result.first_screen).decode()
    browser.run(f"document.body.append(Kindred.firstScreen({value}))")
    outline = "[...one.querySelectorAll('*')].map(e => [e.tagName, e.className, e.innerText])"
    written, built = browser.each(".first-screen", outline)
    assert written == built
