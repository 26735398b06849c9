"""Runs one chunk of calls in this process, and counts as it goes."""

import contextlib
import functools
import math
import os
import random
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpaudit.errors import Fault, UsageError
from dpaudit.outputs.features import columns_of
from dpaudit.outputs.flatten import flatten
from dpaudit.outputs.snapshots import IMMUTABLE, copier, raised, snapshot, snapshot_batch
from dpaudit.privacy import registry
from dpaudit.sampling import secrecy
from dpaudit.sampling.chunks import Chunk
from dpaudit.sampling.composition import Composed
from dpaudit.sampling.loading import Function, describe_exception
from dpaudit.sampling.watchdog import Overdue, Watchdog, watching
from dpaudit.stats.tallies import Tally

_CELLS_AT_ONCE = 2**17  # small enough to stay in the processor's cache
_LARGEST_BATCH = 2**15
_CALLS_AT_ONCE = 2**12
_SINGLE_RETRIES = 8
_NOT_OUTPUT = (KeyboardInterrupt, MemoryError, Fault, Overdue)
_GLOBAL_STATE = threading.RLock()  # numpy.random, random and stdout belong to the whole process


@dataclass(frozen=True)
class Subject:
    """A mechanism, and how to call it."""

    function: Function
    params: dict[str, Any]
    target: str | None = None  # set if workers should load the function by this name
    compose: int | None = None  # calls whose outputs together make one run
    timeout: float | None = None  # seconds for one call
    sensitive: bool = False  # whether guarantee 8 covers its inputs


class Caller:
    """Calls a subject in this process. If `in_worker`, a call that hangs ends the process."""

    def __init__(self, subject: Subject, *, in_worker: bool = True) -> None:
        self._subject, self._in_worker = subject, in_worker
        function, times = subject.function, subject.compose
        self._function = Composed(function, times) if times else function
        keywords = list(registry.signature(self._function))[1:]
        self._takes_rng, self.batched = "rng" in keywords, "n_runs" in keywords

    def run(self, chunk: Chunk) -> Tally:
        """Raises Overdue for a call that hangs, outside a worker."""
        limit = self._subject.timeout or chunk.limit
        with _GLOBAL_STATE, watching(limit, fatal=self._in_worker) as watchdog:
            if not self._subject.sensitive:
                return self._run(chunk, watchdog)
            with secrecy.withholding(usage_errors=True), secrecy.muted():
                return self._run(chunk, watchdog)

    def _run(self, chunk: Chunk, watchdog: Watchdog) -> Tally:
        started = time.perf_counter()
        tally = Tally.empty(chunk.ladders)
        names = (columns_of(ladder.score.features) for ladder in chunk.ladders)
        wanted = frozenset[str]().union(*names)
        with _silence(), _seeded(chunk.seed, tally) as rng:
            keywords = {**self._subject.params, **({"rng": rng} if self._takes_rng else {})}
            call = functools.partial(self._function, **keywords) if keywords else self._function
            deadline = started + chunk.allowance
            calls = _Calls(copier(chunk.input.value), watchdog, deadline, sys.exception())
            draw = calls.one_batch if self.batched else calls.one_at_a_time
            try:
                while tally.runs < chunk.runs and not (
                    tally.runs and time.perf_counter() > deadline
                ):
                    batch = draw(call, self._batch_size(chunk, tally), tally)
                    watchdog.pause()
                    # Until an output has varied, no part of it may be skipped.
                    everything = chunk.keep or not tally.varied
                    positional = chunk.positional and chunk.keep
                    outputs = flatten(batch, wanted, everything=everything, positional=positional)
                    tally.add(outputs, chunk.ladders, chunk.keep)
            except MemoryError as error:
                raise Fault("The mechanism ran out of memory.", describe_exception(error)) from None
        tally.seconds = time.perf_counter() - started
        return tally.finish()

    def _batch_size(self, chunk: Chunk, tally: Tally) -> int:
        cells = max(chunk.width, tally.width, 1)
        if self.batched and chunk.singly:
            return 1
        if self.batched:
            most = min(_CELLS_AT_ONCE // max(cells, chunk.input.cells), _LARGEST_BATCH)
        else:
            most = min(_CELLS_AT_ONCE // cells, _CALLS_AT_ONCE if tally.runs else 64)
        return max(1, min(most, chunk.runs - tally.runs))


@dataclass(frozen=True)
class _Calls:
    """The calls of one chunk."""

    fresh_copy: Callable[[], Any]
    watchdog: Watchdog
    deadline: float  # by `time.perf_counter`
    outside: BaseException | None  # the exception that dpaudit's caller is handling, if any

    def one_at_a_time(self, call: Any, runs: int, tally: Tally) -> list[Any]:
        outputs: list[Any] = []
        append, clock, fresh_copy = outputs.append, time.perf_counter, self.fresh_copy
        check_at = min(self.watchdog.renew_at, self.deadline)
        for _ in range(runs):
            if clock() > check_at:
                if outputs and clock() > self.deadline:
                    break
                self.watchdog.renew()
                check_at = min(self.watchdog.renew_at, self.deadline)
            try:
                output = call(fresh_copy())
            except _NOT_OUTPUT:
                raise
            except BaseException as error:  # SystemExit and a Rust panic are no Exception
                append(self._as_output(error, tally))
            else:
                append(output if type(output) in IMMUTABLE else snapshot(output))
        return outputs

    def one_batch(self, call: Any, runs: int, tally: Tally) -> Any:
        if time.perf_counter() > self.watchdog.renew_at:
            self.watchdog.renew()
        try:
            batch = call(self.fresh_copy(), n_runs=runs)
        except (*_NOT_OUTPUT, UsageError):
            raise
        except BaseException as error:  # SystemExit and a Rust panic are no Exception
            if runs == 1:
                return [self._as_output(error, tally)]
            description = describe_exception(error)
        else:
            return snapshot_batch(batch, runs)
        # One exception stands for all the runs only if each would have raised the same. The
        # batch's own may quote the batch's size, which is ours and no part of the output.
        alone, singly = Tally([]), functools.partial(call, n_runs=1)
        singles = replace(self, deadline=math.inf).one_at_a_time(singly, _SINGLE_RETRIES, alone)
        if alone.raised < _SINGLE_RETRIES or flatten(singles).unlike_first().any():
            raise Fault(
                f"A batch of {runs} runs raised where single runs do not all raise alike, so its "
                "outputs are lost. Return the error as that run's output, or remove the n_runs "
                "parameter.",
                description,
            )
        tally.raised += runs
        tally.error = tally.error or alone.error
        return singles[:1] * runs

    def _as_output(self, error: BaseException, tally: Tally) -> Any:
        tally.raised += 1
        tally.error = tally.error or describe_exception(error)
        return raised(error, self.outside)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Printing and warnings are side effects, not output, and would come by the million."""
    with (
        open(os.devnull, "w", errors="ignore") as nowhere,
        contextlib.redirect_stdout(nowhere),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


@contextlib.contextmanager
def _seeded(seed: tuple[int, ...], tally: Tally) -> Iterator[np.random.Generator]:
    """Seeds `rng`, numpy.random and random from unrelated streams, and restores the last two."""
    own, legacy, standard = np.random.SeedSequence(seed[0], spawn_key=seed[1:]).spawn(3)
    rng = np.random.default_rng(own)
    saved = np.random.get_state(legacy=False), random.getstate()

    def reseed() -> None:
        np.random.seed(legacy.generate_state(4))  # 128 bits: 32 would collide in one large audit
        random.seed(standard.generate_state(4).tobytes())

    def next_draws() -> tuple[float, float]:
        return np.random.random(), random.random()

    reseed()
    unused = rng.bit_generator.state
    try:
        yield rng
        tally.drew = rng.bit_generator.state != unused
        if not tally.drew:
            after = next_draws()
            reseed()
            tally.drew = next_draws() != after
    finally:
        np.random.set_state(saved[0])
        random.setstate(saved[1])
