"""Whether copies of a mechanism can share the work without sharing a random stream (guarantee 3).

A mechanism may own a generator that was seeded at import or captured in a closure. Each copy of
it then draws the same numbers, and the runs of two workers are one run counted twice.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from dpaudit.privacy.inputs import Input
from dpaudit.sampling.chunks import Chunk, ChunkFactory
from dpaudit.sampling.comparing import identical, replay_each_other, varies
from dpaudit.sampling.pool.dispatch import WorkerPool
from dpaudit.sampling.source import Source
from dpaudit.stats.tallies import Tally


class StreamChecks:
    """Repeats runs with equal seeds, and clears `source.repeatable` once their outputs differ."""

    def __init__(self, source: Source, pool: WorkerPool, chunks: ChunkFactory) -> None:
        self._source, self._pool, self._chunks = source, pool, chunks
        self._checked: Counter[Input] = Counter()  # the most runs that were repeated on each

    def repeat_on_inputs_of(self, planned: Iterable[Chunk]) -> None:
        """A mechanism may turn to a generator of its own only on some inputs."""
        totals: Counter[Input] = Counter()
        for chunk in planned:
            if chunk.common is None or chunk.partner is not None:  # a block certifies nothing
                totals.update(dict.fromkeys(chunk.inputs, chunk.runs))
        sizes = {data: int(np.clip(runs // 64, 2, 64)) for data, runs in totals.items()}
        sizes = {data: runs for data, runs in sizes.items() if runs > 3 * self._checked[data]}
        self._checked |= Counter(sizes)
        self._run_twice([self._chunks.comparison(data, runs) for data, runs in sizes.items()])

    def run_checks(self, data: Input) -> tuple[list[Chunk], list[Tally]]:
        """Chunks to compare copies on, and the original's tallies of them."""
        checks = self._chunks.comparisons_of_streams(data)
        return checks, self._run_twice(checks)

    def why_unsafe(self, original: list[Tally], copies: list[list[Tally]]) -> str | None:
        """Why these copies must not make runs, given each one's tallies of the same checks."""
        if not self._source.repeatable:
            if replay_each_other([original, *copies]):
                return "The mechanism owns a seeded generator, which each worker would replay"
        elif not any(map(varies, original)):
            return "The outputs varied too little to tell whether workers would repeat each other"
        elif not all(identical(original, copy) for copy in copies):
            return "A copy of the mechanism in a worker behaves differently from the original"
        return None

    def replays_after_restart(self, data: Input) -> bool:
        """Whether a new process repeats earlier runs, as with a generator seeded at import."""
        checks, original = self.run_checks(data)
        if self._source.repeatable and any(map(varies, original)):
            return False
        workers = self._pool.start_workers(2)
        copies = self._pool.run_on_each(workers, checks)
        self._pool.stop_workers(workers)
        return replay_each_other(copies)

    def _run_twice(self, checks: list[Chunk]) -> list[Tally]:
        first, again = (list(map(self._pool.run_locally, checks)) for _ in range(2))
        self._source.repeatable &= identical(first, again)
        return first
