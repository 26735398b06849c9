import pytest

import dpaudit
from dpaudit.result.causes import likely_cause


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scale", "if_empty", "title"), [(0.3, 0, "Too little noise"), (2, -6, "The empty dataset")]
)
def test_the_empty_dataset_is_blamed_only_if_others_keep_the_claim(scale, if_empty, title):
    def count(data, *, rng, n_runs):
        return (len(data) or if_empty - 0.5) + rng.laplace(scale=scale, size=n_runs)

    result = dpaudit.audit(count, epsilon=1, ideal_arithmetic=True, runs=40_000, seed=1, jobs=1)
    (edge,) = (finding for finding in result.findings if finding.kind == "edge-inputs")
    assert "empty-input" in edge.signs
    assert likely_cause(edge, result).title == title
