"""One rule gives the verdict of a search, a replay, a gate and canaries."""

import json
from dataclasses import dataclass, replace

import pytest

from dpaudit import AddRemove, Finding, PureDP, Result, UsageError
from dpaudit.outputs.events import Event, Linear
from dpaudit.result.verdict import decided
from dpaudit.stats.evidence import BY_METHOD, Counts, Guesses
from dpaudit.stats.witness import Witness, largest_bounds

CLAIM = PureDP(1)
EVENT = Event(Linear(("output",), (1.0,), (0.0,), (1.0,), (0.0,)), 0.5)


def witness(hits, kind="values"):
    counts = Counts(hits=hits, trials=(10_000, 20_000), alpha=0.001)
    return Witness(kind=kind, pair=([1], []), change="", event=EVENT, evidence=counts)


def result(*witnesses, **fields):
    findings = tuple(Finding.of(each, CLAIM) for each in witnesses)
    described = {"name": "f", "neighbors": AddRemove(), "confidence": 0.99, "runs": 1, "seed": 1}
    fields = described | largest_bounds(findings, CLAIM) | fields
    return Result(verdict="inconclusive", claim=CLAIM, findings=findings, **fields)


WITHIN, BEYOND = (5000, 5000), (5000, 500)  # ratios of 2 and 20, where the claim allows e


@pytest.mark.parametrize(
    ("hits", "known", "reason", "expected"),
    [
        (WITHIN, [], None, ("no_violation_found", None)),
        (WITHIN, [], "why", ("inconclusive", "why")),
        (BEYOND, [], "why", ("violated", None)),
        (BEYOND, ["edge-inputs"], None, ("violated", None)),
        (BEYOND, ["float-bits"], None, ("no_violation_found", None)),
        (BEYOND, ["float-bits"], "why", ("inconclusive", "why")),
    ],
)
def test_a_violation_outranks_a_reason_unless_it_is_known(hits, known, reason, expected):
    found = result(witness(WITHIN), witness(hits, "float-bits"), settings={"known_leaks": known})
    outcome = decided(found, reason)
    assert (outcome.verdict, outcome.reason) == expected


def test_guesses_are_judged_by_the_results_own_bound():
    guesses = Guesses(canaries=100, guesses=100, correct=100, alpha=0.01)
    assert decided(result(guesses=guesses, epsilon_lower=1.1)).verdict == "violated"
    assert decided(result(guesses=guesses, epsilon_lower=1.0)).verdict == "no_violation_found"


def test_turning_a_witness_swaps_its_inputs_and_counts_the_misses():
    turned = witness(BEYOND).turned()
    assert (turned.pair, turned.event.above) == (([], [1]), False)
    assert (turned.hits, turned.trials) == ((19_500, 5000), (20_000, 10_000))
    assert turned.turned() == witness(BEYOND)


def test_evidence_is_stored_among_its_witnesss_keys():
    original = decided(result(witness(BEYOND)))
    stored = original.to_dict()
    assert stored["findings"][0]["hits"] == [5000, 500]
    assert "evidence" not in stored["findings"][0] and "interrupted" not in stored
    assert Result.from_json(json.dumps(stored)) == original


@pytest.mark.parametrize(
    "keys", [{"method": "other"}, {"method": "one-run", "canaries": 9, "guesses": 9, "correct": 9}]
)
def test_a_finding_with_other_evidence_is_never_read_as_counts(keys):
    stored = decided(result(witness(BEYOND))).to_dict()
    stored["findings"][0] |= keys
    with pytest.raises(UsageError, match="damaged"):
        Result.from_json(json.dumps(stored))


@dataclass(frozen=True, kw_only=True)
class Discounted(Counts):
    """Another way to count, with a field and limits of its own."""

    method = "discounted"

    factor: float

    @property
    def box(self):
        p_low, q_high = super().box
        return p_low * self.factor, q_high


def test_another_method_is_stored_under_its_tag_and_validated_by_its_own_limits(monkeypatch):
    monkeypatch.setitem(BY_METHOD, "discounted", Discounted)
    evidence = Discounted(hits=BEYOND, trials=(10_000, 20_000), alpha=0.001, factor=0.1)
    original = decided(result(replace(witness(BEYOND), evidence=evidence)))
    assert original.verdict == "no_violation_found"
    assert original.to_dict()["findings"][0]["method"] == "discounted"
    assert Result.from_json(original.to_json()).findings[0].evidence == evidence
