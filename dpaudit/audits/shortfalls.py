"""Why an audit has not earned a pass (guarantee 4), and what would earn one."""

from collections.abc import Mapping

from dpaudit.errors import Fault
from dpaudit.privacy.claims import Claim
from dpaudit.sampling.clock import Clock
from dpaudit.stats import power

_PARTS_NAMED = 3


def unread_parts(unread: Mapping[str, str]) -> Fault:
    """A part's name, type or size can give a cell of the data away, so they go in the detail."""
    names = list(unread)
    more = f", and {len(names) - _PARTS_NAMED:,} more" if len(names) > _PARTS_NAMED else ""
    return Fault(
        f"The mechanism's output, or a part of it, {unread[names[0]]}",
        f"Not read: {', '.join(names[:_PARTS_NAMED])}{more}.",
    )


def too_little_time(claim: Claim, alpha: float, clock: Clock, runs: int) -> Fault:
    return Fault(
        f"At {clock.call_seconds:.2g} s a run, {clock.seconds:g} s allow about "
        f"{runs:,} runs, which are too few for a verdict. {_advice(claim, alpha, clock, runs, 1)}"
    )


def too_few_runs(
    claim: Claim, alpha: float, clock: Clock, runs: int, effort: power.Effort | None
) -> str:
    if not (claim.limit or claim.point[1]):
        return _advice(claim, alpha, clock, runs, 1)
    if effort and effort.capped and power.suffices(claim, effort._replace(searched=1e18)):
        return (
            "The search would probably miss even twice the claimed leak in one of so many parts of "
            "the output, with any number of runs. Audit fewer at a time."
        )
    made, width = f"{runs:,} runs", effort.width if effort else 1
    if effort and not effort.divisible and max(effort.trials) > 4 * min(effort.trials):
        made += f", with {min(effort.trials):,} counted on one of the inputs,"
    elif clock.slow:
        made += ", of which slow inputs left few for the search,"
    among = " in one of so many parts" if width > 100 else ""  # their number may be a cell's value
    return (
        f"{made} are too few: they would probably miss even a mechanism with twice the claimed "
        f"{claim.symbol if claim.measure != 'share' else 'ε'}{among}. "
        f"{_advice(claim, alpha, clock, runs, width)}"
    )


def _advice(claim: Claim, alpha: float, clock: Clock, runs: int, width: int) -> str:
    """One sentence."""
    if not (claim.limit or claim.point[1]):
        return f"No number of runs can tell {claim} from a tiny leak. Claim a positive number."
    needed = power.least_runs(claim, alpha, width)
    if needed is None:
        return f"No budget gives a verdict on {claim}, though one given as --runs gives a bound."
    needed = max(needed, int(float(f"{2 * runs:.2g}")))
    if clock.seconds is None:
        return f"Give the audit more, such as --runs {needed}."
    seconds = float(f"{max(clock.seconds_for(needed), 2 * clock.seconds):.2g}")
    return f"Give it --time {seconds:.0f}, or --runs {needed}."
