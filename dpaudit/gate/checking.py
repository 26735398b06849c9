"""One audit of the gate: compare with the record, replay its witnesses, search, and record anew.

The search, the replays and the recorded counts each have `Job.share` of the false-alarm rate.
A count's part is spent on two boxes, one behind its lower bound and one behind its upper.
"""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import replace

from dpaudit.audits import recounting
from dpaudit.audits.preparing import prepare
from dpaudit.audits.recounting import Recount
from dpaudit.audits.settings import MOST_RUNS
from dpaudit.errors import INTERRUPTED, Dependent, Fault
from dpaudit.gate import comparing, leaks
from dpaudit.gate.baseline import Record, Witness
from dpaudit.gate.drafts import drafts_of
from dpaudit.gate.jobs import Job, save_progress
from dpaudit.gate.outcomes import Outcome
from dpaudit.privacy.claims import Claim
from dpaudit.privacy.neighbors import TableRows
from dpaudit.result import Result, words
from dpaudit.result.causes import likely_cause
from dpaudit.result.model import Finding
from dpaudit.sampling.dependencies import Watcher
from dpaudit.stats.counts import Counts
from dpaudit.support import interrupts

_SEARCHES_AFTER_A_CHANGE = 4  # times the entry's runs
_KNOWN_LEAK_WEIGHT = 0.1  # of the runs that another witness gets: it is only shown


def check(job: Job) -> Outcome:
    """Raises UsageError for an entry that cannot be audited."""
    started = time.perf_counter()
    with contextlib.chdir(job.folder), contextlib.ExitStack() as stack:
        uses = stack.enter_context(Watcher().watching()) if job.watches else []
        outcome = _Check(job).run()
    outcome.files = [use.path for use in uses if not use.written]
    outcome.seconds = time.perf_counter() - started
    return outcome


class _Check:
    def __init__(self, job: Job) -> None:
        entry = job.entry
        confidence = math.nextafter(1 - job.share, 1)  # rounding must not overspend
        audit = prepare(entry.target, replace(entry.settings, confidence=confidence))
        self.job, self.audit = job, replace(audit, name=entry.name)
        self.current = comparing.record_of(self.audit, entry.target)
        self.outcome = Outcome(entry.name, rows=[("claimed", f"{audit.claim}; {audit.relation}")])
        self.outcome.sensitive = audit.subject.sensitive
        self.violations: list[Finding] = []  # among the recounts
        self.catchable: list[str] = []
        self.known_leaks_shown: set[str] = set()
        self.drawn = 0
        self.interrupted = False  # while witnesses were counted
        self.changed = False  # whether a witness's rates are certified to have moved

    def run(self) -> Outcome:
        job, outcome = self.job, self.outcome
        if job.record:
            self._compare(job.record)
        elif job.unrecorded:
            outcome.add("out of date", job.unrecorded)
            outcome.change = "not recorded"
        self._save_progress()
        if job.record:
            self._replay(job.record)
            self._save_progress()
        outcome.result = result = self._search()
        self._judge(result)
        if job.record and not job.update and not result.reason:
            self._require_witness(job.record, result)
        self._save_progress()
        interrupted = result.reason == INTERRUPTED
        if job.update and "violated" not in outcome.problems and not interrupted:
            interrupts.release()
            witnesses = () if result.reason else self._record(result)
            self._save_progress()
            outcome.record = replace(self.current, witnesses=witnesses)
            if job.record and outcome.problems == {"inconclusive"}:
                outcome.record = job.record  # a run without verdict must not cost the witnesses
        if self.violations and result.verdict != "violated":
            recounted = recounting.result_of(self.audit, self.violations, self.drawn, None)
            outcome.result = replace(recounted, settings=result.settings)
        if job.entry.allow_inconclusive and not interrupted:
            outcome.accepted.add("inconclusive")
        if not outcome.problems:
            self._state_power(result)
        return outcome

    def _save_progress(self) -> None:
        """Ctrl-C during a count takes effect here, once that count has been judged."""
        save_progress(self.job.progress, self.outcome)
        if self.interrupted:
            raise KeyboardInterrupt

    def _compare(self, record: Record) -> None:
        for loosening in comparing.loosenings(record, self.current):
            self.outcome.add("loosened", loosening)
        for misfit in comparing.misfits(record, self.current):
            self.outcome.add("out of date", misfit)
        if comparing.tightened(record, self.current) and not self.job.update:
            self._say("note", "The entry is stricter than its record. --update keeps it so.")

    def _require_witness(self, record: Record, result: Result) -> None:
        """A record that was made without a verdict has none, and would let any regression pass."""
        if "values" in (*self.current.known_leaks, *(each.kind for each in record.witnesses)):
            return
        if any(draft.kind == "values" for draft in drafts_of(result)[0]):
            why = "no values witness is recorded, so no regression could show, but one can be now"
            self.outcome.add("out of date", why)

    def _count(
        self, purpose: str, witnesses: Sequence[Witness]
    ) -> list[tuple[Witness, Recount | Fault]]:
        """The entry's runs once more, divided among the witnesses."""
        if not witnesses:
            return []
        weights = [_KNOWN_LEAK_WEIGHT if self._is_known(each) else 1 for each in witnesses]
        counted: list[tuple[Witness, Recount | Fault]] = []
        with recounting.fresh_sampler(self.audit, purpose) as sampler:
            for witness, weight in zip(witnesses, weights, strict=True):
                side = math.ceil(self.current.runs * weight / sum(weights) / 2)
                alpha = self.job.share / len(witnesses) / 2
                try:
                    now = recounting.recount(sampler, self.audit, witness, (side, side), alpha)
                except Dependent as fault:  # it voids what was counted before, too
                    counted = [(each, fault) for each in witnesses]
                    break
                except Fault as fault:
                    counted.append((witness, fault))
                except KeyboardInterrupt:  # what was counted before still stands
                    self.interrupted = True
                    break
                else:
                    counted.append((witness, now))
            self.drawn += sampler.drawn
        return counted

    def _replay(self, record: Record) -> None:
        # A file that has become sensitive, or another file, must not be shown through old rows.
        relation = self.current.neighbors
        if isinstance(relation, TableRows) and relation != record.neighbors:
            if record.witnesses and not self.outcome.problems:
                self.outcome.add("out of date", "the recorded witnesses are of other neighbours")
            return
        usable = []
        for witness in record.witnesses:
            if problem := recounting.why_not_covered(self.audit, witness):
                why = f"the {witness.kind} witness no longer applies: {problem}"
                self.outcome.add("out of date", why)
            else:
                usable.append(witness)
        for witness, now in self._count("replay", usable):
            if self._is_known(witness):
                if isinstance(now, Recount) and now.finding.violated:
                    self._show_known_leak(now.finding)
            elif isinstance(now, Recount):
                self._judge_replay(witness, now, record.claim)
            elif self.job.update:  # the search decides whether there is anything to record
                self._say("note", f"The old witness could not be replayed. {now}")
            else:
                self.outcome.add("inconclusive", str(now))

    def _judge_replay(self, witness: Witness, now: Recount, claim: Claim) -> None:
        # The share may have shrunk since the record was made. Its counts give a bound at any level.
        then = witness.counts_at(min(witness.alpha, now.counts.alpha))
        ceiling = leaks.ceiling(witness.upper_bound, then, claim)
        before = _at_most(ceiling, claim)
        after = f"{claim.symbol} ≥ {words.at_least(now.counts.bound(claim))}"
        outcome = self.outcome
        worse, moved = (
            leaks.regressed(then, now.counts, ceiling, claim),
            leaks.moved(then, now.counts),
        )
        self.changed |= moved
        if witness.kind == "values" or (worse and "regressed" not in outcome.problems):
            outcome.change = f"{before} recorded, {after} now"
            outcome.baseline_bound = then.bound(self.audit.claim)
        if worse or now.finding.violated:
            if now.finding.violated:
                self.violations.append(now.finding)
                outcome.add("violated", f"the recorded {witness.kind} witness violates the claim")
            else:
                outcome.add("regressed", f"the {witness.kind} witness leaks more than recorded")
            shown = replace(now.finding, hits=now.counts.hits)
            if not outcome.sensitive:
                shown = replace(shown, pair=witness.pair, event_words=witness.event_words)
            outcome.rows += words.witness(shown)[:-1]
            recorded = replace(shown, hits=then.hits, trials=then.trials)
            self._say("before", f"{before}: {words.counts(recorded)}")
            self._say("after", f"{after}: {words.counts(shown)}")
        elif now.one_sided and moved:
            how = "every" if any(now.counts.hits) else "no"
            event = "withheld" if outcome.sensitive else witness.event_words
            outcome.add(
                "out of date",
                f"the event of the {witness.kind} witness ({event}) now holds on {how} run, so it "
                "can show no regression",
            )
        else:
            self._say("replayed", f"{witness.kind}: {before} recorded, {after} now")
            if leaks.upper_bound(now.counts, claim) < then.bound(claim):
                self._say("note", "That witness leaks less than it did.")
            if smallest := leaks.smallest_regression(now.counts, ceiling, claim):
                self.catchable.append(
                    f"{claim.symbol} = {words.at_most(smallest, 3)} on the {witness.kind} witness"
                )

    def _search(self) -> Result:
        """A changed sampler can move its leak off the recorded event, so it is searched harder."""
        if not self.changed or self.outcome.problems:
            return self.audit.run()
        runs = min(self.current.runs * _SEARCHES_AFTER_A_CHANGE, MOST_RUNS)
        self._say("note", f"The outputs have changed, so the search has {runs:,} runs.")
        return replace(self.audit, settings=replace(self.audit.settings, runs=runs)).run()

    def _judge(self, result: Result) -> None:
        claim = result.claim
        if deciding := [finding for finding in result.findings if not self._is_known(finding)]:
            best = max(deciding, key=lambda finding: finding.counts.bound(claim))
            self._say("searched", f"{words.certified(best, claim)} in {result.runs:,} runs")
        for finding in result.findings:
            if finding.violated and self._is_known(finding):
                self._show_known_leak(finding)
            elif finding.violated:
                self._show_violation(finding)
                if cause := likely_cause(finding, result):
                    self.outcome.rows += [("likely", cause.explanation), ("repair", cause.repair)]
        if result.reason:
            self.outcome.add("inconclusive", result.reason)
        for kind in self.current.known_leaks:
            if kind not in self.known_leaks_shown:
                self._say("known leak", f"{kind}: not seen in this run")

    def _record(self, result: Result) -> tuple[Witness, ...]:
        drafts, notes = drafts_of(result)
        self.outcome.rows += [("note", note) for note in notes]
        witnesses = []
        for draft, now in self._count("record", drafts):
            if isinstance(now, Fault):
                if draft.kind == "values":
                    self.outcome.add("inconclusive", str(now))
            elif now.finding.violated and not self._is_known(draft):
                self.violations.append(now.finding)
                self._show_violation(now.finding)
            else:
                witnesses.append(self._bounded(draft, now.counts))
        return tuple(witnesses)

    def _bounded(self, draft: Witness, counts: Counts) -> Witness:
        claim = self.audit.claim
        upper = leaks.upper_bound(counts, claim)
        self._say("counted", f"{draft.kind}: {_at_most(upper, claim)} for {draft.event_words}")
        return replace(
            draft, hits=counts.hits, trials=counts.trials, alpha=counts.alpha, upper_bound=upper
        )

    def _state_power(self, result: Result) -> None:
        if self.catchable:
            self._say(
                "power", f"would probably have caught a rise to {' or '.join(self.catchable)}"
            )
        if smallest := words.could_have_caught(result):
            self._say("power", f"would probably have caught a violation with {smallest}")
        if self.job.record and not self.job.record.witnesses and not self.job.update:
            self._say("note", "No witness is recorded, so only the claim was checked.")

    def _show_violation(self, finding: Finding) -> None:
        certified = words.certified(finding, self.audit.claim)
        self.outcome.add("violated", f"a new {finding.kind} witness certifies {certified}")
        self.outcome.rows += words.witness(finding)

    def _show_known_leak(self, finding: Finding) -> None:
        if finding.kind not in self.known_leaks_shown:
            self.known_leaks_shown.add(finding.kind)
            self._say("known leak", f"{finding.kind}: {words.certified(finding, self.audit.claim)}")
            self.outcome.rows += words.witness(finding)

    def _is_known(self, witness: Witness | Finding) -> bool:
        return witness.kind in self.current.known_leaks

    def _say(self, label: str, text: str) -> None:
        self.outcome.rows.append((label, text))


def _at_most(bound: float, claim: Claim) -> str:
    return f"{claim.symbol} ≤ {bound:.4g}" if bound < math.inf else "no upper bound"
