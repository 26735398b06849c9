"""Decides where each chunk runs, and when to start more processes."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, starmap

from dpaudit.privacy.inputs import Input
from dpaudit.sampling.chunks import Chunk
from dpaudit.sampling.observed import Observed
from dpaudit.sampling.pool.dispatch import ChunkFailed, Task, WorkerPool
from dpaudit.sampling.pool.workers import Unportable, usable_cores
from dpaudit.sampling.source import Source
from dpaudit.sampling.streams import StreamChecks
from dpaudit.stats.tallies import Tally

_SECONDS_WORTH_WORKERS = 1.5
# The least and the most seconds for a task of several chunks. To send one takes about a twentieth
# of the least.
_TASK_SECONDS, _TASK_SECONDS_ON_EXECUTOR = (0.01, 0.1), (0.1, 1.0)
_TASKS_A_CORE = 2  # in a round, at least, so that no core waits long for another
_SECONDS_A_CHUNK = 2e-4  # beside its runs
_CELLS_A_TASK = 2**20  # of its inputs, and of the outputs that it keeps
_UNKNOWN_CORES = 64  # that an executor is taken to have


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
        calls = sum(chunk.calls for chunk in chunks)

        def finished(task: Task, tallies: list[Tally]) -> Iterator[tuple[Chunk, Tally]]:
            waiting.extendleft(reversed(task[len(tallies) :]))
            return zip(task, tallies, strict=False)

        def collect() -> Iterator[tuple[Chunk, Tally]]:
            return chain.from_iterable(starmap(finished, pool.collect()))

        while waiting or pool.running:
            if waiting and self._should_parallelize():
                while pool.running:  # their worker may be about to be stopped
                    yield from collect()
                self._parallelize(waiting[0].input)
                self._check_inputs(waiting)
            if waiting and waiting[0].allowance < math.inf and self._source.clock.search_is_over():
                waiting.popleft()
            elif waiting and self._must_run_here(waiting[0]):
                task = self._next_task(waiting, calls, len(chunks))
                yield from finished(task, pool.run_task_locally(task))
            elif waiting and pool.has_room_for(waiting[0]):
                pool.dispatch(self._next_task(waiting, calls, len(chunks)))
            else:
                yield from collect()

    def _next_task(self, waiting: deque[Chunk], calls: int, chunks: int) -> Task:
        """Takes the first chunk and, if that is quick, more. Their round has so many of both.

        A chunk's seed fixes its result, so this may depend on the time.
        """
        pool, task = self._pool, [waiting.popleft()]
        least, most = _TASK_SECONDS_ON_EXECUTOR if pool.on_executor else _TASK_SECONDS
        cores = pool.executor_cores or _UNKNOWN_CORES if pool.on_executor else len(pool.workers)
        share = self._seconds(calls, chunks) / (_TASKS_A_CORE * cores) if pool.is_parallel else most
        seconds = min(max(share, least), most) - self._seconds(task[0].calls)
        cells, here = _CELLS_A_TASK - _cells(task[0]), self._must_run_here(task[0])
        while waiting and self._must_run_here(waiting[0]) == here:
            seconds, cells = seconds - self._seconds(waiting[0].calls), cells - _cells(waiting[0])
            if min(seconds, cells) < 0:
                break
            task.append(waiting.popleft())
        return task

    def _seconds(self, calls: int, chunks: int = 1) -> float:
        return calls * self._observed.seconds_per_run + chunks * _SECONDS_A_CHUNK

    def _must_run_here(self, chunk: Chunk) -> bool:
        # Copies that cannot be compared run for run are compared by their hit rates.
        is_reference = not self._source.repeatable and bool(chunk.ladders) and chunk.index == 0
        return not self._pool.isolated and (is_reference or not self._pool.is_parallel)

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


def _cells(chunk: Chunk) -> int:
    kept = chunk.calls * max(chunk.width, 1) if chunk.keep else 0
    return kept + sum(data.cells for data in chunk.inputs)
