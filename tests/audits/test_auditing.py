"""`dpaudit.audit`, and how its keywords meet a registration."""

import shlex
import subprocess
import sys

import numpy as np
import pytest

import dpaudit
from dpaudit import L1, ApproxDP, PureDP, UsageError
from dpaudit.audits.preparing import prepare
from dpaudit.audits.settings import Settings

UNGUARDED_SCRIPT = """
import functools, dpaudit
print("started")
def count(data, rng, chance): return len(data) + int(rng.geometric(chance) - rng.geometric(chance))
def closure(chance): return lambda data, rng: count(data, rng, chance)
cell = {"count": count, "__name__": "__main__"}
exec("def from_a_cell(data, rng): return count(data, rng, 0.6)", cell)
for mechanism in (closure(0.6), cell["from_a_cell"], functools.partial(count, chance=0.6)):
    alone, two = (dpaudit.audit(mechanism, epsilon=1, runs=3000, seed=1, jobs=j) for j in (1, 2))
    print(alone.to_json() == two.to_json(), two.verdict, *two.notes)
"""


def prepared(mechanism, **keywords):
    return prepare(mechanism, Settings.of(keywords))


def weighted(data, weights=None):
    return len(data)


@pytest.mark.slow
def test_a_script_with_no_guard_uses_workers_and_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (done.stdout, done.stderr) == ("started\n" + "True no_violation_found\n" * 3, "")


def test_a_claim_fills_only_required_parameters_that_are_unset():
    claim = {"epsilon": 2, "delta": 0.1}
    assert prepared(lambda data, epsilon, delta: 0, **claim).spec.params == claim
    assert prepared(lambda data, epsilon=1: 0, **claim).spec.params == {}
    both = prepared(lambda data, epsilon: 0, params={"epsilon": 3}, **claim)
    assert (both.spec.params, both.spec.claim) == ({"epsilon": 3}, ApproxDP(2, 0.1))


def test_keywords_override_only_what_they_name():
    audit = prepared("laplace", epsilon=0.9, domain=(-1, 1))
    assert (audit.spec.claim, audit.spec.neighbors) == (PureDP(0.9), L1(domain=(-1, 1), size=1))
    assert prepared("exponential", epsilon=2).spec.claim == PureDP(2, ideal_arithmetic=True)


def test_a_misspelt_keyword_is_explained():
    with pytest.raises(UsageError, match="Did you mean 'neighbors'"):
        dpaudit.audit("laplace", neighbours="replace")


def test_arguments_that_do_not_fit_are_explained():
    with pytest.raises(TypeError, match="too many positional arguments"):
        dpaudit.audit("laplace", 1.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mechanism", "keywords"),
    [
        ("laplace", {"neighbors": [([0.0], [1.0])]}),
        ("laplace", {"neighbors": L1()}),  # flags would inherit the registered domain
        ("exponential", {"claim": PureDP(1)}),  # and ideal arithmetic
        (f"{__file__}:weighted", {"epsilon": 1, "params": {"weights": np.ones(2)}}),
        (lambda data: len(data), {"epsilon": 1}),
    ],
)
def test_no_command_is_stored_that_would_make_another_audit(mechanism, keywords):
    assert dpaudit.audit(mechanism, runs=200, seed=1, jobs=1, **keywords).command is None


def test_the_command_has_plain_numbers():
    keywords = {"claim": PureDP(0.1), "neighbors": L1(domain=(0, 1), size=1), "runs": 200}
    command = shlex.join(dpaudit.audit("laplace", compose=np.int64(3), **keywords).command)
    assert "--epsilon 0.1 --neighbors l1 --domain 0 1 --size 1 --compose 3 " in command
