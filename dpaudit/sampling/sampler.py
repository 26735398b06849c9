"""Draws a mechanism's runs: in this process, on local workers, or on the caller's executor."""

import contextlib
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Protocol, Self

import numpy as np

from dpaudit.errors import Fault, UsageError
from dpaudit.inputs import Input
from dpaudit.outputs import Outputs
from dpaudit.sampling import streams
from dpaudit.sampling.calling import Chunk
from dpaudit.sampling.crew import Crew
from dpaudit.sampling.crew import Subject as Subject
from dpaudit.sampling.source import LEAST_CHUNKS, Request, Source, Tally, Use
from dpaudit.sampling.workers import Unportable, Worker, usable_cores

_ROUND, _ORDER, _EXAMINATION, _TIMING, _COMPARISON = range(5)  # separate families of seeds
_SECONDS_WORTH_WORKERS = 1.5
_SECONDS_TO_JUDGE = 0.25  # less than this on an input is mostly the noise of the clock
_SECONDS_TO_COUNT = 5e-9  # for each number of an output, to score it
_OVERRUN = 5
_TOO_SLOW = (
    "Some inputs are far slower than those that were timed, so they got fewer runs than planned. "
    "With --runs they get them all."
)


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
        self.seconds: float | None = None  # the budget, where it was given as a time
        self.recalled = 0  # runs that came from the journal
        self.cut_short = False  # whether a fault kept runs from being made
        self._seed, self._journal, self._jobs = seed, journal, jobs
        self._sensitive = subject.sensitive
        self._crew = Crew(subject, executor, isolate, journal.note if journal else None)
        if journal:
            journal.repeatable = lambda: self.repeatable
        self._settled = jobs == 1 and executor is None  # on where the runs are made
        self._may_go_on = False  # after recalled runs
        self._rounds = self._width = self._timed_runs = 0
        self._seconds = self._start_seconds = 0.0
        self._spent: defaultdict[Input, np.ndarray] = defaultdict(lambda: np.zeros(2))
        self._vetted: Counter[Input] = Counter()
        self._varied_on: Input | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._crew.close()

    @contextlib.contextmanager
    def _round(self) -> Iterator[None]:
        try:
            yield
        except Fault:
            self.cut_short = True
            raise
        finally:
            self._crew.abandon()
        if self._journal:
            self._journal.end_round()

    def examine(self, data: Input, runs: int) -> Tally:
        """Makes the same runs twice: they match if the mechanism draws only from our seeds."""
        started = time.perf_counter()
        with self._round():
            first, again = (self._remembered(data, runs, turn) for turn in range(2))
        self._start_seconds += max(time.perf_counter() - started - first.seconds - again.seconds, 0)
        self.drawn += 2 * runs
        self.repeatable &= streams.identical(_outputs(first), _outputs(again))
        self._width = max(self._width, first.width)
        return first

    def _remembered(self, data: Input, runs: int, turn: int) -> Tally:
        entry = Chunk(data, runs, (self._seed, _EXAMINATION, runs, turn), keep=True)
        draw = partial(self._crew.at_home, Chunk(data, runs, entry.seed[:-1], keep=True))
        tally = self._journal.recall(entry, draw) if self._journal else None
        if tally is None:
            tally = draw()
            if self._journal:
                self._journal.record(entry, tally)
        else:
            self.recalled += tally.runs
        return tally

    def runs_in(self, seconds: float, inputs: Sequence[Input]) -> float:
        """How many runs fit in this time. The runs that measure it are not part of the audit."""
        costs = []
        for data in inputs:
            self._crew.at_home(Chunk(data, 1, (self._seed, _TIMING)))  # warms up
            for runs in (8**power for power in range(7)):
                chunk = Chunk(data, runs, (self._seed, _TIMING), width=self._width)
                # Twice, since one pause of the machine would shrink the whole budget.
                tally = min(map(self._crew.at_home, (chunk, chunk)), key=lambda t: t.seconds)
                self._width = max(self._width, tally.width)
                if tally.seconds > 0.004 and (runs > 1 or tally.seconds > 0.05):
                    break
            costs.append(tally.seconds / tally.runs + _SECONDS_TO_COUNT * (1 + tally.width))
        self._width = 0  # the audit must go as it would have with this many runs given
        cores = getattr(self._crew.executor, "cores", 0) or self._jobs or usable_cores()
        return seconds * cores * len(costs) / sum(costs)

    def timely(self, data: Input, runs: int) -> int:
        """The time was measured on a few inputs, and a search can find far slower ones."""
        seconds, made = self._spent[data]
        if self.seconds is None or seconds < _SECONDS_TO_JUDGE:
            return runs
        allowed = self.seconds * usable_cores() * max(_OVERRUN * runs / self.budget, 0.1)
        affordable = max(int(allowed * made / seconds), 1)
        if affordable < runs and _TOO_SLOW not in self.notes:
            self.notes.append(_TOO_SLOW)
        return min(affordable, runs)

    def draw(self, requests: Sequence[Request]) -> list[list[Tally]]:
        self._rounds += 1
        chunks = self._interleaved(requests)
        tallies: dict[tuple[int, ...], Tally] = {}
        with self._round():
            for chunk, tally in self._finished(chunks):
                tallies[chunk.seed[-2:]] = tally
                self.drawn += tally.runs
                self._spent[chunk.input] += tally.seconds, tally.runs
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
        placed = []
        for number, request in enumerate(requests):
            sizes = request.chunk_sizes()
            # Chunks this small could share noise within a batch and not show it.
            singly = request.certifies and request.runs < 16 * LEAST_CHUNKS
            for index, (size, offset) in enumerate(
                zip(sizes, order.random(len(sizes)), strict=True)
            ):
                seed = (self._seed, _ROUND, self._rounds, number, index)
                chunk = Chunk(
                    request.input, size, seed, request.ladders, request.keep, self._width, singly
                )
                placed.append(((index + offset) / len(sizes), chunk))
        return [chunk for _, chunk in sorted(placed, key=lambda entry: entry[0])]

    def _finished(self, chunks: list[Chunk]) -> Iterator[tuple[Chunk, Tally]]:
        waiting: deque[Chunk] = deque()
        for chunk in chunks:
            redraw = partial(self._crew.at_home, chunk)
            if self._journal and (tally := self._journal.recall(chunk, redraw)):
                self.recalled += tally.runs
                yield chunk, tally
            else:
                waiting.append(chunk)
        if waiting and self.recalled and not self._may_go_on:
            self._refuse_to_replay(waiting[0].input)
            self._may_go_on = True
        for chunk, tally in self._run(waiting):
            if self._journal:
                self._journal.record(chunk, tally)
            yield chunk, tally

    def _run(self, waiting: deque[Chunk]) -> Iterator[tuple[Chunk, Tally]]:
        crew = self._crew
        self._vet(waiting)
        while waiting or crew.running:
            if waiting and not self._settled and self._wants_more_processes():
                while crew.running:  # their worker may be about to retire
                    yield from crew.collect()
                self._spread_out(waiting[0].input)
                self._vet(waiting)
            if waiting and not crew.isolated and self._is_for_home(waiting[0]):
                yield waiting[0], crew.at_home(waiting.popleft())
            elif waiting and crew.dispatch(waiting[0]):
                waiting.popleft()
            else:
                yield from crew.collect()

    def _vet(self, chunks: Iterable[Chunk]) -> None:
        """A mechanism may turn to a generator of its own only on some inputs."""
        crew = self._crew
        if not (self.repeatable and (crew.on_executor or len(crew.workers) > crew.isolated)):
            return
        planned: Counter[Input] = Counter()
        for chunk in chunks:
            planned[chunk.input] += chunk.runs
        sizes = {data: int(np.clip(runs // 64, 2, 64)) for data, runs in planned.items()}
        sizes = {data: runs for data, runs in sizes.items() if runs > 3 * self._vetted[data]}
        self._vetted |= Counter(sizes)
        seed = (self._seed, _COMPARISON)
        self._twice_at_home([Chunk(data, runs, seed, keep=True) for data, runs in sizes.items()])
        if not self.repeatable:
            self.notes.append(
                "On some inputs the mechanism draws from a generator of its own, which each worker "
                "might replay, so the remaining runs were made in one process."
            )
            crew.on_executor = False
            crew.dismiss(crew.workers[crew.isolated :])

    def _is_for_home(self, chunk: Chunk) -> bool:
        if not (self._crew.workers or self._crew.on_executor):
            return True
        # Copies that cannot be compared run for run are compared by their hit rates.
        return not self.repeatable and bool(chunk.ladders) and chunk.seed[-1] == 0

    def _wants_more_processes(self) -> bool:
        if self._varied_on is None and not self._timed_runs:
            return False
        if self._crew.executor is not None or self._jobs is not None:
            return True
        ahead = (self.budget - self.drawn) * self._seconds / max(self._timed_runs, 1)
        return usable_cores() > 1 and ahead > _SECONDS_WORTH_WORKERS + 2 * self._start_seconds

    def _spread_out(self, data: Input) -> None:
        """Take on more processes, if copies of the mechanism are safe to use."""
        self._settled = True
        crew, checks = self._crew, self._comparison_chunks(data)
        here = self._twice_at_home(checks)
        jobs = self._jobs or usable_cores()
        if crew.executor is not None:
            count = 0 if self.repeatable else 2
        else:
            count = jobs - len(crew.workers) if self.repeatable else jobs
        recruits = crew.recruit(count)
        try:
            objection = self._objection(checks, here, recruits)
        except Unportable as error:
            if crew.executor is not None:
                raise
            cause = "" if self._sensitive else f" ({error.detail})"
            objection = f"The mechanism could not be carried to workers{cause}"
        if objection:
            self.notes.append(f"{objection}, so all runs were made in one process.")
            crew.dismiss(recruits)
        elif crew.executor is not None:
            crew.dismiss(recruits)
            crew.on_executor = True
        else:
            crew.dismiss(crew.workers[:-jobs])

    def _twice_at_home(self, checks: list[Chunk]) -> list[Outputs]:
        here, again = ([_outputs(self._crew.at_home(c)) for c in checks] for _ in range(2))
        self.repeatable &= all(map(streams.identical, here, again))
        return here

    def _comparison_chunks(self, data: Input) -> list[Chunk]:
        """Runs that compare copies of the mechanism. They choose and certify nothing."""
        cost = self._seconds / self._timed_runs if self._timed_runs else 0.01
        runs = int(np.clip(0.02 / max(cost, 1e-9), 16, max(16, 2**17 // max(self._width, 64))))
        inputs = dict.fromkeys((self._varied_on or data, data))
        seed = (self._seed, _COMPARISON)
        return [Chunk(each, runs, seed, keep=True, width=self._width) for each in inputs]

    def _objection(self, checks: list[Chunk], here: list[Outputs], recruits: list[Worker]) -> str:
        copies = self._on_each(recruits, checks)
        if not self.repeatable:
            if _replay([here, *copies]):
                return "The mechanism owns a seeded generator, which each worker would replay"
            return ""
        if self._crew.executor is not None:
            copies = [[_outputs(self._crew.by_executor(chunk)) for chunk in checks]]
        if not any(outputs.unlike_first().any() for outputs in here):
            return "The outputs varied too little to tell whether workers would repeat each other"
        if not all(all(map(streams.identical, here, copy)) for copy in copies):
            return "A copy of the mechanism in a worker behaves differently from the original"
        return ""

    def _on_each(self, workers: list[Worker], checks: list[Chunk]) -> list[list[Outputs]]:
        return [list(map(_outputs, tallies)) for tallies in self._crew.on_each(workers, checks)]

    def _refuse_to_replay(self, data: Input) -> None:
        """A new process restarts a generator that is seeded at import."""
        checks = self._comparison_chunks(data)
        here = self._twice_at_home(checks)
        if self.repeatable and any(outputs.unlike_first().any() for outputs in here):
            return
        fresh = self._crew.recruit(2)
        replays = _replay(self._on_each(fresh, checks))
        self._crew.dismiss(fresh)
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
