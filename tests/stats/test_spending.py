"""No way of dividing α may hand out more than it has."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpaudit.stats import spending

ALPHAS = st.floats(1e-9, 0.999)
WEIGHTS = st.lists(st.floats(1e-3, 10), min_size=1, max_size=20)


@given(ALPHAS, st.integers(1, 3000))
def test_an_audits_share_is_within_its_part_and_survives_as_a_confidence(alpha, audits):
    share = spending.for_audit(alpha, audits)
    assert alpha / audits - 2**-52 <= share <= alpha / audits
    assert spending.alpha_of(float(repr(spending.confidence_of(share)))) == share


@given(ALPHAS, st.lists(st.tuples(st.floats(0.1, 2), WEIGHTS), min_size=1, max_size=3))
def test_the_last_round_spends_nearly_all_and_never_more(unspent, events):
    weights, thresholds = zip(*events, strict=True)
    shares = spending.for_last_round(unspent, weights, thresholds)
    assert list(map(len, shares)) == list(map(len, thresholds))
    left = unspent
    for its_shares in shares:  # as the certifier takes them
        assert sum(its_shares) <= left
        left -= sum(its_shares)
    assert left < 1e-8 * unspent


def test_any_number_of_early_tests_leaves_some_for_the_last_round():
    spent = math.fsum(spending.for_early_stopping(0.01, number) for number in range(1, 10_001))
    assert spent == pytest.approx(0.009 * 10_000 / 10_001)  # 1/n − 1/(n + 1) telescopes


@given(ALPHAS, st.integers(1, 100), st.integers(1, 3))
def test_a_gates_searches_and_boxes_stay_within_its_rate(rate, audits, witnesses):
    step = spending.for_gate_step(rate, audits)
    replayed = recorded = 2 * witnesses * spending.for_gate_box(step, witnesses)
    assert audits * (step + replayed + recorded) <= rate * (1 + 1e-12)
