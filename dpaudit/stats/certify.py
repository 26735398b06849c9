"""Counts frozen events on fresh runs. This is the guard on α (guarantees 1 and 2).

An event becomes testable only through `Certifier.open`, which fixes its method and the sizes of its
looks, and takes their shares of α. Only fresh runs drawn after that are counted. Each look then
fails with probability at most its share, whatever came before, and the shares add up to at most α.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from dpaudit.errors import Dependent
from dpaudit.outputs.events import Event
from dpaudit.privacy.claims import Claim
from dpaudit.privacy.inputs import Pair
from dpaudit.stats import independence, spending
from dpaudit.stats.evidence import Counts, PairedCounts
from dpaudit.stats.tallies import Ladder, Request, Tally
from dpaudit.stats.witness import Finding, Witness


class Runs(Protocol):
    """What certification asks of a `sampling.source.Source`."""

    drawn: int

    def draw(self, requests: Sequence[Request]) -> list[list[Tally]]: ...
    def require_no_memory(self, pair: Pair, ladder: Ladder) -> None: ...


@dataclass(frozen=True)
class Look:
    """A test after so many runs in all on each input, with a share of α for each threshold."""

    trials: tuple[int, int]
    alphas: tuple[float, ...]


class Certified(NamedTuple):
    """The best threshold of one look, turned whichever way proves more."""

    finding: Finding
    origin: Any  # whatever was passed to `open`
    runs: int  # that the source had drawn by then


@dataclass(eq=False)
class SequentialTest:
    """Frozen events, the looks that they are still due, and their counts so far."""

    pair: Pair
    ladder: Ladder
    looks: list[Look]
    origin: Any
    # If it is paired: for each threshold, whether the upper tail is tested. Each tail costs α.
    tails: Sequence[bool] | None = None
    both: list[np.ndarray] = field(default_factory=list)
    hits: tuple[list[np.ndarray], list[np.ndarray]] = field(default_factory=lambda: ([], []))
    runs: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))

    @property
    def due(self) -> tuple[int, int]:
        """The runs that the next look still needs."""
        first, second = self.looks[0].trials
        return first - sum(self.runs[0]), second - sum(self.runs[1])

    def places_in(self, requests: Sequence[Request]) -> list[int]:
        """Of the first fresh request on each input, or else on both. A paired test needs that.

        The two limits of an independent one hold whatever the runs have in common.
        """
        inputs = self.pair.inputs
        fresh = [set(each.inputs) if each.block is None else None for each in requests]
        alone = [fresh.index({data}) for data in inputs if {data} in fresh and not self.tails]
        return alone or [at for at, each in enumerate(fresh) if each == set(inputs)][:1]

    def counts(self, look: Look) -> list[Counts]:
        """Of each threshold's upper tail."""
        hits = zip(*(np.sum(side, axis=0).tolist() for side in self.hits), strict=True)
        rungs = [
            {"hits": its, "trials": look.trials, "alpha": alpha}
            for its, alpha in zip(hits, look.alphas, strict=True)
        ]
        if self.tails is None:
            return [Counts(**rung) for rung in rungs]  # type: ignore[arg-type]
        both = np.sum(self.both, axis=0).tolist()
        return [PairedCounts(**rung, both=n) for rung, n in zip(rungs, both, strict=True)]  # type: ignore[arg-type]


class Certifier:
    def __init__(self, source: Runs, claim: Claim, alpha: float) -> None:
        self.unspent = alpha
        self.tests: tuple[SequentialTest, ...] = ()  # those that are open
        self.certified: tuple[Certified, ...] = ()
        self._source, self._claim = source, claim
        self._independence_tests = 0
        self._confirmed: set[str] = set()  # kinds whose violation is not that of a cache

    def open(
        self,
        pair: Pair,
        ladder: Ladder,
        looks: Sequence[Look],
        origin: Any = None,
        tails: Sequence[bool] | None = None,
    ) -> None:
        """With `tails`, the test is paired."""
        cost = sum(sum(look.alphas) for look in looks)
        if cost > self.unspent or pair.first == pair.second:
            raise AssertionError("a test needs two inputs, and α that has not been spent")
        self.unspent -= cost
        self.tests += (SequentialTest(pair, ladder, list(looks), origin, tails),)

    def close(self, *tests: SequentialTest) -> None:
        """Their α is not returned: it was at stake for as long as they might have passed."""
        self.tests = tuple(test for test in self.tests if test not in tests)

    def draw(self, requests: Sequence[Request]) -> list[list[Tally]]:
        """Draw a round, in which each open test counts the first requests that fit it.

        If the round raises, none of its looks is certified.
        """
        requests = list(requests)
        places = []
        for test in self.tests:
            for at in test.places_in(requests):
                request = requests[at]
                places.append((test, at, len(request.ladders)))
                ladders = (*request.ladders, test.ladder)
                requests[at] = replace(request, ladders=ladders, certifies=True)
        tallies = self._source.draw(requests)
        for test, at, column in places:
            for place, data in enumerate(requests[at].inputs):
                side, chunks = test.pair.inputs.index(data), [t.sides[place] for t in tallies[at]]
                test.hits[side].extend(tally.hits[column] for tally in chunks)
                test.runs[side].extend(tally.runs for tally in chunks)
                _require_fresh_batches(chunks)
            test.both.extend(tally.both[column] for tally in tallies[at] if tally.partner)
        if any(min(test.due) < 0 for test in self.tests):
            raise AssertionError("a round must not carry a test past its next look")
        self.certified += tuple([self._look(test) for test in self.tests if test.due == (0, 0)])
        return tallies

    def _look(self, test: SequentialTest) -> Certified:
        look, pair, claim = test.looks.pop(0), test.pair, self._claim
        if not test.looks:
            self.close(test)
        for hits, runs in zip(test.hits, test.runs, strict=True):
            self._require_steady(independence.overdispersed, np.array(hits), np.array(runs))
        if test.tails:
            only = np.array(test.hits) - np.array(test.both)
            self._require_steady(independence.pairs_overdispersed, only, np.array(test.runs[0]))
        witness_of = partial(Witness, kind=pair.kind, pair=pair.inputs, change=pair.change)
        rungs = []  # for each threshold, the tails that its share of α covers
        for rung, counts in enumerate(test.counts(look)):
            event = Event(test.ladder.score, test.ladder.thresholds[rung])
            upper = witness_of(event=event, evidence=counts)
            tails = upper, upper.turned()
            rungs.append(tails if test.tails is None else (tails[not test.tails[rung]],))
        # Where nothing is proved, the threshold with the most α is the one worth showing.
        best = max(chain(*rungs), key=lambda each: (each.counts.bound(claim), each.alpha))
        assert best.event is not None
        pair = pair if best.event.above else pair.swapped()
        ladder = [tails[0 if best.event.above else -1].counts for tails in rungs]
        finding = Finding.of(best, claim, ladder)
        if finding.violated and pair.kind not in self._confirmed:
            self._source.require_no_memory(pair, Ladder(best.event.score, (best.event.threshold,)))
            self._confirmed.add(pair.kind)
        return Certified(finding, test.origin, self._source.drawn)

    def _require_steady(
        self, varies: Callable[..., bool], hits: np.ndarray, runs: np.ndarray
    ) -> None:
        self._independence_tests += 1
        level = spending.in_series(independence.MISFIRE, self._independence_tests)
        if varies(hits, runs, level):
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
