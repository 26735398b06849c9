"""Runs of a mechanism as it was are never counted for the mechanism as it is."""

import os
import sys

import pytest

import dpaudit
from dpaudit.audits.preparing import prepare
from dpaudit.audits.resuming import checkpoint_for
from dpaudit.audits.settings import Settings

SOURCE = """
import os
import numpy as np

made = 0

def release(data, source, own=False, *, rng, n_runs):
    global made
    made += n_runs
    if made > 30_000 and os.path.exists("outage"):
        if os.path.exists("edit"):
            os.replace("edit", "lib/changing_helper.py")
        raise MemoryError
    if source == "module":
        from changing_helper import SCALE as scale
    elif source == "file":
        scale = float(open("scale.txt").read())
    else:
        scale = float(os.environ["SCALE"].split()[int(data[0])])
    return data[0] + (np.random.default_rng() if own else rng).laplace(0, scale, n_runs)
"""
PROGRAM = """
import json, os, random, sys
from changing_helper import SCALE
made = 0
for line in sys.stdin:
    asked = json.loads(line)
    made += asked["n_runs"]
    if made > 30_000 and os.path.exists("outage"):
        break
    print([asked["data"][0] + random.gauss(0, SCALE) for _ in range(asked["n_runs"])], flush=True)
"""
CLAIM = {"epsilon": 1, "ideal_arithmetic": True, "pair": [[0], [1]], "neighbors": "l1", "jobs": 1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "changing_app.py").write_text(SOURCE)
    (tmp_path / "lib/changing_helper.py").write_text("SCALE = 1")
    (tmp_path / "scale.txt").write_text("1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "lib")
    monkeypatch.setenv("SCALE", "1 1")
    monkeypatch.setenv("DPAUDIT_CHECKPOINTS", str(tmp_path / "kept"))
    yield tmp_path
    for name in ("changing_app", "changing_helper"):
        sys.modules.pop(name, None)


def run(target="changing_app.py:release", **keywords):
    settings = Settings.of({**CLAIM, "runs": 50_000, "seed": 1, **keywords})
    audit = prepare(target, settings)
    with checkpoint_for(audit.spec, audit.function, must_exist=True) as checkpoint:
        return audit.run(isolate=True, checkpoint=checkpoint)


def cut_short(folder, *target, **keywords):
    (folder / "outage").touch()
    result = run(*target, **keywords)
    (folder / "outage").unlink()
    assert result.runs < 50_000
    return result


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "name", "text"),
    [("module", "lib/changing_helper.py", "SCALE = 1.001"), ("file", "scale.txt", "1.001")],
)
def test_a_slight_change_in_a_file_is_refused_until_it_is_undone(folder, source, name, text):
    params, before = {"source": source, "own": True}, (folder / name).read_text()
    cut_short(folder, params=params)
    (folder / name).write_text(text)
    with pytest.raises(dpaudit.UsageError, match=f"{os.path.basename(name)} has changed"):
        run(params=params, resume=True)
    (folder / name).write_text(before)
    assert run(params=params, resume=True).runs == 50_000


@pytest.mark.slow
def test_another_module_of_the_same_name(folder, monkeypatch):
    params = {"source": "module", "own": True}
    cut_short(folder, params=params)
    (folder / "first").mkdir()
    (folder / "first/changing_helper.py").write_text("SCALE = 1.001")
    monkeypatch.syspath_prepend(folder / "first")
    with pytest.raises(dpaudit.UsageError, match=r"first.changing_helper\.py has changed"):
        run(params=params, resume=True)


@pytest.mark.slow
def test_a_change_while_the_audit_ran(folder):
    params = {"source": "module", "own": True}
    (folder / "edit").write_text("SCALE = 1.001")
    cut_short(folder, params=params)
    with pytest.raises(dpaudit.UsageError, match=r"no audit to resume|has changed"):
        run(params=params, resume=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "scale"), [(False, "1 1.001"), (False, "1.001 1"), (True, "1 0.3")]
)
def test_a_change_in_the_environment_that_shows_on_one_input(folder, monkeypatch, own, scale):
    params = {"source": "environment", "own": own}
    cut_short(folder, params=params)
    (checkpoint,) = (folder / "kept").iterdir()
    before = checkpoint.read_bytes()
    monkeypatch.setenv("SCALE", scale)
    with pytest.raises(dpaudit.UsageError, match="no longer gives the outputs"):
        run(params=params, resume=True)
    assert checkpoint.read_bytes() == before


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="programs need POSIX")
def test_a_module_of_a_script_that_a_wrapper_runs(folder):
    (folder / "lib/noise.py").write_text(PROGRAM)
    (folder / "run.sh").write_text(f"exec {sys.executable} lib/noise.py")
    cut_short(folder, None, command="sh run.sh")
    (folder / "lib/changing_helper.py").write_text("SCALE = 1.001")
    with pytest.raises(dpaudit.UsageError, match=r"changing_helper\.py has changed"):
        run(None, command="sh run.sh", resume=True)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="programs need POSIX")
def test_a_log_that_a_program_writes_is_no_change(folder):
    (folder / "lib/noise.py").write_text(
        f"import sys; print(1, file=open(sys.argv[1], 'a')){PROGRAM}"
    )
    (folder / "log.txt").touch()
    command = f"{sys.executable} lib/noise.py log.txt"
    cut_short(folder, None, command=command)
    assert run(None, command=command, resume=True).runs == 50_000


@pytest.mark.slow
def test_parameters_that_differ_far_into_their_repr(folder):
    first, second = ({"source": bytearray(b"." * 50 + c + b"." * 50)} for c in (b"a", b"b"))
    cut_short(folder, params=first)
    with pytest.raises(dpaudit.UsageError, match="no audit to resume"):
        run(params=second, resume=True)
