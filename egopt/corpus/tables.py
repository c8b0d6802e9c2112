"""Tables for a terminal, Markdown, CSV and HTML. Names from files stay text in each."""

import csv
import html
import io
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

Cell = str | int | float | None


class Column(NamedTuple):
    key: str  # in a record, and as the heading in CSV
    title: str
    style: str | None = None  # how to format a number; None for text


class Table(NamedTuple):
    columns: Sequence[Column]
    records: Sequence[Mapping[str, Cell]]

    def cells(self) -> list[list[str]]:
        return [[_show(record[c.key], c.style) for c in self.columns] for record in self.records]


FORMATS = ("table", "markdown", "csv")


def render(table: Table, form: str) -> str:
    return {"table": _terminal, "markdown": _markdown, "csv": _csv, "html": _html}[form](table)


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", printable(text))


def _show(value: Cell, style: str | None) -> str:
    if value is None:
        return "-"
    return printable(value) if isinstance(value, str) else format(value, style or "")


def _terminal(table: Table) -> str:
    """Never wrapped or cut to a width, so that no digit is lost in a pipe."""
    from rich.cells import cell_len

    lines = [[column.title for column in table.columns], *table.cells()]
    widths = [max(map(cell_len, cells)) for cells in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])

    def padded(cell: str, column: Column, width: int) -> str:
        padding = " " * (width - cell_len(cell))
        return cell + padding if column.style is None else padding + cell

    return "\n".join("  ".join(map(padded, line, table.columns, widths)).rstrip() for line in lines)


def _markdown(table: Table) -> str:
    lines = [
        [column.title for column in table.columns],
        ["---" if column.style is None else "---:" for column in table.columns],
        *(list(map(markdown_text, cells)) for cells in table.cells()),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _csv(table: Table) -> str:
    def inert(value: Cell) -> Cell:
        """A spreadsheet would run text that begins like a formula."""
        if not isinstance(value, str):
            return value
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(column.key for column in table.columns)
    writer.writerows([inert(record[c.key]) for c in table.columns] for record in table.records)
    return out.getvalue().rstrip("\n")


def _html(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = (' class="text"' if column.style is None else "" for column in table.columns)
        inner = (f"<{tag}{kind}>{html.escape(cell)}</{tag}>" for kind, cell in zip(kinds, cells))
        return f"<tr>{''.join(inner)}</tr>"

    head = row("th", [column.title for column in table.columns])
    body = "\n".join(row("td", cells) for cells in table.cells())
    return f"<table>\n<thead>{head}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
