"""What holds of cuts, whatever the sample."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dpaudit.search.learners import cuts
from dpaudit.search.learners.cuts import DOUBLE, EXACT

numbers = st.floats(-1e12, 1e12).filter(lambda x: x == 0 or abs(x) > 1e-100)
integers = st.lists(st.integers(-20, 20), min_size=2, max_size=60)


def all_cuts(values, tolerance):
    ordered = np.sort(np.array(values, float))
    return cuts.cuts_at(ordered, np.arange(len(ordered)), tolerance)


@given(st.lists(numbers, min_size=2, max_size=2, unique=True))
def test_the_roundest_number_lies_between_the_ends(ends):
    low, high = np.sort(ends)[:, None]
    assert low < cuts.roundest(low, high) <= high


def test_the_roundest_number_has_few_digits():
    low, high = np.array([[0.2871, 96.3, -0.4], [0.3112, 104.9, 0.7]])
    assert cuts.roundest(low, high).tolist() == [0.3, 100, 0]


@given(integers)
def test_one_cut_lies_between_any_two_adjacent_integers(values):
    distinct = np.unique(values)
    bins = np.searchsorted(all_cuts(values, EXACT), distinct, side="right")
    assert bins.tolist() == list(range(len(distinct)))


@given(st.lists(numbers, min_size=2, max_size=40))
def test_no_cut_parts_a_number_from_the_next_float(values):
    twins = np.nextafter(values, np.inf)
    edges = all_cuts([*values, *twins], DOUBLE)
    assert (np.searchsorted(edges, values, "right") == np.searchsorted(edges, twins, "right")).all()


@given(st.lists(st.floats(), max_size=60), st.integers(2, 12), st.sampled_from([EXACT, DOUBLE]))
def test_edges_are_finite_and_rise_for_any_floats(values, bins, tolerance):
    with np.errstate(all="ignore"):
        edges = cuts.bin_edges(np.array(values), bins, tolerance)
    assert np.isfinite(edges).all()
    assert (np.diff(edges) > 0).all()


def test_bins_of_a_continuous_sample_have_about_equal_counts():
    sample = np.random.default_rng(0).normal(size=5000)
    counts = np.bincount(np.searchsorted(cuts.bin_edges(sample, 10, DOUBLE), sample))
    assert len(counts) == 10
    assert np.abs(counts - 500).max() < 100


@given(st.integers(10, 10**7))
def test_tail_ranks_rise_and_reach_both_tails(size):
    ranks = cuts.tail_ranks(size, 49)
    assert (np.diff(ranks) >= 0).all()
    assert 0 < ranks[0] <= 3
    assert size - 3 <= ranks[-1] < size
