"""The HTML report and the cluster page: each one file that loads nothing from outside."""

import base64
import hashlib
from importlib.resources import files

import jinja2
import msgspec

from kindred.report import advice_text, measured, wording
from kindred.report.imbalances import imbalanced_in
from kindred.report.study import Study
from kindred.report.view import build_view

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kindred.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# An experiment's measures keep their order.
_TEMPLATES.policies["json.dumps_kwargs"] = {}
# They define `Kindred.draw(element, view)`, which may be called again with a newer view.
_DRAWING_SCRIPTS = (
    *("live.js", "layout.js", "elements.js", "colours.js"),
    *("graph.js", "nodes.js", "finder.js", "drawing.js"),
)


def render_report(study: Study, origin: wording.Origin) -> str:
    plan, short = study.document, wording.shortener(study.after.workloads)
    scenes = {wording.before_title(plan): study.before, "After": study.after}
    marks = {title: imbalanced_in(study.snapshot, one)[1] for title, one in scenes.items()}
    return render(
        "report.html",
        [*_DRAWING_SCRIPTS, "report.js"],
        ["drawing.css", "first-screen.css", "report.css"],
        plan=plan,
        screen=study.first_screen,
        crossing=study.crossing,
        origin=origin,
        words=wording,
        text=advice_text,
        sections=[*advice_text.sections(plan, short), *measured.sections(plan.measured, short)],
        short=short,
        view=msgspec.to_builtins(build_view(study.snapshot, scenes, marks), order="sorted"),
    )[0]


def render_cluster_page() -> tuple[str, str]:
    """The page, which holds no data, and its Content-Security-Policy."""
    directives = (
        "; connect-src 'self'; img-src data:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    scripts = [*_DRAWING_SCRIPTS, "first-screen.js", "cluster.js"]
    styles = ["drawing.css", "first-screen.css", "cluster.css"]
    return render("cluster.html", scripts, styles, directives)


def render(
    template: str, scripts: list[str], styles: list[str], directives: str = "", **values: object
) -> tuple[str, str]:
    """A page with these assets inline, and a Content-Security-Policy that lets only them run."""
    script, style = f'"use strict";\n{_assets(*scripts)}', _assets("page.css", *styles)
    policy = f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}{directives}"
    page = _TEMPLATES.get_template(template).render(
        values, script=script, style=style, content_policy=policy
    )
    # In ASCII it survives any shell's redirection, whatever encoding that applies.
    return page.encode("ascii", "xmlcharrefreplace").decode(), policy


def _assets(*names: str) -> str:
    folder = files("kindred.report") / "assets"
    return "\n".join((folder / name).read_text("ascii") for name in names)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
