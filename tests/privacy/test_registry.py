import functools

import pytest

import dpaudit
from dpaudit import PureDP, UsageError
from dpaudit.privacy import registry


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTRY", dpaudit.registered())


def test_the_decorator_registers_and_leaves_the_function_callable():
    @dpaudit.mechanism(claim=lambda scale: PureDP(1 / scale))
    def my_count(data, scale=2, *, rng=None, n_runs=None):
        """Counts."""
        return len(data)

    entry = registry.find("my-count")
    assert my_count([0, 0]) == 2
    assert (entry.summary, entry.parameters) == ("Counts.", {"scale": 2})
    assert (entry.claim_for({}), entry.claim_for({"scale": 4})) == (PureDP(0.5), PureDP(0.25))
    with pytest.raises(UsageError, match="ZeroDivisionError"):
        entry.claim_for({"scale": 0})


def test_a_decorator_above_ours_is_part_of_the_mechanism():
    inner = dpaudit.mechanism(claim=PureDP(1))(lambda data: 0)
    outer = functools.wraps(inner)(lambda data: 1)
    assert (registry.find(outer).function, registry.find(outer).claim) == (outer, PureDP(1))


def test_a_claim_given_by_position_is_explained():
    with pytest.raises(UsageError, match="claim=…"):
        dpaudit.mechanism(PureDP(1))


def test_a_called_mechanism_is_explained():
    with pytest.raises(UsageError, match="without calling it"):
        dpaudit.audit(3.5, epsilon=1)
