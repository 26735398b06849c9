import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, norm

from dpaudit import L1, AddRemove, ApproxDP, GaussianDP, PureDP, Replace
from dpaudit.report import curves, meaning, witness


def marked(first, second, relation):
    shown = witness.marked_pair((first, second), relation)
    return [[piece.text for piece in side.pieces if piece.differs] for side in shown]


def rate(percentage):
    return float(percentage.rstrip("%")) / 100


@pytest.mark.parametrize(
    ("first", "second", "relation", "expected"),
    [
        (np.array([np.nan, 1]), np.array([np.nan]), AddRemove(), [["1.0"], []]),
        (
            np.array([[0, 1], [2, 3]]),
            np.array([[2, 3], [4, 5]]),
            Replace(),
            [["[0, 1]"], ["[4, 5]"]],
        ),
        (np.array([0, 1, 5]), np.array([1, 0, 5]), L1(), [["0", "1"], ["1", "0"]]),
        ({"a": 1, "b": 2}, {"a": 1, "b": 3}, L1(), [["'b': 2"], ["'b': 3"]]),
        (pd.DataFrame({"x": [1, 2]}), pd.DataFrame({"x": [2]}), AddRemove(), [["(1,)"], []]),
        ("yes", "no", L1(), [["'yes'"], ["'no'"]]),
    ],
)
def test_the_difference_is_marked(first, second, relation, expected):
    assert marked(first, second, relation) == expected


@given(st.lists(st.integers(0, 3), max_size=60), st.integers(0, 3), st.randoms())
def test_the_added_record_is_the_only_mark_in_any_order(records, added, random):
    larger = random.sample([*records, added], len(records) + 1)
    assert marked(records, larger, AddRemove()) == [[], [str(added)]]


def test_what_is_left_out_is_counted():
    shown = witness.marked_pair(([0] * 100, [1] * 100), L1())[0]
    assert shown.pieces[-2].text == "… 75 more, of which 75 differ …"
    assert len(shown.pieces) == 26


@pytest.mark.slow
@given(st.integers(0, 5000), st.integers(0, 5000))
def test_shown_rates_are_rounded_safely_and_agree_with_the_verdict(make, x, y):
    finding = make.finding((x, y), (5000, 5000))
    exact = [binomtest(k, 5000).proportion_ci(1 - finding.alpha) for k in (x, y)]
    for side, (low, high) in zip(witness.sides(finding), exact, strict=True):
        assert low * 0.999 <= rate(side.low) <= low + 1e-11
        assert high - 1e-11 <= rate(side.high) <= high * 1.001
    if observer := meaning.observer(finding, PureDP(1.0)):
        hits, mistakes, allowed = map(rate, observer)
        assert hits <= exact[0].low + 1e-11
        assert mistakes >= exact[1].high - 1e-11
        assert allowed >= min(math.e * mistakes, 1 - (1 - mistakes) / math.e) - 1e-11
        assert hits > allowed or not finding.violated
    else:
        assert not finding.violated


def test_a_narrow_violation_is_not_rounded_away(make):
    claim = PureDP(make.finding().epsilon_lower - 1e-7)
    finding = make.finding(claim=claim)
    observer = meaning.observer(finding, claim)
    assert rate(observer.hits) > rate(observer.allowed)
    bound, limit = witness.arithmetic(finding, claim)[2][1].split(" > ")
    assert float(bound) > float(limit)


def test_the_claims_curve_is_that_of_theory():
    epsilons = np.linspace(0, 3, 13)

    def drawn(claim):
        region = curves.Region.of(claim, [])
        return curves.deltas(region.p, region.q, epsilons)

    # Randomized response is the worst (ε, δ) mechanism (Kairouz, Oh and Viswanath 2015).
    worst = 0.01 + 0.99 * np.maximum(math.e - np.exp(epsilons), 0) / (1 + math.e)
    assert drawn(ApproxDP(1.0, 0.01)) == pytest.approx(worst, abs=1e-9)
    # Dong, Roth and Su (2022), Corollary 2.13.
    gaussian = norm.cdf(0.5 - epsilons) - np.exp(epsilons) * norm.cdf(-0.5 - epsilons)
    assert drawn(GaussianDP(1.0)) == pytest.approx(gaussian, rel=0.01)
