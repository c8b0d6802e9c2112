"""Putting the page together. Names from the input reach it only as JSON, and are shown as text."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

import orjson

from egopt.extraction import Extraction
from egopt.view.scene import FROM_INPUT, printable, scene

if TYPE_CHECKING:
    from egopt.pipeline import Pipeline

_SCRIPTS = ("model.js", "layout.js", "drawing.js", "panels.js", "main.js")


def page_of_run(title: str, pipeline: "Pipeline") -> bytes:
    """Every e-graph of a run, with the report and the rules."""
    report = pipeline.report.as_dict()
    equations = pipeline.equations()
    rules = {name: at for at, name in enumerate(report["matches"])}
    scenes = []
    for name, outcome in pipeline.outcomes.items():
        made_by = [outcome.priced.maker(node) for node in outcome.priced.enodes]
        makers = [rules.setdefault(rule, len(rules)) if rule else FROM_INPUT for rule in made_by]
        start = outcome.priced.start
        scenes.append(scene(name, outcome.egraph(), outcome.selected, makers=makers, start=start))
    listed = [
        {
            "name": printable(name),
            "equation": printable(equations.get(name, "")),
            "fired": report["matches"].get(name, 0),
        }
        for name in rules
    ]
    return _page(title, scenes, report, listed)


def page_of_egraph(title: str, best: Extraction, notes: Sequence[str]) -> bytes:
    """An e-graph from a file, which has no program before it and does not say what made a node."""
    facts = {"lower_bound": best.lower_bound, "optimal": best.optimal, "warnings": list(notes)}
    return _page(title, [scene(title, best.egraph, best.selected.tolist())], facts, [])


def _page(
    title: str, scenes: list[dict[str, Any]], report: dict[str, Any], rules: list[dict[str, Any]]
) -> bytes:
    def read(name: str) -> str:
        return files("egopt.view").joinpath(name).read_text("utf-8")

    # Times are left out, so that the same input gives the same page.
    report = {key: value for key, value in report.items() if key != "seconds"}
    data = {"title": printable(title), "scenes": scenes, "report": report, "rules": rules}
    script = '"use strict";\n' + "".join(map(read, _SCRIPTS))
    page = Template(read("page.html")).substitute(
        style=read("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=orjson.dumps(data).decode().replace("<", "\\u003c"),
    )
    return page.encode()
