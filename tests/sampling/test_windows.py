"""What Windows does differently, by simulation. None of this has run on Windows itself."""

import os
import sys
from pathlib import Path

import psutil
import pytest

import dpaudit
from dpaudit.privacy.inputs import Input
from dpaudit.sampling.calling import Caller, Subject
from dpaudit.sampling.checkpoint import Checkpoint
from dpaudit.sampling.chunks import Chunk
from dpaudit.sampling.pool.workers import Worker
from dpaudit.sampling.program import Program


def test_a_checkpoint_is_closed_before_it_is_deleted(tmp_path, monkeypatch):
    unlink = Path.unlink

    def unlink_unless_open(path, **options):
        if str(path) in [file.path for file in psutil.Process().open_files()]:
            raise PermissionError
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", unlink_unless_open)
    monkeypatch.setattr("dpaudit.sampling.checkpoint.SECONDS_BEFORE_SAVING", 0)
    monkeypatch.setenv("DPAUDIT_CHECKPOINTS", str(tmp_path))
    chunk = Chunk(Input(1), 5, (1, 0))
    earlier, current = (Checkpoint("a" * 32, {}, 0) for _ in range(2))
    for checkpoint in (earlier, current):
        checkpoint.record(chunk, Caller(Subject(lambda data: data, {})).run(chunk))
    assert earlier.keep()
    current.discard()
    assert not os.listdir(tmp_path)


def test_a_worker_is_not_signalled_since_that_would_end_it(monkeypatch):
    worker, signalled = Worker(), []
    try:
        worker.result(worker.submit(os.getpid))
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", "win32")
            patch.setattr(os, "kill", lambda pid, number: number and signalled.append(number))
            worker.interrupt()
    finally:
        worker.close()
    assert not signalled


def test_a_program_is_refused_with_what_to_do(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(dpaudit.UsageError, match="WSL"):
        patch.setattr(sys, "platform", "win32")
        Program([sys.executable])
