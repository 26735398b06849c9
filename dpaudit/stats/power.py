"""The smallest violation that an audit would probably catch (guarantee 4).

Power is stated on three simple mechanisms: Laplace noise, Gaussian noise, and a *give-away* that
reveals its input with some chance and otherwise nothing. A `Design` says whether it would catch
one of a given size, and all else here follows from that. SciPy is imported on use.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from dpaudit.privacy.bounds import Numbers
from dpaudit.privacy.claims import Claim, Noise
from dpaudit.stats import intervals

POWER = 0.8
Mechanism: TypeAlias = Noise | Literal["give-away"]
_LARGEST: dict[Mechanism, float] = {"Laplace": 200, "Gaussian": 60, "give-away": 1}
_Rates = tuple[Numbers, Numbers]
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


@dataclass(frozen=True, kw_only=True)
class Detectable:
    """The smallest violation that the budget would probably have caught; None if there is none.

    `bound` is in the claim's own measure (ε, μ or ρ), `delta` is at the claimed ε.
    """

    bound: float | None = None
    epsilon: float | None = None
    delta: float | None = None


class Design(Protocol):
    """How a claim was tested: `Effort` for counts of runs, `CanaryDesign` for one run."""

    def catches(self, claim: Claim, mechanism: Mechanism, size: float) -> bool:
        """With probability `POWER`. The size is the noise's shift, or the give-away's chance."""


def detectable(claim: Claim, design: Design, shown: float = 1.0) -> Detectable:
    """`shown` is the share of a leak that reaches the test."""

    @cache
    def smallest(mechanism: Mechanism, above: float) -> float | None:
        """By bisection on the logarithm of the excess, to about 1%."""
        low, high = 1e-10, _LARGEST[mechanism] - above
        if high <= 0 or not (shown and design.catches(claim, mechanism, above + high)):
            return None
        for _ in range(11):
            middle = math.sqrt(low * high)
            caught = design.catches(claim, mechanism, above + middle)
            low, high = (low, middle) if caught else (middle, high)
        return (above + high) / shown

    shift, delta = smallest(claim.noise, claim.shift(claim.limit)), smallest("give-away", 0)
    return Detectable(
        bound=shift and claim.leak(shift),
        epsilon=smallest("Laplace", claim.point[0]),
        delta=delta if delta and delta <= 1 else None,
    )


def suffices(claim: Claim, design: Design) -> bool:
    """Whether a mechanism with twice the claimed leak would probably be caught."""
    twice = claim.shift(2 * claim.limit)
    if claim.has_delta and not (claim.bound(*_RATES[claim.noise](twice)) > claim.limit).any():
        # This δ excuses that mechanism, so take one that gives itself away twice as often.
        return design.catches(claim, "give-away", min(2 * claim.point[1], 1))
    return design.catches(claim, claim.noise, twice)


def likely_bound(
    claim: Claim, rates: _Rates, trials: _Rates, alpha: float, chance: float, *, wary: bool = True
) -> np.ndarray:
    """The lower bound that an event of these rates reaches with about this chance.

    If `wary`, each side is that unlucky on its own, and its count is rounded against the bound.
    """
    z = NormalDist().inv_cdf(chance) / (1 if wary else math.sqrt(2))
    p, q, n, m = np.broadcast_arrays(*rates, *trials)
    x = np.round(n * p - z * np.sqrt(n * p * (1 - p)) - wary / 2).clip(0, n)
    y = np.round(m * q + z * np.sqrt(m * q * (1 - q)) + wary / 2).clip(0, m)
    limits = intervals.clopper_pearson
    return claim.bound(limits(x, n, alpha)[0], limits(y, m, alpha)[1])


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

    def catches(self, claim: Claim, mechanism: Mechanism, size: float) -> bool:
        """Whether the search finds its best threshold, and unlucky counts still refute the claim.

        Noise has such events in both orders of the inputs. A give-away may leak in the worse one.
        """
        rates, noisy = _RATES[mechanism](size), mechanism != "give-away"
        trials = np.array([self.trials, self.trials[::-1]]).T
        if self.divisible:
            trials = sum(self.trials) * np.array([_SHARES, 1 - _SHARES])
        first, second = np.maximum(np.floor(trials[:, :, None] * (self._worth if noisy else 1)), 1)
        bounds = likely_bound(claim, rates, (first, second), self.alpha, POWER, wary=False)
        refuted = (bounds > claim.limit).any(axis=1)
        counted = refuted.any() if noisy or self.divisible else refuted.all()
        return bool(counted and (self._finds(*rates) if noisy else self._notices(claim, size)))

    @property
    def _worth(self) -> float:
        if self.searched == math.inf:
            return 1.0
        return _WORTH_ON_ONE_PAIR if self.one_pair else _WORTH_AMONG_PAIRS

    def _notices(self, claim: Claim, chance: float) -> bool:
        """Whether the search's own runs would put a give-away above commoner events."""
        if self.searched == math.inf:
            return chance > 0
        runs, wilson = max(self.searched * self._worth, 1), intervals.wilson
        seen = claim.bound(wilson(chance, runs, -_WARY), wilson(0.0, runs, _WARY))
        return chance * runs >= _RARE_HITS and seen > claim.limit

    def _finds(self, p: np.ndarray, q: np.ndarray) -> bool:
        """Whether the search would tell the leak from noise. The largest of w normal scores is
        about √(2 ln w)."""
        pooled = (p + q) / 2
        separation = ((p - q) ** 2 / (2 * pooled * (1 - pooled) + 1e-300)).max()
        needed = (math.sqrt(2 * math.log(max(self.width, 1))) + _STANDING_OUT) ** 2
        runs = _LEARNED_FROM * self.searched * min(self.stretch, _USEFUL_STRETCH) ** 2
        return separation >= needed / max(runs, 1e-9)


def _laplace(epsilon: float) -> _Rates:
    at = np.linspace(0, 1, 9) * epsilon
    return 1 - np.exp(at - epsilon) / 2, np.exp(-at) / 2


def _gaussian(mu: float) -> _Rates:
    from scipy.special import ndtr

    at = np.linspace(0, 1, 17) * (mu + 4)
    return ndtr(mu - at), ndtr(-at)


# The rates of each mechanism's best thresholds, on its two inputs.
_RATES: dict[Mechanism, Callable[[float], _Rates]] = {
    "Laplace": _laplace,
    "Gaussian": _gaussian,
    "give-away": lambda chance: (np.array([chance]), np.zeros(1)),
}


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
