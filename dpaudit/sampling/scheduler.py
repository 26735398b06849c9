"""Decides where each chunk runs, and when to start more processes."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from dpaudit.privacy.inputs import Input
from dpaudit.sampling.chunks import Chunk
from dpaudit.sampling.observed import Observed
from dpaudit.sampling.pool.dispatch import ChunkFailed, WorkerPool
from dpaudit.sampling.pool.workers import Unportable, usable_cores
from dpaudit.sampling.source import Source
from dpaudit.sampling.streams import StreamChecks
from dpaudit.stats.tallies import Tally

_SECONDS_WORTH_WORKERS = 1.5


class Scheduler:
    """Runs chunks in one process, until more would pay and `streams` has found them safe.

    A reason for staying in one process goes into `source.notes`.
    """

    def __init__(
        self,
        source: Source,
        pool: WorkerPool,
        streams: StreamChecks,
        jobs: int | None,
        observed: Observed,
        runs_left: Callable[[], int],
    ) -> None:
        self._source, self._pool, self._streams = source, pool, streams
        self._jobs, self._observed, self._runs_left = jobs, observed, runs_left
        self._decided = jobs == 1 and pool.executor is None  # on how many processes to use

    def prepare(self, chunks: Sequence[Chunk]) -> None:
        """Starts and checks the workers that `run` would, so that `run` can be timed."""
        if self._should_parallelize():
            self._parallelize(chunks[0].input)
        self._check_inputs(chunks)

    def run(self, chunks: Sequence[Chunk]) -> Iterator[tuple[Chunk, Tally]]:
        """As they finish. Those with an allowance are skipped once the search is out of time."""
        pool, waiting = self._pool, deque(chunks)
        self._check_inputs(waiting)
        while waiting or pool.running:
            if waiting and self._should_parallelize():
                while pool.running:  # their worker may be about to be stopped
                    yield from pool.collect()
                self._parallelize(waiting[0].input)
                self._check_inputs(waiting)
            if waiting and waiting[0].allowance < math.inf and self._source.clock.search_is_over():
                waiting.popleft()
            elif waiting and not pool.isolated and self._must_run_locally(waiting[0]):
                yield waiting[0], pool.run_locally(waiting.popleft())
            elif waiting and pool.dispatch(waiting[0]):
                waiting.popleft()
            else:
                yield from pool.collect()

    def _must_run_locally(self, chunk: Chunk) -> bool:
        # Copies that cannot be compared run for run are compared by their hit rates.
        is_reference = not self._source.repeatable and bool(chunk.ladders) and chunk.index == 0
        return is_reference or not self._pool.is_parallel

    def _check_inputs(self, chunks: Sequence[Chunk]) -> None:
        """Goes back to one process, if the seeds do not decide the outputs on these inputs."""
        if self._source.repeatable and self._pool.is_parallel:
            self._streams.repeat_on_inputs_of(chunks)
            if not self._source.repeatable:
                self._source.notes.append(
                    "On some inputs the mechanism draws from a generator of its own, which each "
                    "worker might replay, so the remaining runs were made in one process."
                )
                self._pool.use_one_process()

    def _should_parallelize(self) -> bool:
        if self._decided or not self._observed.runs:
            return False
        if self._pool.executor is not None:
            return True
        if self._source.clock.seconds is not None and self._source.clock.cores == 1:
            return False
        ahead = self._runs_left() * self._observed.seconds_per_run
        would_pay = ahead > _SECONDS_WORTH_WORKERS + 2 * self._observed.start_seconds
        return self._jobs is not None or (would_pay and usable_cores() > 1)

    def _parallelize(self, data: Input) -> None:
        """Adds workers or turns to the executor, if copies of the mechanism are safe to use."""
        self._decided = True
        pool = self._pool
        checks, original = self._streams.run_checks(data)
        jobs, repeatable = self._jobs or usable_cores(), self._source.repeatable
        # Only new copies show a generator that restarts: the original has drawn from its own.
        if pool.executor is not None:
            workers = pool.start_workers(0 if repeatable else 2)
        else:
            workers = pool.start_workers(jobs - len(pool.workers) if repeatable else jobs)
        try:
            copies = pool.run_on_each(workers, checks)
            if repeatable and pool.executor is not None:
                copies = [list(map(pool.run_on_executor, checks))]
            problem = self._streams.why_unsafe(original, copies)
        except ChunkFailed as failure:
            if pool.executor is not None or not isinstance(failure.error, Unportable):
                raise
            cause = "" if pool.subject.sensitive else f" ({failure.error.detail})"
            problem = f"The mechanism could not be carried to workers{cause}"
        if problem:
            self._source.notes.append(f"{problem}, so all runs were made in one process.")
            pool.stop_workers(workers)
        elif pool.executor is not None:
            pool.stop_workers(workers)
            pool.on_executor = True
        else:
            pool.stop_workers(pool.workers[:-jobs])
