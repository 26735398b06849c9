"""Writing files so that a kill leaves the old content or the new, never a part."""

import os
import tempfile
import uuid
from pathlib import Path

from dpaudit.errors import UsageError


def write_atomically(path: Path, content: str | bytes) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if _is_stream(path):
            path.write_bytes(data)
            return
        path = Path(os.path.realpath(path))  # write through a link, not over it
        draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from None


def check_writable(path: Path) -> None:
    """Fail now, rather than after the runs, if this file could not be written."""
    try:
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Give the name of a file.")
        if not _is_stream(path):
            folders = Path(os.path.realpath(path)).parents
            nearest = next(filter(os.path.lexists, folders), folders[0])  # a drive may not exist
            tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise _unwritable(path, error) from None


def _is_stream(path: Path) -> bool:
    """A device or a pipe, such as /dev/null, which must not be replaced by a file."""
    return path.is_char_device() or path.is_fifo()


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write {path}: {error.strerror}. Choose another path.")
