"""Whether one event leaks more than it did, from its counts then and now."""

import math

import numpy as np
from scipy.special import expit, logit

from dpaudit.privacy.claims import Claim
from dpaudit.result import words
from dpaudit.stats import intervals, power, recount_power
from dpaudit.stats.evidence import Counts


def upper_bound(counts: Counts, claim: Claim) -> float:
    """On the leak of this one event, in the claim's measure, rounded up to four digits."""
    p_high, q_low = counts.far_box
    with np.errstate(divide="ignore", invalid="ignore"):
        bound = claim.bound(np.float64(p_high), q_low)
    return float(words.at_most(bound)) if q_low and bound < math.inf else math.inf  # or NaN


def ceiling(stored: float, then: Counts, claim: Claim) -> float:
    """The recorded upper bound, widened to `then.alpha`. One from a wrong limit is set aside."""
    due = upper_bound(then, claim)
    unreliable = intervals.has_unreliable_quantile(then.hits[::-1], then.trials[::-1])
    return due if unreliable and then.method == Counts.method else max(stored, due)


def _further_apart(first: Counts, second: Counts) -> bool:
    """Whether p or p / q is certified to be higher in the second counts, or q to be lower.

    None of these depends on how the runs pair.
    """
    (p_high, q_low), (p_low, q_high) = first.far_box, second.box
    higher_ratio = p_low * q_low > p_high * q_high
    return p_low > p_high or higher_ratio or second.q_limits[1] < first.q_limits[0]


def regressed(then: Counts, now: Counts, ceiling: float, claim: Claim) -> bool:
    """Never true of unchanged rates while both boxes hold, even if a measure is not monotone."""
    return now.bound(claim) > ceiling and _further_apart(then, now)


def in_doubt(now: Counts, ceiling: float, claim: Claim) -> bool:
    """Whether the counts lie above the recorded bound, by too little to certify that."""
    return now.bound(claim) <= ceiling < float(claim.bound(*_rates(now)))


def _rates(counts: Counts) -> list[float]:
    return [(x + 0.5) / (n + 1) for x, n in zip(counts.hits, counts.trials, strict=True)]


def moved(then: Counts, now: Counts) -> bool:
    return _further_apart(then, now) or _further_apart(now, then)


def smallest_regression(now: Counts, ceiling: float, claim: Claim) -> float | None:
    """The leak at which the witness would probably fail, as its rates move apart in log-odds."""
    p, q = logit(_rates(now))
    apart = np.geomspace(1e-5, 12, 500)
    rates = expit(p + apart), expit(q - apart)
    unpaired = recount_power.unpaired_share(now, z=1)
    likely = recount_power.likely_bound(claim, rates, now.trials, now.alpha, power.POWER, unpaired)
    caught = likely > ceiling
    return float(claim.bound(*rates)[caught.argmax()]) if caught.any() else None
