"""Finalists' frozen scores, judged again on fresh runs that are counted and not kept."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from dpaudit.privacy.inputs import Input
from dpaudit.search.forecast import ThresholdCounts
from dpaudit.search.proposals import Proposal, best_first
from dpaudit.search.race import Race
from dpaudit.stats.tallies import Request, Tally


class Validation:
    """Stretched pairs are eased toward their real ones, or with `real` go all the way."""

    def __init__(self, race: Race, field: list[Proposal], entrants: int, *, real: bool) -> None:
        best = field[0].forecast.value
        hopeful = [each for each in field if each.forecast.optimistic >= 0.7 * best]
        plainest = min(hopeful, key=lambda each: each.arm.option.size)
        # The leader may owe its place to luck, so each lane's best enters the first playoff.
        fallbacks = {each.arm.lane: each for each in reversed(field) if not real}
        safest = [] if real else [max(field, key=lambda each: each.forecast.separation)]
        entered = {
            id(each): each for each in (field[0], plainest, *fallbacks.values(), *safest, *hopeful)
        }
        self.field = list(entered.values())[:entrants]
        self._forecaster = race.forecaster
        self._stretches = []
        self.seats: dict[Input, list[tuple[int, int]]] = defaultdict(list)
        stretched = [each for each in field if each.stretch > 1]
        for number, proposal in enumerate(self.field):
            # A real pair is eased too, unless it surely leaks more than stretching has shown.
            like = stretched and proposal.forecast.conservative < stretched[0].forecast.optimistic
            option, stretch = proposal.arm.option, stretched[0].stretch // 3 | 1 if like else 1
            eased = None if real or stretch == 1 else race.space.stretched(option, stretch)
            eased = eased if eased and eased.option.key == option.key else None
            self._stretches.append(eased.stretch if eased else 1)
            for side, data in enumerate(eased.inputs if eased else option.pair.inputs):
                self.seats[data].append((number, side))

    def requests(self, runs: int) -> list[Request]:
        """For so many runs on each input."""
        ladders = [each.ladder(range(len(each.candidate.thresholds))) for each in self.field]
        return [
            Request(data, runs, tuple(ladders[number] for number, _ in seated))
            for data, seated in self.seats.items()
        ]

    def outcome(self, tallies: list[list[Tally]]) -> list[Proposal]:
        """Best first."""
        hits = [np.zeros((2, len(each.candidate.thresholds))) for each in self.field]
        runs = np.zeros((len(self.field), 2))
        for seated, chunks in zip(self.seats.values(), tallies, strict=True):
            for column, (number, side) in enumerate(seated):
                hits[number][side] = sum(tally.hits[column] for tally in chunks)
                runs[number, side] = sum(tally.runs for tally in chunks)
        if not runs.all():  # the time ran out
            return self.field
        judged = []
        for proposal, counted, made, stretch in zip(
            self.field, hits, runs, self._stretches, strict=True
        ):
            counts = proposal.candidate.counts.doubted(proposal.stretch)
            counts += ThresholdCounts.counted(counted, made).unstretched(stretch)
            candidate = proposal.candidate.with_counts(counts, self._forecaster)
            judged.append(replace(proposal, candidate=candidate, stretch=stretch))
        return best_first(judged)
