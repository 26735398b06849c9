"""The exit status. It is 1 only for a finding, and a finding keeps it whatever fails afterwards.

This module needs only the standard library, so that it can tell of any other that fails to load.
"""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from dpaudit.cli import terminal
from dpaudit.errors import Fault, UsageError
from dpaudit.support import interrupts

_status = 3  # if the process ended now
_is_the_command = False  # and not a program that has imported this module
_exit = os._exit


def run_to_the_end(run: Callable[[], None]) -> int:
    terminal.open_missing_streams()
    _guard_against_exits()
    for number in interrupts.SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _leave_at_once)
    try:
        run()
    except SystemExit as end:
        # Typer's own 1 is for a closed pipe or an abort.
        settle(end.code if end.code in (0, 2) and isinstance(end.code, int) else 3)
    except BaseException as error:
        settle(explain(error))
    for number in interrupts.SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    terminal.flush()
    return _status


def begin() -> None:
    """For a process that runs one command after another."""
    global _status
    _status = 3


def settle(status: int) -> int:
    """Call it as soon as a violation is known. Gives the status that the process will end with."""
    global _status
    if _status != 1:
        _status = status
        _answer_c_exits_with(status)
    return _status


def explain(error: BaseException, doing: str = "") -> int:
    """Tells the user of an error, and gives the status that it calls for."""
    status = 2 if isinstance(error, UsageError | OSError) else 3
    if isinstance(error, UsageError):
        message = f"Error: {error}"
    elif isinstance(error, Fault):
        message = f"Error: Cannot {doing}. {error}" if doing else f"No verdict: {error}"
    elif isinstance(error, KeyboardInterrupt):
        message = "Interrupted." if _status == 1 else "Interrupted, with no verdict."
    elif isinstance(error, OSError) and doing:
        message = f"Error: Cannot {doing}: {error.strerror or error}."
    else:
        status, message = 3, _unexpected(error, doing)
    terminal.complain(message)
    return status


def _unexpected(error: BaseException, doing: str) -> str:
    if os.environ.get("DPAUDIT_TRACEBACK"):
        sys.excepthook(type(error), error, error.__traceback__)
    what = f"{type(error).__name__}: {error}"
    if isinstance(error, ImportError):
        return (
            f"dpaudit cannot {doing or 'run'}, since an import failed: {what}\nInstall dpaudit "
            "again, and check that no file of yours has the name of a library."
        )
    if isinstance(error, MemoryError | OSError) or not isinstance(error, Exception):
        return f"dpaudit could not {doing or 'go on'}: {what}"
    return (
        f"dpaudit failed{doing and f' to {doing}'}: {what}\n"
        "This is a bug. Set DPAUDIT_TRACEBACK=1 to see where it happened."
    )


def _leave_at_once(*_: object) -> None:
    """Ctrl-C before a command has begun, when there is nothing to keep or to clean up."""
    with contextlib.suppress(OSError):
        os.write(2, b"Interrupted, with no verdict.\n")
    _exit(3)


def _guard_against_exits() -> None:
    """The user's code is imported in this process, and must not choose its exit status."""
    global _is_the_command
    _is_the_command, pid = True, os.getpid()

    def leave(status: int) -> NoReturn:
        if os.getpid() != pid:
            _exit(status)
        terminal.complain(f"Code that dpaudit imported ended the process with os._exit({status}).")
        _exit(_status)

    os._exit = leave
    _answer_c_exits_with(_status)


def _answer_c_exits_with(status: int) -> None:
    """Libraries such as OpenBLAS call C's exit(1) when they fail. The latest handler runs first."""
    if sys.platform == "linux" and _is_the_command:
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)
