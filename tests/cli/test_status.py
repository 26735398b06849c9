"""Exit status 1 means a finding, and never a crash."""

import os
import subprocess
import sys

import pytest

AUDIT = ["audit", "mine.py:count", "--epsilon", "1", "--runs", "1e3", "--no-report"]


def run(folder, *words, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = [sys.executable, "-m", "dpaudit", *words]
    return subprocess.run(command, cwd=folder, encoding="utf-8", timeout=300, **options)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["typer", "numpy", "msgspec", "loky", "scipy", "platformdirs"])
def test_a_library_that_does_not_import(tmp_path, write, library):
    write("mine.py")
    (tmp_path / f"{library}.py").write_text("raise ImportError('half installed')")
    done = run(tmp_path, *AUDIT)
    assert done.returncode == 3
    assert "half installed" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("class Panic(BaseException): ...\nraise Panic", 2),
        ("import os; os._exit(1)", 3),
        ("import os; os._exit(0)", 3),
        pytest.param(
            "import ctypes; ctypes.CDLL(None).exit(1)",
            3,
            marks=pytest.mark.skipif(sys.platform != "linux", reason="caught only on Linux"),
        ),
        ("import dpaudit, sys; dpaudit.mechanism(count, claim=lambda: sys.exit(1))", (2, 3)),
        ("import multiprocessing as m, sys; m.parent_process() and sys.exit(1)", 3),
    ],
)
def test_a_module_that_ends_the_process(tmp_path, write, code, status):
    write("mine.py", code)
    done = run(tmp_path, *AUDIT)
    assert done.returncode in (status if isinstance(status, tuple) else [status])
    assert "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("words", ["--help", "--version", "audit --nonsense", "report none.json"])
def test_text_that_cannot_be_written(tmp_path, words):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        for stream in (closed, full):
            done = run(tmp_path, *words.split(), stdout=stream, stderr=stream)
            assert done.returncode in (0, 2, 3)
