"""How often two samples of a score reach its thresholds."""

from collections.abc import Sequence

import numpy as np

from dpaudit.outputs.events import count_at_least
from dpaudit.search.forecast import ThresholdCounts
from dpaudit.search.learners.study import Sides


def counts_at(
    thresholds: np.ndarray,
    values: Sides,
    paired: bool,
    stretch: int,
    ordered: Sequence[np.ndarray] = (),
) -> ThresholdCounts:
    """Of the stretched pair itself. `ordered` are the values, if they are sorted already."""
    sizes, ordered = [len(side) for side in values], ordered or list(map(np.sort, values))
    hits = [len(side) - np.searchsorted(side, thresholds) for side in ordered]
    if not paired:
        return ThresholdCounts.counted(hits, sizes)
    both = count_at_least(np.minimum(*values), thresholds)
    return ThresholdCounts.paired(hits, both, sizes[0], stretch)
