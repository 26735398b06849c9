"""The contract that every entry of the catalogue keeps."""

import inspect
import math
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import dpaudit
from dpaudit_mechanisms.entries import RANGES

CATALOGUE = {
    name: entry
    for name, entry in dpaudit.registered().items()
    if getattr(entry.function, "__module__", "").startswith("dpaudit_mechanisms.")
}
every_entry = pytest.mark.parametrize("entry", CATALOGUE.values(), ids=CATALOGUE)


def inputs(entry):
    """Inputs at the ends of the declared domain and sizes; the last is an ordinary one."""
    relation = entry.neighbors_for({})
    extremes = [-1e308, -math.inf, math.inf, math.nan, -0.0, 5e-324]
    values = [
        [v for v in (*extremes, domain.low, domain.high, 0, 1) if v in domain]
        for domain in relation.record
    ]
    if isinstance(relation, dpaudit.Local):
        return values[0]
    sizes = [size for size in (0, 1, 1000, relation.size or 3) if relation.allows_size(size)]
    rows = [[field[i % len(field)] for field in values] for i in range(len(values[0]))]
    rows.append([1] * len(values))
    return [relation.array(row * size) for size in sizes for row in rows]


@every_entry
@pytest.mark.filterwarnings("error")
def test_any_declared_input_gives_a_numeric_batch_and_stays_as_it_was(entry):
    shapes = set()
    for data in inputs(entry):
        before = np.copy(data)
        for n_runs in (1, 70):
            batch = entry.function(data, n_runs=n_runs)
            assert len(batch) == n_runs
            shapes.add((batch.shape[1:], batch.dtype))
            assert entry.flaw or entry.name == "numerical-svt" or np.isfinite(batch).all()
        np.testing.assert_array_equal(data, before)
    [(_, dtype)] = shapes
    assert dtype.kind in "fiu"


@every_entry
def test_single_calls_are_distributed_as_a_batch(entry, draw):
    data = inputs(entry)[-1]
    singles = np.array([draw(entry.function, data, None) for _ in range(400)])
    batch = draw(entry.function, data, 2000)
    assert (singles.shape[1:], singles.dtype) == (batch.shape[1:], batch.dtype)
    ours, theirs = (
        np.nan_to_num(outputs, nan=7, neginf=-7).reshape(len(outputs), -1).sum(axis=1, dtype=float)
        for outputs in (singles, batch)
    )
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-5


@every_entry
def test_all_randomness_comes_from_rng(entry):
    data = inputs(entry)[-1]
    first, again = (entry.function(data, rng=np.random.default_rng(3), n_runs=50) for _ in "ab")
    np.testing.assert_array_equal(first, again)


@every_entry
def test_description(entry):
    parameters = inspect.signature(entry.function).parameters
    assert parameters["rng"].default is None
    assert parameters["n_runs"].default is None
    assert pickle.loads(pickle.dumps(entry.function)) is entry.function
    assert entry.summary.endswith(".")
    assert entry.needs or entry.claim_for({}).limit > 0


@every_entry
def test_parameters_out_of_range_are_refused(entry):
    if entry.missing:
        pytest.skip(entry.missing)
    data = inputs(entry)[-1]
    for name in entry.parameters:
        low, high, whole = RANGES[name]
        for bad in (low - 1, high + 1, math.nan, "1", True, None, *[2.5] * whole):
            with pytest.raises(dpaudit.UsageError, match=f"^{name} must be"):
                entry.claim_for({name: bad})
            with pytest.raises(dpaudit.UsageError, match=f"^{name} must be"):
                entry.function(data, **{name: bad})


@pytest.mark.parametrize(
    ("name", "params"),
    [("laplace", {"epsilon": 0}), ("gaussian", {"mu": -1}), ("rappor", {"f": 1.01})],
)
def test_the_ranges_exclude_what_has_no_meaning(name, params):
    with pytest.raises(dpaudit.UsageError, match="must be a number from"):
        CATALOGUE[name].claim_for(params)


@pytest.mark.parametrize(
    ("name", "params", "claim"),
    [
        ("laplace", {"epsilon": 0.5}, dpaudit.PureDP(0.5)),
        ("laplace-textbook", {}, dpaudit.PureDP(1)),
        ("gaussian", {"mu": 2}, dpaudit.GaussianDP(2)),
        ("rr-coin", {}, dpaudit.PureDP(math.log(3))),
        ("rr-die", {}, dpaudit.PureDP(math.log(5))),
        ("prefix-sum", {"epsilon": 0.5}, dpaudit.PureDP(5, ideal_arithmetic=True)),
        ("svt-34-parallel", {}, dpaudit.PureDP(0.2, ideal_arithmetic=True)),
        ("mean-gaussian-1", {"epsilon": 0.01}, dpaudit.ApproxDP(0.01, 1e-5, ideal_arithmetic=True)),
        ("gradient-perturbation", {"steps": 9}, dpaudit.GaussianDP(1.5, ideal_arithmetic=True)),
    ],
)
def test_claims_follow_the_parameters(name, params, claim):
    assert CATALOGUE[name].claim_for(params) == claim


def test_neighbours_follow_the_parameters():
    assert CATALOGUE["laplace"].neighbors_for({"sensitivity": 3}).distance == 3
    assert CATALOGUE["rr-kary"].neighbors_for({"categories": 6}).domain == (0, 5)
    with pytest.raises(dpaudit.UsageError, match="sensitivity of 1 or more"):
        CATALOGUE["geometric"].neighbors_for({"sensitivity": 0.5})


def test_every_entry_has_its_truth():
    truths = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "true_privacy.py")["TRUTHS"]
    assert truths.keys() == CATALOGUE.keys()


def test_listing_the_claims_imports_nothing_heavy():
    code = (
        "import sys, dpaudit\n"
        "[entry.needs or entry.claim_for({}) for entry in dpaudit.registered().values()]\n"
        "print(*{'scipy', 'pandas', 'sklearn', 'dp_accounting'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
