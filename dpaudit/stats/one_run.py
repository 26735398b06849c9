"""What right guesses at canaries prove, where each canary was included by its own fair coin.

Each test refutes a claim by showing that, under it, so many right guesses or more have probability
at most alpha. So any wrong bound on ε, δ or μ means that the count fell in its true upper tail of
size alpha. That is one event, and the three bounds hold together without dividing alpha.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import binom

from dpaudit.privacy.claims import Claim
from dpaudit.stats import spending
from dpaudit.stats.evidence import Guesses

_FEWEST_GUESSES = 16
_REACH = 12  # standard deviations, past which a binomial has no mass that a double would keep


@dataclass(frozen=True)
class OneRunTest:
    """The test of an audit, all fixed before any score is looked at."""

    canaries: int
    claim: Claim
    alpha: float

    @cached_property
    def _delta_swamps(self) -> bool:
        """Whether the δ term of `excusing_delta` would hide much of any leak, even with few plans.

        That term costs an accuracy of about 2δ / alpha, however many canaries there are.
        """
        epsilon, delta = self.claim.point
        return bool(32 * delta / self.alpha > expit(-epsilon))

    @cached_property
    def plans(self) -> list[tuple[int, int]]:
        """How many of the highest scores to guess in, and of the lowest out."""
        count, (epsilon, delta) = self.canaries, self.claim.point
        room = 0.5 if self._delta_swamps else expit(-epsilon) / 2
        plans = [(count - count // 2, count // 2)]
        size = count // 2
        # δ excuses few guesses whatever they show, so they would only take alpha from the others.
        while size >= _FEWEST_GUESSES and size * room * self.alpha >= delta * count * (
            len(plans) + 3
        ):
            plans += [(size - size // 2, size // 2), (size, 0), (0, size)]
            size //= 2
        return plans

    def outcomes(self, correct: Sequence[int]) -> list[Guesses]:
        """From the right guesses under each plan. The plans share alpha equally."""
        alpha = spending.equally(self.alpha, len(self.plans))
        return [
            Guesses(canaries=self.canaries, guesses=sum(plan), correct=int(right), alpha=alpha)
            for plan, right in zip(self.plans, correct, strict=True)
        ]

    def play(self, included: np.ndarray, scores: np.ndarray, seed: int) -> list[Guesses]:
        """The order of the rows has no effect."""
        count = self.canaries
        # The shuffle alone breaks ties. Sorting first only makes it start from one order.
        ordered = np.concatenate([np.sort(scores[~included]), np.sort(scores[included])])
        shuffle = np.random.default_rng(seed).permutation(count)
        ranking = shuffle[np.argsort(ordered[shuffle], kind="stable")]
        below = np.concatenate([[0], np.cumsum(ranking >= count - included.sum())])
        return self.outcomes(
            [below[count] - below[count - high] + low - below[low] for high, low in self.plans]
        )

    @cached_property
    def tests(self) -> dict[str, Callable[[Guesses, float], bool]]:
        """For each measure that canaries can bound, whether guesses refute a value of it."""
        epsilon, delta = self.claim.point
        return {
            "epsilon": lambda made, x: self._refutes_point(made, x, delta),
            "delta": lambda made, x: self._refutes_point(made, epsilon, x),
            "mu": refutes_mu,
        }

    def refutes(self, made: Guesses, limit: float) -> bool:
        """Whether the guesses refute a claim like this one, but with this ε or μ."""
        return self.tests[self.claim.measure](made, limit)

    def _refutes_point(self, made: Guesses, epsilon: float, delta: float) -> bool:
        if excusing_delta(made, epsilon) > delta:
            return True
        ratio = math.exp(-epsilon)
        return self._delta_swamps and refutes_curve(made, lambda right: (right - delta) * ratio)

    def bounds(self, outcomes: Sequence[Guesses]) -> tuple[dict[str, Any], Guesses]:
        """The `…_lower` fields of a result, and the guesses behind that in the claim's measure."""
        names = {"epsilon", "delta", self.claim.measure}
        found = {name: _strongest(outcomes, self.tests[name]) for name in names}
        lower = {f"{name}_lower": bound for name, (bound, _) in found.items()}
        return lower, found[self.claim.measure][1]


def excusing_delta(made: Guesses, epsilon: float) -> float:
    """The least δ at which (ε, δ)-privacy is not refuted.

    Steinke, Nasr and Jagielski (2023), Theorem 5.2 and Corollary 5.4: v right guesses or more have
    probability at most f(v) + 2mδ·max_i (f(v − i) − f(v)) / i, where f is the upper tail of the
    binomial of randomized response.
    """
    # Wrong guesses are counted, since their rate keeps its digits at a large ε.
    wrong, rate = made.guesses - made.correct, expit(-epsilon)
    spare = made.alpha - binom.cdf(wrong, made.guesses, rate)
    if spare <= 0 or not made.correct:
        return 0.0
    # The best i reaches to the binomial's mode or a little past it.
    mean = made.guesses * rate
    first = max(wrong + 1, int(mean) - 1)
    last = min(made.guesses, first + int(_REACH * (math.sqrt(mean) + 2)))
    counts = np.arange(first, last + 1)
    between = binom.cdf(first - 1, made.guesses, rate) - (made.alpha - spare)
    masses = between + np.cumsum(binom.pmf(counts, made.guesses, rate))
    return float(spare / (2 * made.canaries * np.max(masses / (counts - wrong))))


def refutes_mu(made: Guesses, mu: float) -> bool:
    """Dong, Roth and Su (2022), Definition 2.6."""
    quantile = NormalDist().inv_cdf
    return refutes_curve(made, lambda right: math.erfc((mu - quantile(right)) / math.sqrt(2)) / 2)


def refutes_curve(made: Guesses, least_wrong: Callable[[float], float]) -> bool:
    """Mahloujifar, Melis and Chaudhuri (2024), Algorithm 3, for a convex trade-off curve.

    Suppose that so many right guesses or more have probability alpha. The curve then forces mass on
    each smaller count in turn, and the claim is refuted if that comes to more than 1. `right` and
    `wrong` are the chances that a given canary is guessed so, and the count is among those so far.
    """
    right = made.alpha * made.correct / made.canaries
    wrong = made.alpha * (made.guesses - made.correct) / made.canaries
    for count in reversed(range(made.correct)):
        forced = least_wrong(right)
        if forced <= wrong:
            break
        right += count / (made.guesses - count) * (forced - wrong)
        wrong = forced
        if right + wrong > made.guesses / made.canaries or right >= 1:
            return True
    return False


def boundary(holds: Callable[[float], bool], low: float, tolerance: float) -> tuple[float, float]:
    """Close values at which `holds` is true and false. It is true at `low`, and ends somewhere."""
    high = 2 * low or 1.0
    while holds(high):
        low, high = high, 2 * high
    while high - low > tolerance * high + 1e-12:
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low, high


def _strongest(
    outcomes: Sequence[Guesses], refutes: Callable[[Guesses, float], bool]
) -> tuple[float, Guesses]:
    """The largest value that is refuted, or 0, and the guesses that refute it."""
    bound, best = 0.0, outcomes[0]
    for made in outcomes:
        if refutes(made, bound):
            bound, best = boundary(partial(refutes, made), bound, 1e-7)[0], made
    return bound, best
