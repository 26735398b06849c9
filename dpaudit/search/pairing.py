"""How closely a mechanism's runs follow the random numbers that they have in common."""

from dataclasses import replace

import numpy as np

from dpaudit.outputs.columns import Outputs
from dpaudit.search.proposals import Proposal
from dpaudit.stats import power

_MOST_RUNS, _MOST_COLUMNS = 2048, 256


def share_unpaired(first: Outputs, second: Outputs) -> float:
    """Over all columns, at their medians: 0 for additive noise, and 1 for independent runs."""
    runs = slice(min(first.size, second.size, _MOST_RUNS))
    names = first.names[:: len(first.names) // _MOST_COLUMNS + 1]
    if not names:
        return 1.0
    sides = np.array([each.select(runs).take(names) for each in (first, second)])
    sides = np.nan_to_num(sides, nan=np.inf)
    median = np.sort(np.hstack(list(sides)), axis=1)[:, runs.stop, None]
    events = np.concatenate([sides > median, sides < median], axis=1)
    seen, expected = power.discordant(events.sum(axis=2), events.all(axis=0).sum(axis=1), runs.stop)
    return float(power.share_unpaired(seen.sum(), expected.sum()))


def with_gain(proposal: Proposal, unpaired: float, pairs: float) -> Proposal:
    """An event's own counts understate what pairing gains, where they are few or far apart."""
    counts = proposal.candidate.counts
    gain = np.maximum(counts.gain, power.gain(counts.rates[0], counts.rates[1], unpaired, pairs))
    return replace(
        proposal, candidate=replace(proposal.candidate, counts=replace(counts, gain=gain))
    )
