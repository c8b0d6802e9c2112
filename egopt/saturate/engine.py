"""An egglog e-graph that runs the scripts of a search and hands back plain integers."""

from collections.abc import Iterator, Mapping
from typing import Any

from egopt.saturate.bindings import load_bindings

# The index of a rule, the numbers in its cells, and how many of those are terms.
Row = tuple[int, list[int], int]


class Engine:
    def __init__(self) -> None:
        self._bindings = load_bindings()
        self._egglog = self._bindings.EGraph()
        self._span = self._bindings.RustSpan("egopt", 0, 0)

    def ruleset(self, rule: int) -> tuple[str, str]:
        """The ruleset for the query of a rule, and what must be declared before it."""
        return "search", ""

    def step(self, script: str, tables: Mapping[str, int]) -> Iterator[Row]:
        """Run the file `script`, and search. `tables` gives each match table's count of terms."""
        self.include(script)
        self.search("search")
        return self.rows(tables)

    def include(self, script: str) -> None:
        self._egglog.run_program(self._bindings.Include(self._span, script))

    def search(self, ruleset: str) -> None:
        bindings, span = self._bindings, self._span
        run = bindings.Run(span, bindings.RunConfig(ruleset))
        self._egglog.run_program(bindings.RunSchedule(run))

    def rows(self, tables: Mapping[str, int]) -> Iterator[Row]:
        functions = self._egglog.freeze().functions
        integer, lookup = self._egglog.value_to_i64, self._egglog.lookup_function
        ids: dict[Any, int] = {}
        for name, terms in tables.items():
            for row in functions[name].rows:
                rule, *cells = row.inputs
                numbers = []
                for cell in cells[:terms]:
                    number = ids.get(cell)
                    if number is None:
                        number = ids[cell] = integer(lookup("Id", [cell]))
                    numbers.append(number)
                numbers += map(integer, cells[terms:])
                yield integer(rule), numbers, terms
