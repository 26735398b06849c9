"""What a command shows: progress, tables, and JSON that nothing else can get into."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TextIO, cast


def open_missing_streams() -> None:
    """Or the next file to be opened would get a closed stream's descriptor, and its text.

    Writing to the stand-in for stdout fails, as writing to the closed one would.
    """
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            spare = os.open(os.devnull, os.O_WRONLY if number == 2 else os.O_RDONLY)
            os.dup2(spare, number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(text: str) -> None:
    """Never fails. What stdout cannot take goes to stderr, unless its reader has had enough."""
    error = _write(sys.stdout, f"{text}\n")
    if error and not isinstance(error, BrokenPipeError):
        os.dup2(2, 1)
        _write(sys.stderr, f"{text}\n")


def complain(text: str) -> None:
    """On stderr. Never fails."""
    try:
        from dpaudit.result.words import printable
    except BaseException:  # it needs NumPy, whose failure may be the complaint
        _write(sys.stderr, "".join(f"{ascii(line)[1:-1]}\n" for line in text.split("\n")))
    else:
        _write(sys.stderr, f"{printable(text)}\n")


def flush() -> None:
    """Python ends with status 120 if it cannot do this itself."""
    for stream in (sys.stdout, sys.stderr):
        _write(stream, "")


def _write(stream: TextIO, text: str) -> Exception | None:
    """A stream that fails is emptied, and discards all that follows."""
    try:
        stream.write(text)
        stream.flush()
    except (OSError, ValueError) as error:
        with contextlib.suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
            stream.flush()
        return error
    return None


def reserve_stdout() -> TextIO:
    """The real stdout. From now on all else that is printed, by C code too, goes to stderr."""
    reserved = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return reserved


@contextlib.contextmanager
def progress_bar(name: str) -> Iterator[Callable[[int, int, str], None]]:
    """Yields a function of the work done, all the work, and a remark. Silent when piped."""
    if not (sys.stderr.isatty() and sys.stdout.isatty()):
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    from dpaudit.result.words import printable

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[remark]}", markup=False),
    )
    terminal = cast(TextIO, _Unfailing(sys.stderr))
    with progress.Progress(*columns, console=Console(file=terminal), transient=True) as bar:
        task = bar.add_task(printable(name), total=None, remark="")
        yield lambda done, total, remark: bar.update(
            task, completed=done, total=total, remark=remark
        )


class _Unfailing:
    """A terminal that is closed under a progress bar must not end the audit."""

    def __init__(self, stream: TextIO) -> None:
        self.write = partial(_write, stream)
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from dpaudit.result.words import printable

    columns = (Column(Text(printable(title)), overflow="fold") for title in header)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 400)
    with console.capture() as captured:
        console.print(table)
    say("\n".join(line.rstrip() for line in captured.get().splitlines()))
