"""The three extractors."""

import math
import time

import numpy as np

from egopt.egraph.egraph import EGraph, Indices
from egopt.errors import EgoptError
from egopt.extraction._prune import NoFiniteTerm
from egopt.extraction._search import Search
from egopt.extraction._tree import cheapest_trees
from egopt.extraction.names import canonical
from egopt.extraction.result import Choice, Extraction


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
    kind = canonical(extractor)
    if time_limit is not None and not time_limit >= 0:
        raise EgoptError(f"the time limit must be zero or more seconds, not {time_limit}")
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit
    if isinstance(start, Extraction):
        start = start.selected
    given = None if start is None else Extraction(egraph, start)
    if kind == "tree":
        return Extraction(egraph, _cheapest_trees(egraph, given))
    try:
        search = Search(egraph, kind == "exact", deadline)
    except NoFiniteTerm:
        _cheapest_trees(egraph, None)  # names the root
        raise
    prefer = None if given is None else given.selected
    search.begin(prefer)
    search.anneal(100, 0.5, 0.03, 0.05, 0.3)
    best = Extraction(egraph, search.choice(prefer))
    if given is not None and given.dag <= best.dag:
        best = given
    gap = sum(max(cost - bound, 0) for cost, bound in zip(search.costs(), search.bounds()))
    best.optimal = gap == 0
    best.lower_bound = best.dag if best.optimal else search.offset + sum(search.bounds())
    return best


def _cheapest_trees(egraph: EGraph, given: Extraction | None) -> Indices:
    if given is None:
        nothing = np.full(egraph.class_count, -1, np.int32)
        choice = cheapest_trees(egraph, nothing, nothing[:0])
    else:
        choice = cheapest_trees(egraph, given.selected, given.order)
    if (lacking := choice[egraph.roots] < 0).any():
        raise EgoptError(
            f'root "{egraph.class_ids[egraph.roots[lacking.argmax()]]}" has no finite term: '
            "each of its terms has a cycle or a subsumed node"
        )
    return choice
