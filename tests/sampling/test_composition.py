import numpy as np
import pytest

import dpaudit
from dpaudit import ZCDP, ApproxDP, GaussianDP, PureDP, UsageError, compose
from dpaudit.privacy.registry import registration_of


@pytest.mark.parametrize(
    ("one", "four"),
    [
        (PureDP(0.5, ideal_arithmetic=True), PureDP(2, ideal_arithmetic=True)),
        (ApproxDP(0.5, 0.01), ApproxDP(2, 0.04)),
        (GaussianDP(0.5), GaussianDP(1)),
        (ZCDP(0.5), ZCDP(2)),
    ],
)
def test_claims_compose(one, four):
    assert one.composed(4) == four


def test_a_composed_delta_of_one_is_refused():
    with pytest.raises(UsageError, match="claims nothing"):
        ApproxDP(1, 0.25).composed(4)


@pytest.mark.parametrize("times", [0, -1, 2.5, True, "2", 10**5])
def test_the_number_of_runs_is_checked(times):
    with pytest.raises(UsageError, match="whole number"):
        compose("laplace", times)


def test_the_composed_claim_follows_the_parameters():
    assert registration_of(compose("laplace", 3)).claim_for({"epsilon": 0.5}) == PureDP(1.5)


def test_releases_share_neither_input_nor_output():
    buffer = np.zeros(1)

    def careless(data):
        data += 1
        buffer[:] += data
        return buffer

    assert np.ravel(compose(careless, 3)(np.zeros(1))).tolist() == [1, 2, 3]


def test_a_batch_keeps_its_runs_along_the_first_axis():
    def numbered(data, *, n_runs):
        return np.arange(n_runs)

    assert compose(numbered, 2)(0, n_runs=3).tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.slow
def test_two_coin_answers_leak_twice_as_much():
    result = dpaudit.audit("rr-coin", compose=2, runs=200_000, seed=1, jobs=1)
    assert result.claim.epsilon == pytest.approx(np.log(9))
    assert 0.95 * np.log(9) < result.epsilon_lower <= np.log(9)
    assert dpaudit.audit(compose("rr-coin", 2), runs=200_000, seed=1, jobs=1).bound == result.bound
