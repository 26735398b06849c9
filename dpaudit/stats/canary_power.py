"""What a set of canaries, with the scores that they were given, would probably have caught."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from dpaudit.privacy.claims import Claim
from dpaudit.stats import intervals, spending
from dpaudit.stats.evidence import Guesses
from dpaudit.stats.one_run import OneRunTest, boundary
from dpaudit.stats.power import POWER, Mechanism

_LUCK = 1e-4  # the chance that scores which say nothing are taken for better than chance
_OVERRATING = 0.05  # the chance that scores are credited with more accuracy than they have
_Accuracy = Callable[[float, np.ndarray], np.ndarray]  # from a leak and a share of the canaries


def _shifted(noise: Any, shift: float, shares: np.ndarray) -> np.ndarray:
    """The accuracy of the highest scores, if each is unit noise plus `shift` where included."""
    thresholds = np.linspace(shift + 25, shift / 2, 1000)
    wrong = noise.sf(thresholds) / 2
    guessed = wrong + noise.sf(thresholds - shift) / 2
    return 1 - np.interp(shares, guessed, wrong) / shares


def _giveaway(chance: float, shares: np.ndarray) -> np.ndarray:
    """The same, if each canary's coin is revealed with some chance, and otherwise nothing."""
    return (1 + np.minimum(chance / 2 / shares, 1)) / 2


_ACCURACIES: dict[Mechanism, _Accuracy] = {
    "Laplace": partial(_shifted, stats.laplace),
    "Gaussian": partial(_shifted, stats.norm),
    "give-away": _giveaway,
}


def above_chance(outcomes: Sequence[Guesses]) -> bool:
    return bool(_least_accuracies(outcomes, _LUCK).max() > 0.5)


def _least_accuracies(outcomes: Sequence[Guesses], error: float) -> np.ndarray:
    """Lower limits that hold together. The plan that guesses every canary has half of the error."""
    correct, guesses = np.array([(made.correct, made.guesses) for made in outcomes]).T
    weights = [max(len(outcomes) - 1, 1)] + [1] * (len(outcomes) - 1)
    return intervals.clopper_pearson(correct, guesses, spending.in_proportion(2 * error, weights))[
        0
    ]


@dataclass(frozen=True)
class CanaryDesign:
    """Model scores are ranked, and then tied as the real ones are."""

    test: OneRunTest
    steps: np.ndarray  # the ranks at which the sorted scores rise, from 0 to all the canaries

    @classmethod
    def of(cls, test: OneRunTest, scores: np.ndarray) -> "CanaryDesign":
        return cls(test, np.append(0, np.unique(scores, return_counts=True)[1].cumsum()))

    def catches(self, claim: Claim, mechanism: Mechanism, size: float) -> bool:
        """Whether unlucky guesses at scores that show all of this leak still refute the claim."""
        rates = self._rates(_ACCURACIES[mechanism], size)
        unlucky = stats.binom.ppf(1 - POWER, np.sum(self.test.plans, 1), rates)
        return any(self.test.refutes(made, claim.limit) for made in self.test.outcomes(unlucky))

    def share_shown(self, outcomes: Sequence[Guesses]) -> float:
        """The shift of model scores that would guess as well, over the claimed one; at most 1.

        These scores are taken to show the same share of any leak.
        """
        claim, accuracies = self.test.claim, _least_accuracies(outcomes, _OVERRATING)

        def no_better(share: float) -> bool:
            rates = self._rates(_ACCURACIES[claim.noise], share * claim.limit)
            return bool(share <= 1 and np.any(rates <= accuracies))

        return boundary(no_better, 0, 0.001)[0]

    def _rates(self, accuracy: _Accuracy, leak: float) -> np.ndarray:
        """Of right guesses, under each plan."""
        count, (high, low) = self.test.canaries, np.array(self.test.plans).T
        cuts = np.array([count - high, low])
        after = np.searchsorted(self.steps, cuts)
        ends = np.unique(self.steps[[np.maximum(after - 1, 0), after]])
        # On either side of a rank, the right guesses beyond a half are as many.
        outer = np.minimum(ends, count - ends)
        gains = outer * (accuracy(leak, np.maximum(outer, 1) / count) - 0.5)
        # Within a tie the canaries are in random order, so the gain is linear in the rank.
        return np.clip(0.5 + np.interp(cuts, ends, gains).sum(axis=0) / (high + low), 0.5, 1)
