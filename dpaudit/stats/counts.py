"""Four counts and a share of the error budget: all that any bound rests on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dpaudit.privacy import bounds
from dpaudit.privacy.claims import Claim
from dpaudit.stats import intervals


@dataclass(frozen=True, kw_only=True)
class Counts:
    """Hits of one event on two inputs, in the order of the ratio. Each side has half of alpha."""

    hits: tuple[int, int]
    trials: tuple[int, int]
    alpha: float

    def __post_init__(self) -> None:
        possible = all(0 <= x <= n and n > 0 for x, n in zip(self.hits, self.trials, strict=True))
        if not (possible and 0 < self.alpha < 1):
            raise ValueError(f"impossible counts: {self.hits} of {self.trials} at {self.alpha}")

    @cached_property
    def box(self) -> tuple[float, float]:
        """(p_low, q_high), which hold together with probability at least 1 − alpha."""
        low, high = intervals.clopper_pearson(self.hits, self.trials, self.alpha)
        return float(low[0]), float(high[1])

    def bound(self, claim: Claim) -> float:
        return float(claim.bound(*self.box))

    def lower_bounds(self, claim: Claim) -> dict[str, Any]:
        """The `…_lower` fields of a finding."""
        epsilon, delta = claim.point
        return {
            "epsilon_lower": float(bounds.epsilon_lower(*self.box, delta)),
            "delta_lower": float(bounds.delta_lower(*self.box, epsilon)),
            f"{claim.measure}_lower": self.bound(claim),
        }

    def delta_bound(self, epsilon: bounds.Numbers) -> bounds.Numbers:
        """δ at this ε, from the event or from its complement, whichever proves more."""
        p_low, q_high = self.box
        forward = bounds.delta_lower(p_low, q_high, epsilon)
        backward = bounds.delta_lower(1 - q_high, 1 - p_low, epsilon)
        return np.maximum(forward, backward)

    def complement(self) -> "Counts":
        """The opposite event with the inputs swapped. It rests on the same two limits."""
        (x, y), (n, m) = self.hits, self.trials
        return Counts(hits=(m - y, n - x), trials=(m, n), alpha=self.alpha)


@dataclass(frozen=True, kw_only=True)
class Guesses:
    """The evidence of a one-run audit: guesses at which canaries were included."""

    canaries: int
    guesses: int
    correct: int
    alpha: float


@dataclass(frozen=True, kw_only=True)
class Detectable:
    """The smallest violation that the budget would probably have caught; None if there is none.

    `bound` is in the claim's own measure (ε, μ or ρ), `delta` is at the claimed ε.
    """

    bound: float | None = None
    epsilon: float | None = None
    delta: float | None = None
