"""Keeps what a mechanism says about sensitive data out of everything written (guarantee 8)."""

import atexit
import contextlib
import ctypes
import functools
import logging
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from dpaudit.errors import Fault, UsageError
from dpaudit.sampling import loading
from dpaudit.sampling.watchdog import Overdue
from dpaudit.support.redaction import WITHHELD


@contextlib.contextmanager
def withholding(*, usage_errors: bool) -> Iterator[None]:
    """Strips errors of text that could come from the data; a UsageError only if `usage_errors`."""
    try:
        yield
        return
    except (KeyboardInterrupt, Overdue):
        raise
    except Fault as fault:
        safe: Exception = type(fault)(fault.message)
    except UsageError:
        if not usage_errors:
            raise
        safe = UsageError(
            "dpaudit cannot read what the mechanism returned. Return numbers, strings, arrays, "
            f"lists, dicts or pandas objects; with n_runs, one for each run. {WITHHELD}"
        )
    except BaseException as error:  # a panic in Rust is no Exception
        safe = Fault(f"The audit ended with a {type(error).__name__}. {WITHHELD}")
    raise safe from None


def load_quietly(target: str) -> loading.Function:
    """Loads a target and hides what it prints or raises, since it may read the table itself."""
    try:
        with muted():
            return loading.load(target)
    except UsageError as error:
        if isinstance(error.__cause__, ImportError | SyntaxError | None):
            raise
        kind = type(error.__cause__).__name__
    raise UsageError(f"Importing {target} failed with a {kind}. {WITHHELD}")


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Discards logging, and all that this process writes to stdout and stderr, from C too."""
    _flush()
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    disabled = logging.root.manager.disable
    nowhere = _nowhere()
    # A handler made in here keeps its stream, so only a notebook's stderr is replaced.
    with contextlib.redirect_stderr(sys.stderr if sys.stderr is sys.__stderr__ else nowhere):
        try:
            logging.disable(sys.maxsize)
            for stream in kept:
                os.dup2(nowhere.fileno(), stream)
            yield
        finally:
            _flush()
            for stream, original in kept.items():
                os.dup2(original, stream)
                os.close(original)
            logging.disable(disabled)


@functools.cache
def _nowhere() -> TextIO:
    nowhere = open(os.devnull, "w", errors="ignore")  # noqa: SIM115
    atexit.register(nowhere.close)
    return nowhere


def _flush() -> None:
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)
