"""A comparison as one HTML page that needs no network and runs no script."""

import base64
import html
import io
import warnings
from collections.abc import Sequence
from itertools import cycle
from typing import Any

from egopt.corpus.comparison import Comparison, cost_ratio
from egopt.corpus.tables import printable, render
from egopt.errors import import_extra

_MOST_VECTOR_POINTS = 3000  # beyond this the points become a bitmap, to keep the page small

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 64rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin-bottom: 0; } h2 { font-size: 1.2rem; margin: 2rem 0 .25rem; }
p { color: #4a5565; margin: .25rem 0 .75rem; } img { width: 100%; max-width: 54rem; }
.wide { overflow-x: auto; } li, summary { overflow-wrap: anywhere; } summary { cursor: pointer; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .6rem; text-align: right; white-space: nowrap; }
th { border-bottom: 2px solid #c5ccd6; } .text { text-align: left; }
tbody tr:hover { background: #f0f4fa; }
"""


def page(comparison: Comparison, by: str) -> bytes:
    baseline = _text(comparison.baseline)
    cost = "DAG cost" if comparison.metric == "dag" else "tree cost"
    remarks = "".join(
        f"<details><summary>{_text(text)}</summary><ul>"
        + "".join(f"<li>{_text(file)}</li>" for file in files)
        + "</ul></details>"
        for text, files in comparison.remarks()
    )
    machines = "; ".join(map(_text, comparison.machines())) or "not recorded"
    group = f"tbody tr:nth-child({len(comparison.sides)}n) {{ border-bottom: 1px solid #dde2ea; }}"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Extractors compared</title>
<style>{_STYLE}{group}</style>
</head>
<body>
<h1>Extractors compared</h1>
<p>{len(comparison.names):,} e-graphs. Baseline: <b>{baseline}</b>. Machine: {machines}.</p>
<h2>Cost against time</h2>
<p>One point for each file and extractor. Lower and further left is better.</p>
{_image(_scatter(comparison, cost), f"{cost} relative to the baseline, against time")}
<h2>Cactus plot</h2>
<p>The files on which an extractor reached the best {cost} of any, from its fastest to its
slowest. Further right and lower is better.</p>
{_image(_cactus(comparison), "Files at the best cost, against the time allowed for each")}
<h2>By {by}</h2>
<p>Cost and time are geometric means of the ratio to the baseline, so below 1 is better.
Gap is the mean distance from the cost down to the proved bound.</p>
<div class="wide">{render(comparison.table(by), "html")}</div>
<h2>Files left out</h2>
{remarks or "<p>None: every extractor has a result for every file.</p>"}
</body>
</html>
""".encode()


def _text(text: str) -> str:
    return html.escape(printable(text))


def _axes(x: str, y: str) -> Any:
    figure = import_extra("matplotlib.figure", "plots", "--html").Figure(
        (8, 4), layout="constrained"
    )
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _legend(axes: Any, marks: Sequence[Any], comparison: Comparison) -> Any:
    legend = axes.figure.legend(
        marks, ["x"] * len(marks), loc="outside upper center", ncols=3, frameon=False
    )
    # Set afterwards, since matplotlib reads `_` and `$` in a label as instructions.
    for text, name in zip(legend.get_texts(), map(printable, comparison.sides)):
        text.set(text=name if len(name) <= 36 else f"...{name[-33:]}", parse_math=False)
    return axes.figure


def _seconds(micros: float) -> float:
    return max(micros, 1) / 1e6


def _scatter(comparison: Comparison, cost: str) -> Any:
    axes = _axes("seconds", f"{cost} / the baseline's")
    names, marks = comparison.names, []
    many = len(names) * len(comparison.sides) > _MOST_VECTOR_POINTS
    ratios = [1.0]
    for extractor, marker in zip(comparison.sides, cycle("o^sDvP")):
        points = [
            (_seconds(own.micros), ratio)
            for own, other in comparison.pairs(extractor, names)
            if own.micros is not None
            and (ratio := cost_ratio(comparison.cost(own), comparison.cost(other))) is not None
        ]
        x, y = [x for x, _ in points], [y for _, y in points]
        ratios += y
        marks += axes.plot(x, y, marker, ms=3 if many else 5, mew=0, alpha=0.6, rasterized=many)
    axes.axhline(1, color="#4a5565", linewidth=0.8, zorder=0)
    axes.set_xscale("log" if len(ratios) > 1 else "linear")
    axes.set_yscale("log" if max(ratios) > 20 * min(ratios) else "linear")
    return _legend(axes, marks, comparison)


def _cactus(comparison: Comparison) -> Any:
    axes = _axes("files at the best cost", "seconds for each file")
    marks = []
    for times in comparison.times_at_best().values():
        seconds = list(map(_seconds, times))
        marker = "o" if len(seconds) < 50 else ""
        marks += axes.plot(range(1, len(seconds) + 1), seconds, marker=marker, ms=4)
        if seconds:
            axes.set_yscale("log")
    axes.set_xlim(0, len(comparison.names) * 1.02)
    axes.xaxis.get_major_locator().set_params(integer=True)
    return _legend(axes, marks, comparison)


def _image(figure: Any, description: str) -> str:
    out = io.BytesIO()
    matplotlib = import_extra("matplotlib", "plots", "--html")
    with matplotlib.rc_context({"svg.hashsalt": "egopt"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(out, format="svg", dpi=160, metadata={"Date": None})
    data = base64.b64encode(out.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/svg+xml;base64,{data}">'
