"""Detects a mechanism whose outputs depend on its earlier calls (guarantee 3).

A cache of answers, or noise that is drawn once, looks like a leak for as long as one process lives.
It shows in copies that are loaded afresh and make different calls first.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dpaudit.outputs.features import columns_of
from dpaudit.privacy.inputs import Input
from dpaudit.sampling.chunks import Chunk, warm_up
from dpaudit.sampling.comparing import alike
from dpaudit.sampling.copies import LEAST_COPIES, FreshCopies
from dpaudit.sampling.seeding import URANDOM
from dpaudit.stats import independence
from dpaudit.stats.tallies import Tally

_COPIES = 16  # so many agree on one remembered coin in under 1 audit in 100
_REPEATS = 28  # fresh noise gives an unusual output so often in a row with probability under 2⁻²⁸
_LEAST_EQUAL_RUNS = 8  # so many equal outputs are seldom those of noise that was drawn in advance
_LEAST_RUNS_FOR_RATES = 16  # with fewer, hit rates could show nothing
_FALSE_ALARM = 1e-8  # of `overdispersed` in one check; an audit makes at most three
_SECONDS = 0.3  # that a check may take, however small the budget
_NOT_CHECKED = (
    "The mechanism could not be loaded in a new process, so it was not checked for a cache of "
    "answers, which would look like a leak."
)
_Copy = list[list[Tally]]  # for each time that it made the checks, a tally for each


class MemoryCheck:
    """`run` makes runs of the original. A check that cannot be made is mentioned in `notes`."""

    def __init__(
        self, copies: FreshCopies, run: Callable[[Chunk], Tally], notes: list[str]
    ) -> None:
        self._fresh, self._run, self._notes = copies, run, notes
        self._drew: defaultdict[Input, set[bool]] = defaultdict(set)
        self._loads_slowly = False

    def observe(self, data: Input, tally: Tally) -> None:
        if tally.drew is None or URANDOM in tally.drew:  # which only paired runs can see
            return
        if tally.drew or (tally.runs >= _LEAST_EQUAL_RUNS and not tally.varied):
            self._drew[data].add(bool(tally.drew))

    def remembers(self, checks: Sequence[Chunk], budget: int, seconds_per_run: float) -> bool:
        """Whether what the event of the checks reads depends on the calls that came before."""
        # Given its input, a mechanism with no memory either draws from our seeds or does not.
        if sum(len(drew) > 1 for drew in self._drew.values()) > 1:
            return True
        if self._loads_slowly:  # and has been compared once
            return False
        differ = self._copies_differ(checks, max(budget / 10, _SECONDS / seconds_per_run))
        if differ is None and _NOT_CHECKED not in self._notes:
            self._notes.append(_NOT_CHECKED)
        return bool(differ)

    def _copies_differ(self, checks: Sequence[Chunk], calls: float) -> bool | None:
        """None if no copy loads. About `calls` may go to a mechanism with no sign of memory."""
        same = partial(alike, names=columns_of(checks[0].ladders[0].score.features))
        original = list(map(self._run, checks))

        def steady(times: int) -> bool:
            return all(same(original, list(map(self._run, checks))) for _ in range(times))

        def disagree(copies: list[_Copy], repeats: int) -> bool:
            # The first copy stands apart, since loading a module twice can change how it behaves.
            first, *reloaded = (copy[0] for copy in copies)
            if not all(same(reloaded[0], other) for other in reloaded[1:]):
                return True
            if same(original, first):
                return False
            # A copy may be set up in another way than the original, but not than another copy.
            others = self._copies(checks, [_COPIES], repeats, worker=1)
            return any(not any(same(first, each) for each in other) for other in others)

        repeats = min(int(calls / sum(each.runs for each in checks) / LEAST_COPIES), _REPEATS)
        if steady(1):
            if not (copies := self._copies(checks, range(_COPIES), 1)):
                return None
            if not disagree(copies, 1):
                return False
            # A generator of the mechanism's own can give equal outputs a few times, but not always.
            repeats = _REPEATS if steady(_REPEATS) else repeats
        if repeats * checks[0].runs < _LEAST_RUNS_FOR_RATES:
            return False
        if not (copies := self._copies(checks, range(_COPIES), repeats)):
            return None
        if repeats == _REPEATS and all(same(copy[0], each) for copy in copies for each in copy):
            return disagree(copies, repeats)
        hits = [np.sum([[t.hits[0][0] for t in each] for each in c], axis=0) for c in copies[1:]]
        runs = np.full(len(hits), repeats * checks[0].runs)
        return len(hits) > 1 and independence.overdispersed(np.array(hits), runs, _FALSE_ALARM)

    def _copies(
        self, checks: Sequence[Chunk], numbers: Sequence[int], repeats: int, worker: int = 0
    ) -> list[_Copy]:
        """Each copy makes other calls first, and then the checks so many times."""
        scripts = [[warm_up(c, n) for c in checks] + list(checks) * repeats for n in numbers]
        made = self._fresh.run(self._fresh.as_imported, scripts, worker)
        self._loads_slowly |= 0 < len(made) < min(len(scripts), LEAST_COPIES)
        size = len(checks)
        return [[each[at : at + size] for at in range(size, len(each), size)] for each in made]
