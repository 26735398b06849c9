"""The processes that run chunks: this one, local workers, or the caller's executor."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from dpaudit.errors import Fault, UsageError
from dpaudit.sampling.calling import Caller, Chunk
from dpaudit.sampling.composition import Composed
from dpaudit.sampling.dependencies import Watcher
from dpaudit.sampling.loading import Function, describe_exception, loaders
from dpaudit.sampling.pool import guests
from dpaudit.sampling.pool.workers import SerializedMechanism, TimedOut, Worker, run_chunk
from dpaudit.sampling.watchdog import Overdue
from dpaudit.stats.tallies import Tally, Use

_QUEUED_PER_WORKER = 3
_QUEUED_ON_EXECUTOR = 512
_CELLS_ON_EXECUTOR = 2**26  # each queued chunk carries its input


@dataclass(frozen=True)
class Subject:
    """What to run. `target` is set if workers should load the function by that name."""

    function: Function
    params: dict[str, Any]
    target: str | None = None
    compose: int | None = None
    timeout: float | None = None
    sensitive: bool = False  # whether guarantee 8 covers its inputs


class WorkerPool:
    """Its home is this process or, if `isolated`, its first worker.

    `on_use` is told of the files that the mechanism uses, before any tally that rests on them.
    """

    def __init__(
        self,
        subject: Subject,
        executor: Executor | None,
        isolate: bool,
        on_use: Callable[[list[Use]], None] | None = None,
    ) -> None:
        self._on_use, self._watcher = on_use, Watcher()
        self._subject, self.executor = subject, executor
        function = (
            Composed(subject.function, subject.compose) if subject.compose else subject.function
        )
        self._caller = Caller(
            function, subject.params, sensitive=subject.sensitive, in_worker=False
        )
        self.batched = self._caller.batched
        self.isolated = isolate or subject.timeout is not None
        self.workers = [Worker()] if self.isolated else []
        self.on_executor = False
        self.running: dict[Future[Any], tuple[Chunk, Worker | None]] = {}
        self.failed: Chunk | None = None  # the last one that ended in an error
        self.on_tally: Callable[[Chunk, Tally], None] = lambda *_: None

    def close(self) -> None:
        self.dismiss(self.workers)
        if self.executor is not None:
            guests.end_audit(self._serialized.token)
            if everywhere := getattr(self.executor, "on_every_worker", None):
                everywhere(guests.end_audit, self._serialized.token)

    def recruit(self, count: int) -> list[Worker]:
        recruits = [Worker() for _ in range(count)]
        self.workers += recruits
        return recruits

    def dismiss(self, workers: list[Worker]) -> None:
        self.workers = [worker for worker in self.workers if worker not in workers]
        for worker in workers:
            worker.close()

    def run_locally(self, chunk: Chunk) -> Tally:
        if not self.isolated:
            run = partial(self._caller.run, chunk)
            return self._outcome(chunk, partial(self._watcher.run, run) if self._on_use else run)
        return self.on_each(self.workers[:1], [chunk])[0][0]

    def on_each(self, workers: list[Worker], chunks: list[Chunk]) -> list[list[Tally]]:
        futures = [
            [w.submit(run_chunk, self._serialized, chunk) for chunk in chunks] for w in workers
        ]
        return [
            [self._outcome(c, partial(w.result, f)) for c, f in zip(chunks, its, strict=True)]
            for w, its in zip(workers, futures, strict=True)
        ]

    def by_executor(self, chunk: Chunk) -> Tally:
        return self._outcome(chunk, partial(_from_executor, self._submit(chunk)))

    def dispatch(self, chunk: Chunk) -> bool:
        """Starts the chunk away from this process, if there is room."""
        if self.on_executor:
            room = min(max(_CELLS_ON_EXECUTOR // chunk.input.cells, 16), _QUEUED_ON_EXECUTOR)
            if len(self.running) >= room:
                return False
            self.running[self._submit(chunk)] = chunk, None
            return True
        busy = [worker for _, worker in self.running.values()]
        idlest = min(self.workers, key=busy.count)
        if busy.count(idlest) >= _QUEUED_PER_WORKER:
            return False
        self.running[idlest.submit(run_chunk, self._serialized, chunk)] = chunk, idlest
        return True

    def collect(self) -> Iterator[tuple[Chunk, Tally]]:
        """Waits for at least one running chunk."""
        # `wait` does not see a future that an executor cancelled without running it.
        while not (done := [future for future in self.running if future.done()]):
            wait(self.running, timeout=1, return_when=FIRST_COMPLETED)
        for future in done:
            chunk, worker = self.running.pop(future)
            yield (
                chunk,
                self._outcome(chunk, partial(worker.result if worker else _from_executor, future)),
            )

    def abandon(self) -> None:
        if self.on_executor:
            for future in self.running:
                future.cancel()
        self.running.clear()

    def _outcome(self, chunk: Chunk, result: Callable[[], Tally]) -> Tally:
        try:
            tally = result()
        except (Fault, UsageError, Overdue) as error:
            self.failed = chunk
            if isinstance(error, Overdue):
                raise TimedOut("A call of the mechanism took too long.", str(error)) from None
            raise
        self.on_tally(chunk, tally)
        used, tally.used = tally.used, []
        if self._on_use:
            self._on_use(used)
        return tally

    def _submit(self, chunk: Chunk) -> Future[Any]:
        assert self.executor is not None
        try:
            return self.executor.submit(guests.run_as_guest, self._serialized_for_executor, chunk)
        except (BrokenExecutor, RuntimeError) as error:
            raise Fault("The executor takes no more tasks.", describe_exception(error)) from None

    @cached_property
    def _serialized(self) -> SerializedMechanism:
        return self.pack()

    def pack(self) -> SerializedMechanism:
        """The mechanism as it is now."""
        subject = self._subject
        ways = loaders(subject.function, subject.target)
        return SerializedMechanism(
            ways,
            subject.params,
            subject.compose,
            subject.timeout,
            subject.sensitive,
            watched=self._on_use is not None,
        )

    @cached_property
    def _serialized_for_executor(self) -> SerializedMechanism:
        """Another machine may lack the target's file, so the function also goes by value."""
        by_value = loaders(self._subject.function, None) if self._subject.target else []
        return replace(self._serialized, loaders=self._serialized.loaders + by_value)


def _from_executor(future: Future[Any]) -> Tally:
    try:
        outcome = future.result()
    except (Fault, UsageError):
        raise
    except Exception as error:
        raise Fault("The executor lost a chunk of runs.", describe_exception(error)) from None
    if isinstance(outcome, Fault | UsageError):
        raise outcome
    return outcome
