"""A file that is being read: its limits, and how a problem in it is reported."""

import io
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dpaudit.errors import UsageError

MAX_BYTES = 2**30  # on disk, and again once unpacked
MAX_LINE_BYTES = 2**22
MAX_COLUMNS = 10_000
MAX_CELLS = 10**8
MAX_NESTING = 32

_BLOCK_BYTES = 2**17
_NOT_TEXT = "this is not UTF-8 text. Save the file as UTF-8."


class Columns(NamedTuple):
    names: list[str]
    values: list[np.ndarray]
    lines: Sequence[int] | None  # on which each row starts, in a text file


@dataclass(frozen=True)
class Source:
    path: Path
    sensitive: bool = False
    encoding: str | None = None

    def error(self, cause: str, line: int | None = None) -> UsageError:
        place = "" if line is None else f", line {line}"
        return UsageError(f"{self.path}{place}: {cause}")

    def show(self, value: object) -> str:
        """A cell for a message: short, with control characters escaped, or withheld."""
        text = str(value)
        return "a value" if self.sensitive else repr(text[:40] + "…" * (len(text) > 40))

    def check_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise self.error(f"the data is over the limit of {MAX_BYTES:,} bytes. Use fewer rows.")

    def check_shape(self, rows: int, columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise self.error(f"the table is over the limit of {MAX_COLUMNS:,} columns. Drop some.")
        if rows * columns > MAX_CELLS:
            raise self.error(f"the table is over the limit of {MAX_CELLS:,} cells. Use fewer rows.")

    def check_nesting(self, depth: int, line: int | None = None) -> None:
        if depth > MAX_NESTING:
            raise self.error(f"nesting is over the limit of {MAX_NESTING}. Flatten it.", line)

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Refuses what could never be read to its end, and words the system's errors."""
        try:
            status = self.path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise self.error("this is a folder, pipe or device. Give a regular file.")
            self.check_size(status.st_size)
            yield
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror}. Check the path.") from None
        except MemoryError:
            raise self.error("the table does not fit in memory. Use fewer rows.") from None

    def count_lines(self) -> int:
        return sum(map(_line_count, self.byte_blocks()))

    def lines(self) -> Iterator[str]:
        """The file's text, with every line ending in a line feed."""
        line = 1
        for block in self.byte_blocks():
            try:
                text = block.decode("utf-8-sig" if line == 1 else "utf-8")
            except UnicodeDecodeError as error:
                raise self.error(
                    _NOT_TEXT, line + error.object.count(b"\n", 0, error.start)
                ) from None
            yield from io.StringIO(text)
            line += _line_count(block)

    def byte_blocks(self) -> Iterator[bytes]:
        """Whole lines, a cache's worth at a time."""
        line, rest = 1, b""
        with self.path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                if block.endswith(b"\r"):  # keep a line's ending in one piece
                    block += file.readline(_BLOCK_BYTES)
                if b"\r" in block:  # Python's csv module writes CR CR LF on Windows
                    block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
                block = rest + block.replace(b"\r", b"\n")
                if b"\0" in block:
                    raise self.error(_NOT_TEXT, line + block.count(b"\n", 0, block.index(0)))
                end = block.rfind(b"\n") + 1
                if (block.index(b"\n") if end else len(block)) > MAX_LINE_BYTES:
                    raise self.error(
                        f"the line is over the limit of {MAX_LINE_BYTES:,} bytes. "
                        "Put each row on a line of its own.",
                        line,
                    )
                block, rest = block[:end], block[end:]
                line += _line_count(block)
                yield block
        if rest:
            yield rest + b"\n"


def _line_count(block: bytes) -> int:
    """Several times as fast as bytes.count."""
    return int(np.count_nonzero(np.frombuffer(block, dtype=np.uint8) == ord("\n")))
