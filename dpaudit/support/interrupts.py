"""Ctrl-C and its kin end an audit's runs, and never cost it the verdict that it has."""

import math
import os
import signal
import time

# SIGTERM is how a CI job is cancelled, and SIGHUP a closed terminal. Windows has SIGBREAK instead.
SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    if hasattr(signal, name)
]


class Handler:
    """Raises KeyboardInterrupt, and then not again for `patience` seconds."""

    def __init__(self, patience: float) -> None:
        self.holding = self.pending = False
        self._patience, self._last, self._pid = patience, -math.inf, os.getpid()

    def install(self) -> None:
        """A signal that the user has had ignored, as nohup does, stays so."""
        for number in SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self)

    def __call__(self, number: int, _: object) -> None:
        if os.getpid() != self._pid:  # a fork of the mechanism's, which it must be able to end
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif self.holding:
            self.pending = True
        elif time.monotonic() - self._last >= self._patience:
            self._last = time.monotonic()
            raise KeyboardInterrupt


def hold() -> None:
    """Signals wait for `release`, and so cannot cost what has been certified.

    A Python caller's own handlers are left alone.
    """
    if handler := _installed():
        handler.holding = True


def release() -> None:
    if handler := _installed():
        pending, handler.pending, handler.holding = handler.pending, False, False
        if pending:
            handler(signal.SIGINT, None)


def _installed() -> Handler | None:
    return next(
        (each for each in map(signal.getsignal, SIGNALS) if isinstance(each, Handler)), None
    )
