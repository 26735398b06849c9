import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import beta, binom, norm

from dpaudit import ZCDP, ApproxDP, GaussianDP, PrivacyProfile, PureDP
from dpaudit.gate import leaks
from dpaudit.stats.evidence import Counts, PairedCounts

CLAIMS = [
    PureDP(1),
    ApproxDP(1, 0.1),
    GaussianDP(1),
    ZCDP(1),
    PrivacyProfile((0.5, 2), (0.1, 1e-5)),
]


def counts(x, y, n, alpha=0.01):
    return Counts(hits=(int(x), int(y)), trials=(n, n), alpha=alpha)


def test_the_upper_bound_takes_the_opposite_limits():
    p, q = beta.ppf(0.995, 601, 400), beta.ppf(0.005, 300, 701)
    for claim, exact in [(PureDP(1), math.log(p / q)), (GaussianDP(1), norm.ppf(p) - norm.ppf(q))]:
        assert exact <= leaks.upper_bound(counts(600, 300, 1000), claim) <= exact * 1.001


def test_the_upper_bound_covers_the_truth_exactly_as_often_as_it_says():
    n, p, q, alpha = 20, 0.6, 0.3, 0.2
    missed = sum(
        binom.pmf(x, n, p) * binom.pmf(y, n, q)
        for x in range(n + 1)
        for y in range(n + 1)
        if leaks.upper_bound(counts(x, y, n, alpha), PureDP(1)) < math.log(p / q)
    )
    assert 0 < missed <= alpha


@given(st.integers(0, 50), st.integers(0, 50), st.sampled_from(CLAIMS))
def test_counts_never_regress_against_themselves(x, y, claim):
    same = counts(x, y, 50)
    ceiling = leaks.upper_bound(same, claim)
    assert same.bound(claim) <= ceiling
    assert y > 0 or ceiling == math.inf
    assert not leaks.regressed(same, same, 0, claim)
    assert not leaks.moved(same, same)


@pytest.mark.parametrize(("step", "least", "most"), [(1, 0.8, 1), (0.6, 0, 0.3)])
def test_the_stated_regression_is_probably_caught_and_a_smaller_one_is_not(step, least, most):
    n, claim, rng = 20_000, PureDP(1), np.random.default_rng(0)
    rate = lambda epsilon: 1 / (1 + math.exp(-epsilon))  # noqa: E731 (randomized response)
    then = counts(n * rate(0.5), n * rate(-0.5), n, 1e-5)
    ceiling = leaks.upper_bound(then, claim)
    epsilon = 0.5 + step * (leaks.smallest_regression(then, ceiling, claim) - 0.5)
    draws = rng.binomial(n, [rate(epsilon), rate(-epsilon)], (200, 2))
    caught = [leaks.regressed(then, counts(x, y, n, 1e-5), ceiling, claim) for x, y in draws]
    assert least <= np.mean(caught) <= most


def test_a_curve_that_allows_any_rate_gives_no_upper_bound():
    counts = Counts(hits=(1000, 990), trials=(1000, 1000), alpha=1e-3)
    assert leaks.upper_bound(counts, PrivacyProfile((1.0,), (0.1,))) == math.inf


def pairs(p, q, unpaired, n, alpha, rng=None):
    """This share of the pairs are independent, and the others agree as often as they can."""
    second = unpaired * q * (1 - p)
    law = np.array([q - second, p - q + second, second, 1 - p - second])
    both, b, c, _ = map(int, rng.multinomial(n, law) if rng else n * law)
    return PairedCounts(hits=(both + b, both + c), trials=(n, n), both=both, alpha=alpha)


@pytest.mark.parametrize("claim", CLAIMS, ids=str)
@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0), (0, 1.5), (1.5, 0.1)])
def test_another_joint_law_of_the_same_rates_is_no_change(claim, before, after):
    then, now = (pairs(0.62, 0.38, share, 10**8, 0.3) for share in (before, after))
    ceiling = leaks.upper_bound(then, claim)
    assert now.bound(claim) <= ceiling
    assert not leaks.regressed(then, now, 0, claim)
    assert not leaks.moved(then, now)


@pytest.mark.parametrize(("p", "q"), [(0.052, 0.05), (0.05, 0.048), (0.06, 0.0594)])
def test_paired_counts_show_a_move_of_the_ratio_or_of_both_rates(p, q):
    then, now = pairs(0.05, 0.0495, 0, 10**5, 1e-3), pairs(p, q, 0, 10**5, 1e-3)
    assert leaks.moved(then, now) and leaks.moved(now, then)


@pytest.mark.parametrize("unpaired", [0, 0.1, 1])
@pytest.mark.parametrize(("step", "least", "most"), [(1, 0.8, 1), (0.6, 0, 0.3)])
def test_the_stated_regression_allows_for_how_the_runs_pair_now(unpaired, step, least, most):
    n, claim, rng = 20_000, PureDP(1), np.random.default_rng(0)
    rates = lambda epsilon: expit([epsilon, -epsilon])  # noqa: E731 (randomized response)
    then = pairs(*rates(0.5), 0, n, 1e-5)
    ceiling = leaks.upper_bound(then, claim)
    stated = leaks.smallest_regression(pairs(*rates(0.5), unpaired, n, 1e-5), ceiling, claim)
    draws = (pairs(*rates(0.5 + step * (stated - 0.5)), unpaired, n, 1e-5, rng) for _ in range(100))
    assert least <= np.mean([leaks.regressed(then, now, ceiling, claim) for now in draws]) <= most
