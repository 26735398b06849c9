"""A claim about real numbers is not refuted by rounding error, and small numbers are still read."""

import numpy as np
import pytest

import dpaudit


def audit(mechanism, **keywords):
    defaults = {"domain": (0, 1), "runs": 6000, "ideal_arithmetic": True}
    return dpaudit.audit(mechanism, epsilon=1, seed=1, jobs=1, **defaults | keywords)


def off_centre(value):
    return ((value - 3) + (value + 3)) / 2 - value


def residue_of_sums(data):
    """Zero, by an amount that depends on the data alone."""
    return float((data / 3 + 0.1).sum() - data.sum() / 3 - 0.1 * len(data))


@pytest.mark.slow
@pytest.mark.parametrize(
    "field",
    [
        lambda data, value: off_centre(value),
        lambda data, value: off_centre(value) / 7,
        lambda data, value: off_centre(np.float32(value)),
        lambda data, value: residue_of_sums(data),
        lambda data, value: 1 + residue_of_sums(data),
        lambda data, value: residue_of_sums(data) if value < 1e3 and value % 1 < 0.7 else value,
        lambda data, value: 1 + residue_of_sums(data) * (value % 1 < 0.02),
        lambda data, value: f"off by {residue_of_sums(data)}",
        lambda data, value: f"off by {residue_of_sums(data):.2f}",
        lambda data, value: f"${25000.12 + 1e4 * residue_of_sums(data)}",
        lambda data, value: {0.5 + residue_of_sums(data): "median"},
    ],
    ids=["zero", "scaled", "single", "sums", "one", "atom", "rare", "text", "sign", "$", "key"],
)
def test_a_field_that_is_constant_but_for_rounding_is_no_leak(field):
    def mechanism(data, *, rng):
        value = len(data) + rng.laplace()
        return {"value": value, "field": field(data, value)}

    assert audit(mechanism).verdict == "no_violation_found"


@pytest.mark.slow
def test_the_same_field_is_a_leak_of_float_bits():
    result = audit(residue_of_sums, ideal_arithmetic=False)
    assert [finding.kind for finding in result.findings if finding.violated] == ["float-bits"]


@pytest.mark.slow
@pytest.mark.parametrize("spell", [float, str])
def test_the_sign_of_a_zero_is_a_leak_of_float_bits(spell):
    def signed(data, *, rng):
        count = len(data) + int(rng.geometric(0.5) - rng.geometric(0.5))
        return count, spell(0.0 * (-1) ** len(data))

    result = audit(signed, ideal_arithmetic=False)
    assert [finding.kind for finding in result.findings if finding.violated] == ["float-bits"]
    assert audit(signed).verdict == "no_violation_found"


def test_an_output_of_rounding_error_alone_is_no_verdict():
    result = audit(lambda data, rng: off_centre(len(data) + rng.laplace()))
    assert result.verdict == "inconclusive"
    assert "rounding" in result.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    "small",
    [
        lambda count, rng: count * 1e-11,
        lambda count, rng: np.exp(-10 - count + rng.laplace(scale=0.1)),
        lambda count, rng: max(count + rng.laplace(scale=0.2) - 1, 0) * 1e-8,
        lambda count, rng: (count + int(rng.integers(2))) * 2.0**-20,
    ],
)
def test_a_small_number_beside_a_large_one_is_still_read(small):
    def mechanism(data, *, rng):
        return [rng.laplace(scale=3), small(len(data), rng)]

    assert audit(mechanism, size=1).verdict == "violated"


@pytest.mark.slow
def test_a_count_over_a_power_of_two_is_not_taken_for_half_precision():
    assert audit(lambda data: len(data) / 4096, size=1500, runs=500).verdict == "violated"
