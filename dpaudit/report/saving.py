"""Where results and pages go. A name never decides a path, and no result is replaced unasked."""

import itertools
import os
import re
from pathlib import Path

from dpaudit.errors import UsageError
from dpaudit.files.writing import write_atomically

FOLDER = Path("reports")
_RESERVED = r"index|con|prn|aux|nul|(com|lpt)\d"  # a folder's own page, and Windows's devices


def slug(name: str) -> str:
    """A file name that is safe on every system, whatever the mechanism is called."""
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[-60:].strip("-") or "audit"
    return f"{stem}-audit" if re.fullmatch(_RESERVED, stem) else stem


def _numbered(name: str) -> "itertools.chain[str]":
    return itertools.chain([slug(name)], (f"{slug(name)}-{n}" for n in itertools.count(2)))


def reserve_stem(folder: Path, name: str, suffix: str) -> Path:
    """Creates an empty file with this suffix, whose stem no result or page in the folder has."""
    folder.mkdir(parents=True, exist_ok=True)
    for stem in _numbered(name):
        path = folder / f"{stem}{suffix}"
        if not any(os.path.lexists(path.with_suffix(taken)) for taken in (".json", ".html")):
            try:
                path.touch(exist_ok=False)  # another audit may be saving at this moment
            except FileExistsError:
                continue
            return path
    raise AssertionError


def save_new(folder: Path, name: str, suffix: str, content: str) -> Path:
    """Under a stem that is free. If that fails, no empty file stays."""
    path = reserve_stem(folder, name, suffix)
    try:
        write_atomically(path, content)
    except UsageError:
        path.unlink(missing_ok=True)
        raise
    return path


def reserve_folder(parent: Path, name: str) -> Path:
    """Creates a new, empty folder."""
    for stem in _numbered(name):
        try:
            (parent / stem).mkdir(parents=True)
        except OSError as error:
            if os.path.lexists(parent / stem):
                continue
            raise UsageError(
                f"Cannot write in {parent}: {error.strerror}. Choose another path."
            ) from None
        return parent / stem
    raise AssertionError
