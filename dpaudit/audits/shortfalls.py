"""Why an audit has not earned a pass (guarantee 4), and what would earn one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dpaudit.errors import Fault
from dpaudit.privacy.claims import Claim
from dpaudit.sampling.source import Source
from dpaudit.stats import power
from dpaudit.stats.tallies import Tally

_PARTS_NAMED = 3


def unread_parts(unread: Mapping[str, str], kind: type[Fault] = Fault) -> Fault:
    """A part's name, type or size can give a cell of the data away, so they go in the detail."""
    names = list(unread)
    more = f", and {len(names) - _PARTS_NAMED:,} more" if len(names) > _PARTS_NAMED else ""
    return kind(
        f"The mechanism's output, or a part of it, {unread[names[0]]}",
        f"Not read: {', '.join(names[:_PARTS_NAMED])}{more}.",
    )


def require_signal(source: Source, tallies: Sequence[Tally], where: str) -> None:
    if all(tally.raised == tally.runs for tally in tallies):
        raise Fault(
            f"The mechanism raised an exception on every run of {where}, so nothing was tested. "
            "If it has a privacy budget, give each call a new one.",
            tallies[0].error,
        )
    if not any(tally.varied or tally.first != tallies[0].first for tally in tallies):
        check = (
            "the files hold the mechanism's outputs"
            if source.recorded
            else "it returns its result, and that --neighbors and the domain describe the data it "
            "expects"
        )
        raise Fault(
            f"The mechanism's output never varied in {where}, so nothing was tested. "
            f"Check that {check}."
        )


@dataclass(frozen=True)
class TooFewRuns:
    """The ways in which a budget falls short, each with a budget that would do."""

    claim: Claim
    alpha: float
    source: Source

    @property
    def more(self) -> str:
        return "Record more runs on each input." if self.source.recorded else "Raise --runs."

    def in_the_time(self, runs: int) -> Fault:
        clock = self.source.clock
        return Fault(
            f"At {clock.call_seconds:.2g} s a run, {clock.seconds:g} s allow about "
            f"{runs:,} runs, which are too few for a verdict. {self._advice(runs, 1)}"
        )

    def to(self, doing: str) -> Fault:
        if self.source.clock.seconds is not None:
            return self.in_the_time(self.source.drawn)
        return Fault(f"There were too few runs to {doing}. {self.more}")

    def for_a_pass(self, effort: power.Effort) -> str:
        claim, runs = self.claim, self.source.drawn
        if not (claim.limit or claim.point[1]):
            return self._advice(runs, 1)
        if effort.capped and power.suffices(claim, effort._replace(searched=1e18)):
            return (
                "The search would probably miss even twice the claimed leak in one of so many "
                "parts of the output, with any number of runs. Audit fewer at a time."
            )
        made = f"{runs:,} runs"
        if not effort.divisible and max(effort.trials) > 4 * min(effort.trials):
            made += f", with {min(effort.trials):,} counted on one of the inputs,"
        elif self.source.clock.slow:
            made += ", of which slow inputs left few for the search,"
        # The number of parts may be a cell's value.
        among = " in one of so many parts" if effort.width > 100 else ""
        return (
            f"{made} are too few: they would probably miss even a mechanism with twice the claimed "
            f"{'ε' if claim.has_delta else claim.symbol}{among}. {self._advice(runs, effort.width)}"
        )

    def _advice(self, runs: int, width: int) -> str:
        claim, clock = self.claim, self.source.clock
        if not (claim.limit or claim.point[1]):
            return f"No number of runs can tell {claim} from a tiny leak. Claim a positive number."
        if self.source.recorded:
            return self.more
        needed = power.least_runs(claim, self.alpha, width)
        if needed is None:
            return (
                f"No budget gives a verdict on {claim}, though one given as --runs gives a bound."
            )
        needed = max(needed, int(float(f"{2 * runs:.2g}")))
        if clock.seconds is None:
            return f"Give the audit more, such as --runs {needed}."
        seconds = float(f"{max(clock.seconds_for(needed), 2 * clock.seconds):.2g}")
        return f"Give it --time {seconds:.0f}, or --runs {needed}."
