"""Several audits in one command, which share its α."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dpaudit.cli import terminal
from dpaudit.cli.delivery import Drawn, drawn
from dpaudit.cli.exits import finish_uninterrupted
from dpaudit.engine.auditing import Audit
from dpaudit.engine.batch import in_workers, shared_confidence
from dpaudit.engine.preparing import prepare
from dpaudit.engine.settings import Settings
from dpaudit.errors import INTERRUPTED, Fault, UsageError
from dpaudit.report import words

Job = tuple[str, Settings, str | None]  # a target, its settings, and a name in place of its own


def run_several(jobs: Sequence[Job], draws: bool) -> list[Drawn]:
    first = jobs[0][1]
    confidence, seed = shared_confidence(first.confidence, len(jobs)), first.seed_or_fresh()
    jobs = [
        (target, replace(s, confidence=confidence, seed=seed), name) for target, s, name in jobs
    ]
    audits = [_prepared(job) for job in jobs]  # all are checked before any runs
    outcomes: dict[int, Drawn | Fault | UsageError] = {}
    with terminal.progress_bar("audits") as show, contextlib.suppress(KeyboardInterrupt):
        show(0, len(jobs), "")
        if first.scheduler is not None:  # the cluster has the cores, so take the audits in turn
            for position, audit in enumerate(audits):
                result = audit.run(isolate=True)
                outcomes[position] = drawn(result, draws)
                if result.reason == INTERRUPTED:
                    break
                show(len(outcomes), len(jobs), "")
        else:
            for position, outcome in in_workers(partial(_run, draws=draws), jobs, first.jobs):
                outcomes[position] = outcome
                show(len(outcomes), len(jobs), words.printable(audits[position].name))
    finish_uninterrupted()
    terminal.say(
        f"All bounds hold together with {words.percent(first.confidence)} confidence (seed {seed})."
    )
    return [
        _settled(audit, outcomes.get(position, Fault(INTERRUPTED)), draws)
        for position, audit in enumerate(audits)
    ]


def _prepared(job: Job) -> Audit:
    target, settings, name = job
    audit = prepare(target, settings)
    return replace(audit, name=name or audit.name)


def _run(job: Job, draws: bool) -> Drawn:
    target, settings, name = job
    return drawn(_prepared((target, replace(settings, jobs=1), name)).run(), draws)


def _settled(audit: Audit, outcome: Drawn | Fault | UsageError, draws: bool) -> Drawn:
    if isinstance(outcome, Drawn):
        return outcome
    lost = drawn(audit.without_verdict(outcome), draws)
    return lost._replace(misused=isinstance(outcome, UsageError))
