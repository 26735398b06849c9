"""Measures what a run costs, before an audit whose budget is a time."""

from collections.abc import Iterable

from dpaudit.outputs.columns import MAX_COLUMNS
from dpaudit.privacy.inputs import Input
from dpaudit.sampling.chunks import ChunkFactory
from dpaudit.sampling.pool.dispatch import WorkerPool

_SECONDS_TO_COUNT = 5e-9  # for each number of an output, to score it
_SECONDS_TO_LEARN = 1e-7  # the same, to learn from it; narrow outputs are mostly only counted


def cost_of_a_run(
    inputs: Iterable[Input], allowed: float, chunks: ChunkFactory, pool: WorkerPool
) -> float:
    """The mean seconds to make a run and read it, on as many inputs as the time allows.

    Each size is timed twice, since a first call or one pause would shrink the budget.
    """
    costs: list[float] = []
    widest = 0  # is not passed on: the audit must go as it would have with its runs given
    drew: set[str] = set()
    for data in inputs:
        if 2 * sum(costs) > allowed:
            break
        for runs in (8**power for power in range(7)):
            tallies = [pool.run_locally(chunks.timing(data, runs, widest, drew)) for _ in range(2)]
            drew.update(tallies[0].drew or ())
            seconds = min(tally.seconds for tally in tallies)
            widest = max(widest, *(tally.width for tally in tallies))
            if seconds > (0.004 if runs > 1 else 0.02):
                break
        # An output past the limit has few columns, however large it is.
        width = tallies[0].width if tallies[0].width <= MAX_COLUMNS else 0
        each = _SECONDS_TO_LEARN if width > 256 else _SECONDS_TO_COUNT
        costs.append(seconds / runs + each * (1 + width))
    return sum(costs) / len(costs)
