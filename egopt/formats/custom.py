"""A language of the user's own. Its programs are graphs, with no file format behind them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any, cast

from egopt.egraph.egraph import MAX_COST
from egopt.errors import EgoptError
from egopt.files import StrPath, write_bytes
from egopt.formats import Format
from egopt.ir import vocabulary as ir
from egopt.ir.graph import Attrs, Graph, Operation, exactly
from egopt.ir.listing import Entry, Naming
from egopt.ir.parsing import parse_graph
from egopt.pipeline import Pipeline
from egopt.saturate.actions import BUILTINS
from egopt.saturate.shorthand import OPERATORS

FORMAT = Format("a language of your own", __name__, types=("egopt.Graph",))

# Takes an op, its attributes and the facts of its operands.
OfNode = Callable[[str, Attrs, Sequence[Any]], Any]

_SIGNATURE = re.compile(r'\(\s*([^\s()";]+)(\s+\.\.\.|(?:\s+_)*)((?:\s+[A-Za-z][\w-]*)*)\s*\)')
_RESERVED = {*BUILTINS, *OPERATORS, "_", "each", "let", "precedes", "union", "within"}


class Language:
    """The ops of a `Graph`, what they cost, and what is known of their values.

    Args:
        ops: each as rules write it, with `_` for an operand, `...` for any number of operands,
            and a name for each attribute: "(Add _ _)", "(Num value)", "(Concat ... axis)".
        cost: a number for each op, 1 where it is missing, or a function of a node's op, its
            attributes and the facts of its operands.
        analyze: a function of the same, which gives a fact about the node's value, or None.
        merge: from two facts about one value to one that says both, or to None if they clash.
        fold: from a fact to the leaf with that value, such as ("Num", 6), or to None.
        functions: what rules may call, by name. A term reaches them as its fact.
    """

    def __init__(
        self,
        ops: Iterable[str],
        *,
        cost: Mapping[str, float] | OfNode | None = None,
        analyze: OfNode | None = None,
        merge: Callable[[Any, Any], Any] | None = None,
        fold: Callable[[Any], Sequence[Any] | None] | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        parsed = [_parse_op(text) for text in ([ops] if isinstance(ops, str) else ops)]
        functions = functions or {}
        reserved = _RESERVED - {op.name for op in parsed if op.arity and op.name in OPERATORS}
        for name, count in Counter([*(op.name for op in parsed), *functions]).items():
            if name in reserved or name.startswith("vec-"):
                raise EgoptError(f'"{name}" already has a meaning in rules; choose another name')
            if count > 1:
                raise EgoptError(f'the language defines "{name}" twice')
        prices = cost if isinstance(cost, Mapping) else {}
        self._cost = None if isinstance(cost, Mapping) else cost
        hooks = {"cost": self._cost, "analyze": analyze, "merge": merge, "fold": fold}
        for name, hook in (*hooks.items(), *functions.items()):
            if not callable(hook) and (hook is not None or name not in hooks):
                raise EgoptError(f"{name} must be a function, not {hook!r}")
        for name in ("fold", "merge"):
            if hooks[name] is not None and analyze is None:
                raise EgoptError(
                    f"{name} works on the facts that analyze gives, so it needs analyze"
                )
        self._vocabulary = ir.Vocabulary(
            "known",
            {op.name: op for op in parsed},
            {name: ir.Function(call) for name, call in functions.items()},
            builtins={ir.FOLDING: "a node whose value is known = the leaf with that value"},
        )
        self._prices = _checked_prices(prices, self._vocabulary)
        self._analyze, self._merge, self._fold = analyze, merge, fold

    def _parse(self, text: str) -> Graph:
        known = self._vocabulary
        return parse_graph(text, known.ops, lambda node: _require_fit(node, known, "a term"))


def _parse_op(text: object) -> ir.Op:
    found = _SIGNATURE.fullmatch(text.strip()) if isinstance(text, str) else None
    if found is None:
        raise EgoptError(
            f'{text!r} is no op; write operands first, as in "(Add _ _)", "(Shift _ amount)" '
            'or "(Concat ... axis)"'
        )
    arity = ir.VARIADIC if "..." in found[2] else found[2].count("_")
    return ir.Op(found[1], arity, tuple(found[3].split()), families=(ir.EVERY_OP,))


def _checked_prices(prices: Mapping[str, Any], vocabulary: ir.Vocabulary) -> dict[str, float]:
    for op in prices:
        if op not in vocabulary.ops:
            raise EgoptError(f'a cost is given for "{op}", {_no_such_op(vocabulary)}')
    return {op: _price(op, price) for op, price in prices.items()}


def _no_such_op(vocabulary: ir.Vocabulary) -> str:
    return f"but the ops are {', '.join(vocabulary.ops)}"


def _price(op: str, given: Any) -> float:
    if isinstance(given, Real) and (given == inf or abs(cast(float, given)) <= MAX_COST):
        return float(given)
    raise EgoptError(f"the cost of {op} is {given!r}, but must be a number or infinity")


def _require_fit(node: Operation, vocabulary: ir.Vocabulary, where: str) -> None:
    op = vocabulary.ops.get(node.op) if isinstance(node.op, str) else None
    if op is None:
        raise EgoptError(f'{where} is a "{node.op}", {_no_such_op(vocabulary)}')
    if op.arity not in (ir.VARIADIC, len(node.args)) or len(op.attrs) != len(node.attrs):
        operands = ["..."] if op.arity == ir.VARIADIC else ["_"] * op.arity
        raise EgoptError(
            f"{where} has {len(node.args)} operands and {len(node.attrs)} attributes, "
            f"which does not fit ({' '.join([op.name, *operands, *op.attrs])})"
        )
    try:
        hash(node.attrs)
    except TypeError:
        raise EgoptError(f"{where} has an attribute that is not hashable: {node.attrs}") from None


def _contradict(known: Any, other: Any) -> bool:
    """NaN differs from itself, so facts that print alike agree too."""
    return other is not None and bool(known != other) and repr(known) != repr(other)


class _Semantics(ir.Semantics[Any]):
    """Without `merge` a fact is either unknown or final, so two about one value must be equal."""

    def __init__(self, language: Language, pipeline: Pipeline) -> None:
        self._language = language
        self._overrides = _checked_prices(pipeline.options.costs, language._vocabulary)
        self._fold = None if ir.FOLDING in pipeline.options.skip else language._fold
        self.steers = self._fold is not None

    def analyze(self, op: str, attrs: Attrs, operands: Sequence[Any]) -> Any:
        analyze = self._language._analyze
        return None if analyze is None else analyze(op, attrs, operands)

    def join(self, old: Any, new: Any) -> Any:
        if old is None:
            return new
        if not _contradict(old, new):
            return old
        merged = self._language._merge(old, new) if self._language._merge else None
        if merged is None:
            raise ir.Conflict(f"it makes a value with the fact {old!r} equal to one with {new!r}")
        return merged if _contradict(old, merged) else old

    def literal(self, fact: Any) -> Operation | None:
        leaf = None if fact is None or self._fold is None else self._fold(fact)
        if leaf is None:
            return None
        if not isinstance(leaf, tuple | list) or not leaf:
            raise EgoptError(f'fold gave {leaf!r}, where a leaf such as ("Num", 6) or None must be')
        node = Operation(leaf[0], tuple(map(exactly, leaf[1:])))
        _require_fit(node, self._language._vocabulary, "the leaf that fold gave")
        found, merge = self.analyze(node.op, node.attrs, []), self._language._merge
        if _contradict(fact, found) and (merge is None or merge(fact, found) is None):
            raise EgoptError(f"fold gave {leaf!r} for {fact!r}, but analyze finds {found!r} in it")
        return node

    def is_constant(self, fact: Any) -> bool:
        return self.literal(fact) is not None

    is_settled = is_constant

    def cost(self, op: str, attrs: Attrs, operands: Sequence[Any], fact: Any) -> float:
        language = self._language
        if op in self._overrides:
            return self._overrides[op]
        if language._cost is None:
            return language._prices.get(op, 1.0)
        return _price(op, language._cost(op, attrs, operands))

    def type_name(self, fact: Any) -> str:
        return "Value" if fact is None else str(fact)


@dataclass
class GraphProgram:
    graph: Graph
    language: Language

    def optimized(self, pipeline: Pipeline) -> "GraphProgram":
        semantics = _Semantics(self.language, pipeline)
        (outcome,) = pipeline.optimize(self.language._vocabulary, [(self.graph, semantics)])
        pipeline.keep("main", outcome)
        pipeline.add_cost(outcome.input_cost, outcome.cost)
        facts = outcome.best.facts
        kept = Counter(
            op
            for (op, attrs, args), fact in zip(outcome.best.graph.nodes, facts)
            if semantics.cost(op, attrs, [facts[arg] for arg in args], fact) == inf
        )
        for op, count in kept.items():
            pipeline.report.warn(f"{op} has an infinite cost, but no rule removed {count} of them")
        output = GraphProgram(outcome.best.graph, self.language)
        given = {key: at for at, key in enumerate(self._keys())}
        outcome.naming = Naming(self.graph, given, dict(enumerate(output._keys())))
        return output

    def op_counts(self) -> Counter[str]:
        return Counter(node.op for node in self.graph.nodes)

    def listing(self, pipeline: Pipeline) -> list[Entry]:
        entries = [
            Entry(op, "main", keys=[key], operands=list(args), detail=list(map(str, attrs)))
            for key, (op, attrs, args) in zip(self._keys(), self.graph.nodes)
        ]
        for root in self.graph.roots:
            entries[root].is_output = True
        return entries

    def _keys(self) -> list[tuple[int, int]]:
        """Nodes have no names, so the input and the output share no key."""
        return [(id(self), at) for at in range(len(self.graph.nodes))]

    def check(self, optimized: "GraphProgram", pipeline: Pipeline) -> str:
        raise EgoptError("check runs a program, and egopt cannot run a language of your own")

    def save(self, path: StrPath) -> None:
        write_bytes(path, f"{self.graph}\n".encode())

    def as_object(self) -> Graph:
        return self.graph


def from_object(graph: object, language: object = None) -> GraphProgram:
    if not isinstance(graph, Graph) or not isinstance(language, Language):
        raise EgoptError("an egopt.Graph and language=egopt.Language(...) must be given together")
    nodes = [Operation(*node) for node in graph.nodes]
    for index, node in enumerate(nodes):
        _require_fit(node, language._vocabulary, f"node {index}")
        if not all(isinstance(arg, int) and 0 <= arg < index for arg in node.args):
            raise EgoptError(f"node {index} has the operands {node.args}, which must precede it")
    roots = graph.roots
    if not isinstance(roots, list | tuple) or not roots:
        raise EgoptError("the graph has no roots; set graph.roots to a list of the values you need")
    for root in roots:
        if not isinstance(root, int) or not 0 <= root < len(nodes):
            raise EgoptError(f"the root {root!r} is not a value of this graph")
    return GraphProgram(Graph(nodes, list(roots)), language)
