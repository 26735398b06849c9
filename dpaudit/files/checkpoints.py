"""Where checkpoints are, and how they are locked, deleted and expired.

Every command imports this module, so it imports little.
"""

import contextlib
import os
import sqlite3
import time
import uuid
from pathlib import Path

import platformdirs

MAX_BYTES = 2**32
KEPT_HOURS = 14 * 24
SENSITIVE_KEPT_HOURS = 24
_SENSITIVE = ".sensitive.sqlite"


def folder() -> Path:
    chosen = os.environ.get("DPAUDIT_CHECKPOINTS")
    usual = platformdirs.user_state_path("dpaudit") / "checkpoints"
    return Path(chosen).absolute() if chosen else usual


def new_path(name: str, sensitive: bool) -> Path:
    return folder() / f"{name}-{uuid.uuid4().hex}{_SENSITIVE if sensitive else '.sqlite'}"


def paths(name: str = "?" * 32) -> list[Path]:
    """The checkpoints of one command, or of all."""
    try:
        return sorted(folder().glob(f"{name}-{'?' * 32}*.sqlite"))
    except OSError:
        return []


def delete_expired() -> None:
    for path in paths():
        hours = SENSITIVE_KEPT_HOURS if path.name.endswith(_SENSITIVE) else KEPT_HOURS
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > hours * 3600:
                delete_unless_running(path)


def locked(path: Path) -> sqlite3.Connection:
    file = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0)
    try:
        file.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
        # In this locking mode the journal stays, and would hold rows that have been deleted.
        file.executescript("PRAGMA journal_size_limit = 0;")
        (page,) = file.execute("PRAGMA page_size").fetchone()
        file.execute(f"PRAGMA max_page_count = {MAX_BYTES // page}")
    except sqlite3.Error:
        file.close()
        raise
    return file


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY


def delete_unless_running(path: Path) -> None:
    try:
        delete(path, locked(path))
    except sqlite3.Error as error:
        if not is_busy(error):
            delete(path, None)


def delete(path: Path, file: sqlite3.Connection | None) -> None:
    """Windows deletes no open file. So it is emptied while locked, and nobody can resume it."""
    if file is not None:
        with contextlib.suppress(sqlite3.Error), contextlib.closing(file):
            file.rollback()
            file.executescript("DELETE FROM audit;")
    for each in (path, path.with_name(f"{path.name}-journal")):
        with contextlib.suppress(OSError):
            each.unlink()
