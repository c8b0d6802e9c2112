from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from egopt.egraph.egraph import Indices
from egopt.extraction.exact.part import Part

class Separator:
    def __init__(self, part: Part) -> None: ...
    def separate(
        self,
        weight: NDArray[np.float64],
        priority: NDArray[np.float64],
        sources: Iterable[tuple[int, float]],
        most: int,
    ) -> list[tuple[int, Indices]]: ...
