import numpy as np
from numpy.typing import NDArray

from egopt.egraph.egraph import EGraph, Indices

def cheapest_trees(egraph: EGraph, prefer: Indices, prefer_order: Indices) -> Indices: ...
def finite_classes(egraph: EGraph) -> NDArray[np.bool_]: ...
