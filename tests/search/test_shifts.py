import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpaudit.outputs.flatten import flatten
from dpaudit.outputs.snapshots import snapshot
from dpaudit.search.shifts import shift

NOISE = np.random.default_rng(0).standard_normal((400, 9))


def between(first, second):
    return shift(*(flatten([snapshot(each) for each in side]) for side in (first, second)))


def test_the_shift_of_gaussian_noise_is_its_mu_and_has_no_error():
    found = between(2 * NOISE, 2 * NOISE + 1)  # μ = √9 / 2
    assert found.size == pytest.approx(1.5, rel=0.05)
    assert found.error < 1e-6


def test_runs_that_are_not_paired_show_no_shift_beyond_their_error():
    assert between(NOISE[:200], NOISE[200:]).cautious < 0.1


def test_a_change_of_spread_counts():
    # |x| has mean √(2/π) and variance 1 − 2/π, so doubling it shifts it by 0.80 / √0.363.
    assert between(NOISE[:, 0], 2 * NOISE[:, 0]).size == pytest.approx(1.32, rel=0.1)


@pytest.mark.parametrize("odd", [None, "refused", float("nan"), {"key": 1.0}])
def test_another_form_of_output_is_a_large_shift(odd):
    assert between(NOISE[:4, 0].tolist(), [odd] * 4).cautious > 100


def test_rounding_error_is_no_shift():
    assert between([0.1 + 0.2] * 4, [0.3] * 4).size == 0


@given(st.lists(st.tuples(st.floats(), st.floats()), min_size=2, max_size=6))
def test_any_numbers_give_a_finite_shift_and_equal_ones_give_none(pairs):
    first, second = map(list, zip(*pairs, strict=True))
    with np.errstate(all="ignore"):
        assert np.isfinite(between(first, second)).all()
        assert between(first, first).size == 0
