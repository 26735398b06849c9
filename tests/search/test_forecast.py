"""Forecasts of a bound, against theory and simulation."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import laplace, norm

from dpaudit import PureDP
from dpaudit.search.forecast import BoundForecaster, ThresholdCounts, shrunk_log_ratio
from dpaudit.stats.evidence import Counts, PairedCounts

CLAIM = PureDP(1)
FORECASTER = BoundForecaster(CLAIM, runs=10**6, z=norm.isf(0.005))


def exact(rates, trials=10**10):
    return ThresholdCounts.counted(np.array(rates) * trials, (trials, trials))


def sampled(rng, shift, runs):
    """Tails of Laplace noise on two inputs, whose largest log-ratio is the shift."""
    thresholds = np.linspace(-5, 5, 49)
    sides = rng.laplace(size=(2, runs, 1)) + np.array([shift, 0])[:, None, None]
    return ThresholdCounts.counted((sides >= thresholds).sum(axis=1), (runs, runs))


def test_known_rates_forecast_what_clopper_pearson_certifies():
    certified = Counts(hits=(300_000, 100_000), trials=(10**6, 10**6), alpha=0.01).bound(CLAIM)
    assert FORECASTER(exact([[0.3], [0.1]])).value == pytest.approx(certified, rel=1e-3)


@pytest.mark.parametrize(
    ("first", "second", "above", "swapped"),
    [
        (0.3, 0.1, True, False),
        (0.1, 0.3, True, True),
        (0.9, 0.7, False, False),
        (0.7, 0.9, False, True),
    ],
)
def test_the_tail_and_the_order_of_the_inputs_are_found(first, second, above, swapped):
    forecast = FORECASTER(exact([[0.95, first], [0.95, second]]))
    assert (forecast.rung, forecast.above, forecast.swapped) == (1, above, swapped)
    assert forecast.value == pytest.approx(math.log(3), abs=0.02)


@pytest.mark.parametrize("shift", [0, 0.5])
def test_the_winners_curse_is_allowed_for(shift):
    rng = np.random.default_rng(0)
    trials = [sampled(rng, shift, 2000) for _ in range(60)]
    raw = [np.log((each.hits[0] + 0.5) / (each.hits[1] + 0.5)).max() for each in trials]
    values = np.array([FORECASTER(each).value for each in trials])
    assert np.mean(raw) > shift + 0.2
    assert np.mean(values > shift + 0.01) <= 0.1
    assert values.mean() >= shift / 2


def test_the_three_forecasts_are_ordered():
    forecast = FORECASTER(sampled(np.random.default_rng(0), 1, 2000))
    assert 0 < forecast.conservative <= forecast.value < forecast.optimistic


def test_a_log_ratio_is_shrunk_only_while_it_is_uncertain():
    p, q = np.array([0.02]), np.array([0.01])
    few, many = (shrunk_log_ratio(p, q, np.array([n, n]))[0] for n in (300, 10**8))
    assert 0 <= few < math.log(2) / 2
    assert many == pytest.approx(math.log(2), rel=1e-3)


def test_stretched_counts_give_the_rates_of_the_central_pair():
    """Under logistic noise, log-odds are exactly linear in the input."""
    thresholds, step = np.linspace(-2, 2, 5), np.array([[0.05], [-0.05]])
    inferred = exact(expit(9 * step - thresholds)).unstretched(9)
    assert inferred.rates == pytest.approx(expit(step - thresholds), rel=1e-6)


def test_stretched_counts_are_worth_as_many_trials_as_their_noise_says():
    rng, rates = np.random.default_rng(0), expit(np.array([[0.45], [-0.45]]))
    hits = rng.binomial(1000, rates, (2, 4000))
    inferred = ThresholdCounts.counted(hits, (1000, 1000)).unstretched(9)
    binomial = (inferred.rates * (1 - inferred.rates) / inferred.trials).sum(axis=0)
    assert np.var(inferred.rates[0] - inferred.rates[1]) == pytest.approx(binomial.mean(), rel=0.1)


def test_smoothing_brings_noisy_rates_closer_to_the_truth():
    rng, thresholds = np.random.default_rng(0), np.linspace(-5, 5, 49)
    truth = laplace.sf(thresholds - 0.2) - laplace.sf(thresholds)
    trials = [sampled(rng, 0.2, 100) for _ in range(60)]

    def error(counts):
        return np.mean([(each.rates[0] - each.rates[1] - truth) ** 2 for each in counts])

    assert error(each.smoothed() for each in trials) < error(trials)


def test_the_fewest_runs_that_refute_match_the_normal_approximation():
    p, q, z = 0.4, 0.1, 2.5
    needed = (z * (math.sqrt((1 - p) / p) + math.sqrt((1 - q) / q)) / (math.log(p / q) - 1)) ** 2
    runs, _ = FORECASTER.quickest(exact([[p], [q]]), z, 10**4)
    assert runs == pytest.approx(needed, rel=0.3)
    assert FORECASTER.refutes(p, q, 2 * needed, z)
    assert not FORECASTER.refutes(p, q, needed / 2, z)


def test_no_number_of_runs_refutes_a_true_claim():
    assert FORECASTER.quickest(exact([[0.25], [0.1]]), 2.5, 10**9) == (math.inf, None)


def test_paired_counts_forecast_what_the_paired_bound_certifies():
    hits, both = (500_000, 452_000), 452_000
    certified = PairedCounts(hits=hits, trials=(10**6,) * 2, both=both, alpha=0.01).bound(CLAIM)
    counts = ThresholdCounts.paired(np.array(hits)[:, None] * 10**4, both * 10**4, 10**10)
    loss = math.log(hits[0] / hits[1]) - replace(FORECASTER, paired=True)(counts).value
    assert loss == pytest.approx(math.log(hits[0] / hits[1]) - certified, rel=0.1)


@pytest.mark.parametrize(
    ("both", "batched", "paired"), [(4000, True, False), (4000, False, True), (4700, True, True)]
)
def test_batches_that_are_out_of_step_are_not_paired(both, batched, paired):
    counts = ThresholdCounts.paired([[5000], [4800]], both, 10_000)
    assert replace(FORECASTER, paired=True, batched=batched).may_pair(counts).tolist() == [paired]
