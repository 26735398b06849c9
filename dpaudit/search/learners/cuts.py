"""Where to cut a sample of numbers: at round values, and never through rounding error."""

from typing import NamedTuple

import numpy as np

from dpaudit.outputs.events import HUGE


class Tolerance(NamedTuple):
    """Numbers closer than this differ only in low bits, which are the business of `float-bits`."""

    relative: float = 0.0
    absolute: float = 0.0

    def at(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(self.relative * np.abs(values), self.absolute)


EXACT = Tolerance()
DOUBLE = Tolerance(2.0**-44, 2.0**-44)


def cuts_at(ordered: np.ndarray, ranks: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """A cut just below the value at each rank of a sorted sample without NaN.

    A value that repeats gets a cut on both sides, and so a bin of its own.
    """
    size = len(ordered)
    ordered = np.clip(ordered, -HUGE, HUGE) if max(-ordered[0], ordered[-1]) > HUGE else ordered
    values = ordered[ranks]
    margin = tolerance.at(values)
    starts = np.searchsorted(ordered, values - margin)
    ends = np.searchsorted(ordered, values + margin, side="right")
    repeats = ends - starts > 1
    # Between lone values, a round number is worth moving past 1% of the tail.
    slack = np.where(repeats, 0, np.minimum(starts, size - starts) // 100)
    above = np.concatenate([starts, ends[repeats]])
    below = above - 1 - np.concatenate([slack, slack[repeats]])
    inside = (above > 0) & (above < size)
    low, high = ordered[below[inside]], ordered[above[inside]]
    low, high = low + tolerance.at(low), high - tolerance.at(high)
    return np.unique(roundest(low[low < high], high[low < high]))


def roundest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A number in (low, high] with few digits."""
    power = np.floor(np.log10(high - low))
    choice = high
    for exponent in (power - 1, power, power + 1):
        scale = 10.0 ** np.abs(exponent)  # dividing by 10 is exact where multiplying by 0.1 is not
        rounded = np.where(
            exponent < 0, np.floor(high * scale) / scale, np.floor(high / scale) * scale
        )
        choice = np.where((rounded > low) & (rounded <= high), rounded, choice)
    return choice + 0.0  # never −0


def thinned(rows: np.ndarray, runs: int) -> np.ndarray:
    """At least so many evenly spaced runs of each row, or all."""
    return rows[:, :: max(1, rows.shape[1] // runs)]


def distinct_ranks(ordered: np.ndarray) -> np.ndarray:
    return np.flatnonzero(ordered[1:] != ordered[:-1]) + 1


def tail_ranks(size: int, count: int) -> np.ndarray:
    """Ranks evenly spaced in log-odds, since the best events are as often rare as common."""
    reach = np.log(max(size / 3, 2))
    spaced = np.linspace(-1, 1, count)
    odds = reach * spaced * (0.35 + 0.65 * np.abs(spaced))  # closer together near the middle
    return (size / (1 + np.exp(-odds))).astype(int)


def thresholds_for(sides: list[np.ndarray], count: int, tolerance: Tolerance) -> np.ndarray:
    """About so many cuts through two sorted samples of scores."""
    pooled = np.sort(np.concatenate(sides), kind="stable")  # merges the two halves
    ranks = distinct_ranks(pooled)
    if len(ranks) > count:
        # Just past one side's extremes lie the events that it may never produce.
        past = np.searchsorted(pooled, [side[-1] for side in sides], side="right")
        before = np.searchsorted(pooled, [side[0] for side in sides])
        margins = np.array([0, 3, 12, 50])[:, None]
        ranks = np.append(tail_ranks(len(pooled), count), [past + margins, before - margins])
    return cuts_at(pooled, ranks[(ranks > 0) & (ranks < len(pooled))], tolerance)


def bin_edges(sample: np.ndarray, bins: int, tolerance: Tolerance) -> np.ndarray:
    """Edges of about `bins` bins of equal count, or of one bin for each value if there are few."""
    ordered = np.sort(sample)
    ordered = ordered[: np.searchsorted(ordered, np.nan)]
    if len(ordered) < 2:
        return np.empty(0)
    ranks = distinct_ranks(ordered)
    finite = ordered[0] > -HUGE and ordered[-1] < HUGE
    if finite and tolerance == EXACT and len(ranks) <= 2 * bins:
        return ordered[ranks]
    if finite and len(ranks) == len(ordered) - 1:  # no value repeats, so any round numbers do
        quantiles = ordered[np.arange(bins + 1) * len(ranks) // bins]
        step = 10.0 ** np.floor(np.log10(np.diff(quantiles).min() / 4 + 1e-300))
        if step > 4 * tolerance.at(quantiles[1:-1]).max():
            return np.round(quantiles[1:-1], -round(np.log10(step)))
    if len(ranks) > 2 * bins:
        ranks = np.arange(bins + 1) * (len(ordered) - 1) // bins
        ends = ordered[[0, 1, -2, -1]]
        ranks = ranks[int(ends[0] != ends[1]) : bins + int(ends[2] == ends[3])]
    return cuts_at(ordered, ranks, tolerance)
