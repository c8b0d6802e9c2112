"""From saturated terms to the flat e-graph that extractors read, and from a choice to a graph."""

from collections.abc import Iterable
from dataclasses import dataclass
from heapq import heappop, heappush
from math import inf
from typing import Generic

from egopt.egraph import EGraph
from egopt.ir.graph import Graph
from egopt.ir.vocabulary import F
from egopt.saturate._walks import chosen_nodes, flat_arrays, prices_of, usable_nodes
from egopt.saturate.egraph import AnalyzedEGraph
from egopt.sums import plain_sum


@dataclass
class Rebuilt(Generic[F]):
    """A chosen graph. The lists have one entry for each of its nodes."""

    graph: Graph
    facts: list[F]
    # The index of the input's node that this one is, and of the first with its value; else -1.
    origins: list[int]
    equals: list[int]


class Priced(Generic[F]):
    """The e-nodes that the output may hold and that a root can reach, with their costs."""

    def __init__(self, terms: AnalyzedEGraph[F], is_strict: bool = False) -> None:
        """If it `is_strict`, a barred node of the input stays only where there is no other way."""
        self.terms = terms
        self._classes = list(map(terms.find, range(len(terms.nodes))))
        self._origins: dict[int, int] = {}
        # The first input node of each e-class uses only earlier ones, so these form no cycle.
        self._first_inputs: dict[int, int] = {}
        inputs = list(map(terms.original, terms.inputs))
        for position, node in enumerate(inputs):
            if node >= 0:
                self._origins.setdefault(node, position)
                self._first_inputs.setdefault(self._classes[node], position)
        self._prices = prices_of(terms)
        costs = self._costs()
        self.input_cost = plain_sum(costs[node] for node in inputs if node >= 0)
        starts = {eclass: inputs[position] for eclass, position in self._first_inputs.items()}
        barred = {node for node in self._origins if is_strict and self._prices[node][0] == inf}
        if barred:
            ways = self._ways_to_build(costs.keys() - barred)
            starts |= ways
            costs = {
                n: c for n, c in costs.items() if n not in barred or self._classes[n] not in ways
            }
        members = usable_nodes(terms, costs, self._first_inputs)
        # The e-classes and the e-nodes of the flat e-graph, as `terms` numbers them.
        self.eclasses = list(members)
        self.enodes = [node for nodes in members.values() for node in nodes]
        self.costs = [costs[node] for node in self.enodes]
        self._numbers = {eclass: number for number, eclass in enumerate(self.eclasses)}
        positions = {node: position for position, node in enumerate(self.enodes)}
        self.start = [positions[starts[c]] if c in starts else -1 for c in self.eclasses]

    def egraph(self, *, described: bool = False) -> EGraph:
        """Only a dump needs to be `described`, with ops and types."""
        terms, numbers, classes = self.terms, self._numbers, self._classes
        node_class, child_start, children = flat_arrays(terms, self.eclasses, self.enodes)
        ops = class_data = None
        if described:
            ops = [terms.semantics.label(*terms.nodes[node][:2]) for node in self.enodes]
            class_data = {
                number: {"type": terms.semantics.type_name(terms.facts[eclass])}
                for eclass, number in numbers.items()
            }
        return EGraph.from_arrays(
            node_class=node_class,
            node_cost=self.costs,
            child_start=child_start,
            children=children,
            roots=[numbers[classes[root]] for root in terms.roots],
            ops=ops,
            class_data=class_data,
        )

    def bounds(self) -> list[tuple[list[float], float]]:
        """For each of the semantics' allowances: the load of each e-node, and the most in all."""
        terms, found = self.terms, []
        for at, (spare, counts_repeats) in enumerate(terms.semantics.allowances(), 1):
            given = terms.inputs if counts_repeats else dict.fromkeys(terms.inputs)
            load = plain_sum(self._prices[terms.original(node)][at] for node in given if node >= 0)
            found.append(([self._prices[node][at] for node in self.enodes], load + spare))
        return found

    def maker(self, node: int) -> str | None:
        """The rule that made an e-node of `terms`, or None if the input has it."""
        return None if node in self._origins else self.terms.makers[node]

    def rebuild(self, selected: list[int]) -> Rebuilt[F]:
        """The graph of a choice, with values in the order that the input computed them."""
        terms, classes, first_inputs = self.terms, self._classes, self._first_inputs
        chosen = {
            eclass: self.enodes[position]
            for eclass, position in zip(self.eclasses, selected)
            if position >= 0
        }
        values, nodes = chosen_nodes(terms, chosen, first_inputs)
        rebuilt = Rebuilt(
            Graph(nodes, [values[classes[root]] for root in terms.roots]),
            [terms.facts[eclass] for eclass in values],
            [self._origins.get(chosen[eclass], -1) for eclass in values],
            [first_inputs.get(eclass, -1) for eclass in values],
        )
        for own, earlier in zip((rebuilt.origins, rebuilt.equals), terms.ancestry or ()):
            own[:] = [earlier[at] if at >= 0 else -1 for at in own]
        return rebuilt

    def _ways_to_build(self, allowed: Iterable[int]) -> dict[int, int]:
        """An e-node for each e-class that these can build, with no cycle. Older ones come first."""
        ways: dict[int, int] = {}
        waiting: dict[int, list[int]] = {}
        ready, classes = sorted(allowed), self._classes
        while ready:
            node = heappop(ready)
            args = (classes[arg] for arg in self.terms.nodes[node][2])
            if (missing := next((arg for arg in args if arg not in ways), None)) is not None:
                waiting.setdefault(missing, []).append(node)
            elif ways.setdefault(classes[node], node) == node:
                for reader in waiting.pop(classes[node], ()):
                    heappush(ready, reader)
        return ways

    def _costs(self) -> dict[int, float]:
        costs = {node: price[0] for node, price in self._prices.items() if price[0] < inf}
        for node in self.terms.hidden:
            costs.pop(node, None)
        barred = sorted(self._origins.keys() - costs.keys())
        if barred:
            # The input must stay a choice, but any way round such a node is better.
            costs.update(dict.fromkeys(barred, 1 + plain_sum(map(abs, costs.values()))))
        return costs
