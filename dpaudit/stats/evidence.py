"""What an audit observed, from which anyone can compute its bounds again."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from dpaudit.privacy import bounds
from dpaudit.privacy.claims import Claim
from dpaudit.stats import intervals


class Evidence:
    """The tagged union of the classes in `BY_METHOD`. Each checks its own numbers, and can be
    printed."""

    method: ClassVar[str]


@dataclass(frozen=True, kw_only=True)
class Counts(Evidence):
    """Hits of one event on two inputs, in the order of the ratio. Each side has half of alpha.

    Every bound follows from `box`, so another way to count overrides only that and `complement`.
    """

    method = "independent"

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
            claim.field: self.bound(claim),
        }

    def complement(self) -> "Counts":
        """The opposite event with the inputs swapped. It rests on the same two limits."""
        (x, y), (n, m) = self.hits, self.trials
        return Counts(hits=(m - y, n - x), trials=(m, n), alpha=self.alpha)

    def __str__(self) -> str:
        (x, y), (n, m) = self.hits, self.trials
        on_d = f"{x:,} of {n:,} runs on D ({100 * x / n:.3g}%)"
        return f"{on_d}, {y:,} of {m:,} on D′ ({100 * y / m:.3g}%)"


@dataclass(frozen=True, kw_only=True)
class Guesses(Evidence):
    """Of a one-run audit: guesses at which canaries were included."""

    method = "one-run"

    canaries: int
    guesses: int
    correct: int
    alpha: float

    def __post_init__(self) -> None:
        if not 0 <= self.correct <= self.guesses <= self.canaries:
            raise ValueError("its guesses are impossible")

    def __str__(self) -> str:
        return f"{self.correct:,} of {self.guesses:,} right, among {self.canaries:,} canaries"


BY_METHOD: dict[str, type[Evidence]] = {kind.method: kind for kind in (Counts, Guesses)}
