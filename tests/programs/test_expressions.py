"""`extract_egglog`. egglog proves each result equal, and its greedy extractor is the rival."""

from __future__ import annotations

import math
import random

import egglog
import pytest
from egglog import (
    BigInt,
    BigRat,
    Bool,
    EGraph,
    Expr,
    Map,
    MultiSet,
    PyObject,
    Set,
    String,
    StringLike,
    UnstableFn,
    Vec,
    eq,
    f64,
    function,
    i64,
    i64Like,
    method,
    set_cost,
    subsume,
    union,
)

import egopt


class Num(Expr):
    @method(cost=10)
    def __init__(self, value: i64Like) -> None: ...
    @classmethod
    def named(cls, name: StringLike) -> Num: ...
    def __add__(self, other: Num) -> Num: ...
    @method(cost=3)
    def __mul__(self, other: Num) -> Num: ...
    def __sub__(self, other: Num) -> Num: ...
    @method(cost=4)
    def double(self) -> Num: ...
    @property
    def negated(self) -> Num: ...
    @method(unextractable=True)
    def hidden(self) -> Num: ...


@function
def scalars(a: f64, b: Bool, c: String, d: BigInt, e: BigRat, f: PyObject, x: Num) -> Num: ...
@function
def of_vec(xs: Vec[Num]) -> Num: ...
@function
def of_vecs(xs: Vec[Vec[Num]]) -> Num: ...
@function
def of_set(xs: Set[Num]) -> Num: ...
@function
def of_multiset(xs: MultiSet[Num]) -> Num: ...
@function
def of_map(xs: Map[String, Num]) -> Num: ...
@function
def of_function(f: UnstableFn[Num, Num]) -> Num: ...


ONE = egglog.constant("ONE", Num)
DOUBLE, SUM = Num(7).double(), Num(7) + Num(7)  # as trees 15 and 23, with sharing 15 and 12

HOLDERS = {
    "itself": lambda x: x,
    "methods": lambda x: (x.negated - Num.named('a "b"')) * ONE,
    "primitives": lambda x: scalars(
        f64(-1.5),
        Bool(True),
        String("é\n"),
        BigInt.from_string("9" * 30),
        BigRat(BigInt.from_string("1"), BigInt.from_string("3")),
        PyObject((1, "two")),
        x,
    ),
    "vec": lambda x: of_vec(Vec(x, ONE, x)),
    "empty vec": lambda x: of_vec(Vec[Num]()) + x,
    "nested": lambda x: of_vecs(Vec(Vec(x), Vec(ONE, x))),
    "set": lambda x: of_set(Set(x)),
    "multiset": lambda x: of_multiset(MultiSet(x, x)),
    "map": lambda x: of_map(Map[String, Num].empty().insert(String("a"), x).insert("b", ONE)),
    "function": lambda x: of_function(UnstableFn(Num.__add__, x)),
    "a container as the root": lambda x: Vec(x, ONE),
}
if hasattr(egglog, "Pair"):

    @function
    def of_pair(pair: egglog.Pair[i64, Num], maybe: egglog.Maybe[Num]) -> Num: ...

    HOLDERS["pair"] = lambda x: of_pair(egglog.Pair(i64(1), x), egglog.Maybe.some(x))


def same(a, b):
    return egglog.expr_parts(a) == egglog.expr_parts(b)


@pytest.fixture
def egraph():
    return EGraph(union(DOUBLE).with_(SUM), union(DOUBLE).with_(ONE.hidden()))


def as_declared(*arguments):
    return egglog.default_cost_model(*arguments)


@pytest.mark.parametrize("model", [None, as_declared])
@pytest.mark.parametrize("name", HOLDERS)
def test_the_shared_form_is_chosen_wherever_it_stands(egraph, name, model):
    given = HOLDERS[name](DOUBLE)
    best = egopt.extract_egglog(egraph, given, cost_model=model)
    egraph.check(eq(best).to(given))
    assert same(best, HOLDERS[name](SUM))
    tree = egopt.extract_egglog(egraph, given, extractor="tree", cost_model=model)
    assert same(tree, given)


def test_a_primitive_and_a_variable_are_roots(egraph):
    assert same(egopt.extract_egglog(egraph, i64(40) + 2), i64(42))
    assert same(egopt.extract_egglog(egraph, egraph.let("x", DOUBLE)), SUM)


def test_set_cost_and_subsume_count(egraph):
    with egraph:
        egraph.register(set_cost(SUM, 9))
        for model in (None, egglog.default_cost_model):
            assert same(egopt.extract_egglog(egraph, SUM, cost_model=model), DOUBLE)
    egraph.register(subsume(SUM))
    assert same(egopt.extract_egglog(egraph, DOUBLE), DOUBLE)


@pytest.mark.parametrize("penalty", [2.5, math.inf])
def test_a_cost_model_decides(egraph, penalty):
    def own(_, expr):
        return penalty if egglog.get_callable_fn(expr) == Num.__add__ else 1

    def model(egraph, expr, children):
        return own(egraph, expr) + sum(children)

    if hasattr(egglog, "DagCostModel"):
        shared = egglog.DagCostModel(own, 0)
    else:
        shared = egglog.greedy_dag_cost_model(model)
    for cost_model in (model, shared):
        assert same(egopt.extract_egglog(egraph, SUM, cost_model=cost_model), DOUBLE)


def test_mistakes_are_named(egraph):
    for expr, options, message in [
        (Num(1).hidden(), {}, "no finite term"),
        (SUM, {"cost_model": lambda *_: 10**400}, "a cost beyond"),
        (SUM, {"time_limit": "1"}, "zero or more seconds, not '1'"),
        (SUM, {"cost_model": lambda *_: (1, 2)}, "which is no number"),
        (SUM, {"cost_model": lambda *_: float("nan")}, "nan, which is no number"),
        (SUM, {"cost_model": {"+": 1}}, "expected a cost model"),
        (i64(1) / 0, {}, "cannot evaluate"),
    ]:
        with pytest.raises(egopt.EgoptError, match=message):
            egopt.extract_egglog(egraph, expr, **options)


def test_a_deep_term_with_much_sharing_comes_back():
    @function
    def level(n: i64Like) -> Num: ...

    egraph, n = EGraph(), egglog.var("n", i64)
    egraph.register(
        level(1500),
        egglog.rewrite(level(n), subsume=True).to(level(n - 1) + level(n - 1), n > 0),
    )
    egraph.run(1500)
    term, depth = egglog.expr_parts(egopt.extract_egglog(egraph, level(1500))), 0
    while len(args := term.expr.args) == 2:
        assert args[0].expr is args[1].expr
        term, depth = args[0], depth + 1
    assert depth == 1500


def shared_cost(expr):
    return egopt.extract(egopt.from_egglog(EGraph(), expr)).dag


@pytest.mark.parametrize("seed", range(12))
def test_it_is_never_dearer_than_egglogs_greedy_choice(seed):
    rng, terms = random.Random(seed), [Num(1), Num(2), Num.named("x"), ONE]
    for _ in range(9):
        x, y = rng.choice(terms[-3:]), rng.choice(terms)
        terms.append(rng.choice([x + y, x * y, x * y, x.double(), of_vec(Vec(x, y))]))
    a, b, c = egglog.vars_("a b c", Num)
    egraph = EGraph(terms[-1])
    egraph.register(
        egglog.rewrite(a * b).to(b * a),
        egglog.birewrite(a.double()).to(a + a),
        egglog.birewrite(a * (b + c)).to(a * b + a * c),
        egglog.birewrite(a + (b + c)).to((a + b) + c),
    )
    egraph.run(3)
    best = egopt.extract_egglog(egraph, terms[-1])
    egraph.check(eq(best).to(terms[-1]))
    if hasattr(egglog, "DagCostModel"):
        greedy = egraph.extract(terms[-1], extractor="greedy-dag")
    else:
        greedy = egraph.extract(terms[-1], cost_model=egglog.greedy_dag_cost_model())
    assert shared_cost(best) <= shared_cost(greedy)
