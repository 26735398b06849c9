"""The one rule for a verdict, whatever the evidence."""

from dataclasses import replace
from typing import TypeVar

from dpaudit.result.model import ResultData, Verdict

AnyResult = TypeVar("AnyResult", bound=ResultData)


def decided(result: AnyResult, reason: str | None = None) -> AnyResult:
    """The result with the verdict of its bounds. A violation outranks a `reason` for none."""
    if result.deciding_bound > result.claim.limit:
        return replace(result, verdict="violated", reason=None)
    verdict: Verdict = "no_violation_found" if reason is None else "inconclusive"
    return replace(result, verdict=verdict, reason=reason)


def worst_exit_status(statuses: list[int]) -> int:
    """A violation outranks wrong input, which outranks no verdict, which outranks a pass."""
    return min(statuses, key=(1, 2, 3, 0).index)
