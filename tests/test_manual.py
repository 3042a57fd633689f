"""The links of the README and the manual lead somewhere, and the names in them exist."""

import re

import pytest
import typer.main

from kindred.cli.main import app
from tests.manual import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_command_has_the_flags_that_it_is_shown_with():
    root, seen = typer.main.get_command(app), 0
    for page in PAGES:
        text = page.read_text().replace("\\\n", "")
        for line in re.findall(r"(?:^ *|`|bin/|\| )kindred ([a-z][^`#|&\n]*)", text, re.MULTILINE):
            command, words = root, line.split()
            while words and hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            known = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
            flags = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
            assert flags <= known, f"{page.name}: kindred {line}"
            seen += len(flags)
    assert seen > 30


def test_every_alert_is_explained():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "charts/kindred/alerts.yaml").read_text())
    page = (ROOT / "docs/troubleshooting.md").read_text()
    assert set(re.findall(r"`(Kindred[A-Z]\w+)`", page)) == set(alerts)
