"""What a known event would certify if it were counted again. For planning, and never for a bound.

Paired counts depend on how closely the runs pair. That is modelled as a mixture: in a share of the
pairs the two runs are independent, and in the others they agree as often as their rates allow.
"""

import math
from statistics import NormalDist

import numpy as np

from dpaudit.privacy.bounds import Numbers
from dpaudit.privacy.claims import Claim
from dpaudit.stats import power
from dpaudit.stats.evidence import Counts, PairedCounts, paired_box, paired_limits


def unpaired_share(counts: Counts, z: float) -> float | None:
    """The share of independent pairs, moved by z standard errors. None unless they are paired."""
    if not isinstance(counts, PairedCounts):
        return None
    if_independent = min(counts.hits) * (1 - max(counts.hits) / counts.trials[0])
    # The root of a Poisson count has a standard error of 1/2.
    return max(math.sqrt(min(counts.only)) + z / 2, 0) ** 2 / (if_independent + 1)


def likely_bound(
    claim: Claim,
    rates: tuple[Numbers, Numbers],
    trials: tuple[Numbers, Numbers],
    alpha: float,
    chance: float,
    unpaired: float | None,
) -> np.ndarray:
    """`power.likely_bound`, for paired runs too. Each count is that unlucky on its own."""
    if unpaired is None:
        return power.likely_bound(claim, rates, trials, alpha, chance)
    z = NormalDist().inv_cdf(chance)

    def unlucky(n: np.ndarray, rate: np.ndarray, way: int) -> np.ndarray:
        return np.round(n * rate + way * (z * np.sqrt(n * rate * (1 - rate)) + 0.5)).clip(0, n)

    p, q, pairs = np.broadcast_arrays(*rates, trials[0])
    second = np.clip(unpaired * q * (1 - p), np.maximum(q - p, 0), np.minimum(q, 1 - p))
    union = (p + second).clip(1e-300, 1)
    either = unlucky(pairs, union, -1)
    only = unlucky(either, (1 - q / union).clip(0, 1), -1), unlucky(either, second / union, 1)
    return claim.bound(*paired_box(*paired_limits(either, only, pairs, alpha)))
