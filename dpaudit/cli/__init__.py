"""The command line."""

import os
import sys


def main() -> None:
    """Imports are in the `try`, since Python's own status 1 would read as a violation."""
    try:
        from dpaudit.cli.status import run_to_the_end
    except BaseException as error:
        try:
            os.write(2, f"dpaudit could not start: {error!r}\n".encode())
        finally:
            os._exit(3)
    sys.exit(run_to_the_end(_run))


def _run() -> None:
    from dpaudit.cli.app import app

    app()
