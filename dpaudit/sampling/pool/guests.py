"""The task that a caller's executor runs. It hands each chunk to a worker process of our own.

So a time-out or a crash never ends a process of the caller's, threads use a core each, and forked
pools do not share a generator's state.
"""

import multiprocessing
import multiprocessing.util
import os
import threading
from collections import deque
from dataclasses import dataclass, field

from dpaudit.errors import Fault, UsageError
from dpaudit.sampling.calling import Chunk
from dpaudit.sampling.pool.workers import SerializedMechanism, Worker, run_chunk
from dpaudit.stats.tallies import Tally

_IDLE_SECONDS = 30  # then a guest leaves, in case its audit was killed


@dataclass(eq=False)
class _Guest:
    token: str
    worker: Worker
    leaving: threading.Timer | None = None  # set while it is idle


@dataclass
class _Host:
    guests: list[_Guest] = field(default_factory=list)
    ended: deque[str] = field(default_factory=lambda: deque(maxlen=64))
    lock: threading.RLock = field(default_factory=threading.RLock)

    def engage(self, token: str) -> _Guest:
        with self.lock:
            if token in self.ended:
                raise Fault("The audit has ended.")
            for guest in self.guests:
                if guest.token == token and guest.leaving:
                    guest.leaving.cancel()
                    guest.leaving = None
                    return guest
            self.guests.append(_Guest(token, _new_worker()))
            return self.guests[-1]

    def rest(self, guest: _Guest) -> None:
        def leave() -> None:
            with self.lock:
                if guest.leaving is timer:
                    self.dismiss([guest])

        timer = threading.Timer(_IDLE_SECONDS, leave)
        timer.daemon = True
        with self.lock:
            guest.leaving = timer
            timer.start()

    def dismiss(self, guests: list[_Guest]) -> None:
        with self.lock:
            for guest in [guest for guest in guests if guest in self.guests]:
                self.guests.remove(guest)
                if guest.leaving:
                    guest.leaving.cancel()
                guest.worker.close()


_hosts: dict[int, _Host] = {}  # by process, since a fork inherits its parent's


def _host() -> _Host:
    host = _hosts.setdefault(os.getpid(), fresh := _Host())
    if host is fresh:  # a pool's process waits for its children before it exits
        multiprocessing.util.Finalize(None, host.dismiss, (host.guests,), exitpriority=100)
    return host


def _new_worker() -> Worker:
    """Daemons, as Dask's workers are, may have no children lest they be orphaned. Ours notice."""
    process = multiprocessing.current_process()
    daemon, process.daemon = process.daemon, False
    try:
        return Worker()
    finally:
        process.daemon = daemon


def run_as_guest(serialized: SerializedMechanism, chunk: Chunk) -> Tally | Fault | UsageError:
    """Errors are returned, since an executor may log or retry a task that raises."""
    host, engaged = _host(), []
    try:
        engaged.append(guest := host.engage(serialized.token))
        tally = guest.worker.result(guest.worker.submit(run_chunk, serialized, chunk))
        host.rest(engaged.pop())
        return tally
    except (Fault, UsageError) as error:
        return error
    finally:
        host.dismiss(engaged)


def end_audit(token: str) -> None:
    """Ends the workers that this process keeps for an audit."""
    host = _host()
    with host.lock:
        host.ended.append(token)
        host.dismiss([guest for guest in host.guests if guest.token == token])
