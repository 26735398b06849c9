"""What version 0.1.0 stored from a wrong Clopper–Pearson limit, with SciPy 1.17.1."""

import json
import math
from pathlib import Path

import pytest
from scipy import stats

from dpaudit import PureDP, Result, UsageError
from dpaudit.gate import leaks
from dpaudit.stats.evidence import Counts

FILES = Path(__file__).parent / "files" / "wrong-limits"


def poisson_limits(hits, alpha):
    """Garwood (1936). With rates this small they are the binomial's, times the trials."""
    return stats.gamma.ppf(alpha / 2, hits), stats.gamma.isf(alpha / 2, hits + 1)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("lower", "inconclusive"), ("upper", "inconclusive"), ("still-violated", "violated")],
)
def test_a_result_opens_with_the_bound_that_its_counts_give(name, verdict):
    stored = json.loads((FILES / f"{name}.json").read_bytes())
    result = Result.load(FILES / f"{name}.json")
    (finding,) = result.findings
    first, second = (poisson_limits(hits, finding.alpha) for hits in finding.hits)
    assert result.epsilon_lower == pytest.approx(math.log(first[0] / second[1]), rel=1e-5)
    assert (stored["verdict"], result.verdict) == ("violated", verdict)
    assert finding.violated == (verdict == "violated")
    assert [look.bound for look in result.history] == [result.epsilon_lower]
    assert repr(stored["epsilon_lower"]) in result.notes[-1]
    assert "wrong confidence limit" in result.to_html()
    assert Result.from_json(result.to_json()).to_json() == result.to_json()


def test_other_counts_do_not_excuse_such_a_bound():
    text = (FILES / "lower.json").read_text().replace("[1000,400]", "[1001,400]")
    with pytest.raises(UsageError, match="do not follow from its counts"):
        Result.from_json(text)


@pytest.mark.parametrize(("hits", "stored"), [((2000, 1000), 0.0), ((999, 500), 5.0)])
def test_a_recorded_upper_bound_neither_accuses_nor_excuses(hits, stored):
    then = Counts(hits=hits, trials=(3 * 10**8, 3 * 10**8), alpha=1e-5)
    first, second = (poisson_limits(each, then.alpha) for each in hits)
    expected = math.log(first[1] / second[0])
    assert leaks.ceiling(stored, then, PureDP(1)) == pytest.approx(expected, abs=1e-3)
