"""The race of pairs: try many, drop the weak, and vary the best."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Literal, TypeAlias

import numpy as np

from dpaudit.outputs.columns import LAYOUT, Outputs, concatenate
from dpaudit.outputs.events import Linear
from dpaudit.privacy.inputs import Input
from dpaudit.search import policy
from dpaudit.search.forecast import NOTHING, BoundForecaster, Forecast
from dpaudit.search.learners import candidates, rounding
from dpaudit.search.learners.candidates import Candidate, SkippedLearners
from dpaudit.search.learners.study import Study, share_raised
from dpaudit.search.one_sided import Sightings
from dpaudit.search.pairs import distances
from dpaudit.search.pairs.spaces import Option, Space
from dpaudit.search.shifts import shift
from dpaudit.stats import independence
from dpaudit.stats.tallies import Request

# Arms compete within a group. That of "float-bits" is the real pairs, ranked by other events.
Group: TypeAlias = Literal["values", "stretched", "edge-inputs", "float-bits"]
VALUE_GROUPS: tuple[Group, ...] = ("values", "stretched")


@dataclass(eq=False)
class Arm:
    """An option, the inputs that it learns from, and the events found so far, best first."""

    option: Option
    group: Group
    inputs: tuple[Input, Input]
    stretch: int = 1
    values: list[Candidate] = field(default_factory=list)
    bits: list[Candidate] = field(default_factory=list)
    transferred: list[Candidate] = field(default_factory=list)
    refused: bool = False  # every run on both inputs raised
    sightings: Sightings = field(default_factory=Sightings)
    strength: float = 0.0
    studied: tuple[int, bool] = (0, False)  # runs, and whether thoroughly

    @cached_property
    def scale(self) -> float:
        return max(map(rounding.scale_of, self.inputs))

    def candidates(self, group: Group) -> list[Candidate]:
        return self.bits if group == "float-bits" else self.values

    @property
    def simplicity(self) -> float:
        """Inputs that the mechanism refuses make a poor witness, though its errors may leak."""
        size = math.log2(1 + self.option.size)
        return 1 - policy.SIZE_PENALTY * size - policy.REFUSAL_PENALTY * self.refused

    @property
    def best(self) -> Forecast:
        return self.values[0].forecast if self.values else NOTHING

    @property
    def leaks_through_bits(self) -> bool:
        """Low bits also tell a number's size, so they must show clearly more than its value."""
        least = policy.BITS_OVER_VALUES * self.best.optimistic
        return bool(self.bits) and self.bits[0].forecast.value > least

    def priority(self, group: Group) -> float:
        """More optimistic than a forecast, so that a pair with few runs is not dropped early."""
        if not (found := self.candidates(group)):
            return -1.0
        best = found[0].forecast
        rank = best.rank(found[0].merit) * self.simplicity
        return rank + (best.optimistic - best.value) * policy.OPTIMISM + 1e-6 * best.separation

    def separability(self, group: Group) -> float:
        """From 0 for samples that are alike to 1 for those that one event separates."""
        found = self.candidates(group)
        return max((c.forecast.distance for c in found), default=0) ** 2 / max(self.studied[0], 1)


class Race:
    def __init__(
        self, space: Space, forecaster: BoundForecaster, seed: int, *, bits: bool, threads: int
    ) -> None:
        self.space, self.forecaster = space, forecaster
        self.arms: list[Arm] = []
        self.eliminated: list[Arm] = []
        self.probed: set[frozenset[Input]] = set()  # pairs that were tried before the race
        self.samples: dict[Input, Outputs] = {}
        self.width = 1
        self.drifting: dict[str, None] = {}  # columns that depend on when a run was made
        self.unread: dict[str, str] = {}  # parts of the output that have no columns, and why
        self.irregular = False  # whether outputs need to be read by position too
        self.only_rounding: bool | None = None  # whether all that has varied is floats' low bits
        self.varying = 1  # the most columns that varied on any pair
        self.searched = 0  # the most runs a side that any pair was studied on
        self.stretch = 1  # the most steps between any two inputs that were
        self.is_late: Callable[[], bool] = lambda: False
        self._stale: set[Input] = set()  # whose samples were not read by position
        self._rng = np.random.default_rng([seed, 0x5EA2C4])
        self._bits, self._threads = bits, threads
        self._entered: set[tuple[frozenset[Input], int]] = set()
        self._options = iter(space.options())
        self._edge_options = iter(space.edge_options())
        self._pool: list[Input] = []
        self._slow_from = math.inf  # cells
        self._block_ends = [0]  # every input has its runs from a prefix of one list of blocks
        # Once it has freed a block this large, glibc reuses memory instead of mapping it afresh.
        np.empty(30 * 2**20, np.uint8)

    @property
    def paired(self) -> bool:
        return self.forecaster.paired

    def start_pairing(self, batched: bool) -> None:
        self.forecaster, self.samples = replace(self.forecaster, paired=True, batched=batched), {}

    def enter(self, option: Option, stretch: int = 1) -> bool:
        """Whether the option was new, and could be stretched if that was asked."""
        group: Group = option.pair.kind
        inputs = option.pair.inputs
        if stretch > 1:
            if (stretched := self.space.stretched(option, stretch)) is None:
                return False
            group, (option, inputs, stretch) = "stretched", stretched
        known = (frozenset(inputs), stretch) in self._entered
        if known or inputs[0] == inputs[1] or self._are_slow(inputs):
            return False
        self._entered.add((frozenset(inputs), stretch))
        self.arms.append(Arm(option, group, inputs, stretch))
        return True

    def _are_slow(self, inputs: Iterable[Input]) -> bool:
        return any(data.cells >= self._slow_from for data in inputs)

    def avoid(self, slow: Iterable[Input]) -> None:
        """The time allowed few runs on these. Pairs that are as large stay only for a violation."""
        least = 2 * min(data.cells for arm in self.arms for data in arm.inputs) + policy.NEVER_SLOW
        self._slow_from = min((d.cells - 1 for d in slow if d.cells > least), default=math.inf)
        limit = self.forecaster.claim.limit
        if slow_arms := [arm for arm in self.arms if self._are_slow(arm.inputs)]:
            hopeless = {
                a
                for a in slow_arms
                if a.best.optimistic <= limit and a.separability("values") < policy.SEPARATED
            }
            if set(self.ranked("values")) - hopeless:
                self._keep(set(self.arms) - hopeless)

    def enter_some(self, options: Iterable[Option], count: int, stretch: int = 1) -> None:
        for _ in islice(filter(lambda option: self.enter(option, stretch), options), count):
            pass

    def start(self) -> tuple[Input, Input]:
        """Enter the first pair of the space, and give its inputs."""
        self.widen(1)
        return self.arms[0].inputs

    def widen(self, count: int, pool: int = 0) -> None:
        """Enter the next options of the space, some edge ones, and a pool."""
        self.enter_some(self._options, count)
        self.enter_some(self._edge_options, math.ceil(count * policy.EDGE_PAIRS))
        self._pool += self.space.pool(pool, self._rng) if pool > 2 else []

    def vary(self, group: Group, count: int) -> None:
        for leader in self.ranked(group)[:1]:
            self.enter_some(self.space.moves(leader.option, self._rng), count, leader.stretch)

    def restretch(self, stretch: int) -> None:
        """The stretched pairs start again, this many steps apart, in the order that they had."""
        for arm in self.ranked("stretched"):
            if self.enter(arm.option, stretch):
                self.arms[-1].values = arm.values
                self.arms.remove(arm)

    def promote(self, count: int) -> None:
        """Give the best stretched pairs runs on their real inputs, and transfer their scores."""
        for arm in self.ranked("stretched")[:count]:
            real = next((a for a in self.ranked("values") if a.option.key == arm.option.key), None)
            if real is None:
                self._entered.discard((arm.option.key, 1))
                self.enter(arm.option)
                real = self.arms[-1]
            # Where there are many weights to learn, any stretched score beats a real one.
            linear = [each for each in arm.values if isinstance(each.score, Linear)]
            linear.sort(key=lambda each: -len(each.score.features))
            real.transferred = arm.values[:1] + linear[: policy.TRANSFERRED_SUMS]

    def ranked(self, group: Group) -> list[Arm]:
        if group == "float-bits":
            arms = [arm for arm in self.arms if arm.bits]
            return sorted(arms, key=lambda arm: (not arm.leaks_through_bits, -arm.priority(group)))
        arms = [arm for arm in self.arms if arm.group == group]
        return sorted(arms, key=lambda arm: -arm.priority(group))

    def narrow(self, keep: Mapping[Group, int]) -> None:
        kept = {arm for group, count in keep.items() for arm in self.ranked(group)[:count]}
        kept |= {arm for group in VALUE_GROUPS if keep[group] > 1 for arm in self.simplest(group)}
        self._keep(kept)

    def _keep(self, kept: set[Arm]) -> None:
        for arm in self.arms:
            if arm not in kept:
                arm.values, arm.bits = arm.values[:1], arm.bits[:1]
                self.eliminated.append(arm)
        self.arms = [arm for arm in self.arms if arm in kept]
        self.samples = {data: self.samples[data] for data in self._inputs() if data in self.samples}

    def simplest(self, group: Group) -> list[Arm]:
        """The simplest pair that may leak as much as the leader: the witness may shrink to it."""
        ranked = [arm for arm in self.ranked(group) if arm.values]
        equals = [a for a in ranked if a.best.optimistic + a.best.noise >= ranked[0].best.value > 0]
        return sorted(equals, key=lambda arm: arm.option.size)[:1]

    def _inputs(self, only: Sequence[Arm] = ()) -> list[Input]:
        paired = [data for arm in only or self.arms for data in arm.inputs]
        return list(dict.fromkeys(paired if only else paired + self._pool))

    @property
    def most_a_round(self) -> int:
        return max(min(policy.CELLS_A_ROUND // self.width, policy.RUNS_A_ROUND), 256)

    @property
    def most_an_input(self) -> int:
        times = 4 if self.width > policy.VERY_WIDE_OUTPUT else 1
        return max(min(policy.CELLS_AN_INPUT // self.width * times, policy.RUNS_AN_INPUT), 64)

    def held(self, data: Input) -> int:
        return self.samples[data].size if data in self.samples else 0

    def allocate(self, runs: int, only: Sequence[Arm] = ()) -> list[Request]:
        """Runs for each input, most to those that have fewest, so that pairs compare fairly."""
        inputs = self._inputs(only)
        held = np.array([0 if data in self._stale else self.held(data) for data in inputs])
        runs = min(runs, self.most_a_round)
        even = 0 if self.paired else policy.EVEN_SHARE * runs
        level = ((runs - even + np.sort(held).cumsum()) / np.arange(1, len(held) + 1)).min()
        if self.paired:
            level = int(min(level, self.most_an_input))
            below = (data for data, n in zip(inputs, held, strict=True) if n < level)
            return [request for data in below for request in self._blocks_up_to(level, data)]
        shares = np.maximum(level - held, 0) + even / len(inputs)
        sizes = np.minimum(shares, self.most_an_input - held).astype(int).tolist()
        return [Request(data, n, keep=True) for data, n in zip(inputs, sizes, strict=True) if n > 0]

    def _blocks_up_to(self, level: int, data: Input) -> Iterator[Request]:
        """A block that an input holds only in part is drawn again, since it cannot be continued."""
        ends, held = self._block_ends, 0 if data in self._stale else self.held(data)
        if level > ends[-1]:
            ends.append(level)
        for block, (start, end) in enumerate(pairwise(ends)):
            if start < held < end and level - held > held - start:
                self.samples[data], held = self.samples[data].select(slice(start)), start
            if held <= start < level:
                yield Request(data, min(end, level) - start, keep=True, block=block)
            elif held < end:
                return

    def start_over(self) -> None:
        """Outputs will have more columns from now on, so new runs replace those that are held."""
        self._stale = set(self.samples)
        self.unread.pop(LAYOUT, None)
        self.searched, self.stretch = 0, 1
        for arm in self.arms:
            arm.studied = min(arm.studied[0], 1), False

    def add(self, data: Input, parts: list[Outputs]) -> None:
        if not parts:
            return
        held = [self.samples[data]] if self.held(data) and data not in self._stale else []
        self._stale.discard(data)
        widest = max(len(part.names) for part in held + parts)
        self.samples[data] = concatenate(held + parts, widest + policy.MOST_COLUMNS_ADDED)
        sample = self.samples[data]
        self.width = max(self.width, len(sample.names))
        self.unread |= sample.unread
        self.irregular |= sample.irregular
        spaced = sample.values[:, :: max(1, sample.size // 256)]
        found = [sample.names[row] for row in np.flatnonzero(independence.drifting(spaced))]
        if not self.drifting.keys() >= set(found):  # they would tell any two samples apart
            self.drifting |= dict.fromkeys(found)
            for arm in self.arms:
                arm.studied = 1, False

    def learn(self, thorough: bool = False) -> None:
        """Update every arm. If `thorough`, the leaders also get the slow learners."""
        pooled = {data: self.samples[data] for data in self._inputs() if self.held(data)}
        if self._pool and len(pooled) > 2:
            count = int(np.clip(len(self.arms) // 2, *policy.POOL_PAIRS))
            pairs, outlying = distances.most_unlike(pooled, count)
            for first, second in pairs:
                self.enter(self.space.between(first, second))
            self._pool = outlying[: len(self._pool) // policy.POOL_NARROWING]
        for arms in map(self.ranked, (*VALUE_GROUPS, "edge-inputs")):
            leaks = arms and arms[0].best.conservative > 0 and not thorough
            count = 1 if leaks else policy.PILOT_PAIRS
            pilots, rest = arms[:count], arms[count:]
            self._study(pilots, SkippedLearners())
            self._study(rest, candidates.learners_to_skip([(a.values, a.strength) for a in pilots]))
        if self.paired and not self.probed and not self._pool:
            self._drop_lesser_shifts()
        leaders = [arm for group in VALUE_GROUPS for arm in self.ranked(group)[:thorough]]
        self._study(leaders, SkippedLearners(), thorough=True)

    def _drop_lesser_shifts(self) -> None:
        """For a budget too small for probing. A few runs rank events by luck, but where the noise
        cancels they give each pair's shift exactly."""
        arms = [a for g in VALUE_GROUPS for a in self.ranked(g) if all(map(self.held, a.inputs))]
        runs = slice(min((self.held(data) for arm in arms for data in arm.inputs), default=0))
        if not policy.PROBE_RUNS[0] <= runs.stop < policy.FEW_RUNS:
            return
        exact = {}
        for arm in arms:
            with np.errstate(all="ignore"):
                size, error = shift(*(self.samples[data].select(runs) for data in arm.inputs))
            if error <= policy.EXACT_SHIFT * size and size < policy.GROSS_SHIFT * arm.stretch:
                exact[arm] = size / arm.stretch
        limit = self.forecaster.claim.limit
        least = policy.LESSER_SHIFT * max(exact.values(), default=0)
        lesser = {
            arm for arm, size in exact.items() if size < least and arm.best.conservative <= limit
        }
        lesser -= {arm for arm in lesser if arm.leaks_through_bits}
        if set(self.ranked("values")) - lesser:
            self._keep(set(self.arms) - lesser)

    def _study(self, arms: list[Arm], skipped: SkippedLearners, thorough: bool = False) -> None:
        # NumPy releases the GIL, but only large samples gain more than the switching costs.
        large = sum(self.held(arm.inputs[0]) for arm in arms) * self.width > 2**17 * len(arms)
        if self._threads > 1 and large and self.width <= policy.VERY_WIDE_OUTPUT:
            with ThreadPoolExecutor(min(self._threads, 4)) as threads:
                list(threads.map(lambda arm: self.study(arm, skipped, thorough), arms))
        else:
            for arm in arms:
                self.study(arm, skipped, thorough)

    def study(self, arm: Arm, skipped: SkippedLearners, thorough: bool) -> None:
        sizes = [self.held(data) for data in arm.inputs]
        has_grown = sum(sizes) > policy.RELEARN_GROWTH * arm.studied[0]
        if min(sizes) < 2 or not (has_grown or thorough > arm.studied[1]):
            return
        if not self._stale.isdisjoint(arm.inputs) or (self.is_late() and self._has_a_leader()):
            return
        samples = self.samples[arm.inputs[0]], self.samples[arm.inputs[1]]
        arm.refused = all(share_raised(sample) == 1 for sample in samples)
        with np.errstate(all="ignore"):
            study = Study(samples, arm.stretch, self.drifting, arm.scale, self.paired)
            self.varying = max(self.varying, len(study.columns))
            self.searched = max(self.searched, min(sizes))
            self.stretch = max(self.stretch, arm.stretch)
            if len(study.columns) or (len(study.floats) and self.only_rounding is None):
                self.only_rounding = not len(study.columns)
            arm.strength = study.strength
            if has_grown:
                arm.sightings.update(study)
                arm.values = candidates.on_values(study, self.forecaster, skipped, arm.transferred)
                if self._bits and arm.group == "values":
                    self._study_bits(arm, study)
            if thorough:
                arm.values = candidates.thoroughly(arm.values, study, self.forecaster)
        arm.studied = sum(sizes), thorough

    def _has_a_leader(self) -> bool:
        return any(arm.values for arm in self.arms if arm.group == "values")

    def _study_bits(self, arm: Arm, study: Study) -> None:
        """Leaks through low bits are gross, so all the runs are read only where a few show one."""
        brief = study
        if study.samples[0].size > 2 * policy.ESTIMATE_RUNS:
            first, second = (sample.select(slice(policy.ESTIMATE_RUNS)) for sample in study.samples)
            brief = Study((first, second), 1, self.drifting, arm.scale, self.paired)
        arm.bits = candidates.on_bits(brief, self.forecaster)
        least = policy.BITS_KEEP_UP * arm.best.optimistic
        if brief is not study and arm.bits and arm.bits[0].forecast.value > least:
            arm.bits = candidates.on_bits(study, self.forecaster)
        arm.bits = candidates.with_holes(arm.bits, study, self.forecaster, arm.inputs)
