"""What an audit has found so far, for the parent to report if its worker is then lost."""

import contextlib
import pickle
from dataclasses import replace
from pathlib import Path

from dpaudit.gate.outcomes import Outcome


def save(path: Path | None, outcome: Outcome) -> None:
    """`path` is in a folder that only this user can open. A full disk must not end the audit."""
    if path:
        with contextlib.suppress(OSError):
            draft = path.with_suffix(".tmp")
            draft.write_bytes(pickle.dumps(replace(outcome, result=None, record=None)))
            draft.replace(path)


def load(path: Path | None) -> Outcome | None:
    return pickle.loads(path.read_bytes()) if path and path.exists() else None
