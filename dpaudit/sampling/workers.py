"""Spawned worker processes, and what happens when one dies."""

import contextlib
import faulthandler
import os
import re
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import loky
import psutil
from loky.backend import resource_tracker as loky_tracker

from dpaudit.composition import Composed
from dpaudit.errors import Fault, UsageError
from dpaudit.sampling.calling import Caller, Chunk
from dpaudit.sampling.dependencies import Watcher
from dpaudit.sampling.loading import Function, describe_exception
from dpaudit.sampling.source import Tally

_ENVIRONMENT = {
    # Each worker has one core.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "MALLOC_TOP_PAD_": str(2**26),  # or glibc returns each batch's memory to the system
    "PYTHONHASHSEED": "0",  # or sets of strings would iterate differently in each worker
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # a quiet restart would replay a seeded generator
}
_SAFE_PATH = "PYTHONSAFEPATH"
_STARTING = threading.Lock()  # the environment belongs to the whole process
_loaded: dict[str, Caller] = {}
_watcher = Watcher()


@dataclass(frozen=True)
class Parcel:
    """A mechanism on its way to another process, which unpacks it once."""

    loaders: list[Callable[[], Function]]
    params: dict[str, Any]
    compose: int | None
    timeout: float | None
    sensitive: bool = False
    watched: bool = False  # whether tallies say which files were used
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def unpack(self) -> Caller:
        problem = "it cannot be pickled, and is not at the top level of a module"
        for loader in self.loaders:
            try:
                function = loader()
            except Exception as error:
                problem = describe_exception(error)
                continue
            composed = Composed(function, self.compose) if self.compose else function
            return Caller(composed, self.params, self.timeout, self.sensitive)
        raise Unportable("The mechanism could not be loaded in a worker.", problem)


class Unportable(Fault):
    """The mechanism cannot be carried to another process."""


class TimedOut(Fault):
    """A call of the mechanism took longer than it may."""


def run_chunk(parcel: Parcel, chunk: Chunk) -> Tally:
    """Only for a `Worker`, since a time-out ends the process."""

    def run() -> Tally:
        if parcel.token not in _loaded:
            _loaded[parcel.token] = parcel.unpack()
        return _loaded[parcel.token].run(chunk)

    return _watcher.run(run) if parcel.watched else run()


class Worker:
    """One process, with a pool of its own so that a task can be addressed to it."""

    def __init__(self) -> None:
        descriptor, name = tempfile.mkstemp(prefix="dpaudit-", suffix=".stderr")
        os.close(descriptor)
        self._stderr = Path(name)
        try:
            with _sheltered_start() as safe_path:
                self._pool = loky.ProcessPoolExecutor(
                    max_workers=1,
                    initializer=_prepare,
                    initargs=(name, os.getpid(), safe_path),
                    env=_ENVIRONMENT,
                )
                self._pid = self._pool.submit(os.getpid)  # also starts the process now
        except BaseException:
            self._stderr.unlink()
            raise

    def interrupt(self) -> None:
        if self._pid.done() and not self._pid.exception():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid.result(), signal.SIGINT)

    def submit(self, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return self._pool.submit(_run_task, task, *arguments)
        except loky.BrokenProcessPool as error:
            raise self.fault(error) from None

    def result(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except loky.BrokenProcessPool as error:
            raise self.fault(error) from None
        except (Fault, UsageError) as error:
            raise error from None  # without loky's copy of the worker's traceback

    def fault(self, error: BaseException) -> Fault:
        last_words = self._stderr.read_bytes()[-20_000:].decode(errors="replace")
        if timeout := re.search(r"^Timeout \(.*\)!\n(?s:.*)", last_words, re.MULTILINE):
            frames = re.findall(r'File "(.*)", line (\d+) in (.*)', timeout[0].split("\n\n")[-1])
            where = "".join(
                f"It was in {n} ({Path(f).name}, line {at})." for f, at, n in frames[:1]
            )
            return TimedOut("A call of the mechanism took longer than the timeout.", where)
        status = re.search(r"exit codes of the workers are \{(.+)\}", str(error))
        ending = f" with {status[1]}" if status else ""
        ours = ("dpaudit", "loky", "runpy", "multiprocessing", "Extension modules")
        lines = [line for line in last_words.splitlines() if not any(word in line for word in ours)]
        return Fault(
            f"A worker died{ending} while running the mechanism: it crashed, exited or ran out "
            "of memory.",
            "\n".join(filter(None, lines[-12:]))[-2000:],
        )

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)
        self._stderr.unlink(missing_ok=True)


@contextlib.contextmanager
def _sheltered_start() -> Iterator[str]:
    """A new Python must not die of Ctrl-C, nor take the user's `random.py` for its own.

    Yields the user's own PYTHONSAFEPATH.
    """
    with _STARTING, contextlib.ExitStack() as undo:
        usual = os.environ.get(_SAFE_PATH, "")
        undo.callback(_set_safe_path, usual)
        _set_safe_path("1")
        if os.name == "posix":
            resource_tracker.ensure_running()  # first, since starting a tracker clears the mask
            loky_tracker.ensure_running()
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield usual


def _set_safe_path(value: str) -> None:
    if value:
        os.environ[_SAFE_PATH] = value
    else:
        os.environ.pop(_SAFE_PATH, None)


def _prepare(stderr: str, parent: int, safe_path: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    _set_safe_path(safe_path)  # for programs that the mechanism starts
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(stderr, os.O_WRONLY | os.O_APPEND), 2)
    faulthandler.enable(2, all_threads=False)
    threading.Thread(target=_die_with, args=(parent, stderr), daemon=True).start()


def _die_with(parent: int, stderr: str) -> None:
    """A parent that is killed outright cannot stop its workers."""
    while os.getppid() == parent:
        time.sleep(0.5)
    with contextlib.suppress(OSError):
        os.unlink(stderr)
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    os._exit(1)


def _run_task(task: Callable[..., Any], *arguments: Any) -> Any:
    os.ftruncate(2, 0)  # only the last task's complaints are of use
    return task(*arguments)


def usable_cores() -> int:
    """Mindful of CPU affinity and of a container's quota."""
    return loky.cpu_count()
