"""One audit's work, and what it has found so far, to report if its worker is then lost."""

import contextlib
import pickle
from dataclasses import dataclass, replace
from pathlib import Path

from dpaudit.gate.baseline import Record
from dpaudit.gate.config import Entry
from dpaudit.gate.outcomes import Outcome


@dataclass(frozen=True)
class Job:
    """All that a worker needs for one audit."""

    entry: Entry
    folder: Path
    share: float
    record: Record | None
    unrecorded: str | None  # why having no record is out of date, if it is
    update: bool
    watches: bool  # whether to note the files that it reads
    progress: Path | None


def save_progress(path: Path | None, outcome: Outcome) -> None:
    """`path` is in a folder that only this user can open. A full disk must not end the audit."""
    if path:
        with contextlib.suppress(OSError):
            draft = path.with_suffix(".tmp")
            draft.write_bytes(pickle.dumps(replace(outcome, result=None, record=None)))
            draft.replace(path)


def load_progress(path: Path | None) -> Outcome | None:
    return pickle.loads(path.read_bytes()) if path and path.exists() else None
