"""Finalists' frozen scores, compared again on fresh runs that are counted and not kept."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from dpaudit.privacy.inputs import Input
from dpaudit.search import policy
from dpaudit.search.forecast import ThresholdCounts
from dpaudit.search.proposals import Proposal, best_first
from dpaudit.search.race import Race
from dpaudit.stats.tallies import Request, Tally


class Validation:
    """Pairs are counted at a smaller stretch than before or, with `real`, at none."""

    def __init__(self, race: Race, found: list[Proposal], *, real: bool) -> None:
        least = policy.FINALIST_KEEPS_UP * found[0].forecast.value
        promising = [each for each in found if each.forecast.optimistic >= least]
        simplest = min(promising, key=lambda each: each.arm.option.size)
        # The leader may owe its place to luck, so each group's best enters the first stage.
        fallbacks = {each.arm.group: each for each in reversed(found) if not real}
        clearest = [] if real else [max(found, key=lambda each: each.forecast.separation)]
        entered = found[0], simplest, *fallbacks.values(), *clearest, *promising
        self.finalists = list({id(each): each for each in entered}.values())[
            : policy.FINALISTS[real]
        ]
        self._forecaster = race.forecaster
        self._stretches = []
        # For each input, or two that are paired: the finalists, and their side of the first.
        self._uses: dict[tuple[Input, ...], list[tuple[int, int]]] = defaultdict(list)
        stretched = [each for each in found if each.stretch > 1]
        for number, proposal in enumerate(self.finalists):
            # A real pair is stretched too, unless it surely leaks more than stretching has shown.
            like = stretched and proposal.forecast.conservative < stretched[0].forecast.optimistic
            option = proposal.arm.option
            stretch = stretched[0].stretch // policy.VALIDATION_UNSTRETCH | 1 if like else 1
            apart = None if real or stretch == 1 else race.space.stretched(option, stretch)
            apart = apart if apart and apart.option.key == option.key else None
            self._stretches.append(apart.stretch if apart else 1)
            first, second = apart.inputs if apart else option.pair.inputs
            for side, inputs in enumerate(
                [(first, second)] if race.paired else [(first,), (second,)]
            ):
                self._uses[inputs].append((number, side))
        self.inputs = sum(map(len, self._uses))

    def requests(self, runs: int) -> list[Request]:
        """For so many runs on each input."""
        ladders = [each.ladder(range(len(each.candidate.thresholds))) for each in self.finalists]
        return [
            Request(data, runs, tuple(ladders[n] for n, _ in uses), partner=next(iter(rest), None))
            for (data, *rest), uses in self._uses.items()
        ]

    def outcome(self, tallies: list[list[Tally]]) -> list[Proposal]:
        """Best first."""
        hits = [np.zeros((3, len(each.candidate.thresholds))) for each in self.finalists]
        runs = np.zeros((len(self.finalists), 2))
        for uses, chunks in zip(self._uses.values(), tallies, strict=True):
            for column, (number, side) in enumerate(uses):
                for tally in chunks:
                    hits[number][2] += tally.both[column] if tally.partner else 0
                    for place, its in enumerate(tally.sides, side):
                        hits[number][place] += its.hits[column]
                        runs[number, place] += its.runs
        if not runs.all():  # the time ran out
            return self.finalists
        updated = []
        for number, proposal in enumerate(self.finalists):
            stretch = self._stretches[number]
            counts = proposal.candidate.counts.downweighted(proposal.stretch)
            sides, both = hits[number][:2], hits[number][2]
            counts += (
                ThresholdCounts.paired(sides, both, runs[number, 0], stretch)
                if self._forecaster.paired
                else ThresholdCounts.counted(sides, runs[number])
            ).unstretched(stretch)
            candidate = proposal.candidate.with_counts(counts, self._forecaster)
            updated.append(replace(proposal, candidate=candidate, stretch=stretch))
        return best_first(updated)
