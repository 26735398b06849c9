"""Counts frozen events on fresh runs. With bounds and claims, all that soundness rests on.

An event becomes testable only through `Certifier.open`, which fixes the sizes of its looks and
takes their shares of α. Only runs drawn after that are counted. Each look then fails with
probability at most its share, whatever came before, and the shares add up to at most α.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from dpaudit.errors import Dependent
from dpaudit.outputs.events import Event
from dpaudit.privacy.claims import Claim
from dpaudit.privacy.inputs import Pair
from dpaudit.stats import independence
from dpaudit.stats.counts import Counts
from dpaudit.stats.tallies import Ladder, Request, Tally


class Runs(Protocol):
    """What certification asks of a `sampling.source.Source`."""

    def draw(self, requests: Sequence[Request]) -> list[list[Tally]]: ...
    def require_no_memory(self, pair: Pair, ladder: Ladder) -> None: ...


@dataclass(frozen=True)
class Look:
    """A test after so many runs in all on each input, with a share of α for each threshold."""

    trials: tuple[int, int]
    alphas: tuple[float, ...]


@dataclass(frozen=True)
class Certificate:
    """One threshold of one look, turned whichever way proves more."""

    pair: Pair
    event: Event
    counts: Counts
    bound: float
    ladder: tuple[Counts, ...]  # every threshold of that look
    origin: Any  # whatever was passed to `open`


@dataclass(eq=False)
class SequentialTest:
    """Frozen events, the looks that they are still due, and their counts so far."""

    pair: Pair
    ladder: Ladder
    looks: list[Look]
    origin: Any
    hits: tuple[list[np.ndarray], list[np.ndarray]] = field(default_factory=lambda: ([], []))
    runs: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))

    @property
    def due(self) -> tuple[int, int]:
        """The runs that the next look still needs."""
        first, second = self.looks[0].trials
        return first - sum(self.runs[0]), second - sum(self.runs[1])


class Certifier:
    def __init__(self, source: Runs, claim: Claim, alpha: float) -> None:
        self.unspent = alpha
        self.trials: list[SequentialTest] = []
        self.certificates: list[Certificate] = []
        self._source, self._claim = source, claim
        self._independence_tests = 0
        self._confirmed: set[str] = set()  # kinds whose violation is not that of a cache

    def open(
        self, pair: Pair, ladder: Ladder, looks: Sequence[Look], origin: Any = None
    ) -> SequentialTest:
        cost = sum(sum(look.alphas) for look in looks)
        if cost > self.unspent or pair.first == pair.second:
            raise AssertionError("a trial needs two inputs, and α that has not been spent")
        self.unspent -= cost
        self.trials.append(SequentialTest(pair, ladder, list(looks), origin))
        return self.trials[-1]

    def draw(self, requests: Sequence[Request]) -> list[list[Tally]]:
        """Draw a round, in which each open trial counts the first request on each of its inputs."""
        requests = list(requests)
        seats = []
        for trial in self.trials:
            for side, data in enumerate(trial.pair.inputs):
                at = next((i for i, request in enumerate(requests) if request.input == data), None)
                if at is not None:
                    request = requests[at]
                    seats.append((trial, side, at, len(request.ladders)))
                    ladders = (*request.ladders, trial.ladder)
                    requests[at] = replace(request, ladders=ladders, certifies=True)
        tallies = self._source.draw(requests)
        for trial, side, at, column in seats:
            trial.hits[side].extend(tally.hits[column] for tally in tallies[at])
            trial.runs[side].extend(tally.runs for tally in tallies[at])
            _require_fresh_batches(tallies[at])
        for trial in list(self.trials):
            if min(trial.due) < 0:
                raise AssertionError("a round must not carry a trial past its next look")
            if trial.due == (0, 0):
                self._look(trial)
        return tallies

    def _look(self, trial: SequentialTest) -> None:
        look = trial.looks.pop(0)
        if not trial.looks:
            self.trials.remove(trial)
        for hits, runs in zip(trial.hits, trial.runs, strict=True):
            self._require_steady(np.array(hits), np.array(runs))
        first, second = (np.sum(hits, axis=0).tolist() for hits in trial.hits)
        ladder = tuple(
            Counts(hits=(x, y), trials=look.trials, alpha=alpha)
            for x, y, alpha in zip(first, second, look.alphas, strict=True)
        )
        candidates = []
        for threshold, counts in zip(trial.ladder.thresholds, ladder, strict=True):
            event = Event(trial.ladder.score, threshold)
            candidates.append((trial.pair, event, counts))
            candidates.append((trial.pair.swapped(), event.complement(), counts.complement()))
        # Where nothing is proved, the test with the most α is the one worth showing.
        pair, event, counts = max(candidates, key=lambda c: (c[2].bound(self._claim), c[2].alpha))
        bound = counts.bound(self._claim)
        if bound > self._claim.limit and pair.kind not in self._confirmed:
            self._source.require_no_memory(pair, Ladder(event.score, (event.threshold,)))
            self._confirmed.add(pair.kind)
        self.certificates.append(Certificate(pair, event, counts, bound, ladder, trial.origin))

    def _require_steady(self, hits: np.ndarray, runs: np.ndarray) -> None:
        self._independence_tests += 1
        tests = self._independence_tests
        level = independence.MISFIRE / (tests * (tests + 1))  # these sum to MISFIRE
        if independence.overdispersed(hits, runs, level):
            raise Dependent(
                "The runs are not independent: hit rates vary between chunks of runs more than "
                "chance allows. Give each run of a batch its own noise, and keep no state (a "
                "budget, a cache, a counter) from one call to the next."
            )


def _require_fresh_batches(tallies: list[Tally]) -> None:
    if independence.repeated([t.head for t in tallies], [t.runs for t in tallies]):
        raise Dependent(
            "The runs are not independent: every batch gives the same outputs. Do not seed a "
            "generator inside the mechanism; draw from the `rng` argument."
        )
