"""Which pairs run in each round of the search."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dpaudit.search import proposals
from dpaudit.search.race import Arm, Group, Race

Portion = Callable[[float], int]  # from a share of the budget to a number of runs
_VALUE_GROUPS: tuple[Group, ...] = ("values", "stretched")
_RUNS_A_PAIR = 32  # fewer would not show even a gross leak
_CLOSER_LOOKS = (4, 8, 14)  # runs a side
_NEARLY_APART = 0.7
_STRETCHED_LEAK = 1.6  # the ε that stretching aims for


class Step(NamedTuple):
    """A round to draw and learn from, before the strategy goes on."""

    runs: int
    thorough: bool = False  # whether the leaders get the slow learners too
    only: Sequence[Arm] = ()  # the arms that get the runs, if not all


def small_rounds(race: Race, portion: Portion, drawn: Callable[[], int]) -> Iterator[Step]:
    """Small rounds first, so that a gross leak can end the audit at once."""
    runs = 48
    while drawn() + runs < portion(0.06):
        race.narrow(_to_keep(race, math.ceil(len(race.arms) / 2), edges=2))
        race.widen(int(min(runs**0.4, 24)))
        if len(race.arms) == 1:
            runs = max(40 - drawn(), drawn() // 4)
        yield Step(runs)
        for _ in range(2):
            if len(race.arms) > 1 and (separated := _nearly_separated(race)):
                yield Step(max(runs // 3, 32), only=separated)
        runs *= 2 if runs < 2000 else 3


def _nearly_separated(race: Race) -> list[Arm]:
    """The pair whose two samples hardly overlap, if there is one. It gets more runs at once."""
    groups: tuple[Group, ...] = ("values", "edge-inputs", "float-bits")
    apart = {arm: arm.separability(group) for group in groups for arm in race.ranked(group)[:1]}
    return [max(apart, key=apart.__getitem__)] if max(apart.values(), default=0) > 0.5 else []


def promises_violation(race: Race, learn_from: Callable[[Step], None]) -> bool:
    """Whether a budget that is too small for a pass might still refute the claim."""
    groups: tuple[Group, ...] = ("values", "edge-inputs", "float-bits", "stretched")
    leaders = [(arm, group) for group in groups for arm in race.ranked(group)[:1]]
    found = (best for arm, group in leaders for best in arm.candidates(group)[:1])
    if any(best.forecast.optimistic > race.forecaster.claim.limit for best in found):
        return True
    # A few runs forecast nothing, but those of a gross leak stay apart as more are made.
    arm, group = max(
        leaders, key=lambda each: each[0].separability(each[1]) * (each[1] != "stretched")
    )
    for runs in _CLOSER_LOOKS:
        if (missing := 2 * runs - sum(map(race.held, arm.inputs))) > 0:
            learn_from(Step(missing + 2, only=[arm]))
        unstudied = arm.studied[0] < 1.7 * runs  # the time ran out
        if unstudied or arm.separability(group) < _NEARLY_APART:
            return False
    return True


def search(race: Race, portion: Portion) -> Iterator[Step]:
    """Screen many pairs, then halve them while varying the best."""
    screening = min(portion(0.035), race.most_a_round)
    count = int(np.clip(screening**0.4, 2, 72))
    given = min(race.space.required, portion(0.1) // _RUNS_A_PAIR)
    screening = max(screening, given * _RUNS_A_PAIR)
    race.widen(max(count, given), pool=min(screening // 48, 2048 if race.width < 16 else 512))
    yield Step(screening)
    if len(race.arms) + len(race.eliminated) > 1:
        _after_screening(race, count)
        yield Step(portion(0.045))
        # Memory caps what a round can keep, so a large budget buys more rounds instead.
        turns = int(np.clip(portion(0.06) / race.most_a_round, 2, 4))
        for turn in range(turns):
            _refine(race, max(2, count // (8 if turn == 0 else 18)), max(4, count // 8), turn == 0)
            yield Step(portion(0.06) // turns)
        race.narrow(_to_keep(race, 3 if count > 20 else 2))
        race.promote(1 if race.width <= 64 else 2)
    yield Step(portion(0.035), thorough=True)


def _to_keep(race: Race, count: int, edges: int = 1) -> dict[Group, int]:
    """Pairs to keep in each group. The one that is behind keeps one, in case its rank is noise."""
    real, stretched = (race.ranked(group)[:1] for group in _VALUE_GROUPS)
    # Real pairs' counts are far noisier, so their optimistic forecasts say little.
    seen = max((c.forecast.value for arm in real for c in arm.values[:1]), default=0.0)
    conservative = max(
        (c.forecast.conservative for arm in real for c in arm.values[:1]), default=0.0
    )
    inferred = stretched[0].optimistic if stretched else 0.0
    return {
        "values": count if seen >= 0.8 * inferred else 1,
        "stretched": count if inferred > 0.7 * conservative else 1,
        "edge-inputs": edges,
        "float-bits": 1,
    }


def _stretch_for(race: Race, bound: float) -> int:
    """The number of steps that makes this leak easy to see. Odd, so the real pair is central."""
    claim = race.forecaster.claim
    # A curve is quoted far out in its tail, where ε is about four times the usual privacy loss.
    loss = claim.shift(bound) / (4 if claim.leak(0) is None else 1)
    return int(np.clip(_STRETCHED_LEAK / max(loss, 1e-3), 2, 999)) - 1 | 1


def _least_stretch(race: Race) -> int:
    """A leak that is spread over many outputs is faint in each of them."""
    return 7 if race.width > 64 else 1


def _after_screening(race: Race, count: int) -> None:
    ranked, claim = race.ranked("values"), race.forecaster.claim
    seen = ranked[0].values[0].forecast.conservative if ranked[0].values else 0.0
    stretch = min(_stretch_for(race, 1.2 * seen), max(_stretch_for(race, claim.limit), 9))
    stretch = max(stretch, _least_stretch(race))
    before = len(race.arms)
    if stretch > 1:
        race.enter_some((arm.option for arm in ranked[: count // 8]), count, stretch)
        race.enter_some(race.space.options(), count // 2, stretch)
    real = max(2, count // (24 if len(race.arms) > before else 3))
    edges = max(2, count // 24)
    race.narrow({"values": real, "stretched": count, "edge-inputs": edges, "float-bits": 2})
    if seen == 0:
        race.widen(count // 6)


def _refine(race: Race, count: int, moves: int, restretch: bool) -> None:
    keep = _to_keep(race, count)
    race.narrow(keep)
    if restretch and keep["stretched"] == count and (stretched := race.ranked("stretched")):
        # The first stretch was a guess. Now the size of the leak is known.
        stretch = min(_stretch_for(race, stretched[0].optimistic), 4 * stretched[0].stretch - 1)
        if not 0.25 < stretch / stretched[0].stretch < 1.6:
            race.restretch(max(stretch, _least_stretch(race), 3))
    leaders = proposals.leading(race)
    if any(each.kind == "edge-inputs" for each in proposals.of_other_kinds(race, leaders)):
        race.vary("edge-inputs", 2)
    groups = [group for group in _VALUE_GROUPS if keep[group] == count and race.ranked(group)]
    for group in groups:
        race.vary(group, moves // len(groups))
