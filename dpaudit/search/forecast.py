"""What an event would certify on the remaining runs, judged from noisy counts.

Ranking events by their raw ratio picks rare ones whose lead is noise: the winner's curse.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpaudit.privacy.bounds import Numbers
from dpaudit.privacy.claims import Claim
from dpaudit.search import policy
from dpaudit.stats.intervals import wilson

# Of `ThresholdCounts.against`. Even if all pairs that are out of step are antithetic, the spread of
# the ratio is then at most 3% above what the paired bound allows for.
MOST_OUT_OF_STEP = 0.05


@dataclass(frozen=True)
class ThresholdCounts:
    """Hits and trials, a row for each input and a column for each threshold. Not whole numbers
    where they are inferred from a stretched pair, or from paired runs.

    `gain` is the number of independent runs that one paired run on the real inputs is worth.
    """

    hits: np.ndarray
    trials: np.ndarray
    gain: Numbers = 1.0
    against: Numbers = (
        0.0  # the pairs that differ in the less common direction, of those with a hit
    )

    @classmethod
    def counted(cls, hits: Numbers, trials: Numbers) -> "ThresholdCounts":
        hits = np.array(hits, dtype=float)
        return cls(hits, np.array(trials, dtype=float)[:, None] + 0 * hits)

    @classmethod
    def paired(cls, hits: Numbers, both: Numbers, runs: int, stretch: int = 1) -> "ThresholdCounts":
        """As the independent runs whose two limits would be as wide as those of these pairs."""
        hits = np.array(hits, dtype=float)
        spread, only = np.sqrt(hits * (1 - hits / runs)).sum(axis=0), hits - both
        # Pairs that differ both ways do so by chance, which a smaller stretch does not lessen.
        real = only.min(axis=0) + (only - only.min(axis=0)) / stretch
        seen, gain = (
            np.maximum((spread / np.sqrt(each + policy.UNSEEN_DISCORDANT).sum(axis=0)) ** 2, 1)
            for each in (only, real)
        )
        rarer = np.minimum(hits.sum(axis=0) - both, runs - both)
        return cls(
            hits * seen, runs * seen + 0 * hits, gain, only.min(axis=0) / np.maximum(rarer, 1)
        )

    def gain_at(self, rung: int) -> float:
        return float(np.broadcast_to(self.gain, self.hits.shape[1])[rung])

    @property
    def rates(self) -> np.ndarray:
        return self.hits / self.trials

    def __add__(self, other: "ThresholdCounts") -> "ThresholdCounts":
        trials = self.trials + other.trials
        gain = self.gain + (other.gain - self.gain) * other.trials[0] / trials[0]
        return ThresholdCounts(self.hits + other.hits, trials, gain, other.against)

    def four_ways(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """p, q and their trials, for either tail of the score and either order of the inputs."""
        (first, second), (n, m) = self.rates, self.trials
        p = np.array([first, 1 - second, second, 1 - first])
        q = np.array([second, 1 - first, first, 1 - second])
        return p, q, np.array([[n, m, m, n], [m, n, n, m]])

    def smoothed(self) -> "ThresholdCounts":
        """Rates moved, by no more than their noise, toward a smooth curve through all thresholds.

        The curve is Neyman's smooth alternative with two terms: a shift and a change of spread.
        With few runs, the threshold with the best raw counts is mostly the luckiest.
        """
        if self.hits.shape[1] < 8:
            return self
        rates = (self.hits + 1) / (self.trials + 2)
        middle, gap = rates.mean(axis=0), rates[0] - rates[1]
        spread = middle * (1 - middle) + 1e-12
        shapes = np.array([spread, spread * (1 - 2 * middle)])
        weights = np.sqrt(np.abs(np.gradient(middle)) / spread)
        fitted = np.linalg.lstsq((shapes * weights).T, gap * weights, rcond=None)[0] @ shapes
        error = policy.SMOOTHING * np.sqrt((rates * (1 - rates) / self.trials).sum(axis=0))
        gap = np.clip(fitted, gap - error, gap + error)
        return replace(self, hits=np.clip([middle + gap / 2, middle - gap / 2], 0, 1) * self.trials)

    def unstretched(self, stretch: int) -> "ThresholdCounts":
        """Inputs k steps apart have about k times the log-odds ratio of inputs one step apart."""
        if stretch == 1:
            return self
        odds = np.log((self.hits + 0.5) / (self.trials - self.hits + 0.5))
        middle, gap = odds.mean(axis=0), (odds[0] - odds[1]) / stretch
        rates = 1 / (1 + np.exp(-middle - np.array([[0.5], [-0.5]]) * gap))
        variance = (1 / (self.hits + 0.5) + 1 / (self.trials - self.hits + 0.5)).sum(axis=0)
        trials = 2 / (variance / stretch**2 * rates * (1 - rates)).mean(axis=0) + 0 * rates
        return replace(self, hits=rates * trials, trials=trials)

    def downweighted(self, stretch: int) -> "ThresholdCounts":
        """As fewer trials, so that counts on a less stretched pair can overrule these."""
        if stretch == 1:
            return self
        rates = self.rates
        spread = (rates * (1 - rates)).mean(axis=0)
        gap = (rates[0] - rates[1]) / spread
        error = np.minimum(np.abs(gap) * (stretch - 1), 4)
        trials = 1 / (1 / self.trials + (policy.STRETCH_ERROR * error * gap) ** 2 * spread / 2)
        return replace(self, hits=rates * trials, trials=trials)


class Forecast(NamedTuple):
    value: float  # the bound to expect, allowing for the winner's curse
    optimistic: float  # the best bound if counts are taken nearly at face value
    noise: float  # what `value` allows for noise, about two standard errors
    conservative: float  # the best bound that survives the largest allowance for noise
    separation: float  # the largest z-score, which ranks events while all values are 0
    rung: int
    above: bool  # whether the event is the upper tail of the score
    swapped: bool  # whether high scores are likelier on the second input
    optimistic_rung: int = 0  # the threshold of `optimistic`, for this order of the inputs
    distance: float = 0.0  # the largest z-score if the runs were taken as independent

    def rank(self, merit: float) -> float:
        """Among events whose forecasts differ by no more than noise, prefer the simple."""
        discount = (1 - merit) * (self.value / 2 + policy.MERIT_COST * self.noise)
        return self.value - discount + 1e-9 * self.separation * merit


NOTHING = Forecast(0.0, 0.0, 0.0, 0.0, 0.0, 0, True, False)


def shrunk_log_ratio(p: Numbers, q: Numbers, trials: Numbers, scale: Numbers = None) -> Numbers:
    """ln(p / q), shrunk by a normal prior of this scale, but not below its lower limit."""
    z = policy.CAUTION[-1]
    conservative = np.log(wilson(p, trials[0], -z) / wilson(q, trials[1], z))
    hits = p * trials[0] + 0.5, q * trials[1] + 0.5
    raw = np.log(hits[0] / trials[0]) - np.log(hits[1] / trials[1])
    variance = (1 - p) / hits[0] + (1 - q) / hits[1]
    if scale is None:  # what has been established is the best guess at what else is plausible
        noise = np.sqrt(1 / trials[0].max() + 1 / trials[1].max())
        scale = policy.PRIOR_SCALE * max(conservative.max(), noise)
    return np.maximum(np.maximum(raw * scale**2 / (scale**2 + variance), conservative), 0)


@dataclass(frozen=True)
class BoundForecaster:
    """Forecasts for a claim, from `runs` a side and limits that are `z` standard errors wide."""

    claim: Claim
    runs: float
    z: float
    paired: bool = False  # whether run i of every sample has the same random numbers
    batched: bool = False  # whether those are drawn for many runs at once

    def may_pair(self, counts: ThresholdCounts) -> np.ndarray:
        """For each threshold. Batches can fall out of step, so that their pairs depend on one
        another. That shows as pairs that differ both ways."""
        in_step = counts.against <= MOST_OUT_OF_STEP if self.batched else self.paired
        return np.broadcast_to(in_step, counts.hits.shape[1])

    def __call__(self, counts: ThresholdCounts) -> Forecast:
        p, q, trials = counts.four_ways()
        pooled = (p * trials[0] + q * trials[1]) / trials.sum(axis=0)
        scores = (p - q) / np.sqrt((pooled * (1 - pooled) + 1e-300) * (1 / trials).sum(axis=0))
        shrunk = np.maximum(p * np.exp(-shrunk_log_ratio(p, q, trials)), q)
        caution = np.array(policy.CAUTION)[:, None, None]
        low = wilson(p, trials[0], -caution)
        high = wilson(np.array([shrunk, shrunk, q]), trials[1], caution)
        runs = self.runs * np.where(self.may_pair(counts), counts.gain, 1)
        optimistic, usual, conservative = self.certified(low, high, (runs, runs), self.z)
        values = np.maximum(usual, conservative)
        ranking = values + 1e-9 * scores
        at = np.unravel_index(ranking.argmax(), ranking.shape)
        way = int(at[0])
        return Forecast(
            value=float(values[at]),
            optimistic=float(max(optimistic.max(), values[at])),
            noise=float(min(optimistic[at] - usual[at], values[at] / 2, 0.1 + values[at] / 50)),
            conservative=float(conservative.max()),
            separation=float(scores.max()),
            rung=int(at[1]),
            above=way % 2 == 0,
            swapped=way >= 2,
            optimistic_rung=int(optimistic.reshape(2, 2, -1)[way // 2].max(axis=0).argmax()),
            distance=float((scores / np.sqrt(counts.gain)).max()),
        )

    def quickest(
        self, counts: ThresholdCounts, z: float, most: float
    ) -> tuple[float, Forecast | None]:
        """The fewest runs a side, up to `most`, with which a threshold would refute the claim."""
        p, q, _ = counts.four_ways()
        sizes = np.geomspace(8, max(most, 9), 32)[:, None, None]
        bounds = self.certified(
            p, q, (sizes * np.where(self.may_pair(counts), counts.gain, 1),) * 2, z
        )
        enough = np.flatnonzero((bounds > self.claim.limit).any(axis=(1, 2)))
        if not len(enough):
            return np.inf, None
        way, rung = map(int, np.unravel_index(bounds[enough[0]].argmax(), p.shape))
        forecast = self(counts)._replace(rung=rung, above=way % 2 == 0, swapped=way >= 2)
        return sizes[enough[0]].item(), forecast

    def refutes(self, p: float, q: float, runs: float, z: float) -> bool:
        """Whether these rates or their complements would refute the claim in `runs` a side."""
        bounds = self.certified(np.array([p, 1 - q]), np.array([q, 1 - p]), (runs, runs), z)
        return bool((bounds > self.claim.limit).any())

    def certified(self, p: Numbers, q: Numbers, runs: Numbers, z: float) -> Numbers:
        """The bound if an event has these rates in so many runs on the two inputs."""
        return self.claim.bound(wilson(p, runs[0], -z), wilson(q, runs[1], z))
