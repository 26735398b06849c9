"""The counts that a score would have if its features were independent, where the runs agree.

Each feature's runs are shuffled into many new outputs. A corner that only a few runs reach is then
known as well as the rates of its sides are. Such counts choose an event, and never certify one.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from dpaudit.outputs.events import Score
from dpaudit.outputs.features import compute
from dpaudit.search import policy
from dpaudit.search.forecast import ThresholdCounts
from dpaudit.search.learners.counts import counts_at
from dpaudit.search.learners.cuts import Tolerance, thresholds_for
from dpaudit.search.learners.study import Study


def recounted(
    score: Score, tolerance: Tolerance, runs: int, study: Study
) -> tuple[np.ndarray, ThresholdCounts] | None:
    """Thresholds and their counts, from the last so many runs of each sample."""
    copies = min(policy.MOST_COPIES, policy.RECOMBINED_CELLS // (runs * len(score.features)))
    if copies < 3 or runs < policy.TREE_RUNS:
        return None
    tables = [compute(score.features, each.select(slice(-runs, None))) for each in study.samples]
    # Both sides are turned alike, so that paired runs stay paired.
    turns = np.random.default_rng(0).integers(runs, size=(len(score.features), copies))
    first, second = (score.of_table(_turned(table, turns)) for table in tables)
    ordered = [np.sort(first), np.sort(second)]
    if not len(thresholds := thresholds_for(ordered, policy.THRESHOLDS, tolerance)):
        return None
    counts = counts_at(thresholds, (first, second), study.paired, study.stretch, ordered)
    rates, trials = counts.rates, counts.trials / copies
    real = score.of_table(tables[0]), score.of_table(tables[1])
    off = counts_at(thresholds, real, False, study.stretch).rates - rates
    spread, most = rates * (1 - rates), policy.AGREEING_Z**2
    each_differs = off**2 > most * (spread + 1 / runs) / runs
    gap_differs = (off[0] - off[1]) ** 2 > most * ((spread + 1 / trials) / trials).sum(axis=0)
    if each_differs.any() or gap_differs.any():
        return None
    # The noise of the features' own rates remains. This is its share, if the score is normal.
    middle = rates.mean(axis=0)
    remaining = np.exp(-(ndtri(middle) ** 2)) / (2 * np.pi * middle * (1 - middle))
    trials = trials / np.fmin(1 / copies + remaining, 1)
    counts = replace(counts, hits=rates * trials, trials=trials)
    return thresholds, counts.unstretched(study.stretch)


def _turned(table: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Each row rotated by each of its turns, end to end."""
    rotations = sliding_window_view(np.tile(table, 2), table.shape[1], axis=1)
    return rotations[np.arange(len(table))[:, None], turns].reshape(len(table), -1)
