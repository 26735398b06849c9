"""Draws a mechanism's runs: in this process, on local workers, or on the caller's executor."""

import contextlib
import math
import os
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Protocol, Self

import numpy as np

from dpaudit.errors import Dependent, Fault, UsageError
from dpaudit.outputs.columns import MAX_COLUMNS, Outputs
from dpaudit.privacy.inputs import Input, Pair
from dpaudit.sampling import streams
from dpaudit.sampling.calling import Chunk
from dpaudit.sampling.copies import Copies
from dpaudit.sampling.loading import target_of
from dpaudit.sampling.pool.dispatch import Subject as Subject
from dpaudit.sampling.pool.dispatch import WorkerPool
from dpaudit.sampling.pool.workers import TimedOut, Unportable, Worker, usable_cores
from dpaudit.sampling.program import Program
from dpaudit.sampling.source import Source
from dpaudit.stats.tallies import LEAST_CHUNKS, Ladder, Request, Tally, Use
from dpaudit.support import plain

_ROUND, _ORDER, _EXAMINATION, _TIMING, _COMPARISON = range(5)  # separate families of seeds
_SECONDS_WORTH_WORKERS = 1.5
_SECONDS_TO_COUNT = 5e-9  # for each number of an output, to score it
_SECONDS_TO_LEARN = 1e-7  # the same, to learn from it; narrow outputs are mostly only counted
_TELLING_RUNS = 8  # so many equal outputs are seldom those of noise that was drawn in advance
_SECONDS_A_CHECK = 1 / 800  # for each run that it needs at least
_SECONDS_TO_COMPARE = 0.3
_NOT_COPIED = (
    "The mechanism could not be loaded in a new process, so it was not checked for a cache of "
    "answers, which would look like a leak."
)
_PILOT = 128  # a round is timed on two chunks a request, each with this fraction of its runs


class Unresumable(UsageError):
    """No later attempt could resume this audit either."""


class Journal(Protocol):
    """Remembers finished chunks, so that a resumed audit does not draw them again."""

    repeatable: Callable[[], bool]

    def note(self, uses: list[Use]) -> None: ...
    def recall(self, chunk: Chunk, redraw: Callable[[], Tally]) -> Tally | None: ...
    def record(self, chunk: Chunk, tally: Tally) -> None: ...
    def end_round(self) -> None: ...


class Sampler(Source):
    """An audit starts in one process, its home, and takes on more once they are seen to be safe.

    `isolate` makes the home a worker, so that a mechanism which exits or crashes is a fault and
    not the end of this process.
    """

    def __init__(
        self,
        subject: Subject,
        seed: int,
        *,
        jobs: int | None = None,
        executor: Executor | None = None,
        isolate: bool = False,
        journal: Journal | None = None,
    ) -> None:
        super().__init__()
        self.budget = 0  # tells whether workers would pay for their start
        self.recalled = 0  # runs that came from the journal
        self.cut_short = False  # whether a fault kept runs from being made
        self._seed, self._journal, self._jobs = seed, journal, jobs
        self._subject, self._sensitive = subject, subject.sensitive
        self._pool = WorkerPool(subject, executor, isolate, journal.note if journal else None)
        self._pool.on_tally = self._note
        target = None if subject.target else target_of(subject.function)
        self._copies = Copies(self._pool.pack(), target, os.getcwd())
        # Workers hash strings with a fixed seed, and this process may not.
        self._hashes_vary = bool(sys.flags.hash_randomization) and not (
            self._pool.isolated or isinstance(subject.function, Program)
        )
        self._drew: defaultdict[Input, set[bool]] = defaultdict(set)
        self._has_run = False
        self._first_examined: Input | None = None
        if journal:
            journal.repeatable = lambda: self.repeatable
        self._settled = jobs == 1 and executor is None  # on where the runs are made
        self._may_go_on = False  # after recalled runs
        self._rounds = self._width = self._timed_runs = 0
        self._seconds = self._start_seconds = 0.0
        self._vetted: Counter[Input] = Counter()
        self._varied_on: Input | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._copies.close()
        self._pool.close()

    def _chunk(self, data: Input, runs: int, *seed: int, keep: bool = False) -> Chunk:
        """A program limits its own silences."""
        own_limit = isinstance(self._subject.function, Program) and not self.clock.stated
        return Chunk(
            data,
            runs,
            (self._seed, *seed),
            keep=keep,
            width=self._width,
            positional=self.positional,
            limit=math.inf
            if own_limit
            else self.clock.call_limit(runs if self._pool.batched else 1),
        )

    def _note(self, chunk: Chunk, tally: Tally) -> None:
        self.clock.note(tally.seconds, tally.runs)
        if tally.drew or (tally.runs >= _TELLING_RUNS and not tally.varied):
            self._drew[chunk.input].add(tally.drew)
        self._has_run = True

    @contextlib.contextmanager
    def _naming_the_input(self) -> Iterator[None]:
        self._pool.failed = None
        try:
            yield
        except (Fault, UsageError) as error:
            chunk = self._pool.failed
            # After the first outputs, wrong usage is a matter of an input that the search chose.
            if chunk is None or (isinstance(error, UsageError) and not self._has_run):
                raise
            fault = error if isinstance(error, Fault) else Fault(str(error))
            message = fault.message
            if isinstance(fault, TimedOut):
                limit = self._subject.timeout or chunk.limit
                message = (
                    f"A call of the mechanism took longer than the timeout of {limit:.3g} seconds. "
                    "If it is only slow, give a longer --timeout."
                )
            self.failed_on = chunk.input
            named = "" if self._sensitive else f"The input was {plain.show(chunk.input.data)}."
            raise type(fault)(message, f"{named}\n{fault.detail}".strip()) from None
        finally:
            self._pool.abandon()

    @contextlib.contextmanager
    def _round(self) -> Iterator[None]:
        try:
            with self._naming_the_input():
                yield
        except Fault:
            self.cut_short = True
            raise
        if self._journal:
            self._journal.end_round()

    def examine(self, data: Input, runs: int) -> Tally:
        """Makes the same runs twice: they match if the mechanism draws only from our seeds."""
        if self._first_examined is None:
            self._first_examined = data
            if self._hashes_vary:
                self._copies.expect_comparison(data.key)
        started = time.perf_counter()
        with self._round():
            first, again = (self._remembered(data, runs, turn) for turn in range(2))
        self._start_seconds += max(time.perf_counter() - started - first.seconds - again.seconds, 0)
        self.drawn += 2 * runs
        self.repeatable &= streams.identical(_outputs(first), _outputs(again))
        self._width = max(self._width, first.width)
        return first

    def _remembered(self, data: Input, runs: int, turn: int) -> Tally:
        entry = self._chunk(data, runs, _EXAMINATION, runs, turn, keep=True)
        draw = partial(self._pool.run_locally, replace(entry, seed=entry.seed[:-1]))
        tally = self._journal.recall(entry, draw) if self._journal else None
        if tally is None:
            tally = draw()
            if self._journal:
                self._journal.record(entry, tally)
        else:
            self.recalled += tally.runs
        return tally

    def time_calls(self, inputs: Iterable[Input]) -> None:
        """Tells the clock what a run costs. The runs that measure it are not part of the audit."""
        costs: list[float] = []
        with self._naming_the_input():
            for data in inputs:
                if 2 * sum(costs) > self.clock.timing_seconds:
                    break
                costs.append(self._cost_of(data))
        self._width = 0  # the audit must go as it would have with this many runs given
        cores = getattr(self._pool.executor, "cores", 0) or self._jobs or usable_cores()
        self.clock.plan(sum(costs) / len(costs), cores)

    def _cost_of(self, data: Input) -> float:
        """Each size is timed twice, since a first call or one pause would shrink the budget."""
        for runs in (8**power for power in range(7)):
            tallies = [self._pool.run_locally(self._chunk(data, runs, _TIMING)) for _ in range(2)]
            seconds = min(tally.seconds for tally in tallies)
            self._width = max(self._width, *(tally.width for tally in tallies))
            if seconds > (0.004 if runs > 1 else 0.02):
                break
        # An output past the limit has few columns, however large it is.
        width = tallies[0].width if tallies[0].width <= MAX_COLUMNS else 0
        each = _SECONDS_TO_LEARN if width > 256 else _SECONDS_TO_COUNT
        return seconds / runs + each * (1 + width)

    def seconds_for(self, requests: Sequence[Request]) -> float:
        """From a pilot, whose runs are not part of the audit either."""
        if self.clock.seconds is None:
            return 0.0
        pilot = deque(
            replace(self._chunk(r.input, r.runs // _PILOT + 1, _TIMING, turn), ladders=r.ladders)
            for turn in range(2)
            for r in requests
        )
        share = sum(chunk.runs for chunk in pilot) / sum(request.runs for request in requests)
        with self._round():
            if not self._settled and self._wants_more_processes():
                self._spread_out(requests[0].input)
            self._vet(pilot)
            started = time.perf_counter()
            deque(self._run(pilot), 0)
        return (time.perf_counter() - started) / share

    def require_no_memory(self, pair: Pair, ladder: Ladder) -> None:
        # Given its input, a mechanism with no memory either draws from our seeds or does not.
        stopped_drawing = sum(len(drew) > 1 for drew in self._drew.values()) > 1
        runs = self._runs_to_compare(least=1)
        checks = [
            replace(self._chunk(data, runs, _COMPARISON, side, keep=True), ladders=(ladder,))
            for side, data in enumerate(pair.inputs)
        ]
        calls = max(self.budget / 10, _SECONDS_TO_COMPARE / self._cost)
        with self._round():
            remembers = stopped_drawing or self._copies.remembers(
                checks, self._pool.run_locally, calls
            )
        if remembers is None and _NOT_COPIED not in self.notes:
            self.notes.append(_NOT_COPIED)
        if remembers:
            raise Dependent(
                "The runs are not independent: the mechanism remembers its answers, or random "
                "numbers that it drew once, and that cannot be told from a leak. Audit the "
                "function behind the cache, and draw all random numbers in each call."
            )

    def repeats_elsewhere(self, pair: Pair) -> bool:
        if not (self._hashes_vary and self._first_examined):
            return True
        runs = self._runs_to_compare(least=1)
        inputs = dict.fromkeys((self._first_examined, *pair.inputs))
        checks = [self._chunk(data, runs, _COMPARISON, keep=True) for data in inputs]
        with self._round():
            return self._copies.repeats(self._first_examined.key, checks, self._pool.run_locally)

    def draw(self, requests: Sequence[Request]) -> list[list[Tally]]:
        self._rounds += 1
        chunks = self._interleaved(requests)
        tallies: dict[tuple[int, ...], Tally] = {}
        with self._round():
            for chunk, tally in self._finished(chunks):
                tallies[chunk.seed[-2:]] = tally
                self.drawn += tally.runs
                self._seconds += tally.seconds
                self._timed_runs += tally.runs
                self.on_progress()
        by_request: list[list[Tally]] = [[] for _ in requests]
        for (request, _), tally in sorted(tallies.items()):
            by_request[request].append(tally)
            self._width = max(self._width, tally.width)
            self._varied_on = requests[request].input if tally.head else self._varied_on
        return by_request

    def _interleaved(self, requests: Sequence[Request]) -> list[Chunk]:
        """All inputs advance together, in a random order, so that no state can favour one."""
        order = np.random.default_rng([self._seed, _ORDER, self._rounds])
        placed, count = [], sum(len(request.chunk_sizes()) for request in requests)
        for number, request in enumerate(requests):
            sizes = request.chunk_sizes()
            # Chunks this small could share noise within a batch and not show it.
            singly = request.certifies and request.runs < 16 * LEAST_CHUNKS
            for index, (size, offset) in enumerate(
                zip(sizes, order.random(len(sizes)), strict=True)
            ):
                chunk = replace(
                    self._chunk(request.input, size, _ROUND, self._rounds, number, index),
                    ladders=request.ladders,
                    keep=request.keep,
                    singly=singly,
                    allowance=math.inf if request.certifies else self.clock.allowance(size, count),
                )
                placed.append(((index + offset) / len(sizes), chunk))
        return [chunk for _, chunk in sorted(placed, key=lambda entry: entry[0])]

    def _finished(self, chunks: list[Chunk]) -> Iterator[tuple[Chunk, Tally]]:
        waiting: deque[Chunk] = deque()
        for chunk in chunks:
            redraw = partial(self._pool.run_locally, chunk)
            if self._journal and (tally := self._journal.recall(chunk, redraw)):
                self.recalled += tally.runs
                yield chunk, tally
            else:
                waiting.append(chunk)
        if waiting and self.recalled and not self._may_go_on:
            self._refuse_to_replay(waiting[0].input)
            self._may_go_on = True
        for chunk, tally in self._run(waiting):
            if tally.runs < chunk.runs:
                self.clock.slow.add(chunk.input)
                self.clock.has_cut = True
            if self._journal:
                self._journal.record(chunk, tally)
            yield chunk, tally

    def _run(self, waiting: deque[Chunk]) -> Iterator[tuple[Chunk, Tally]]:
        pool = self._pool
        self._vet(waiting)
        while waiting or pool.running:
            if waiting and not self._settled and self._wants_more_processes():
                while pool.running:  # their worker may be about to retire
                    yield from pool.collect()
                self._spread_out(waiting[0].input)
                self._vet(waiting)
            if waiting and waiting[0].allowance < math.inf and self.clock.search_is_over():
                waiting.popleft()
            elif waiting and not pool.isolated and self._must_run_locally(waiting[0]):
                yield waiting[0], pool.run_locally(waiting.popleft())
            elif waiting and pool.dispatch(waiting[0]):
                waiting.popleft()
            else:
                yield from pool.collect()

    def _vet(self, chunks: Iterable[Chunk]) -> None:
        """A mechanism may turn to a generator of its own only on some inputs."""
        pool = self._pool
        if not (self.repeatable and (pool.on_executor or len(pool.workers) > pool.isolated)):
            return
        planned: Counter[Input] = Counter()
        for chunk in chunks:
            planned[chunk.input] += chunk.runs
        sizes = {data: int(np.clip(runs // 64, 2, 64)) for data, runs in planned.items()}
        sizes = {data: runs for data, runs in sizes.items() if runs > 3 * self._vetted[data]}
        self._vetted |= Counter(sizes)
        self._run_twice_locally(
            [self._chunk(d, n, _COMPARISON, keep=True) for d, n in sizes.items()]
        )
        if not self.repeatable:
            self.notes.append(
                "On some inputs the mechanism draws from a generator of its own, which each worker "
                "might replay, so the remaining runs were made in one process."
            )
            pool.on_executor = False
            pool.dismiss(pool.workers[pool.isolated :])

    def _must_run_locally(self, chunk: Chunk) -> bool:
        if not (self._pool.workers or self._pool.on_executor):
            return True
        # Copies that cannot be compared run for run are compared by their hit rates.
        return not self.repeatable and bool(chunk.ladders) and chunk.seed[-1] == 0

    def _wants_more_processes(self) -> bool:
        if self._varied_on is None and not self._timed_runs:
            return False
        if self.clock.seconds is not None and self.clock.cores == 1 and not self._pool.executor:
            return False
        if self._pool.executor is not None or self._jobs is not None:
            return True
        ahead = (self.budget - self.drawn) * self._seconds / max(self._timed_runs, 1)
        return usable_cores() > 1 and ahead > _SECONDS_WORTH_WORKERS + 2 * self._start_seconds

    def _spread_out(self, data: Input) -> None:
        """Take on more processes, if copies of the mechanism are safe to use."""
        self._settled = True
        pool, checks = self._pool, self._comparison_chunks(data)
        here = self._run_twice_locally(checks)
        jobs = self._jobs or usable_cores()
        if pool.executor is not None:
            count = 0 if self.repeatable else 2
        else:
            count = jobs - len(pool.workers) if self.repeatable else jobs
        recruits = pool.recruit(count)
        try:
            problem = self._why_not_workers(checks, here, recruits)
        except Unportable as error:
            if pool.executor is not None:
                raise
            cause = "" if self._sensitive else f" ({error.detail})"
            problem = f"The mechanism could not be carried to workers{cause}"
        if problem:
            self.notes.append(f"{problem}, so all runs were made in one process.")
            pool.dismiss(recruits)
        elif pool.executor is not None:
            pool.dismiss(recruits)
            pool.on_executor = True
        else:
            pool.dismiss(pool.workers[:-jobs])

    def _run_twice_locally(self, checks: list[Chunk]) -> list[Outputs]:
        here, again = ([_outputs(self._pool.run_locally(c)) for c in checks] for _ in range(2))
        self.repeatable &= all(map(streams.identical, here, again))
        return here

    def _comparison_chunks(self, data: Input) -> list[Chunk]:
        """Runs that compare copies of the mechanism. They choose and certify nothing."""
        inputs = dict.fromkeys((self._varied_on or data, data))
        runs = self._runs_to_compare(least=16)
        return [self._chunk(each, runs, _COMPARISON, keep=True) for each in inputs]

    @property
    def _cost(self) -> float:
        """The seconds of a run, on average."""
        return max(self._seconds / self._timed_runs, 1e-9) if self._timed_runs else 0.01

    def _runs_to_compare(self, least: int) -> int:
        most = max(least, 2**17 // max(self._width, 64))
        return int(np.clip(least * _SECONDS_A_CHECK / self._cost, least, most))

    def _why_not_workers(
        self, checks: list[Chunk], here: list[Outputs], recruits: list[Worker]
    ) -> str:
        copies = self._on_each(recruits, checks)
        if not self.repeatable:
            if _replay([here, *copies]):
                return "The mechanism owns a seeded generator, which each worker would replay"
            return ""
        if self._pool.executor is not None:
            copies = [[_outputs(self._pool.by_executor(chunk)) for chunk in checks]]
        if not any(outputs.unlike_first().any() for outputs in here):
            return "The outputs varied too little to tell whether workers would repeat each other"
        if not all(all(map(streams.identical, here, copy)) for copy in copies):
            return "A copy of the mechanism in a worker behaves differently from the original"
        return ""

    def _on_each(self, workers: list[Worker], checks: list[Chunk]) -> list[list[Outputs]]:
        return [list(map(_outputs, tallies)) for tallies in self._pool.on_each(workers, checks)]

    def _refuse_to_replay(self, data: Input) -> None:
        """A new process restarts a generator that is seeded at import."""
        checks = self._comparison_chunks(data)
        here = self._run_twice_locally(checks)
        if self.repeatable and any(outputs.unlike_first().any() for outputs in here):
            return
        fresh = self._pool.recruit(2)
        replays = _replay(self._on_each(fresh, checks))
        self._pool.dismiss(fresh)
        if replays:
            raise Unresumable(
                "This audit cannot be resumed: the mechanism would repeat the runs that it has "
                "made, as it does if it owns a seeded generator. Have it draw from `rng`, and "
                "start again."
            )


def _replay(copies: list[list[Outputs]]) -> bool:
    """On an input where no copy's output varies there is no stream to replay, and no evidence."""
    telling = [
        outputs
        for outputs in zip(*copies, strict=True)
        if any(each.unlike_first().any() for each in outputs)
    ]
    return not telling or any(map(streams.replay_each_other, telling))


def _outputs(tally: Tally) -> Outputs:
    assert tally.outputs is not None
    return tally.outputs
