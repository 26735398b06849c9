"""Compares the mechanism with copies that are loaded afresh in a new process (guarantees 3 and 6).

A cache of answers, or noise that is drawn once, looks like a leak for as long as one process lives.
The order of a set of strings looks repeatable for just as long.
"""

import contextlib
import hashlib
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import cloudpickle
import numpy as np

from dpaudit.errors import Fault, UsageError
from dpaudit.outputs.features import columns_of
from dpaudit.sampling import streams
from dpaudit.sampling.calling import Chunk
from dpaudit.sampling.loading import LIBRARIES, load
from dpaudit.sampling.pool.workers import SerializedMechanism, Worker
from dpaudit.stats import independence
from dpaudit.stats.tallies import Tally

_COPIES = 16  # so many agree on one remembered coin in under 1 audit in 100
_LEAST_COPIES = 3
_SECONDS_FOR_COPIES = 0.5
_SLOW_LOAD = 1.0  # seconds, past which a mechanism is not loaded again
_REPEATS = 28  # fresh noise gives an unusual output so often in a row with probability under 2⁻²⁸
_TELLING_RUNS = 16  # with fewer, hit rates could show nothing
_MISFIRE = 1e-8  # of `overdispersed` in one check; an audit makes at most three
_repeatable: set[str] = set()  # what this process has compared already

Runner = Callable[[Chunk], Tally]
_Copy = list[list[Tally]]  # for each time that it made the checks, a tally for each


class Copies:
    """Made before the first call, while the mechanism remembers nothing of this audit.

    `target` imports it with nothing remembered from earlier audits either. A mechanism that cannot
    be carried to another process is not compared.
    """

    def __init__(self, serialized: SerializedMechanism, target: str | None, folder: str) -> None:
        imported = [partial(load, target, folder)] if target else []
        self._as_given = self._as_imported = b""
        with contextlib.suppress(Exception):  # pickling raises anything
            serialized = replace(serialized, watched=False, token="")
            self._as_given = cloudpickle.dumps(serialized)
            self._as_imported = cloudpickle.dumps(
                replace(serialized, loaders=imported + serialized.loaders)
            )
        self._workers: list[Worker] = []
        self._loads_slowly = False

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def expect_comparison(self, key: str) -> None:
        """Starts the process now, so that `repeats` need not wait for it."""
        if self._as_given and self._digest(key) not in _repeatable:
            self._run(self._as_given, [])

    def repeats(self, key: str, checks: Sequence[Chunk], run_locally: Runner) -> bool:
        """Whether a new process gives the same outputs. `key` stands for the audit's inputs."""
        if self._digest(key) in _repeatable:
            return True
        for copy in self._run(self._as_given, [list(checks)]):
            if not _alike(list(map(run_locally, checks)), copy):
                return False
            _repeatable.add(self._digest(key))
        return True

    def remembers(self, checks: Sequence[Chunk], run_locally: Runner, calls: float) -> bool | None:
        """Whether what the checks' event reads depends on the calls that came before.

        About so many `calls` may go to a mechanism that shows no sign of it. None where there is no
        copy to compare with.
        """
        if self._loads_slowly:  # and has been compared once
            return False
        same = partial(_alike, names=columns_of(checks[0].ladders[0].score.features))
        here = list(map(run_locally, checks))

        def steady(times: int) -> bool:
            return all(same(here, list(map(run_locally, checks))) for _ in range(times))

        def disagree(copies: list[_Copy], repeats: int) -> bool:
            # The first copy stands apart, since loading a module twice can change how it behaves.
            first, *reloaded = (copy[0] for copy in copies)
            if not all(same(reloaded[0], other) for other in reloaded[1:]):
                return True
            # A copy may be set up in another way than the original, but not than another copy.
            others = [] if same(here, first) else self._copies(checks, [_COPIES], repeats, worker=1)
            return any(not any(same(first, each) for each in other) for other in others)

        repeats = min(int(calls / sum(each.runs for each in checks) / _LEAST_COPIES), _REPEATS)
        if steady(1):
            if not (copies := self._copies(checks, range(_COPIES), 1)):
                return None
            if not disagree(copies, 1):
                return False
            # A generator of the mechanism's own can give equal outputs a few times, but not always.
            repeats = _REPEATS if steady(_REPEATS) else repeats
        if repeats * checks[0].runs < _TELLING_RUNS:
            return False
        if not (copies := self._copies(checks, range(_COPIES), repeats)):
            return None
        if repeats == _REPEATS and all(same(copy[0], each) for copy in copies for each in copy):
            return disagree(copies, repeats)
        hits = [np.sum([[t.hits[0][0] for t in each] for each in c], axis=0) for c in copies[1:]]
        runs = np.full(len(hits), repeats * checks[0].runs)
        return len(hits) > 1 and independence.overdispersed(np.array(hits), runs, _MISFIRE)

    def _copies(
        self, checks: Sequence[Chunk], numbers: Sequence[int], repeats: int, worker: int = 0
    ) -> list[_Copy]:
        """Each copy makes other calls first, and then the checks so many times."""
        scripts = [[*_earlier_calls(checks, number), *list(checks) * repeats] for number in numbers]
        made = self._run(self._as_imported, scripts, worker)
        self._loads_slowly |= 0 < len(made) < min(len(scripts), _LEAST_COPIES)
        size = len(checks)
        return [[each[at : at + size] for at in range(size, len(each), size)] for each in made]

    def _digest(self, key: str) -> str:
        return hashlib.blake2b(self._as_given + key.encode()).hexdigest()

    def _run(
        self, serialized: bytes, scripts: list[list[Chunk]], worker: int = 0
    ) -> list[list[Tally]]:
        """Nothing, where there is no copy to be had."""
        try:
            while serialized and len(self._workers) <= worker:
                self._workers.append(Worker())
            if serialized and scripts:
                process = self._workers[worker]
                return process.result(process.submit(_in_copies, serialized, scripts))
        except (Fault, UsageError, OSError, AssertionError):  # a daemon may have no children
            self.close()
        return []


def _alike(first: Sequence[Tally], second: Sequence[Tally], names: tuple[str, ...] = ()) -> bool:
    pairs = ((a.outputs, b.outputs) for a, b in zip(first, second, strict=True))
    return all(a and b and streams.alike(a, b, names) for a, b in pairs)


def _earlier_calls(checks: Sequence[Chunk], number: int) -> list[Chunk]:
    """Different for each copy, in their seeds and in how many they are."""
    return [
        Chunk(
            each.input,
            each.runs * 8 if number % 8 == 2 and each.runs > 8 else 1,
            (*each.seed, number),
            width=each.width,
            limit=each.limit,
        )
        for each in checks
    ]


def _in_copies(serialized: bytes, scripts: list[list[Chunk]]) -> list[list[Tally]]:
    """Runs each list of chunks in a copy of its own, for as long as that is quick."""
    known, deadline = set(sys.modules), 0.0
    copies: list[list[Tally]] = []
    for script in scripts:
        try:
            began = time.monotonic()
            caller = pickle.loads(serialized).unpack()
            # The first load also imports libraries, and later ones do not.
            slow = time.monotonic() - began > _SLOW_LOAD * (1 if copies else 2.5)
            copies.append(list(map(caller.run, script)))
        except Exception:  # loading can raise anything, above all for a second time
            break
        finally:
            for name in _users_modules(known):
                del sys.modules[name]
        deadline = deadline or time.monotonic() + _SECONDS_FOR_COPIES
        if slow or (len(copies) >= _LEAST_COPIES and time.monotonic() > deadline):
            break
    return copies


def _users_modules(known: set[str]) -> list[str]:
    """Those that have been imported since, and are no installed library's."""
    files = {
        name: getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
        for name in sys.modules.keys() - known
        if name.partition(".")[0] not in ("dpaudit", "dpaudit_mechanisms")
    }
    return [
        n for n, file in files.items() if file.endswith(".py") and not file.startswith(LIBRARIES)
    ]
