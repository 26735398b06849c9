"""The command line."""

import gc
import os
import sys


def main() -> None:
    """Imports are in the `try`, since Python's own status 1 would read as a violation."""
    # Imports make many objects and little garbage. No mechanism runs in this process.
    gc.set_threshold(50_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or idle threads spin on every core
    try:
        from dpaudit.cli.status import run_to_the_end
    except BaseException as error:
        try:
            os.write(2, f"dpaudit could not start: {error!r}\n".encode())
        finally:
            os._exit(3)
    status = run_to_the_end(_run)
    gc.freeze()  # or Python searches all those objects for garbage as it exits
    sys.exit(status)


def _run() -> None:
    from dpaudit.cli.app import app

    app()
