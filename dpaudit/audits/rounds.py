"""The rounds of one audit: how its runs and its α are divided between search and certification."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from scipy.special import ndtri

from dpaudit.audits.early_stopping import EarlyStopping
from dpaudit.audits.settings import LEAST_RUNS
from dpaudit.audits.shortfalls import too_little_time, unread_parts
from dpaudit.errors import Fault
from dpaudit.outputs.columns import LAYOUT
from dpaudit.privacy.claims import Claim
from dpaudit.privacy.inputs import Input, Kind
from dpaudit.sampling.source import Source
from dpaudit.search import proposals, strategy
from dpaudit.search.forecast import BoundForecaster
from dpaudit.search.pairs.spaces import Space
from dpaudit.search.proposals import Proposal
from dpaudit.search.race import Race
from dpaudit.search.validation import Validation
from dpaudit.stats import power
from dpaudit.stats.certify import Certificate, Certifier, Look
from dpaudit.stats.tallies import Ladder, Request, Tally, require_signal

_EARLY_LOOK = 0.005  # of α, for each look that only keeps the bound so far


class Stopped(Exception):
    """A violation is certified, and the caller asked to stop there."""


class Unreadable(Exception):
    """Wrong usage, with the Fault that describes it, whose detail may have to be withheld."""


class Rounds:
    """Whatever ends `run`, the certificates so far stay valid, and are in `found`."""

    def __init__(
        self,
        source: Source,
        space: Space,
        claim: Claim,
        *,
        runs: Callable[[], int],
        alpha: float,
        seed: int,
        stop_early: bool = False,
        known_leaks: Sequence[Kind] = (),
        threads: int = 1,
    ) -> None:
        """`runs` gives the budget. It may have to time the mechanism, so it can raise Fault."""
        self.source, self.claim, self.alpha = source, claim, alpha
        self.budget, self._decide_budget = 0, runs
        self.certifier = Certifier(source, claim, alpha)
        self.forecaster = BoundForecaster(claim, 0, float(-ndtri(alpha * 0.3)))
        self.race = Race(
            space, self.forecaster, seed, bits=not claim.ideal_arithmetic, threads=threads
        )
        self.found: list[tuple[int, Certificate]] = []  # each with the runs drawn by then
        self.raised = 0
        self.first_error = ""
        self.effort: power.Effort | None = None  # on values, once the last round is over
        self.known_leaks = known_leaks
        self._stopping = (
            EarlyStopping(self.race, self.certifier, known_leaks) if stop_early else None
        )
        self._examined = self._validated = 0
        self._first: tuple[Input, ...] = ()  # the pair that was examined at the start

    def run(self) -> None:
        """Raises Fault where the runs cannot support any verdict."""
        self.budget, clock = self._decide_budget(), self.source.clock
        if self.budget < LEAST_RUNS and clock.seconds is not None:
            raise too_little_time(self.claim, self.alpha, clock, self.budget)
        self.forecaster = self.race.forecaster = BoundForecaster(
            self.claim, self.budget * 0.38, self.forecaster.z
        )
        self.race.is_late = clock.search_is_over
        try:
            self.race.widen(1)
            self._examine()
            self._search()
            self._count(self._validate(proposals.contenders(self.race, arms=4, each=3)))
        except Stopped:
            pass

    def _search(self) -> None:
        race, clock = self.race, self.source.clock
        if self._stopping:
            for step in strategy.hurried(race, self._portion, lambda: self.source.drawn):
                self._learn_from(step, look=False)
        # A time that cannot give a pass is spent only while a violation is in sight.
        planned = power.Effort.planned(self.budget, self.alpha, one_pair=self._one_pair)
        hopeful = planned._replace(searched=self.budget / 4)
        short = clock.seconds is not None and not power.suffices(self.claim, hopeful)
        race.is_late = clock.first_look_is_over if short else clock.search_is_over
        for number, step in enumerate(strategy.search(race, self._portion)):
            self._learn_from(step, look=True)
            race.is_late = clock.search_is_over
            if short and (number > 0 or clock.first_look_is_over()):
                look = partial(self._learn_from, look=False)
                if not (self.violated or strategy.promises_violation(race, look)):
                    raise too_little_time(self.claim, self.alpha, clock, self.budget)
            if clock.search_is_over():
                break
        if race.irregular and not self.source.positional:
            self._learn_from(strategy.Step(self._portion(0.035), thorough=True), look=True)

    @property
    def bound(self) -> float:
        """The largest certified so far, in the claim's measure."""
        return max((certificate.bound for _, certificate in self.found), default=0.0)

    @property
    def violated(self) -> bool:
        return any(
            certificate.bound > self.claim.limit and certificate.pair.kind not in self.known_leaks
            for _, certificate in self.found
        )

    @property
    def _left(self) -> int:
        return self.budget - self.source.drawn

    @property
    def _recorded(self) -> bool:
        return math.isfinite(self.source.available(self._first[0]))

    @property
    def _one_pair(self) -> bool:
        return self.race.space.required == 1

    def _portion(self, share: float) -> int:
        """Small budgets need more of their runs for the search."""
        return int(self.budget * share * np.clip((1e7 / self.budget) ** 0.13, 1, 1.9))

    def _examine(self) -> None:
        first, second = self._first = self.race.arms[0].inputs
        tally = self._examine_on(first, 2)
        # Two equal outputs, or two flags, say little about where the randomness comes from.
        runs = min(self.budget // 200, 16 if self._stopping else 64)
        assert tally.outputs is not None
        if tally.outputs.unread and not tally.raised:
            other = self._examine_on(second, 3).outputs
            if other is not None and other.unread == tally.outputs.unread:
                self._refuse(tally.outputs.unread)
        values = tally.outputs.take(tally.outputs.names)
        if runs > 2 and not (tally.varied and (np.nan_to_num(values) % 1).any()):
            self._examine_on(second, runs)

    def _refuse(self, unread: dict[str, str]) -> None:
        """What cannot be read on the first two inputs alike is wrong usage, and no leak."""
        if parts := {path: why for path, why in unread.items() if path != LAYOUT}:
            raise Unreadable(unread_parts(parts))

    def _examine_on(self, data: Input, runs: int) -> Tally:
        tally = self.source.examine(data, runs)
        self._note([Request(data, runs, keep=True)], [[tally]])
        return tally

    def _leaders(self) -> list[Proposal]:
        best = proposals.contenders(self.race)[:1]
        return best + proposals.others(self.race, best)

    def _learn_from(self, step: strategy.Step, *, look: bool) -> None:
        """A round's runs first test the events frozen before it, then join what is learned from."""
        leaders = self._leaders() if look else []
        if self.race.irregular and not self.source.positional:
            self.source.positional = True
            self.race.start_over()
        sizes = self._affordable(self.race.share_out(step.runs, step.only))
        for leader in leaders:
            self._open_early_look(leader, sizes)
        self._draw([Request(data, size, keep=True) for data, size in sizes.items()])
        self.race.learn(step.thorough)
        if self._stopping:
            self._follow(self._stopping)

    def _affordable(self, sizes: Mapping[Input, int]) -> dict[Input, int]:
        """Recorded outputs can run out on one side."""
        capped = {d: int(min(n, self.source.available(d) / 2)) for d, n in sizes.items()}
        return {data: size for data, size in capped.items() if size > 0}

    def _open_early_look(self, proposal: Proposal, sizes: Mapping[Input, int]) -> None:
        if proposal.forecast.value == 0 or not all(data in sizes for data in proposal.pair.inputs):
            return
        clock = self.source.clock
        if clock.slow.intersection(proposal.pair.inputs) or clock.search_is_over():
            return  # a look gets all its runs, however long they take
        first, second = (sizes[data] for data in proposal.pair.inputs)
        self._open(
            proposal, [proposal.forecast.rung], [Look((first, second), (self.alpha * _EARLY_LOOK,))]
        )

    def _open(self, proposal: Proposal, rungs: Sequence[int], looks: Sequence[Look]) -> None:
        if problem := self.race.space.why_not_neighbors(proposal.pair):
            raise AssertionError(f"the search proposed inputs that are not neighbours: {problem}")
        self.certifier.open(proposal.pair, proposal.ladder(rungs), looks, proposal)

    def _follow(self, stopping: EarlyStopping) -> None:
        """Runs go to the pairs of the open trials until none is left."""

        def consider() -> None:
            spare = min(self.source.available(data) for data in self.race.arms[0].inputs)
            stopping.consider(min(self._left - self.budget / 2, spare) / 6, self._open)

        consider()
        while self.certifier.trials:
            if self.source.clock.search_is_over():
                self.certifier.trials.clear()
                break
            runs = stopping.next_runs()
            inputs = dict.fromkeys(d for trial in self.certifier.trials for d in trial.pair.inputs)
            room = self.race.most_an_input - runs
            self._draw([Request(data, runs, keep=self.race.held(data) <= room) for data in inputs])
            self.race.learn()
            consider()

    def _validate(self, field: list[Proposal]) -> list[Proposal]:
        """The best event on values, then those of the other kinds."""
        if not field:
            raise self._too_few("There were too few runs to search for an event. Raise --runs.")
        stages = ((6, False), (3, True)) if self.budget >= 20_000 and not self._recorded else ()
        for entrants, real in stages:
            validation = Validation(self.race, field, entrants, real=real)
            inputs = len(validation.seats)
            runs = min(self._portion(0.0075) * min(inputs, 4), self._left // 8) // inputs
            self._open_early_look(field[0], dict.fromkeys(validation.seats, runs))
            tallies = self._draw(validation.requests(runs))
            self._validated += min(sum(tally.runs for tally in each) for each in tallies)
            field = validation.outcome(tallies)
        return [field[0], *proposals.others(self.race, field)]

    def _count(self, chosen: list[Proposal]) -> None:
        """The last round, which has most of the runs and most of α, and only counts."""
        values = chosen[0]
        if self.source.repeatable and self.budget >= 2000 and values.arm.inputs != self._first:
            self.source.examine(values.pair.first, 8)  # it may take another path on this input
        weights = [1.0] + [
            1.5
            if each.forecast.value > values.forecast.value and each.kind not in self.known_leaks
            else 0.4
            for each in chosen[1:]
        ]
        shares = [weight / sum(weights) for weight in weights]
        sizes: Counter[Input] = Counter()
        left = self._left
        for each, share in reversed(list(zip(chosen, shares, strict=True))):
            runs = left - sizes.total() if each is values else max(int(left * share), 2)
            sizes.update(
                dict(zip(each.pair.inputs, each.split(runs, self.forecaster), strict=True))
            )
        for data in sizes:
            if (available := self.source.available(data)) < math.inf:
                sizes[data] = int(available)
        if min(sizes.values()) > 0:
            self._fit_to_time(sizes, chosen)
        if min(sizes.values()) < 1:
            raise self._too_few("There were too few runs to certify anything. Raise --runs.")
        alpha = self.certifier.unspent * (1 - 1e-9)  # rounding must not overspend
        for each, share in zip(chosen, shares, strict=True):
            rungs = each.weighted_rungs()
            first, second = (sizes[data] for data in each.pair.inputs)
            alphas = tuple(alpha * share * weight for weight in rungs.values())
            self._open(each, list(rungs), [Look((first, second), alphas)])
            if each is values:
                effort = self._effort((first, second), max(alphas))
        self._stopping = None  # the last round has its checks still to pass
        tallies = dict(
            zip(sizes, self._draw([Request(d, n) for d, n in sizes.items()]), strict=True)
        )
        require_signal(tallies[values.pair.first] + tallies[values.pair.second], "the last round")
        if self.race.drifting:
            raise Fault(
                "The runs are not independent: part of the output depends on when a run was made, "
                "or on its batch, so it could not be tested. Leave out timestamps and counters, "
                "give each run of a batch its own noise, and keep no state between calls.",
                f"That part is {next(iter(self.race.drifting))}.",
            )
        if self.race.unread:
            raise unread_parts(self.race.unread)
        if self.race.only_rounding:
            raise Fault(
                "The mechanism's output varied only by rounding error, so nothing was tested. "
                "Check that it returns its result."
            )
        self.effort = effort

    def _effort(self, trials: tuple[int, int], alpha: float) -> power.Effort:
        race = self.race
        # The playoff chooses among thresholds, and that is all there is to choose in one column.
        searched = race.searched + self._validated * (race.varying == 1)
        capped = race.searched >= 0.9 * race.most_an_input and race.varying > 1
        return power.Effort(
            trials,
            alpha,
            searched,
            race.varying,
            race.stretch,
            capped,
            one_pair=self._one_pair,
            divisible=not self._recorded,
        )

    def _fit_to_time(self, sizes: Counter[Input], chosen: list[Proposal]) -> None:
        """Before the trials are opened, so that no counted run has a say in their size."""
        requests = [
            Request(data, size, tuple(_main_ladder(p) for p in chosen if data in p.pair.inputs))
            for data, size in sizes.items()
        ]
        clock = self.source.clock
        if (seconds := self.source.seconds_for(requests)) > clock.left_to_count:
            clock.has_cut, share = True, clock.left_to_count / seconds
            clock.call_seconds = max(clock.call_seconds, clock.cores * seconds / sizes.total())
            for data in sizes:
                sizes[data] = int(sizes[data] * share)

    def _too_few(self, message: str) -> Fault:
        clock = self.source.clock
        if clock.seconds is None:
            return Fault(message)
        return too_little_time(self.claim, self.alpha, clock, self.source.drawn)

    def _draw(self, requests: list[Request]) -> list[list[Tally]]:
        known = len(self.certifier.certificates)
        tallies = self.certifier.draw(requests)
        self._note(requests, tallies)
        for certificate in self.certifier.certificates[known:]:
            self.found.append((self.source.drawn, certificate))
        if self.share_raised == 1 and (self.violated or self.source.drawn > self._portion(0.03)):
            raise Fault("The mechanism raised an exception on every run.", self.first_error)
        if self._stopping and self.violated:
            raise Stopped
        return tallies

    def _note(self, requests: Sequence[Request], tallies: Sequence[list[Tally]]) -> None:
        for request, chunks in zip(requests, tallies, strict=True):
            self._examined += sum(tally.runs for tally in chunks)
            self.raised += sum(tally.raised for tally in chunks)
            self.first_error = self.first_error or next((t.error for t in chunks if t.error), "")
            if request.keep:
                self.race.add(request.input, [t.outputs for t in chunks if t.outputs is not None])

    @property
    def share_raised(self) -> float:
        return self.raised / max(self._examined, 1)


def _main_ladder(proposal: Proposal) -> Ladder:
    return proposal.ladder(list(proposal.weighted_rungs()))
