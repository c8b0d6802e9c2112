"""`egopt stats`: the size and shape of e-graphs."""

import os
import sys
from typing import Any

import click

from egopt.cli.corpus_flags import print_table, say, selection_flags, table_flags
from egopt.corpus import stats
from egopt.corpus.sources import Selection, find_entries
from egopt.errors import EgoptError


@click.command("stats")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@selection_flags
@table_flags
def command(sources: tuple[str, ...], by: str, form: str, as_json: bool, **selection: Any) -> None:
    """Count nodes, classes, roots, cycles and sharing.

    A SOURCE is one e-graph, a folder, a glob, or a .zip or tar archive. A class is cyclic if it
    can reach itself, and shared if two or more other classes have it as a child.

    \b
    Example:
      egopt stats corpus.zip
    """
    entries = find_entries(sources)
    single = len(entries) == 1 and entries[0].path == os.path.abspath(sources[0])
    errors: list[str] = []
    table = stats.table(
        Selection(**selection).apply(entries), "file" if single else by, errors.append
    )
    if single and errors:
        raise EgoptError(errors[0])
    print_table(table, form, as_json, errors=errors)
    for error in errors:
        say("error", error)
    sys.exit(1 if errors else 0)
