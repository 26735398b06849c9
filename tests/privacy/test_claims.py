import math

import msgspec
import numpy as np
import pytest
from scipy.stats import norm

from dpaudit import ZCDP, ApproxDP, GaussianDP, PrivacyProfile, PureDP, UsageError
from dpaudit.privacy.claims import AnyClaim

CLAIMS = [PureDP(1), ApproxDP(1, 1e-3), GaussianDP(1), ZCDP(1), PrivacyProfile((1, 2), (0.1, 0))]


@pytest.mark.parametrize("kind", [PureDP, GaussianDP, ZCDP, lambda delta: ApproxDP(1, delta)])
@pytest.mark.parametrize("number", [-0.1, math.nan, math.inf, "1", None])
def test_a_claim_needs_a_finite_number_of_at_least_zero(kind, number):
    with pytest.raises(UsageError, match="at least 0"):
        kind(number)


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_claim_survives_json(claim):
    ideal = claim.with_ideal_arithmetic()
    assert msgspec.json.decode(msgspec.json.encode(ideal), type=AnyClaim) == ideal != claim


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_box_contradicts_a_claim_just_past_what_it_allows(claim):
    allowed = claim.allowed(0.01)
    assert claim.bound(allowed * 0.999, 0.01) < claim.limit < claim.bound(allowed * 1.001, 0.01)


def test_allowed_rates_follow_the_trade_off_curves():
    q = np.array([1e-4, 0.1, 0.5, 0.9])
    curve = np.minimum(math.e * q + 0.01, 1 - (0.99 - q) / math.e)
    assert ApproxDP(1, 0.01).allowed(q) == pytest.approx(curve)
    assert GaussianDP(2).allowed(q) == pytest.approx(norm.cdf(norm.ppf(q) + 2))


@pytest.mark.parametrize(
    ("stronger", "weaker"),
    [
        (PureDP(1), PureDP(2)),
        (PureDP(1), ApproxDP(1, 0.1)),
        (PureDP(1), PureDP(1, ideal_arithmetic=True)),
        (PureDP(1), ZCDP(0.5)),
        (GaussianDP(1), ZCDP(0.5)),
        (GaussianDP(1), ApproxDP(1, 0.127)),  # δ(1) = Φ(−½) − e·Φ(−1½) = 0.12694
    ],
)
def test_implication_goes_one_way(stronger, weaker):
    assert stronger.implies(weaker)
    assert not weaker.implies(stronger)


def test_implication_stops_where_the_theory_does():
    assert not GaussianDP(1).implies(ApproxDP(1, 0.126))
    assert not GaussianDP(0.01).implies(PureDP(100))
    assert not PureDP(1).implies(ZCDP(0.4))
