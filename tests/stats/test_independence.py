import itertools
import math

import numpy as np
import pytest
from scipy.stats import binom

from dpaudit.stats.independence import (
    MISFIRE,
    drifting,
    overdispersed,
    pairs_overdispersed,
    repeated,
)


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("level", [0.2, 0.01])
def test_overdispersion_misfires_less_than_its_level_by_exact_sum(rate, level):
    runs = np.array([12, 12, 11])
    misfires = sum(
        binom.pmf(hits, runs, rate).prod()
        for hits in itertools.product(*(range(n + 1) for n in runs))
        if overdispersed(np.array(hits)[:, None], runs, level)
    )
    assert 0 < misfires <= level


@pytest.mark.parametrize(("chunks", "size"), [(16, 16), (64, 1000), (256, 400_000)])
def test_honest_chunks_are_not_overdispersed(chunks, size):
    rng, runs = np.random.default_rng(0), np.full(chunks, size)
    rates = [1e-6, 1e-3, 0.1, 0.5, 0.999]
    assert not any(
        overdispersed(rng.binomial(size, rates, (chunks, 5)), runs, 0.01) for _ in range(200)
    )


def test_five_times_the_variance_is_noticed():
    rng, runs = np.random.default_rng(0), np.full(64, 5000)
    spread = 2 * math.sqrt(0.3 * 0.7 / 5000)
    rounds = rng.binomial(5000, rng.normal(0.3, spread, (100, 64, 1)))
    assert sum(overdispersed(hits, runs, MISFIRE / 100) for hits in rounds) >= 90


def test_only_varied_chunks_that_all_match_are_repeated():
    runs = [9] * 6 + [8] * 10
    assert repeated(["a"] * 6 + ["b"] * 10, runs)
    assert not repeated([""] * 16, runs)
    assert not repeated(["a"] * 15 + ["b"], runs)
    assert not repeated(["a"] * 4, runs[:4])


def test_drift_is_told_from_chance():
    rng, order = np.random.default_rng(0), np.arange(256.0)
    steady = np.vstack(
        [rng.normal(size=(2000, 256)), rng.random((2000, 256)) < 0.02, np.zeros((1, 256))]
    )
    assert not drifting(steady).any()
    late_nan = np.where(order > 200, np.nan, rng.normal(size=256))
    assert drifting(np.array([order, order // 100, late_nan, np.repeat(order[:4], 64)])).all()


@pytest.mark.parametrize("rates", [(1e-4, 0), (0.002, 0.001), (0.3, 0.01), (0.5, 0.5)])
@pytest.mark.parametrize(("chunks", "size"), [(16, 1), (16, 100), (64, 5000)])
def test_independent_pairs_are_not_overdispersed(chunks, size, rates):
    cells = np.random.default_rng(0).multinomial(size, [*rates, 1 - sum(rates)], (200, chunks, 1))
    only = np.moveaxis(cells[..., :2], -1, 1)
    assert sum(pairs_overdispersed(each, np.full(chunks, size), 0.05) for each in only) <= 10


def test_a_gap_that_comes_by_the_batch_is_noticed_though_each_side_is_steady():
    only = np.zeros((2, 16, 1), int)
    only[0, :2] = 60  # of 5,000 pairs, which is within the spread of each side's 2,500 hits
    runs = np.full(16, 5000)
    assert not overdispersed(2500 + only[0], runs, MISFIRE)
    assert pairs_overdispersed(only, runs, MISFIRE)
