import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpaudit_mechanisms import bloom


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers() | st.text(max_size=5)), st.integers(1, 8), st.integers(1, 500))
def test_inserted_values_are_always_found(values, h, bits):
    filled = bloom.insert(values, h=h, bits=bits, cohort=3)
    assert all(bloom.contains(filled, value, h=h, cohort=3) for value in values)
    assert filled.sum() <= h * len(values)


def test_false_positive_rate_matches_its_formula():
    filled = bloom.insert(range(16_000), bits=2**16)
    measured = np.mean([bloom.contains(filled, -value) for value in range(1, 40_001)])
    assert bloom.false_positive_rate(16_000, bits=2**16) == pytest.approx(0.15103, abs=1e-4)
    assert measured == pytest.approx(0.15103, abs=0.009)
    for wrong in (15_000, 17_000):
        assert measured != pytest.approx(bloom.false_positive_rate(wrong, bits=2**16), abs=0.009)


def test_hashes_are_the_same_in_another_process():
    code = "from dpaudit_mechanisms import bloom; print(bloom.insert(['a', 7, 0.5]).tolist())"
    environment = {**os.environ, "PYTHONHASHSEED": "random"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == str(bloom.insert(["a", 7, 0.5]).tolist())


def test_hashes_follow_the_value_and_the_cohort_but_not_the_type():
    three = bloom.insert([3])
    assert all((bloom.insert([same]) == three).all() for same in (3.0, np.int8(3), np.array(3)))
    assert (bloom.insert(["3"]) != three).any()
    assert (bloom.insert([3], cohort=1) != three).any()


def test_the_entry_releases_the_filter_as_it_is(draw):
    assert (draw(bloom.bloom_filter, np.array([1, 2]), 3) == bloom.insert([1, 2])).all()
