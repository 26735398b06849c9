"""Whether a chunk that was run again came from the same mechanism as its record."""

import hashlib
from collections.abc import Callable

import numpy as np

from dpaudit.stats.tallies import Tally

_FALSE_ALARM = 1e-10  # for each chunk that is compared
_CONFIRMATIONS = 3
_MOST_COLUMNS = 256
_QUANTILES = np.linspace(0, 1, 17)


def digest(tally: Tally) -> str:
    """Equal for equal runs."""
    outputs = tally.outputs and tally.outputs.digest(tally.outputs.size)
    summary = [hits.tolist() for hits in tally.hits], tally.raised, tally.first, tally.head, outputs
    return hashlib.blake2b(repr(summary).encode(), digest_size=12).hexdigest()


def has_changed(recorded: Tally, redraw: Callable[[], Tally], was_repeatable: bool) -> bool:
    """Run for run where the seed decides the outputs, and else by their distribution."""
    again = redraw()
    if (now := digest(again)) == digest(recorded):
        return False
    # A repeatable mechanism may still turn to a generator of its own on some inputs.
    if was_repeatable and all(digest(redraw()) == now for _ in range(_CONFIRMATIONS)):
        return True
    return differ_in_distribution(recorded, again)


def differ_in_distribution(first: Tally, second: Tally) -> bool:
    """Fisher's exact test, with Bonferroni's correction, on two chunks of one size.

    It compares the hits of each event, and the runs up to each pooled quantile of each column.
    """
    from scipy.stats import hypergeom

    counts = [[np.array([tally.raised]), *tally.hits] for tally in (first, second)]
    if first.outputs is not None and second.outputs is not None:
        both = first.outputs, second.outputs
        names = tuple(dict.fromkeys(n for each in both for n in (*each.names, *each.constants)))
        names = names[:: len(names) // _MOST_COLUMNS + 1]
        tables = [np.nan_to_num(each.take(names), nan=np.inf) for each in both]
        cuts = np.quantile(np.hstack(tables), _QUANTILES, axis=1, method="lower")
        for its, table in zip(counts, tables, strict=True):
            its += [(table <= cut[:, None]).sum(axis=1) for cut in cuts]
    ours, theirs = map(np.concatenate, counts)
    fewer, total = np.unique([np.minimum(ours, theirs), ours + theirs], axis=1)
    tails = hypergeom.cdf(fewer, 2 * first.runs, total, first.runs)
    return bool(2 * tails.min() * len(ours) < _FALSE_ALARM)
