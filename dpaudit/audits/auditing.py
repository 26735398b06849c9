"""One audit of one mechanism, from its first run to its result."""

import contextlib
import functools
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec
from threadpoolctl import ThreadpoolController

from dpaudit.audits.aligning import restored
from dpaudit.audits.commands import command_for
from dpaudit.audits.settings import Settings
from dpaudit.errors import Fault, UsageError
from dpaudit.privacy.claims import AnyClaim
from dpaudit.privacy.inputs import Input, Pair
from dpaudit.privacy.neighbors import Dataset, Local, Relation, Vector
from dpaudit.result import Result
from dpaudit.sampling import secrecy
from dpaudit.sampling.clock import DEFAULT_SECONDS, Clock
from dpaudit.sampling.pool.workers import usable_cores
from dpaudit.sampling.program import Program
from dpaudit.sampling.sampler import Sampler, Subject
from dpaudit.search.pairs.datasets import Datasets
from dpaudit.search.pairs.spaces import GivenPairs, Space
from dpaudit.search.pairs.vectors import Values, Vectors

if TYPE_CHECKING:  # pandas and the statistics load only where they are used
    from dpaudit.privacy.tables import UserTable
    from dpaudit.sampling.checkpoint import Checkpoint

Progress = Callable[[int, int, float], None]  # runs drawn, runs in all, the bound so far
MOST_DEFAULT_RUNS = 10**7


@dataclass(frozen=True, repr=False)  # its parameters may hold the user's data
class Audit:
    """An audit whose settings have been checked, and which has not yet made a run."""

    name: str
    subject: Subject
    claim: AnyClaim
    relation: Relation
    pairs: list[Pair] | None
    settings: Settings
    seed: int
    target: str | None
    table: "UserTable | None" = None
    has_command: bool = True

    def inputs_from(self, stored: Sequence[Any]) -> tuple[Input, Input]:
        """A finding's pair as inputs. Raises UsageError if it is no pair of this audit's table."""
        if self.table is None:
            return restored(stored, self.relation, self.pairs)
        from dpaudit.audits.tables import given_pair

        return given_pair(self.table, *stored).inputs

    def space(self) -> Space:
        if self.pairs is not None:
            return GivenPairs(self.pairs)
        if self.table is not None:
            from dpaudit.search.pairs.tables import Tables

            return Tables(self.table)
        if isinstance(self.relation, Dataset):
            return Datasets(self.relation)
        if isinstance(self.relation, Vector):
            return Vectors(self.relation)
        assert isinstance(self.relation, Local)
        return Values(self.relation)

    def sampler(self, *, isolate: bool = False, journal: "Checkpoint | None" = None) -> Sampler:
        jobs = None if self.settings.jobs is None else int(self.settings.jobs)
        executor = self.settings.executor
        return Sampler(
            self.subject, self.seed, jobs=jobs, executor=executor, isolate=isolate, journal=journal
        )

    def run(
        self,
        *,
        isolate: bool = False,
        progress: Progress | None = None,
        resumable: bool = False,
        checkpoint: "Checkpoint | None" = None,
    ) -> Result:
        """`isolate` keeps the mechanism out of this process, which its crash would end.

        `resumable` keeps a checkpoint unasked, so that `resume` can insist on finding one. A caller
        that has still to save the result gives its own `checkpoint`, from `checkpoint_for`.
        """
        from dpaudit.audits.resuming import checkpoint_for, finished_earlier
        from dpaudit.sampling.pool.cluster import executor_for

        settings = self.settings
        with contextlib.ExitStack() as stack:
            if self.subject.sensitive:
                stack.enter_context(secrecy.withholding(usage_errors=False))
            if checkpoint is None and (resumable or settings.resume):
                checkpoint = stack.enter_context(checkpoint_for(self, must_exist=resumable))
            if checkpoint is not None and (earlier := finished_earlier(checkpoint)):
                return earlier
            executor = stack.enter_context(executor_for(settings.scheduler, settings.executor))
            ready = replace(
                self,
                settings=replace(settings, scheduler=None, executor=executor),
                seed=checkpoint.seed if checkpoint else self.seed,
            )
            return ready._run(isolate, progress, checkpoint)

    def _run(
        self, isolate: bool, progress: Progress | None, checkpoint: "Checkpoint | None"
    ) -> Result:
        from dpaudit.audits.concluding import conclude
        from dpaudit.audits.resuming import settle
        from dpaudit.audits.rounds import Rounds

        space = self.space()
        sampler = self.sampler(isolate=isolate, journal=checkpoint)
        if self.settings.runs is None:
            stated = self.settings.time
            sampler.clock = Clock(stated or DEFAULT_SECONDS, stated=stated is not None)
        with sampler, _thread_pools().limit(limits=1):
            rounds = Rounds(
                sampler,
                space,
                self.claim,
                runs=functools.partial(self._budget, sampler, space, checkpoint),
                alpha=1 - self.settings.confidence,
                seed=self.seed,
                stop_early=self.settings.stop_early,
                known_leaks=self.settings.known_leaks,
                threads=int(self.settings.jobs or usable_cores()),
            )
            if progress is not None:
                sampler.on_progress = lambda: progress(sampler.drawn, rounds.budget, rounds.bound)
            result = conclude(rounds, **self._context())
        if result.sensitive and result.reason and (rounds.raised or sampler.cut_short):
            result = replace(result, notes=(*result.notes, secrecy.WITHHELD))
        result = replace(result, settings=self._recorded(rounds.budget))
        result = replace(result, command=command_for(result) if self.has_command else None)
        return result if checkpoint is None else settle(checkpoint, sampler, result)

    def without_verdict(self, reason: str | Fault | UsageError) -> Result:
        """The result of an audit that was lost with its worker, or never began."""
        from dpaudit.audits.concluding import largest_bounds, versions

        if isinstance(reason, Fault) and self.subject.sensitive:
            reason = reason.message
        return Result(
            verdict="inconclusive",
            reason=str(reason),
            claim=self.claim,
            runs=0,
            findings=(),
            versions=versions(),
            **largest_bounds((), self.claim),
            **self._context(),
        )

    def _context(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "neighbors": self.relation,
            "confidence": float(self.settings.confidence),
            "seed": self.seed,
            "target": self.target,
            "params": dict(self.subject.params),
            "sensitive": self.subject.sensitive,
        }

    def _budget(self, sampler: Sampler, space: Space, checkpoint: "Checkpoint | None") -> int:
        runs = (checkpoint and checkpoint.budget) or self.settings.runs
        if (seconds := sampler.clock.seconds) is not None:
            sampler.time_calls(option.pair.first for option in islice(space.options(), 4))
            affordable = float(f"{sampler.clock.runs_in(seconds):.2g}")
            runs = runs or (
                affordable if self.settings.time else min(affordable, MOST_DEFAULT_RUNS)
            )
        assert runs is not None
        sampler.budget = int(runs)
        if checkpoint is not None:
            checkpoint.budget = sampler.budget
        return sampler.budget

    def _recorded(self, runs: int) -> dict[str, Any]:
        """The settings that decide the result, beyond those that it has fields for."""
        settings = self.settings
        given = self.pairs if settings.pair is not None else None
        recorded: dict[str, Any] = {
            "runs": runs,
            "stop_early": settings.stop_early,
            "compose": self.subject.compose,
            "timeout": settings.timeout,
            "public_data": settings.public_data,
            "known_leaks": list(settings.known_leaks),
            "pair": given and [data.stored for data in given[0].inputs],
        }
        if isinstance(program := self.subject.function, Program):
            recorded["command"] = shlex.join(program.words)
        if (table := self.table) is not None:
            recorded |= {
                "data": isinstance(settings.data, str | os.PathLike) and os.fspath(settings.data),
                "unit": table.relation.unit,
                "encoding": settings.encoding,
                "finite": table.finite,
                "fields": msgspec.to_builtins(dict(table.domains)),
                "pair": table.relation.public and recorded["pair"],
            }
        return {name: value for name, value in recorded.items() if value}


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Workers have the cores, and a sum split among threads can round differently."""
    return ThreadpoolController()
