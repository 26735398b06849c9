import os
import sqlite3
import stat
from dataclasses import replace

import numpy as np
import pytest

from dpaudit import UsageError
from dpaudit.files import checkpoints
from dpaudit.privacy.inputs import Input
from dpaudit.sampling.calling import Caller, Subject
from dpaudit.sampling.checkpoint import Checkpoint
from dpaudit.sampling.chunks import Chunk

NAME = "a" * 32
CHUNK = Chunk(Input(1), 50, (1, 0), keep=True)
SUBJECT = Subject(lambda data, rng: [rng.random(), np.nan, "\ud800" * rng.integers(2)], {})
TALLY = Caller(SUBJECT).run(CHUNK)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DPAUDIT_CHECKPOINTS", str(tmp_path / "kept"))
    return tmp_path / "kept"


def saved(name=NAME, seed=7, chunks=1):
    checkpoint = Checkpoint(name, {"the table": "1"}, seed)
    for index in range(chunks):
        checkpoint.record(replace(CHUNK, seed=(1, index)), TALLY)
    assert checkpoint.keep()


def resumed(table="1"):
    checkpoint = Checkpoint(NAME, {"the table": table}, 0)
    assert checkpoint.resume()
    return checkpoint


def test_a_tally_comes_back_from_a_private_file(folder):
    saved()
    checkpoint = resumed()
    tally = checkpoint.recall(CHUNK, lambda: TALLY)
    assert checkpoint.seed == 7
    assert replace(tally, outputs=None) == replace(TALLY, outputs=None)
    assert tally.outputs.digest(50) == TALLY.outputs.digest(50)
    assert tally.outputs.labels == TALLY.outputs.labels
    assert checkpoint.recall(replace(CHUNK, seed=(1, 1)), lambda: TALLY) is None
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_a_short_audit_writes_nothing(folder):
    checkpoint = Checkpoint(NAME, {}, 0)
    checkpoint.record(CHUNK, TALLY)
    checkpoint.end_round()
    checkpoint.discard()
    assert not checkpoint.keep() and not folder.exists()


@pytest.mark.parametrize("change", [{"runs": 51}, {"input": Input(2)}, {"ladders": ("other",)}])
def test_a_chunk_must_match_its_request(change):
    saved()
    with pytest.raises(UsageError, match="other runs"):
        resumed().recall(replace(CHUNK, **change), lambda: TALLY)


def test_refusals(folder):
    saved()
    with pytest.raises(UsageError, match="the table has changed"):
        resumed(table="2")
    first = resumed()
    with pytest.raises(UsageError, match="running now"):
        resumed()
    first.keep()
    next(folder.iterdir()).write_bytes(b"not a database" * 100)
    with pytest.raises(UsageError, match="damaged"):
        resumed()


def test_a_write_that_a_kill_tore_is_undone(folder):
    saved()
    (path,) = folder.iterdir()
    writer = sqlite3.connect(path)
    writer.execute("PRAGMA cache_size = 1")
    writer.execute("UPDATE chunks SET outputs = zeroblob(1000000)")
    torn = {each: each.read_bytes() for each in folder.iterdir()}
    writer.close()
    for each, content in torn.items():
        each.write_bytes(content)
    assert resumed().recall(CHUNK, lambda: TALLY).outputs.digest(50) == TALLY.outputs.digest(50)


def test_a_new_start_does_not_cost_the_longer_one_and_an_answer_ends_both(folder):
    saved(seed=1, chunks=3)
    saved(seed=2)
    checkpoint = resumed()
    assert checkpoint.seed == 1
    checkpoint.discard()
    assert not list(folder.iterdir())


def test_old_checkpoints_go_and_other_files_stay(folder):
    saved("b" * 32)
    (folder / "mine.sqlite").touch()
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    saved()
    assert sorted(path.name[:4] for path in folder.iterdir()) == ["aaaa", "mine"]


def test_a_full_checkpoint_is_given_up_with_a_warning(folder, monkeypatch, caplog):
    monkeypatch.setattr(checkpoints, "MAX_BYTES", 2**15)
    checkpoint = Checkpoint(NAME, {}, 0)
    for index in range(100):
        checkpoint.record(replace(CHUNK, seed=(1, index)), TALLY)
    assert not checkpoint.keep() and not list(folder.iterdir())
    assert "cannot be resumed" in caplog.text


def test_a_sensitive_checkpoint_supersedes_those_that_got_no_farther(folder):
    for table, chunks in (("old", 5), ("1", 1), ("1", 2)):
        checkpoint = Checkpoint(NAME, {"the table": table}, 0, sensitive=True)
        for index in range(chunks):
            checkpoint.record(replace(CHUNK, seed=(1, index)), TALLY)
        assert checkpoint.keep()
        assert list(folder.iterdir()) == [checkpoint.path]


def test_paired_runs_come_back_with_both_sides():
    chunk = replace(CHUNK, common=(1,), partner=Input(2))
    tally = Caller(Subject(lambda data, rng: rng.random(data), {})).run(chunk)
    checkpoint = Checkpoint(NAME, {"the table": "1"}, 7)
    checkpoint.record(chunk, tally)
    assert checkpoint.keep()
    checkpoint = resumed()
    for ours, its in zip(checkpoint.recall(chunk, lambda: tally).sides, tally.sides, strict=True):
        assert np.array_equal(ours.outputs.values, its.outputs.values)
    with pytest.raises(UsageError, match="other runs"):
        checkpoint.recall(replace(chunk, shared=("random",)), lambda: tally)
