"""The three extractors."""

from collections.abc import Callable, Sequence
from typing import SupportsFloat

import numpy as np

from egopt.egraph.egraph import EGraph, Indices
from egopt.errors import EgoptError
from egopt.extraction._prune import NoFiniteTerm
from egopt.extraction._search import Search
from egopt.extraction._tree import cheapest_trees
from egopt.extraction.bounds import Bound, Bounds
from egopt.extraction.clock import Clock
from egopt.extraction.names import canonical
from egopt.extraction.result import Choice, Extraction

# The widest gap, relative to the costs in play, that any search counts as closed.
_TOLERANCE = 1e-9


def extract(
    egraph: EGraph,
    extractor: str = "dag",
    *,
    time_limit: float | None = None,
    start: Choice | Extraction | None = None,
) -> Extraction:
    """Choose a term for each root.

    `tree` finds the cheapest trees. `dag` searches for the cheapest choice when a shared class
    counts once. `exact` goes on from there until it has a proof or `time_limit` seconds are up.
    The result is never dearer than `start`, a valid choice, and keeps its nodes in a tie.
    """
    return extract_within(egraph, extractor, (), time_limit=time_limit, start=start)


def extract_within(
    egraph: EGraph,
    extractor: str,
    bounds: Sequence[Bound],
    *,
    time_limit: float | None = None,
    start: Choice | Extraction | None = None,
) -> Extraction:
    """As `extract`, among the choices that keep `bounds`. Those need a `start`.

    Where the cheapest trees break a bound, `tree` gives way to `dag`.
    """
    kind = canonical(extractor)
    if not isinstance(egraph, EGraph):
        raise EgoptError(f"expected an EGraph, as EGraph.load gives, not a {type(egraph).__name__}")
    if time_limit is not None and not (isinstance(time_limit, SupportsFloat) and time_limit >= 0):
        raise EgoptError(f"the time limit must be zero or more seconds, not {time_limit!r}")
    clock = Clock(time_limit)
    if isinstance(start, Extraction):
        start = start.selected
    given = None if start is None else Extraction(egraph, start)
    within = None
    if bounds:
        assert given is not None
        within = Bounds(bounds, given)
    if kind == "tree":
        best = Extraction(egraph, _cheapest_trees(egraph, given))
        # Where a cycle has a negative cost there is no cheapest tree, and the start may be better.
        if given is not None and given.tree < best.tree and egraph.node_cost.min() < 0:
            return given
        if within is None or within.admit(best):
            return best
    if kind != "exact":
        return _cheapest_dag(egraph, given, within, clock, None)

    from egopt.extraction.exact.schedule import close_gaps
    from egopt.extraction.exact.solvers import require_solvers

    require_solvers()
    with clock.stopped_by_ctrl_c():
        best = _cheapest_dag(egraph, given, within, clock, close_gaps)
    best.interrupted = clock.interrupted
    return best


def _cheapest_dag(
    egraph: EGraph,
    given: Extraction | None,
    within: Bounds | None,
    clock: Clock,
    prove: Callable[[Search, Clock], None] | None,
) -> Extraction:
    """Bounds are set aside at first: most choices keep them anyway, and pruning ignores them."""
    best = _result(egraph, _search(egraph, given, clock), given)
    if prove and not best.optimal and (within is None or within.admit(best)) and clock.left():
        given = best
        best = _proved(given, clock, prove)
    if within is None or given is None or within.admit(best):
        return best
    search = within.search(given, best, clock)
    if prove:
        prove(search, clock)
    best = _result(egraph, search, given)
    return best if within.admit(best) else _result(egraph, search, given, restored=False)


def _proved(quick: Extraction, clock: Clock, prove: Callable[[Search, Clock], None]) -> Extraction:
    """Prunes further, which changes the landmarks, so the quick bound may remain the better."""
    egraph, bound = quick.egraph, quick.lower_bound
    search = Search(egraph, quick.selected, True, clock.left)
    prove(search, clock)
    best = _result(egraph, search, quick)
    assert bound is not None and best.lower_bound is not None
    if bound > best.lower_bound:
        best.lower_bound, best.optimal = min(bound, best.dag), bound >= best.dag
    return best


def _search(egraph: EGraph, given: Extraction | None, clock: Clock) -> Search:
    start = None if given is None else given.selected
    try:
        search = Search(egraph, start, False, clock.left)
    except NoFiniteTerm:
        _cheapest_trees(egraph, None)  # names the root
        raise
    # The regions of a program that is being rewritten are worth a long search.
    search.grow(effort=(10 if given is None else 150) / search.haste)
    # A short hot pass forgets the greedy start. A large part could not recover from that.
    search.anneal(effort=50, hot=4, cold=0.2, largest=100_000)
    search.anneal(effort=160 / search.haste**0.9, hot=0.6, cold=0.06)
    return search


def _result(
    egraph: EGraph, search: Search, given: Extraction | None, *, restored: bool = True
) -> Extraction:
    best = Extraction(egraph, search.choice(restored))
    if given is not None and given.dag <= best.dag:
        best = given
    best.optimal = not search.open_parts()
    best.lower_bound = best.dag if best.optimal else min(search.lower_bound(), best.dag)
    if (slack := _cancelled_digits(egraph, best)) > 0:
        best.optimal, best.lower_bound = False, best.lower_bound - slack
    return best


def _cancelled_digits(egraph: EGraph, best: Extraction) -> float:
    """How far off a bound may be where huge costs of both signs cancel, or 0 if that is nothing.

    The searches close a gap that is tiny beside the costs in play. That is tiny beside the total
    too, unless those costs cancel.
    """
    costs = egraph.node_cost
    if not len(costs) or costs.min() >= 0:
        return 0.0
    chosen = float(np.abs(costs[best.selected[best.selected >= 0]]).sum())
    smallest = float(np.abs(costs[costs != 0]).min())
    if _TOLERANCE * max(chosen, -costs.min()) <= max(1e-8 * abs(best.dag), 1e-3 * smallest):
        return 0.0
    return _TOLERANCE * (chosen - float(costs[costs < 0].sum()))


def _cheapest_trees(egraph: EGraph, given: Extraction | None) -> Indices:
    nothing = np.full(egraph.class_count, -1, np.int32)
    preferred = (nothing, nothing[:0]) if given is None else (given.selected, given.order)
    choice = cheapest_trees(egraph, *preferred)
    if (lacking := choice[egraph.roots] < 0).any():
        raise EgoptError(
            f'root "{egraph.class_ids[egraph.roots[lacking.argmax()]]}" has no finite term: '
            "each of its terms has a cycle or a subsumed node"
        )
    return choice
