"""What a language of one's own may say: operators as ops, schedules, subsumption, merged facts."""

import math
import random

import pytest

import egopt
from egopt import EgoptError, Graph, Language

OPS = ["(Var name)", "(Num n)", "(+ _ _)", "(- _ _)", "(* _ _)", "(< _ _)", "(if _ _ _)"]
OPS += ["(A _)", "(B _)", "(C _)", "(List ... note)"]
PLAIN = Language(OPS, cost={"A": 3, "B": 2})


def optimized(text, rules, language=PLAIN, **options):
    return egopt.optimize(Graph.parse(text, language), language=language, rules=rules, **options)


def test_a_printed_graph_reads_back():
    source = random.Random(3)
    notes = [1, -0.0, 2.5e-9, math.inf, True, None, 'a ")( %1 = ; é\n', (), (1,), ("x)", (2, 3.0))]
    for _ in range(30):
        graph = Graph()
        graph.add("Var", attrs=[source.choice(notes)])
        for size in range(1, 30):
            operands = source.choices(range(size), k=source.randrange(4))
            graph.add("List", *operands, attrs=[source.choice(notes)])
        graph.roots = [29, 28, 29]

        def terms(graph, numbers):
            values = []
            for op, attrs, args in graph.nodes:
                key = op, repr(attrs), tuple(values[arg] for arg in args)
                values.append(numbers.setdefault(key, len(numbers)))
            return [values[root] for root in graph.roots]

        numbers = {}
        assert terms(Graph.parse(str(graph), PLAIN), numbers) == terms(graph, numbers)


def test_a_deep_term_is_read():
    assert len(Graph.parse("(A " * 5000 + "(Num 1)" + ")" * 5000, PLAIN).nodes) == 5001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1 of the graph: a term is missing"),
        ("(Num 1)\n(A (Num 1)", "line 2 of the graph: this ( is never closed"),
        ("(Num 1))", ") is no term or %name"),
        ("(A (Nun 1))", '"Nun" is no op; the ops are Var, Num'),
        ("(Var x)", "x is no term, %name or attribute"),
        ('(Var "x)', '" is no term'),
        ("%1 = (Num 1) %1 = (Num 2) %1", "%1 is defined twice"),
        ("(A %1)", "%1 is no term"),
        ("(Var [1])", "[1] is no term"),
        ("(List 1 (Num 1))", "the operands of List must come before its attributes"),
        ("(+ (Num 1))", "does not fit (+ _ _)"),
        ("(Num 1)\n(+ (Num 1))", "line 2 of the graph: a term has 1 operands"),
        ("(", "is no"),
    ],
)
def test_a_mistake_in_a_graph_gets_its_cause(text, message):
    with pytest.raises(EgoptError) as caught:
        Graph.parse(text, PLAIN)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("rule", "text", "best"),
    [
        (
            "(rewrite (+ (Num a) (Num b)) (Num (+ a b)))",
            "(+ (Num 1) (+ (Num 2) (Num 3)))",
            "(Num 6)",
        ),
        ("(rewrite (- (+ a b) b) a)", "(- (+ (Num 1) (Num 2)) (Num 2))", "(Num 1)"),
        (
            "(rewrite (if (< (Num a) (Num b)) x _) x :when ((< a b)))",
            "(if (< (Num 1) (Num 2)) (if (< (Num 2) (Num 1)) (Num 3) (Num 4)) (Num 5))",
            "(if (< (Num 2) (Num 1)) (Num 3) (Num 4))",
        ),
        (
            "(rule ((= y (* (Num a) (Num b))) (= c (* a b))) ((let d (- c 0)) (union y (Num d))))",
            "(* (Num 2) (Num 3))",
            "(Num 6)",
        ),
    ],
)
def test_an_operator_is_an_op_on_terms_and_a_function_on_values(rule, text, best):
    assert str(optimized(text, rule).output) == best


def test_a_variable_on_the_left_matches_every_term():
    rules = """(birewrite x (* x (Num 1)))
               (rewrite (+ (* a b) (* a c)) (* a (+ b c)))
               (rewrite (+ (Num a) (Num b)) (Num (+ a b)))"""
    result = optimized('(+ (Var "x") (* (Var "x") (Num 3)))', rules)
    assert str(result.output) == '(* (Var "x") (Num 4))'
    assert result.report["stop_reason"] == "saturated"


def test_a_subsumed_node_is_neither_chosen_nor_matched():
    late = "(rewrite (List xs 0) (List xs 1)) (rewrite (List (vec-of (C x)) 1) x)"
    text = "(List (C (Num 1)) 0)"
    assert str(optimized(text, f"(rewrite (C x) (A x)) {late}").output) == "(Num 1)"
    subsumed = optimized(text, f"(rewrite (C x) (A x) :subsume) {late}")
    assert str(subsumed.output) == "(List (A (Num 1)) 0)"


@pytest.mark.parametrize(
    ("schedule", "best", "reason"),
    [
        ("(run-schedule (saturate first) (saturate second))", "(C (Num 0))", "finished"),
        ("(run second 9) (run first 9)", "(B (Num 0))", "finished"),
        ("(run-schedule (repeat 1 second (run first)))", "(B (Num 0))", "finished"),
        ("(run-schedule (saturate (seq second first)))", "(C (Num 0))", "saturated"),
        ("(run 5)", "(A (Num 0))", "finished"),
    ],
)
def test_rulesets_run_in_the_order_of_the_schedule(schedule, best, reason):
    rules = "(rewrite (A x) (B x) :ruleset first) (rewrite (B x) (C x) :ruleset second)"
    result = optimized("(A (Num 0))", rules + schedule)
    assert (str(result.output), result.report["stop_reason"]) == (best, reason)


def test_a_count_bounds_a_ruleset():
    rules = "(ruleset up) (rewrite (Num n) (A (Num (+ n 1))) :ruleset up) (run up 4)"
    assert optimized("(Num 0)", rules).report["growth"] == {"rules-1": 8}


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("(run nothing 1)", "rules:1: the schedule names nothing, which is no ruleset"),
        ("(run 3 :until (A x))", "is none of (run RULESET N)"),
        ("(run -1)", "(run -1) has a negative count"),
        ("(run-schedule (repeat))", "(repeat) is none of"),
    ],
)
def test_a_mistake_in_a_schedule_gets_its_cause(schedule, message):
    with pytest.raises(EgoptError) as caught:
        optimized("(Num 0)", f"(rewrite (A x) x) {schedule}")
    assert message in str(caught.value)


def interval(op, attrs, operands):
    if op == "-":
        (a, b), (c, d) = operands
        return a - d, b - c
    if op == "A":
        return operands[0][0] + 1, operands[0][1]
    return (attrs[0], attrs[0]) if op == "Num" else (0, 10**30)


def intersection(first, second):
    low, high = max(first[0], second[0]), min(first[1], second[1])
    return (low, high) if low <= high else None


INTERVALS = Language(
    OPS,
    analyze=interval,
    merge=intersection,
    fold=lambda bounds: ("Num", bounds[0]) if bounds[0] == bounds[1] else None,
)


def test_merged_facts_reach_the_users():
    text = '(- (Num 5) (- (Var "x") (Var "x")))'
    assert str(optimized(text, "(rewrite (- a a) (Num 0))", INTERVALS).output) == "(Num 5)"
    with pytest.raises(EgoptError, match='"wrong" is unsound'):
        optimized('(Var "x")', '(rewrite (Var _) (Num -1) :name "wrong")', INTERVALS)


def test_a_fact_that_narrows_for_ever_is_left_at_some_point():
    assert str(optimized('(A (Var "x"))', "(rewrite (A x) x)", INTERVALS).output) == '(Var "x")'


def test_an_op_of_infinite_cost_that_stays_is_named():
    costs = {"A": math.inf, "B": math.inf}
    report = optimized("(A (B (A (Num 0))))", "(rewrite (B x) (C x))", costs=costs).report
    assert report["warnings"] == ["A has an infinite cost, but no rule removed 2 of them"]
