"""The paired bound, by exact sums over every outcome of n pairs."""

import math
from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import gammaln, xlogy
from scipy.stats import binom, norm

from dpaudit import ZCDP, ApproxDP, GaussianDP, PrivacyProfile, PureDP
from dpaudit.privacy import bounds
from dpaudit.stats.evidence import Counts, PairedCounts, paired_box, paired_limits

RATES = (0.02, 0.2, 0.5, 0.7, 0.97, 1.0)
EPSILONS = np.array([0.0, 0.3, 1.0])
CLAIMS = [PureDP(1), ApproxDP(1, 0.05), GaussianDP(1), ZCDP(1)]


def paired(both, first, second, n, alpha=0.05):
    return PairedCounts(hits=(both + first, both + second), trials=(n, n), both=both, alpha=alpha)


@cache
def outcomes(n):
    """The pairs with a hit on both inputs, only on D, only on D′, and on neither."""
    cells = np.indices((n + 1,) * 3).reshape(3, -1)
    cells = cells[:, cells.sum(axis=0) <= n]
    return np.vstack([cells, n - cells.sum(axis=0)])


def chances(n, p, q, both):
    law = np.maximum([both, p - both, q - both, 1 - p - q + both], 0)[:, None]
    return np.exp(gammaln(n + 1) + (xlogy(outcomes(n), law) - gammaln(outcomes(n) + 1)).sum(axis=0))


def couplings(p, q):
    """The chance of a hit on both: from the least possible, through independence, to the most."""
    least, most = max(p + q - 1, 0), min(p, q)
    return {least, (least + p * q) / 2, p * q, (p * q + most) / 2, 0.97 * most + 0.03 * least, most}


def limits(n, alpha):
    return paired_limits(n - outcomes(n)[3], outcomes(n)[1:3], n, alpha)


def measures(p, q):
    """ε, ε at a δ, μ, ρ, and δ at several ε. Rates of 0 and 1 give infinite ones."""
    with np.errstate(all="ignore"):
        found = [claim.bound(p, q) for claim in CLAIMS]
    found += [bounds.delta_lower(p, q, epsilon) for epsilon in EPSILONS]
    return np.nan_to_num(found, nan=np.inf)


def own_curve(p, q):
    """The tightest that a mechanism with these two rates meets."""
    ways = (p, q), (q, p), (1 - p, 1 - q), (1 - q, 1 - p)
    deltas = np.max([bounds.delta_lower(*rates, EPSILONS) for rates in ways], axis=0)
    return PrivacyProfile(tuple(EPSILONS), tuple(deltas))


@pytest.mark.parametrize(
    ("n", "alpha"),
    [
        (3, 0.5),
        (7, 0.3),
        (20, 0.05),
        pytest.param(45, 0.2, marks=pytest.mark.slow),
        pytest.param(45, 1e-4, marks=pytest.mark.slow),
    ],
)
def test_all_bounds_hold_together_for_any_joint_law(n, alpha):
    box = paired_box(*limits(n, alpha))
    certified, worst = measures(*box), 0.0
    for p, q in product(RATES, (0.0, *RATES[:-1])):
        wrong = (certified > measures(np.array([p]), np.array([q])) + 1e-9).any(axis=0)
        if p - q < 1:
            wrong |= own_curve(p, q).bound(*box) > 1 + 1e-9
        for both in couplings(p, q):
            each = chances(n, p, q, both)
            assert each.sum() == pytest.approx(1)
            worst = max(worst, each[wrong].sum())
    assert alpha / 10 < worst <= alpha  # valid, and not by being vacuous


@pytest.mark.parametrize(("n", "alpha"), [(7, 0.3), (25, 0.1)])
def test_the_upper_bounds_hold_together_for_any_joint_law(n, alpha):
    p_high, q_low = paired_box(*limits(n, alpha)[::-1])
    certified, worst = measures(p_high, q_low), 0.0
    for p, q in product(RATES[:-1], repeat=2):
        wrong = (certified < measures(np.array([p]), np.array([q])) - 1e-9).any(axis=0)
        worst = max(worst, *(chances(n, p, q, both)[wrong].sum() for both in couplings(p, q)))
    assert alpha / 10 < worst <= alpha


def test_the_bound_is_that_of_three_binomial_tails():
    def solved(tail, chance):
        return brentq(lambda rate: tail(rate) - chance, 0, 1, xtol=1e-16)

    u = solved(lambda rate: binom.sf(599, 1000, rate), 0.04 * 0.05)
    beta = solved(lambda rate: binom.sf(189, 600, rate), 0.48 * 0.05)
    gamma = solved(lambda rate: binom.cdf(10, 600, rate), 0.48 * 0.05)
    assert paired(400, 190, 10, 1000).box == pytest.approx((u * (1 - gamma), u * (1 - beta)))


@pytest.mark.parametrize(("p", "q"), [(0.5, 0.45), (0.62, 0.38), (0.05, 0.02)])
def test_with_perfect_pairs_the_bound_is_as_tight_as_theory_allows(p, q):
    n, alpha = 10**6, 0.05
    counts = paired(round(n * q), round(n * (p - q)), 0, n, alpha)
    # The delta method on ln(1 − β), which is estimated from n·p pairs.
    error = math.sqrt((p / q - 1) / (n * p))
    assert 1 < (math.log(p / q) - counts.bound(PureDP(1))) / (norm.isf(alpha / 2) * error) < 1.03


def test_pairs_refute_a_claim_that_as_many_independent_runs_would_miss():
    n, p, q, alpha, claim = 60, 0.7, 0.45, 0.05, PureDP(0.1)
    refuted = claim.bound(*paired_box(*limits(n, alpha))) > claim.limit
    assert chances(n, p, q, both=q)[refuted].sum() > 0.75
    hits = np.arange(n + 1)
    low, high = np.transpose([Counts(hits=(k, k), trials=(n, n), alpha=alpha).box for k in hits])
    joint = np.outer(binom.pmf(hits, n, p), binom.pmf(hits, n, q))
    assert joint[claim.bound(low[:, None], high) > claim.limit].sum() < 0.35


cells = st.tuples(*[st.integers(0, 3) | st.integers(0, 10**6)] * 4).filter(any)


@given(cells, st.floats(1e-12, 0.4))
def test_the_boxes_lie_either_side_of_the_counts(cells, alpha):
    counts = paired(*cells[:3], sum(cells), alpha)
    p, q = np.divide(counts.hits, counts.trials)
    (p_low, q_high), (p_high, q_low) = counts.box, counts.far_box
    assert 0 <= p_low <= p <= p_high <= 1
    assert 0 <= counts.q_limits[0] <= q <= counts.q_limits[1] <= 1
    assert q_high > 0 and p_low * q <= p * q_high and p * q_low <= p_high * q
    assert counts.complement().complement() == counts
    assert counts.complement().only == counts.only


@given(cells, st.sampled_from(CLAIMS))
def test_weaker_evidence_never_proves_more(cells, claim):
    both, first, second, _ = cells
    bound = paired(both, first, second, n := sum(cells)).bound(claim) + 1e-6
    assert paired(both, first, second, n, alpha=0.01).bound(claim) <= bound
    if first:
        assert paired(both + 1, first - 1, second, n).bound(claim) <= bound
    if both:
        assert paired(both - 1, first, second + 1, n).bound(claim) <= bound


@pytest.mark.parametrize(
    ("hits", "trials", "both"),
    [((5, 3), (9, 9), 4), ((8, 8), (9, 9), 6), ((5, 3), (9, 10), 3), ((0, 0), (9, 9), -1)],
)
def test_impossible_pairs_are_refused(hits, trials, both):
    with pytest.raises(ValueError, match="impossible pairs"):
        PairedCounts(hits=hits, trials=trials, both=both, alpha=0.05)
