"""Several audits in one command, which share its α."""

import contextlib
import functools
import multiprocessing.util
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpaudit.audits.auditing import Audit
from dpaudit.audits.preparing import prepare
from dpaudit.audits.settings import Settings
from dpaudit.cli import paths, terminal
from dpaudit.cli.delivery import Delivery, page_of
from dpaudit.cli.exits import finish_uninterrupted
from dpaudit.errors import INTERRUPTED, Fault, UsageError
from dpaudit.result import Result, words
from dpaudit.sampling.dependencies import Watcher
from dpaudit.sampling.descendants import Mark
from dpaudit.sampling.pool.batch import in_workers, shared_confidence
from dpaudit.sampling.pool.workers import start_trackers
from dpaudit.sampling.program import Program
from dpaudit.stats.tallies import Use
from dpaudit.support import interrupts

Job = tuple[str | None, Settings, str | None]  # a target, its settings, and a name for it
Outcome = Result | Fault | UsageError
_PAGES_WORTH_WORKERS = 8


def run_several(jobs: Sequence[Job], delivery: Delivery) -> list[Result]:
    first = jobs[0][1]
    confidence, seed = shared_confidence(first.confidence, len(jobs)), first.seed_or_fresh()
    jobs = [
        (target, replace(s, confidence=confidence, seed=seed), name) for target, s, name in jobs
    ]
    audits = [prepare_sparing(job, delivery) for job in jobs]  # all are checked before any runs
    outcomes: dict[int, Outcome] = {}
    with terminal.progress_bar("audits") as show, contextlib.suppress(KeyboardInterrupt):
        show(0, len(jobs), "")
        finished = _in_turn(audits) if first.scheduler else in_workers(_run, jobs, first.jobs)
        for position, outcome in finished:
            outcomes[position] = outcome
            if isinstance(outcome, Result | UsageError):  # only a run could show this misuse
                delivery.decided(outcome.exit_status if isinstance(outcome, Result) else 2)
            show(len(outcomes), len(jobs), words.printable(audits[position].name))
        finish_uninterrupted()
    finish_uninterrupted()
    terminal.say(
        f"All bounds hold together with {words.percent(first.confidence)} confidence (seed {seed})."
    )
    settled = [outcomes.get(position, Fault(INTERRUPTED)) for position in range(len(audits))]
    return [
        outcome if isinstance(outcome, Result) else audit.without_verdict(outcome)
        for audit, outcome in zip(audits, settled, strict=True)
    ]


def prepare_sparing(job: Job, delivery: Delivery) -> Audit:
    """Refuses an output that is the mechanism's code, a parameter, or a file that it loads."""
    at_risk = paths.existing(delivery.outputs)
    watching = Watcher().watching() if at_risk else contextlib.nullcontext(list[Use]())
    with _mark_for_imports().passed_on(), watching as uses:
        audit = _prepared(job)
    function, params = audit.subject.function, audit.subject.params
    delivery.spare(use.path for use in uses if not use.written)
    delivery.spare(function.files if isinstance(function, Program) else ())
    delivery.spare(value for value in params.values() if isinstance(value, str))
    return audit


@functools.cache
def _mark_for_imports() -> Mark:
    """Processes that the mechanism's module starts as it is imported end with the command."""
    start_trackers()  # now, so that they get no mark
    mark = Mark()
    # Last of all, since a pool of the module's could not shut down without its processes.
    multiprocessing.util.Finalize(None, mark.kill_all, exitpriority=-100)
    return mark


def pages_in_workers(results: Sequence[Result], jobs: int | None) -> list[str | Exception]:
    if len(results) < _PAGES_WORTH_WORKERS or jobs == 1:
        return list(map(page_of, results))
    pages = dict(in_workers(_page, results, jobs))
    return [pages[position] for position in range(len(results))]


def _page(result: Result) -> str:
    interrupts.hold()
    return result.to_html()


def _prepared(job: Job) -> Audit:
    target, settings, name = job
    audit = prepare(target, settings)
    return replace(audit, name=name or audit.name)


def _run(job: Job) -> Result:
    target, settings, name = job
    return _prepared((target, replace(settings, jobs=1), name)).run()


def _in_turn(audits: Sequence[Audit]) -> Iterator[tuple[int, Outcome]]:
    """For a cluster, which has the cores."""
    for position, audit in enumerate(audits):
        try:
            result = audit.run(isolate=True)
        except (Fault, UsageError) as error:
            if not position:  # nothing would be lost, and the others would fail alike
                raise
            yield position, error
            continue
        yield position, result
        if INTERRUPTED in (result.reason, *result.notes):
            return
        interrupts.release()
