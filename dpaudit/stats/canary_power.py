"""What a set of canaries, with the scores that they were given, would probably have caught."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from dpaudit.stats import intervals
from dpaudit.stats.counts import Detectable, Guesses
from dpaudit.stats.one_run import OneRunTest, boundary
from dpaudit.stats.power import POWER

_LUCK = 1e-4  # the chance that scores which say nothing are taken for better than chance
_OVERRATING = 0.05  # the chance that scores are credited with more accuracy than they have
_LARGEST_SHIFT = 40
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


_NOISE: dict[str, _Accuracy] = {
    "epsilon": partial(_shifted, stats.laplace),
    "mu": partial(_shifted, stats.norm),
}


def above_chance(outcomes: Sequence[Guesses]) -> bool:
    return bool(_least_accuracies(outcomes, _LUCK).max() > 0.5)


def _least_accuracies(outcomes: Sequence[Guesses], error: float) -> np.ndarray:
    """Lower limits that hold together. The plan that guesses every canary has half of the error."""
    correct, guesses = np.array([(made.correct, made.guesses) for made in outcomes]).T
    weights = np.ones(len(outcomes))
    weights[0] = max(len(outcomes) - 1, 1)
    return intervals.clopper_pearson(correct, guesses, 2 * error * weights / weights.sum())[0]


@dataclass(frozen=True)
class Power:
    """Model scores are ranked, and then tied as the real ones are."""

    game: OneRunTest
    steps: np.ndarray  # the ranks at which the sorted scores rise, from 0 to all the canaries

    @classmethod
    def of(cls, game: OneRunTest, scores: np.ndarray) -> "Power":
        return cls(game, np.append(0, np.unique(scores, return_counts=True)[1].cumsum()))

    def catches_twice_the_claim(self) -> bool:
        """With scores that show all of the leak."""
        claim = self.game.claim
        return self._catches(_NOISE[claim.measure], 2 * claim.limit)

    def detectable(self, outcomes: Sequence[Guesses]) -> Detectable:
        """These scores are taken to show the same share of any leak as they do of the claim."""
        claim, shown = self.game.claim, self._share_shown(outcomes)

        def smallest(accuracy: _Accuracy, above: float, most: float) -> float | None:
            caught = partial(self._catches, accuracy)
            if above >= most or not shown or not caught(most):
                return None
            return min(boundary(lambda x: x < most and not caught(x), above, 0.01)[1], most) / shown

        bound = smallest(_NOISE[claim.measure], claim.limit, _LARGEST_SHIFT)
        laplace = claim.measure == "epsilon"
        delta = smallest(_giveaway, 0, 1)
        return Detectable(
            bound=bound,
            epsilon=bound if laplace else smallest(_NOISE["epsilon"], 0, _LARGEST_SHIFT),
            delta=delta if delta and delta <= 1 else None,
        )

    def _share_shown(self, outcomes: Sequence[Guesses]) -> float:
        """The shift of model scores that would guess as well, over the claimed one; at most 1."""
        claim, accuracies = self.game.claim, _least_accuracies(outcomes, _OVERRATING)

        def no_better(share: float) -> bool:
            rates = self._rates(_NOISE[claim.measure], share * claim.limit)
            return bool(share <= 1 and np.any(rates <= accuracies))

        return boundary(no_better, 0, 0.001)[0]

    def _catches(self, accuracy: _Accuracy, leak: float) -> bool:
        """Whether unlucky guesses at such scores still refute the claim, under some plan."""
        game = self.game
        unlucky = stats.binom.ppf(1 - POWER, np.sum(game.plans, 1), self._rates(accuracy, leak))
        return any(game.refutes(made, game.claim.limit) for made in game.outcomes(unlucky))

    def _rates(self, accuracy: _Accuracy, leak: float) -> np.ndarray:
        """Of right guesses, under each plan."""
        count, (high, low) = self.game.canaries, np.array(self.game.plans).T
        cuts = np.array([count - high, low])
        after = np.searchsorted(self.steps, cuts)
        ends = np.unique(self.steps[[np.maximum(after - 1, 0), after]])
        # On either side of a rank, the right guesses beyond a half are as many.
        outer = np.minimum(ends, count - ends)
        gains = outer * (accuracy(leak, np.maximum(outer, 1) / count) - 0.5)
        # Within a tie the canaries are in random order, so the gain is linear in the rank.
        return np.clip(0.5 + np.interp(cuts, ends, gains).sum(axis=0) / (high + low), 0.5, 1)
