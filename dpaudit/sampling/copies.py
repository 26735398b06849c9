"""Compares the mechanism with copies that are loaded afresh in a new process (guarantees 3 and 6).

A cache of answers, or noise that is drawn once, looks like a leak for as long as one process lives.
The order of a set of strings looks repeatable for just as long.
"""

import contextlib
import hashlib
import pickle
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import cloudpickle
import numpy as np

from dpaudit import independence
from dpaudit.errors import Fault, UsageError
from dpaudit.features import columns_of
from dpaudit.sampling import streams
from dpaudit.sampling.calling import Chunk
from dpaudit.sampling.loading import load
from dpaudit.sampling.source import Tally
from dpaudit.sampling.workers import Parcel, Worker

_COPIES = 16  # so many agree on one remembered coin in under 1 audit in 100
_SECONDS_FOR_COPIES = 0.3
_MISFIRE = 1e-8  # of `overdispersed` in one check; an audit makes at most three
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_repeatable: set[str] = set()  # what this process has compared already

Runner = Callable[[Chunk], Tally]


class Copies:
    """Made before the first call, while the mechanism remembers nothing of this audit.

    `target` imports it with nothing remembered from earlier audits either. A mechanism that cannot
    be carried to another process is not compared.
    """

    def __init__(self, parcel: Parcel, target: str | None, folder: str) -> None:
        imported = [partial(load, target, folder)] if target else []
        self._as_given = self._as_imported = b""
        with contextlib.suppress(Exception):  # pickling raises anything
            parcel = replace(parcel, watched=False, token="")
            self._as_given = cloudpickle.dumps(parcel)
            self._as_imported = cloudpickle.dumps(
                replace(parcel, loaders=imported + parcel.loaders)
            )
        self._workers: list[Worker] = []

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def expect_comparison(self, key: str) -> None:
        """Starts the process now, so that `repeats` need not wait for it."""
        if self._as_given and self._digest(key) not in _repeatable:
            self._run(self._as_given, [])

    def repeats(self, key: str, checks: Sequence[Chunk], at_home: Runner) -> bool:
        """Whether a new process gives the same outputs. `key` stands for the audit's inputs."""
        if self._digest(key) in _repeatable:
            return True
        for copy in self._run(self._as_given, [list(checks)]):
            for ours, theirs in zip(map(at_home, checks), copy, strict=True):
                assert ours.outputs is not None and theirs.outputs is not None
                if not streams.alike(ours.outputs, theirs.outputs):
                    return False
            _repeatable.add(self._digest(key))
        return True

    def remembers(self, checks: Sequence[Chunk], at_home: Runner) -> bool:
        """Whether what the checks' event reads depends on the calls that came before."""
        names = columns_of(checks[0].ladders[0].score.features)

        def same(first: Sequence[Tally], second: Sequence[Tally]) -> bool:
            pairs = ((a.outputs, b.outputs) for a, b in zip(first, second, strict=True))
            return all(a and b and streams.alike(a, b, names) for a, b in pairs)

        def after_other_calls(numbers: range, worker: int = 0) -> list[list[Tally]]:
            scripts = [[*_earlier_calls(checks, number), *checks] for number in numbers]
            return [each[len(checks) :] for each in self._run(self._as_imported, scripts, worker)]

        if not (copies := after_other_calls(range(_COPIES))):
            return False
        here, again = (list(map(at_home, checks)) for _ in range(2))
        # The first copy stands apart, since loading a module twice can change how it behaves.
        first, *reloaded = copies
        if not same(here, again):  # then copies are compared by their hit rates
            hits = np.array([[t.hits[0] for t in copy] for copy in reloaded])
            runs = np.full(len(reloaded), checks[0].runs)
            flat = hits.reshape(len(reloaded), -1) if reloaded else None
            return flat is not None and independence.overdispersed(flat, runs, _MISFIRE)
        if not all(same(reloaded[0], copy) for copy in reloaded[1:]):
            return True
        # A copy may be set up in another way than the original, but not than another copy.
        others = [] if same(here, first) else after_other_calls(range(_COPIES, _COPIES + 1), 1)
        return not all(same(first, other) for other in others)

    def _digest(self, key: str) -> str:
        return hashlib.blake2b(self._as_given + key.encode()).hexdigest()

    def _run(self, parcel: bytes, scripts: list[list[Chunk]], worker: int = 0) -> list[list[Tally]]:
        """Nothing, where there is no copy to be had."""
        try:
            while parcel and len(self._workers) <= worker:
                self._workers.append(Worker())
            if parcel and scripts:
                process = self._workers[worker]
                return process.result(process.submit(_in_copies, parcel, scripts))
        except (Fault, UsageError, OSError, AssertionError):  # a daemon may have no children
            self.close()
        return []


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


def _in_copies(parcel: bytes, scripts: list[list[Chunk]]) -> list[list[Tally]]:
    """Runs each list of chunks in a copy of its own, for as long as that is quick."""
    known, deadline = set(sys.modules), 0.0
    copies: list[list[Tally]] = []
    for script in scripts:
        try:
            caller = pickle.loads(parcel).unpack()
            copies.append(list(map(caller.run, script)))
        except Exception:  # loading can raise anything, above all for a second time
            break
        finally:
            _forget_users_modules(known)
        deadline = deadline or time.monotonic() + _SECONDS_FOR_COPIES
        if len(copies) >= 3 and time.monotonic() > deadline:
            break
    return copies


def _forget_users_modules(known: set[str]) -> None:
    for name in sys.modules.keys() - known:
        file = vars(sys.modules[name]).get("__file__") if sys.modules[name] else None
        ours = name.partition(".")[0] in ("dpaudit", "dpaudit_mechanisms")
        if file and file.endswith(".py") and not (ours or file.startswith(_LIBRARIES)):
            del sys.modules[name]
