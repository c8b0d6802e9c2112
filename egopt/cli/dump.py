"""`egopt dump`: saturated e-graphs as egraph-serialize JSON."""

import sys
from pathlib import Path
from typing import Any

import click

from egopt import api
from egopt.cli.corpus_flags import say
from egopt.cli.optimize import require_distinct
from egopt.cli.program_flags import options_from, program_flags
from egopt.cli.showing import progress_bar, report_json
from egopt.files import require_writable
from egopt.folders import ROOTS, dump_corpus, with_roots


@click.command("dump")
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--out",
    metavar="OUT",
    type=click.Path(path_type=Path),
    required=True,
    help="A .json file for the main graph, or a folder or .zip for one file a function.",
)
@click.option("--largest", metavar="N", type=click.IntRange(1), help="Keep the N largest.")
@click.option(
    "--roots",
    type=click.Choice(ROOTS),
    default=ROOTS[0],
    show_default=True,
    help="The values that the program needs, or the e-classes that no other uses.",
)
@program_flags
def command(source: Path, out: Path, largest: int | None, roots: str, **flags: Any) -> None:
    """Saturate a program and write its e-graph, with ops, costs, types and roots.

    \b
    Examples:
      egopt dump model.onnx -o graph.json
      egopt dump functions/ -o corpus.zip --largest 100
    """
    options = options_from(flags)
    require_distinct(source, None, out)
    failures: list[str] = []
    with progress_bar(flags["quiet"]) as progress:
        if out.suffix.lower() == ".json" and not source.is_dir():
            require_writable(out)
            result = api.run(source, options, progress)
            egraph = result.egraph
            if largest is not None:
                egraph = max(result.egraphs.values(), key=lambda one: one.node_count)
            with_roots(egraph, roots).save(out)
            report, count = result.report, 1
        else:
            summary, count = dump_corpus(
                source, out, options, flags["jobs"], progress, roots=roots, largest=largest
            )
            report, failures = summary.report.as_dict(), summary.failures
    if flags["as_json"]:
        click.echo(report_json(report), nl=False)
    elif not flags["quiet"]:
        click.echo(f"Wrote {count:,} e-graph{'s' * (count != 1)} to {out}.")
    for failure in failures:
        say("error", failure)
    if failures:
        sys.exit(1)
