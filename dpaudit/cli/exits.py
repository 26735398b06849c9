"""Every way out of a command is an exit status and, at most, a short message."""

import functools
from collections.abc import Callable
from typing import Any

import typer

from dpaudit.cli import paths, status
from dpaudit.support import interrupts

_SECONDS_TO_KEEP_RESULTS = 3  # Ctrl-C pressed twice in a row counts once


def with_exit_status(command: Callable[..., int]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**flags: Any) -> None:
        status.begin()
        try:
            try:
                interrupts.Handler(_SECONDS_TO_KEEP_RESULTS).install()
                from dpaudit.files.checkpoints import delete_expired

                delete_expired()
                paths.spare_named_inputs(flags)
                ended = status.settle(command(**flags))
            finally:
                interrupts.hold()
        except BaseException as error:  # SystemExit and a Rust panic are no Exception
            ended = status.settle(status.explain(error))
        raise typer.Exit(ended)

    return run
