"""The smallest violation that the runs which were made would probably catch (guarantee 4)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from dpaudit.privacy.claims import Claim
from dpaudit.stats import intervals
from dpaudit.stats.counts import Detectable

POWER = 0.8
_Rates = tuple[np.ndarray, np.ndarray]
# A search finds neither the best pair nor the best threshold. These numbers allow for that,
# and were set by benchmarks/power.py.
_WORTH_ON_ONE_PAIR = 0.65  # of a run on the event that it found, in runs on the best event
_WORTH_AMONG_PAIRS = 0.45
_LEARNED_FROM = 0.6  # of its runs; the others judge what it has learned
_STANDING_OUT = 1.5  # standard errors, beyond the largest that unrelated columns reach by chance
_RARE_HITS = 22  # that a give-away needs in the search, to win against commoner events
_WARY = 1.6  # standard errors
_USEFUL_STRETCH = 3
_MOST_RUNS = 1e13
_SHARES = np.array([0.5, 0.3, 0.1])  # of the runs, that an audit may give to the likelier side


class Effort(NamedTuple):
    """What was spent on the main event."""

    trials: tuple[int, int]  # counted on each input
    alpha: float
    searched: float = math.inf  # runs a side that chose it; infinite where it was given
    width: int = 1  # columns that it was chosen among
    stretch: int = 1  # steps between the inputs that it was chosen on
    capped: bool = False  # whether memory, and not the budget, limited the search
    one_pair: bool = True
    divisible: bool = False  # whether another event could have had the runs in another ratio

    @classmethod
    def planned(cls, runs: float, alpha: float, width: int = 1, one_pair: bool = False) -> "Effort":
        """What an audit with this budget and α spends at least."""
        side = int(runs * 0.26)
        return cls((side, side), alpha * 0.6, runs * 0.03, width, one_pair=one_pair, divisible=True)

    @property
    def worth(self) -> float:
        if self.searched == math.inf:
            return 1.0
        return _WORTH_ON_ONE_PAIR if self.one_pair else _WORTH_AMONG_PAIRS


def _laplace(epsilons: np.ndarray) -> _Rates:
    """Rates of thresholds between the two centres of a Laplace mechanism."""
    at = np.linspace(0, 1, 9) * epsilons[:, None]
    return 1 - np.exp(at - epsilons[:, None]) / 2, np.exp(-at) / 2


def _gaussian(mus: np.ndarray) -> _Rates:
    at = np.linspace(0, 1, 17) * (mus[:, None] + 4)
    return ndtr(mus[:, None] - at), ndtr(-at)


def _giveaway(chances: np.ndarray) -> _Rates:
    """A mechanism that reveals its input with some chance, and otherwise nothing."""
    return chances[:, None], np.zeros((len(chances), 1))


def _caught(claim: Claim, rates: _Rates, effort: Effort, *, symmetric: bool) -> np.ndarray:
    """For each mechanism, whether unlucky counts on its best threshold still refute the claim.

    A `symmetric` one has such events in both orders, and the others may leak in the worse order.
    """
    trials = np.array([effort.trials, effort.trials[::-1]]).T
    if effort.divisible:
        trials = sum(effort.trials) * np.array([_SHARES, 1 - _SHARES])
    sizes = np.maximum(np.floor(trials[:, :, None, None] * (effort.worth if symmetric else 1)), 1)
    z = ndtri(POWER) / np.sqrt(2)  # on each of two independent sides
    hits = [
        np.clip(np.round(n * rate + luck * np.sqrt(n * rate * (1 - rate))), 0, n)
        for n, rate, luck in zip(sizes, rates, (-z, z), strict=True)
    ]
    p_low = intervals.clopper_pearson(hits[0], sizes[0] + 0 * hits[0], effort.alpha)[0]
    q_high = intervals.clopper_pearson(hits[1], sizes[1] + 0 * hits[1], effort.alpha)[1]
    refuted = (claim.bound(p_low, q_high) > claim.limit).any(axis=2)
    counted = refuted.any(axis=0) if symmetric or effort.divisible else refuted.all(axis=0)
    if symmetric:
        return counted & _found(rates, effort)
    return counted & _noticed(claim, rates[0][:, 0], effort)


def _noticed(claim: Claim, chances: np.ndarray, effort: Effort) -> np.ndarray:
    """Whether the search would prefer a give-away to commoner events. Its own runs must show it."""
    if effort.searched == math.inf:
        return chances > 0
    runs = max(effort.searched * effort.worth, 1)
    seen = claim.bound(intervals.wilson(chances, runs, -_WARY), intervals.wilson(0.0, runs, _WARY))
    return (chances * runs >= _RARE_HITS) & (seen > claim.limit)


def _found(rates: _Rates, effort: Effort) -> np.ndarray:
    """Whether the search would tell the leak from noise. The largest of w normal scores is about
    √(2 ln w)."""
    p, q = rates
    pooled = (p + q) / 2
    separation = ((p - q) ** 2 / (2 * pooled * (1 - pooled) + 1e-300)).max(axis=1)
    needed = (math.sqrt(2 * math.log(max(effort.width, 1))) + _STANDING_OUT) ** 2
    runs = _LEARNED_FROM * effort.searched * min(effort.stretch, _USEFUL_STRETCH) ** 2
    return separation >= needed / max(runs, 1e-9)


def _smallest(
    caught: Callable[[np.ndarray], np.ndarray], above: float, most: float
) -> float | None:
    """By bisection on the logarithm of the excess, to about 1%."""
    low, high = 1e-10, most - above
    if high <= 0 or not caught(np.array([most]))[0]:
        return None
    for _ in range(11):
        middle = np.sqrt(low * high)
        low, high = (low, middle) if caught(np.array([above + middle]))[0] else (middle, high)
    return float(above + high)


def detectable(claim: Claim, effort: Effort) -> Detectable:
    epsilon = claim.point[0]

    def smallest(family: Callable[[np.ndarray], _Rates], above: float, most: float) -> float | None:
        symmetric = family is not _giveaway
        return _smallest(
            lambda x: _caught(claim, family(x), effort, symmetric=symmetric), above, most
        )

    least_epsilon = smallest(_laplace, epsilon, 200)
    least_delta = smallest(_giveaway, 0, 1)
    if claim.measure == "epsilon":
        return Detectable(bound=least_epsilon, epsilon=least_epsilon, delta=least_delta)
    if claim.measure == "share":
        return Detectable(epsilon=least_epsilon, delta=least_delta)
    mu = smallest(_gaussian, _mu(claim), 60)
    bound = mu if claim.measure == "mu" or mu is None else mu**2 / 2
    return Detectable(bound=bound, epsilon=least_epsilon, delta=least_delta)


def _mu(claim: Claim) -> float:
    """Of the Gaussian mechanism that just meets the claim (Bun and Steinke 2016, Prop. 1.6)."""
    return claim.limit if claim.measure == "mu" else float(np.sqrt(2 * claim.limit))


def suffices(claim: Claim, effort: Effort) -> bool:
    """Whether a mechanism with twice the claimed leak would probably be caught."""
    if claim.measure in ("mu", "rho"):
        twice = _mu(claim) * (2 if claim.measure == "mu" else np.sqrt(2))
        return bool(_caught(claim, _gaussian(np.array([twice])), effort, symmetric=True)[0])
    epsilon, delta = claim.point
    rates = _laplace(np.array([2 * epsilon]))
    if (claim.bound(*rates) > claim.limit).any():
        return bool(_caught(claim, rates, effort, symmetric=True)[0])
    # This δ excuses that mechanism, so take one that gives itself away twice as often as δ allows.
    rates = _giveaway(np.array([min(2 * delta, 1)]))
    return bool(_caught(claim, rates, effort, symmetric=False)[0])


def least_runs(claim: Claim, alpha: float, width: int = 1) -> int | None:
    """A budget that would do for a verdict, to two digits. None if no budget would."""
    low, high = 1.0, _MOST_RUNS
    if not suffices(claim, Effort.planned(high, alpha, width)):
        return None
    while high > 1.05 * low:
        middle = math.sqrt(low * high)
        enough = suffices(claim, Effort.planned(middle, alpha, width))
        low, high = (low, middle) if enough else (middle, high)
    return int(float(f"{1.05 * high:.2g}"))
