"""The files behind a command, as far as they can be seen from outside."""

import contextlib
import functools
import os
import shutil
from collections.abc import Sequence
from itertools import islice

import psutil

_SUFFIXES = frozenset(".cjs .jar .jl .js .lua .mjs .php .pl .py .r .rb .sh .ts".split())  # noqa: SIM905
_MOST_FOLDERS = 100


def files_run_by(words: Sequence[str]) -> list[str]:
    """The executable, the scripts that the words name, and those that a script might import."""
    parts = [part for word in words for part in (word, *word.split())]  # as in sh -c '…'
    scripts = [part for part in parts if _suffix(part) in _SUFFIXES and os.path.isfile(part)]
    beside = [file for script in scripts for file in _beside(os.path.abspath(script))]
    executables = [shutil.which(word) for word in words[:1]]
    return list(dict.fromkeys([*filter(None, executables), *scripts, *beside]))


def files_running_in(pid: int) -> list[str]:
    """The code of a process and its descendants."""
    files: list[str] = []
    for process in _family(pid):
        with contextlib.suppress(psutil.Error, OSError):
            files += [process.exe(), *files_run_by(process.cmdline())]
            if hasattr(process, "memory_maps"):  # not on macOS
                files += [m.path for m in process.memory_maps(grouped=False) if "x" in m.perms]
    return files


def files_written_by(pid: int) -> list[str]:
    """Those that a process and its descendants have open for writing. Only Linux tells."""
    files: list[str] = []
    for process in _family(pid):
        with contextlib.suppress(psutil.Error, OSError):
            files += [f.path for f in process.open_files() if getattr(f, "mode", "r") != "r"]
    return files


def _family(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


@functools.lru_cache(maxsize=64)
def _beside(script: str) -> list[str]:
    """Files in the same language, in the script's folder and the first few below it."""
    found = []
    for folder, below, names in islice(os.walk(os.path.dirname(script)), _MOST_FOLDERS):
        below[:] = sorted(name for name in below if not name.startswith((".", "__")))
        found += [os.path.join(folder, n) for n in names if _suffix(n) == _suffix(script)]
    return found
