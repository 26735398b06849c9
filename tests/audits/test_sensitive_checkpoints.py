"""The checkpoint of a sensitive audit holds little, and stays no longer than it is of use."""

import os
import struct
import sys
import time
from dataclasses import replace

import pandas as pd
import pytest

import dpaudit

SOURCE = """
import numpy as np

made, stop_at, outputs, own = 0, None, [], False

def total(table, *, rng, n_runs):
    global made
    made += n_runs
    if stop_at and made > stop_at:
        raise MemoryError
    batch = len(table) + (np.random.default_rng() if own else rng).laplace(0, 1, n_runs)
    outputs.extend(batch[:1])
    return batch
"""


@pytest.fixture
def app(tmp_path, monkeypatch):
    (tmp_path / "sensitive_app.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("DPAUDIT_CHECKPOINTS", str(tmp_path / "kept"))
    yield __import__("sensitive_app")
    del sys.modules["sensitive_app"]


def run(app, stop_at=None, **keywords):
    app.made, app.stop_at = 0, stop_at
    settings = {"epsilon": 1, "ideal_arithmetic": True, "runs": 20_000, "seed": 1, "jobs": 1}
    table = pd.DataFrame({"age": [31, 45, 62]})
    return dpaudit.audit(app.total, data=table, resume=True, **settings | keywords)


@pytest.mark.slow
def test_outputs_that_the_seed_redraws_are_left_out(app, tmp_path, caplog):
    whole = run(app)
    run(app, stop_at=15_000)
    (path,) = (tmp_path / "kept").iterdir()
    content = path.read_bytes()
    assert not any(struct.pack("d", output) in content for output in app.outputs)
    assert str(path) in caplog.text
    result = run(app)
    assert replace(result, notes=result.notes[:-1]).to_json() == whole.to_json()
    assert not path.exists()


def test_none_is_kept_for_a_few_quick_runs(app, tmp_path):
    app.own = True
    assert "--resume" not in str(run(app, stop_at=5))
    assert not list(tmp_path.glob("kept/*"))


@pytest.mark.slow
def test_any_command_deletes_one_that_is_a_day_old(app, tmp_path, cli):
    app.own = True
    run(app, stop_at=15_000)
    (sensitive,) = (tmp_path / "kept").iterdir()
    run(app, stop_at=15_000, public_data=True)
    for hours, kept in ((23, True), (25, False)):
        for path in (tmp_path / "kept").iterdir():
            os.utime(path, (time.time() - hours * 3600,) * 2)
        cli("report", "none.json")
        assert sensitive.exists() == kept
    assert len(os.listdir(tmp_path / "kept")) == 1
