"""Whether copies of a mechanism can share the work without sharing a random stream (guarantee 3).

A mechanism may own a generator that was seeded at import or captured in a closure. Each copy of
it then draws the same numbers, and the runs of two workers are one run counted twice.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from dpaudit.outputs.columns import Outputs, differs

_TELLING = 6  # so many runs unlike the commonest value make a match by chance unlikely


def identical(first: Outputs, second: Outputs) -> bool:
    return first.digest(first.size) == second.digest(second.size)


def alike(first: Outputs, second: Outputs, names: tuple[str, ...] = ()) -> bool:
    """In these columns or else in all, but for the rounding that can differ between processes."""
    both = (name for each in (first, second) for name in (*each.names, *each.constants))
    names = names or tuple(dict.fromkeys(both))
    ours, theirs = first.take(names), second.take(names)
    with np.errstate(all="ignore"):
        close = np.isclose(ours, theirs, rtol=1e-12, atol=0) & (ours != np.floor(ours))
    return not (differs(ours, theirs) & ~close).any()


def replay_each_other(copies: Sequence[Outputs]) -> bool:
    """Whether any two copies, given one task, drew the same numbers for any part of the output.

    A false "yes" costs only speed, so too little variation to tell counts as yes.
    """
    for first, second in combinations(copies, 2):
        ours, theirs = first.take(first.names), second.take(first.names)
        matching = ours[~differs(ours, theirs).any(axis=1)]
        commonest = np.sort(matching, axis=1)[:, first.size // 2, None]
        if (
            len(matching) == len(ours)
            or (differs(matching, commonest).sum(axis=1) >= _TELLING).any()
        ):
            return True
    return False
