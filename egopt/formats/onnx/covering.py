"""Which of the calls that `fusing.py` has proved are made."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from egopt.extraction.extractors import extract_within
from egopt.formats.onnx.lifting import FOREIGN, Foreign
from egopt.formats.onnx.model import op_name
from egopt.saturate.egraph import AnalyzedEGraph
from egopt.saturate.pricing import Priced, Rebuilt
from egopt.tensor.facts import Tensor

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_MOVES = (*VIEWS, "Transpose")


def is_call(op: str, attrs: Sequence[object]) -> bool:
    return op == FOREIGN and isinstance(attrs[0], Foreign) and attrs[0].definition is not None


def _repeats(egraph: AnalyzedEGraph[Tensor], enodes: Sequence[int], calls: set[int]) -> set[int]:
    """The calls that only do an earlier one again: on a view, or with a later constant taken in
    although the earlier value is still read.
    """
    nodes, find = egraph.nodes, egraph.find
    members: dict[int, list[int]] = defaultdict(list)
    for node in enodes:
        members[find(node)].append(node)
    age = {eclass: min(own) for eclass, own in members.items()}

    def varying(node: int) -> set[int]:
        facts = ((find(arg), egraph.fact(arg)) for arg in nodes[node][2])
        return {arg for arg, fact in facts if not fact.is_fixed and fact.items is None}

    def earlier(eclass: int, ops: Collection[str] | None) -> set[int]:
        """The older values from which it follows alone, through these ops or through any."""
        found, pending = set[int](), [eclass]
        while pending:
            for node in members[later := pending.pop()]:
                if node not in calls and (ops is None or nodes[node][0] in ops):
                    reads = varying(node)
                    new = {x for x in reads - found if len(reads) == 1 and age[x] < age[later]}
                    found |= new
                    pending += new
        return found

    def work(call: int) -> tuple[str, set[int]]:
        sources = (min({x, *earlier(x, _MOVES)}, key=age.__getitem__) for x in varying(call))
        return op_name(Foreign.of(nodes[call][1]).proto), set(sources)

    works = {call: work(call) for call in calls}
    given = {node for node in egraph.inputs if node >= 0}
    readers = Counter(x for node in given if nodes[node][0] != "Shape" for x in varying(node))
    readers.update(map(find, egraph.roots))

    def is_repeat(call: int) -> bool:
        before = earlier(find(call), None)
        shared = max((age[x] for x in before if readers[x] > 1), default=-1)
        needed = {x for x in before if age[x] <= shared} | earlier(find(call), _MOVES)
        return any(works.get(node) == works[call] for x in needed for node in members[x])

    return set(filter(is_repeat, calls))


def with_most_calls(egraph: AnalyzedEGraph[Tensor]) -> Rebuilt[Tensor]:
    """Apart from the calls and the views that they need, the input stays as it is."""
    priced = Priced(egraph)
    nodes, find = egraph.nodes, egraph.find
    calls = {node for node in priced.enodes if is_call(*nodes[node][:2])}
    repeats = _repeats(egraph, priced.enodes, calls)
    calls -= repeats
    wholes = set(map(find, calls))
    calls |= {n for n in priced.enodes if nodes[n][0] == "Get" and find(nodes[n][2][0]) in wholes}
    called = set(map(find, calls))

    def cost(node: int) -> float:
        (op, _, args), fact = nodes[node], egraph.fact(node)
        if node in calls or node in repeats:
            return 5 if node in calls else 5000
        if not args or fact.items is not None:
            old, new = 0.4, 0.5
        else:
            old, new = (2.5, 3) if op in _MOVES else (20, 500)
        return (new if priced.maker(node) else old) + 2000 * (find(node) in called)

    priced.costs = list(map(cost, priced.enodes))
    best = extract_within(priced.egraph(), "dag", [], start=priced.start)
    return priced.rebuild([int(node) for node in best.selected])
