import decimal
import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import optimize, stats

from dpaudit import ZCDP, ApproxDP, GaussianDP, PureDP
from dpaudit.privacy import bounds
from dpaudit.stats import intervals
from dpaudit.stats.evidence import Counts

rates = st.floats(1e-6, 1 - 1e-6)


def renyi_over_order(p, q, order):
    return math.log(p * (p / q) ** (order - 1) + (1 - p) * ((1 - p) / (1 - q)) ** (order - 1)) / (
        order * (order - 1)
    )


def true_rho(p, q):
    best = optimize.minimize_scalar(lambda a: -renyi_over_order(p, q, a), bounds=(1 + 1e-7, 40))
    return -best.fun


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (10, 10), (3, 17), (500, 10**6)])
def test_limits_are_those_of_the_exact_binomial_test(hits, trials):
    expected = stats.binomtest(hits, trials).proportion_ci(0.97, method="exact")
    assert intervals.clopper_pearson(hits, trials, 0.03) == pytest.approx(tuple(expected), rel=1e-6)


@pytest.mark.parametrize("trials", [1, 7, 200])
def test_each_limit_fails_at_most_half_of_alpha_and_sometimes_that_often(trials):
    hits = np.arange(trials + 1)
    low, high = intervals.clopper_pearson(hits, trials, 0.1)
    worst_rates = np.concatenate([low[1:] - 1e-9, high[:-1] + 1e-9])[:, None]
    chances = stats.binom.pmf(hits, trials, worst_rates)
    for fails in (low > worst_rates, high < worst_rates):
        assert 0.0499 < (chances * fails).sum(axis=1).max() <= 0.05


def at_most(hits, trials, rate):
    """The binomial's lower tail, summed term by term in 60 digits, and its complement."""
    with decimal.localcontext(prec=60, Emin=decimal.MIN_EMIN):
        p = decimal.Decimal(float(rate))
        term = total = (1 - p) ** trials
        for k in range(hits):
            term *= (trials - k) * p / ((k + 1) * (1 - p))
            total += term
        return float(total), float(1 - total)


@pytest.mark.slow
@given(
    st.sampled_from([999, 1000]) | st.integers(1, 1500),
    st.floats(3.5, 13).map(lambda exponent: int(10**exponent)),
    st.floats(-18, -0.1).map(lambda exponent: 10**exponent),
)
@example(1000, 3 * 10**8, 0.007)
@example(999, 10**10, 0.007)
def test_each_limit_has_its_tail_by_an_exact_sum(hits, trials, alpha):
    low, high = intervals.clopper_pearson(hits, trials, alpha)
    assert at_most(hits - 1, trials, low)[1] / alpha == pytest.approx(0.5, rel=2e-6)
    assert at_most(hits, trials, high)[0] / alpha == pytest.approx(0.5, rel=2e-6)
    # With so many misses the limits are near 1, where a double may have no closer value.
    mirrored = intervals.clopper_pearson(trials - hits, trials, alpha)
    assert mirrored == pytest.approx((1 - high, 1 - low), rel=0, abs=1e-6 * low + 2e-16)
    assert at_most(hits, trials, 1 - mirrored[0])[0] / alpha <= 0.5 + 1e-6
    assert at_most(hits - 1, trials, 1 - mirrored[1])[1] / alpha <= 0.5 + 1e-6


@pytest.mark.parametrize("alpha", [0.01, 1e-8, 1e-16])
def test_limits_on_huge_counts_have_the_normal_tail(alpha):
    """At a rate of a half, its error with the continuity correction is of the order of 1 / n.

    Older releases of SciPy raise a rounded rate to the nth power, which costs a tail n roundings.
    """
    trials = np.geomspace(1e10, 1e13, 30).round()
    hits = trials // 2
    for limit, side in zip(intervals.clopper_pearson(hits, trials, alpha), (1, -1), strict=True):
        z = (side * (hits - trials * limit) - 0.5) / np.sqrt(trials * limit * (1 - limit))
        assert np.all(abs(stats.norm.sf(z) / (alpha / 2) - 1) < 1e-5 + trials * 2.0**-52)


def test_limits_rise_with_the_hits_in_arrays_of_any_shape():
    low, high = intervals.clopper_pearson(np.arange(1100), np.array([[3e8], [1e13]]), 0.007)
    assert low.shape == high.shape == (2, 1100)
    assert np.all(np.diff(low) > 0) and np.all(np.diff(high) > 0)


@pytest.mark.parametrize("answer", [math.nan, 0.0, 0.5, 1.0])
def test_a_limit_that_fails_its_tail_is_solved_again(monkeypatch, answer):
    expected = tuple(stats.binomtest(3, 17).proportion_ci(0.97, method="exact"))
    for quantile in ("betaincinv", "betainccinv"):
        monkeypatch.setattr(f"scipy.special.{quantile}", lambda *_: answer)
    assert intervals.clopper_pearson(3, 17, 0.03) == pytest.approx(expected, rel=1e-9)


TIGHT = [
    (PureDP(math.log(3)), 0.75, 0.25),
    (ApproxDP(math.log(2), 0.1), 0.5, 0.2),
    (GaussianDP(1.0), stats.norm.cdf(0.5), stats.norm.cdf(-0.5)),
    (ZCDP(true_rho(0.7, 0.2)), 0.7, 0.2),
]


def chance_of_exceeding(claim, p, q, limit, trials, alpha):
    hits = np.arange(trials + 1)
    low, high = intervals.clopper_pearson(hits, trials, alpha)
    exceeds = claim.bound(low[:, None], high[None, :]) > limit
    return stats.binom.pmf(hits, trials, p) @ exceeds @ stats.binom.pmf(hits, trials, q)


@pytest.mark.parametrize(("claim", "p", "q"), TIGHT)
@pytest.mark.parametrize("trials", [5, 40, 150])
def test_a_tight_mechanism_is_accused_at_most_alpha_of_the_time(claim, p, q, trials):
    assert chance_of_exceeding(claim, p, q, claim.limit, trials, alpha=0.2) <= 0.2


@pytest.mark.parametrize(("claim", "p", "q"), TIGHT)
def test_a_quarter_of_the_truth_is_refuted_and_many_runs_reach_all_of_it(claim, p, q):
    assert chance_of_exceeding(claim, p, q, claim.limit / 4, trials=250, alpha=0.2) > 0.8
    many = Counts(hits=(round(p * 1e9), round(q * 1e9)), trials=(10**9, 10**9), alpha=0.01)
    assert 0.999 * claim.limit < many.bound(claim) < claim.limit


@pytest.mark.parametrize(("p", "q"), [(0.7, 0.2), (0.51, 0.5), (0.01, 1e-5), (0.99, 0.9)])
def test_rho_is_the_optimum_over_orders(p, q):
    assert bounds.rho_lower(p, q) == pytest.approx(true_rho(p, q), rel=1e-4)


@given(st.floats(0.05, 4), st.floats(-3, 1))
def test_thresholds_on_a_gaussian_give_its_mu_and_at_most_its_rho(mu, cut):
    p, q = stats.norm.cdf([cut + mu, cut])
    assert bounds.mu_lower(p, q) == pytest.approx(mu)
    assert bounds.rho_lower(p, q) <= mu**2 / 2


@given(rates, rates)
def test_overlapping_limits_prove_nothing(first, second):
    p, q = sorted((first, second))
    assert bounds.epsilon_lower(p, q) == bounds.delta_lower(p, q, 0.0) == 0
    assert bounds.mu_lower(p, q) == bounds.rho_lower(p, q) == 0


@given(rates, rates, st.floats(0, 0.5))
def test_epsilon_and_delta_are_inverses(p, q, delta):
    epsilon = bounds.epsilon_lower(p, q, delta)
    assert epsilon == 0 or bounds.delta_lower(p, q, epsilon) == pytest.approx(delta, abs=1e-12)


def test_the_complement_rests_on_the_same_limits():
    counts = Counts(hits=(990, 200), trials=(1000, 400), alpha=0.01)
    p_low, q_high = counts.box
    assert counts.complement().box == pytest.approx((1 - q_high, 1 - p_low))


@pytest.mark.parametrize(("hits", "alpha"), [((11, 0), 0.1), ((-1, 0), 0.1), ((1, 0), 0.0)])
def test_impossible_counts_are_refused(hits, alpha):
    with pytest.raises(ValueError, match="impossible"):
        Counts(hits=hits, trials=(10, 10), alpha=alpha)


@pytest.mark.parametrize("trials", [(5, 7), (40, 4000), (10**6, 10**6)])
def test_fishers_tail_is_hypergeometric(trials):
    trials = np.array(trials)[:, None]
    hits = np.random.default_rng(0).binomial(trials, [0, 1e-3, 0.1, 0.5, 0.9, 1] * 4)
    expected = stats.hypergeom.cdf(hits, trials.sum(), hits.sum(axis=0), trials)
    higher = hits / trials > hits.sum(axis=0) / trials.sum()
    assert intervals.fisher_tails(hits, trials) == pytest.approx(np.where(higher, 1, expected))
