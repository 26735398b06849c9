"""Stopping early: an event that seems to break the claim gets its own short series of looks.

No α is spent until something promises a violation, so an honest mechanism seldom loses any.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from dpaudit.search import proposals
from dpaudit.search.proposals import Proposal
from dpaudit.search.race import Race
from dpaudit.stats.certify import Certifier, Look, SequentialTest

_ALL_CHASES = 0.9  # of α
_LOOKS = 0.85 * 1.3 ** np.arange(6)  # in units of the runs that the event seems to need
_PATIENCE = 3  # an event that needs more than so many times its evidence is worth improving first
_GROWTH = 1.25
_SEPARATION = 2.5  # standard errors between the two rates, with one pair in the race


class EarlyStopping:
    def __init__(self, race: Race, certifier: Certifier, ignored: Sequence[str]) -> None:
        self._race, self._certifier, self._ignored = race, certifier, ignored
        self._alpha, self._opened = certifier.unspent * _ALL_CHASES, 0

    def consider(
        self, most: float, open_trial: Callable[[Proposal, Sequence[int], list[Look]], None]
    ) -> None:
        """Open a trial, if an event promises a violation sooner than those that are open."""
        alpha = self._alpha / (self._opened + 1) / (self._opened + 2)  # these sum to 1
        z = float(-ndtri(alpha / len(_LOOKS) / 2))
        self._drop_hopeless()
        waiting = min(
            (self._still_needs(trial) for trial in self._certifier.trials), default=math.inf
        )
        need, proposal = self._quickest(z)
        if proposal is not None and need < 0.6 * waiting and need * _LOOKS[1] <= most:
            totals = np.unique(np.ceil(np.minimum(need * _LOOKS, most)).astype(int)).tolist()
            looks = [Look((total, total), (alpha / len(totals),)) for total in totals]
            open_trial(proposal, [proposal.forecast.rung], looks)
            self._opened += 1

    def _quickest(self, z: float) -> tuple[float, Proposal | None]:
        race = self._race
        field = proposals.contenders(race, each=4)
        # The more pairs there are, the larger the lead that one has by chance.
        separation = _SEPARATION + math.sqrt(2 * math.log(len(race.arms)))
        quickest: tuple[float, Proposal | None] = math.inf, None
        for proposal in (*field, *proposals.others(race, field)):
            counts = proposal.candidate.counts.smoothed()
            if proposal.kind in self._ignored or proposal.forecast.separation < separation:
                continue
            need, forecast = race.forecaster.quickest(counts, z, _PATIENCE * counts.trials.min())
            if forecast is not None and need < quickest[0] and forecast.separation > separation:
                candidate = replace(proposal.candidate, counts=counts, forecast=forecast)
                quickest = need, replace(proposal, candidate=candidate)
        return quickest

    def _still_needs(self, trial: SequentialTest) -> float:
        """Runs a side until the look that would pass, if the rates stay as they seem now."""
        proposal: Proposal = trial.origin
        done = sum(trial.runs[0])
        prior = proposal.candidate.counts.trials[:, proposal.forecast.rung].min() / 2
        hits = np.array([np.sum(side) for side in trial.hits])
        p, q = (hits + prior * proposal.rates[:, proposal.forecast.rung]) / (done + prior)
        for look in trial.looks:
            z = float(-ndtri(look.alphas[0] / 2))
            if self._race.forecaster.refutes(p, q, look.trials[0], z):
                return look.trials[0] - done
        return math.inf

    def _drop_hopeless(self) -> None:
        """Their α is lost, not returned: it was at stake for as long as they might have passed."""
        for trial in list(self._certifier.trials):
            if len(trial.looks) <= len(_LOOKS) - 2 and self._still_needs(trial) == math.inf:
                self._certifier.trials.remove(trial)

    def next_runs(self) -> int:
        """For each input of the open trials: to the next look, or to the next chance to learn."""
        held = min(
            self._race.held(d) for trial in self._certifier.trials for d in trial.pair.inputs
        )
        due = min(trial.due[0] for trial in self._certifier.trials)
        step = max(int(held * (_GROWTH - 1)) + 8, sum(self._certifier.trials[0].runs[0]) // 4)
        return due if due < 2 * step else step
