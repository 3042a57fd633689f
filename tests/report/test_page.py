"""The HTML report in a real Chromium."""

import html
import json
import os
import random
import re
import shutil
import subprocess
from datetime import date

import pytest

from kindred.model.graph import Service
from kindred.placement.policy import Policy
from kindred.planner.task import Effort
from kindred.report.page import render_report
from kindred.report.study import study
from kindred.report.wording import Origin
from tests.builders import edge, node, snapshot, workload

HOSTILE = [
    "</script><script>document.title='ran'</script>",
    "<img src=x onerror=\"document.title='ran'\">",
    "<!--<script>",
    "__proto__",
    "\"'&amp;{{7*7}}\u2028é",
]
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
    "--disable-background-networking --disable-component-update --enable-logging=stderr "
    "--allow-file-access-from-files"
)
# Runs beside the report, uses it as a reader would, and writes down what it saw.
PROBE = """<iframe src="report.html" width="1200" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((one) => one.textContent);
  const colours = () => all(".edge").map((one) => one.style.color);
  const seen = {title: page.title, after: colours()};
  all(".switch button")[0]?.click();
  seen.before = colours();
  all(".maps .tagged")[0].click();
  Object.assign(seen, {
    picked: all(".map").map((map) => map.querySelectorAll(".picked").length),
    chips: texts(".chip"), nodes: texts(".node-name"), zones: texts("h4"), cells: texts("td"),
    vertices: all(".vertex").length, squares: all(".pods i").length,
    scripts: all("script").length, loading: all("[src], [href], link").length,
    styled: frames[0].getComputedStyle(all(".node")[0]).display,
    overflow: page.documentElement.scrollWidth > frames[0].innerWidth,
  });
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.fixture
def look_at(tmp_path):
    def look_at(cluster, **policy):
        result = study(cluster, Policy(**policy), strategy="greedy", effort=Effort())
        page = render_report(result, Origin(date(2026, 1, 2), HOSTILE))
        (tmp_path / "report.html").write_text(page, "ascii")
        (tmp_path / "probe.html").write_text(PROBE)
        chromium = shutil.which("chromium") or shutil.which("google-chrome")
        assert chromium, "install Chromium"
        flags = FLAGS.split()
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        flags += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
        done = subprocess.run([chromium, *flags], capture_output=True, text=True, timeout=120)
        assert [line for line in done.stderr.splitlines() if ":CONSOLE" in line] == []
        seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", done.stdout, re.S)[1]))
        assert (seen["title"], seen["scripts"], seen["loading"]) == ("Kindred plan", 2, 0)
        assert (seen["styled"], seen["overflow"]) == ("flex", False)
        return seen

    return look_at


def test_hostile_names_stay_text(look_at):
    ring = zip(HOSTILE, HOSTILE[1:] + HOSTILE[:1], strict=True)
    cluster = snapshot(
        [node(name, zone=name) for name in HOSTILE],
        [*(workload(name, 2) for name in HOSTILE), workload("<b>big", cpu=10**6)],
        edges=[edge(a, b, routing="even") for a, b in ring],
        services={f"shop/{n}": Service(f"shop/{n}", (f"shop/{n}",)) for n in HOSTILE},
    )
    seen = look_at(cluster)
    assert set(seen["chips"]) == set(seen["nodes"]) == set(seen["zones"]) == set(HOSTILE)
    assert "<b>big" in seen["cells"]
    assert (seen["vertices"], seen["picked"]) == (5, [2, 2])


def test_a_large_cluster_is_drawn_whole(look_at):
    rng = random.Random(1)
    pairs = {(rng.randrange(n), n) for n in range(1, 120)} | {(150, 151)}
    cluster = snapshot(
        [node(f"node-{n}") for n in range(30)],
        [workload(f"w{n}", 3) for n in range(200)],
        edges=[edge(f"w{a}", f"w{b}", rng.paretovariate(1)) for a, b in sorted(pairs)],
    )
    seen = look_at(cluster)
    assert (seen["vertices"], len(seen["after"]), seen["squares"]) == (122, 120, 2 * 600)
    assert seen["after"].count("var(--near)") > seen["before"].count("var(--near)")


def test_a_cluster_with_no_traffic_still_has_its_map(look_at):
    seen = look_at(snapshot([node("a")], [workload("web")]))
    assert (seen["vertices"], seen["chips"]) == (0, ["web", "web"])
