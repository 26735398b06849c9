"""Finds the files of an external program's code, so that a checkpoint can tell if they change."""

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
    siblings = [file for script in scripts for file in _sibling_scripts(os.path.abspath(script))]
    executables = [shutil.which(word) for word in words[:1]]
    return list(dict.fromkeys([*filter(None, executables), *scripts, *siblings]))


def files_of_process(pid: int) -> tuple[list[str], list[str]]:
    """The code of a process and its descendants and, on Linux, the files that they write."""
    processes, code, written = [], [], []
    with contextlib.suppress(psutil.Error):
        processes = [root := psutil.Process(pid), *root.children(recursive=True)]
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            code += [process.exe(), *files_run_by(process.cmdline())]
            if hasattr(process, "memory_maps"):  # not on macOS
                code += [m.path for m in process.memory_maps(grouped=False) if "x" in m.perms]
        with contextlib.suppress(psutil.Error, OSError):
            written += [f.path for f in process.open_files() if getattr(f, "mode", "r") != "r"]
    return code, written


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


@functools.lru_cache(maxsize=64)
def _sibling_scripts(script: str) -> list[str]:
    """Files in the same language, in the script's folder and the first few below it."""
    found = []
    for folder, below, names in islice(os.walk(os.path.dirname(script)), _MOST_FOLDERS):
        below[:] = sorted(name for name in below if not name.startswith((".", "__")))
        found += [os.path.join(folder, n) for n in names if _suffix(n) == _suffix(script)]
    return found
