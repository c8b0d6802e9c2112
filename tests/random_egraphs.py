"""Small random e-graphs, and what brute force says about them."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from fractions import Fraction

from egopt.egraph import EGraph, Node

COSTS = {
    "positive": (1, 1, 2, 3, 5, 8),
    "zero": (0, 0, 1, 2),
    "fractional": (0.1, 0.25, 0.3, 1.5, 2.7),
    "negative": (-3, -1, 0, 1, 2, 4),
}


def random_egraph(
    seed: int,
    costs: Sequence[float],
    classes: int = 7,
    alternatives: tuple[int, int] = (1, 3),
    arity: tuple[int, int] = (0, 3),
) -> EGraph:
    """Has cycles, repeated children and roots, and subsumed nodes. A root may have no term."""
    rng = random.Random(seed)
    nodes = {}
    for eclass in range(classes):
        for place in range(rng.randint(*alternatives)):
            reach = classes if rng.random() < 0.3 else eclass
            kids = [str(rng.randrange(reach)) for _ in range(rng.randint(*arity) if eclass else 0)]
            node = Node("f", str(eclass), kids, rng.choice(costs), rng.random() < 0.08)
            nodes[f"{eclass}.{place}"] = node
    roots = [classes - 1, *(rng.randrange(classes) for _ in range(rng.randint(0, 2)))]
    return EGraph.from_nodes(nodes, map(str, roots))


def hard_egraph() -> EGraph:
    """A random set cover, far beyond what a solver proves while a test waits."""
    rng = random.Random(0)
    nodes = {f"set {n}": Node("set", f"set {n}") for n in range(300)}
    for item in range(1500):
        for member in rng.sample(range(300), 6):
            nodes[f"{item} in {member}"] = Node("in", str(item), [f"set {member}"], 0)
    return EGraph.from_nodes(nodes, map(str, range(1500)))


def price(egraph: EGraph, choice: Sequence[int]) -> tuple[Fraction, float] | None:
    """The tree and DAG cost of a choice, or None if it is not a term."""
    trees: dict[int, Fraction] = {}

    def tree(eclass: int, above: frozenset[int]) -> Fraction:
        node = choice[eclass]
        if eclass in above or node < 0 or egraph.subsumed[node]:
            raise LookupError
        if eclass not in trees:
            below = (tree(kid, above | {eclass}) for kid in egraph.children_of(node))
            trees[eclass] = Fraction(egraph.node_cost[node]) + sum(below)
        return trees[eclass]

    try:
        total = sum((tree(root, frozenset()) for root in egraph.roots.tolist()), Fraction(0))
    except LookupError:
        return None
    return total, math.fsum(egraph.node_cost[choice[eclass]] for eclass in trees)


def all_terms(egraph: EGraph) -> Iterator[tuple[tuple[int, ...], Fraction, float]]:
    """Every valid choice with its tree and DAG cost."""
    members: list[list[int]] = [[] for _ in range(egraph.class_count)]
    for node, eclass in enumerate(egraph.node_class.tolist()):
        members[eclass].append(node)
    for choice in itertools.product(*members):
        if costs := price(egraph, choice):
            yield choice, *costs
