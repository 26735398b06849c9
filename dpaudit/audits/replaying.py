"""A stored result's witnesses against today's code, to confirm a report or a fix."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dpaudit.audits import recounting
from dpaudit.audits.auditing import Audit
from dpaudit.audits.preparing import prepare
from dpaudit.audits.settings import LEAST_RUNS, MOST_RUNS, Settings, require_whole
from dpaudit.audits.spec import inherited_by_replay
from dpaudit.errors import Dependent, Fault, Interrupted, UsageError
from dpaudit.privacy.claims import Claim
from dpaudit.privacy.neighbors import OwnPairs, TableRows
from dpaudit.result import Result, words
from dpaudit.result.verdict import decided
from dpaudit.sampling.composition import MAX_TIMES
from dpaudit.stats import intervals, power, spending
from dpaudit.stats.witness import Finding
from dpaudit.support import plain

CHANCE = 0.99  # of seeing the stored leak again, below which a replay cannot pass
_GROWTH = np.geomspace(1e-6, 1e4, 800)  # of the stored counts
_MOST_DEFAULT_GROWTH = 30
_LEAST_DEFAULT_RUNS = 400  # for each witness
_Prepare = Callable[[Any, Settings], Audit]


def replay(
    stored: Result,
    target: Any = None,
    *,
    isolate: bool = False,
    prepare: _Prepare = prepare,
    **keywords: Any,
) -> Result:
    """Test the stored claim on the stored witnesses, with fresh runs.

    This imports and runs the result's target, unless `target` or `command` is given in its place.
    The other keywords are `runs`, `confidence`, `seed`, `jobs`, `timeout`, `data` and `encoding`.
    """
    if not stored.neighbors.has_inputs:
        raise UsageError(
            "This result is of recorded outputs, so it has no code to run. Record new outputs, "
            "and audit those."
        )
    if not stored.findings:
        raise UsageError(f"The result has no witness to replay. Audit {stored.name} again.")
    audit = _prepared(stored, target, keywords, prepare)
    alpha = spending.equally(audit.spec.alpha, len(stored.findings))
    needs = [_runs_needed(finding, stored.claim, alpha) for finding in stored.findings]
    if any(finding.pair is None or finding.event is None for finding in stored.findings):
        return _search_afresh(stored, audit, needs, isolate)
    for finding in stored.findings:
        if problem := recounting.why_not_covered(audit, finding):
            raise UsageError(
                f"The {finding.kind} witness cannot be replayed: {problem}. "
                "Audit the mechanism again."
            )
    return _recount(stored, audit, needs, alpha, isolate)


def _prepared(stored: Result, target: Any, keywords: dict[str, Any], prepare: _Prepare) -> Audit:
    if target is None and keywords.get("command") is None:
        if program := stored.settings.get("command"):
            raise UsageError(
                f"This result is of the program {program!r}, and a file may not start a program. "
                "If you trust it, name it again with --command."
            )
        if (target := stored.target) is None:
            raise UsageError(
                f"The result does not say where {stored.name} is defined. Name it with --target "
                "path/file.py:function."
            )
    if plain.holds_opaque(stored.params):
        raise UsageError(
            "The result's parameters hold objects that JSON cannot store. Audit the mechanism "
            "again, from Python."
        )
    keywords = inherited_by_replay(stored) | keywords
    # A table's relation has the file's hash, so a changed file is refused.
    if (keywords["data"] is None) == isinstance(stored.neighbors, TableRows):
        raise UsageError(
            "The result does not hold its table. Name the file with --data."
            if keywords["data"] is None
            else "This result is not of a table. Remove --data."
        )
    if isinstance(stored.neighbors, OwnPairs):
        pairs = [finding.pair for finding in stored.findings]
        keywords["neighbors"] = None if any(pair is None for pair in pairs) else pairs
    audit = prepare(target, Settings.of(keywords))
    if isinstance(stored.neighbors, OwnPairs) and not isinstance(audit.spec.neighbors, OwnPairs):
        raise UsageError(
            "The result does not hold its pairs, since they are sensitive, and the mechanism "
            "registers none. Audit it again, from Python."
        )
    # The stored claim is already for all the releases together.
    times = stored.settings.get("compose")
    require_whole("compose", times, 1, MAX_TIMES)
    name = stored.name if audit.spec.target == stored.target else audit.spec.name
    return audit.changed(name=name, compose=times)


def _runs_needed(finding: Finding, claim: Claim, alpha: float) -> float:
    """To see the stored violation again; 0 if there was none, and infinite if it was too faint."""
    if not finding.violated:
        return 0
    # The stored rates are the luckiest of several looks, so take them a standard error nearer.
    p, q = (
        intervals.wilson(x / n, n, z)
        for x, n, z in zip(finding.hits, finding.trials, (-1, 1), strict=True)
    )
    first, second = (np.ceil(n * _GROWTH) for n in finding.trials)
    seen = power.likely_bound(claim, (p, q), (first, second), alpha, CHANCE) > claim.limit
    from_here_on = np.logical_and.accumulate(seen[::-1])[::-1]
    return float((first + second)[from_here_on.argmax()]) if seen[-1] else math.inf


def _default_runs(finding: Finding, need: float) -> int:
    stored = sum(finding.trials)
    return int(max(stored, min(need, _MOST_DEFAULT_GROWTH * stored), _LEAST_DEFAULT_RUNS))


def _recount(
    stored: Result, audit: Audit, needs: Sequence[float], alpha: float, isolate: bool
) -> Result:
    claim, known = stored.claim, audit.spec.known_leaks
    defaults = list(map(_default_runs, stored.findings, needs))
    scale = (audit.spec.runs or sum(defaults)) / sum(defaults)
    plan = []
    for old, default in zip(stored.findings, defaults, strict=True):
        first, second = (math.ceil(default * scale * n / sum(old.trials)) for n in old.trials)
        plan.append((old, (first, second)))
    recounts = recounting.recount(audit, "replay", plan, alpha, isolate=isolate)
    findings, notes = [], recounts.notes
    reasons = [str(Interrupted())] * recounts.interrupted
    for (old, now), default, need in zip(recounts.outcomes, defaults, needs, strict=False):
        notes.append(f"Stored, {old.kind}: {words.certified(old, claim)}; {old.counts}.")
        if isinstance(now, Fault):
            excused = old.kind in known and not isinstance(now, Dependent)
            (notes if excused else reasons).append(audit.spec.told(now))
            continue
        findings.append(now.finding)
        if old.kind not in known and sum(now.counts.trials) < need:
            reasons.append(_too_few(need / default * sum(defaults)))
        elif old.kind not in known and old.kind == "values":
            reasons += _why_empty(old, now, claim, stored.verdict == "violated")
    if all(finding.kind in known for finding in findings):
        reasons.append(
            "No witness was counted but those of known leaks. Audit the mechanism again."
        )
    if stored.verdict == "inconclusive":
        reasons.append("The stored audit had no verdict to confirm. Audit the mechanism again.")
    result = audit.spec.result(
        findings,
        next(iter(reasons), None),
        runs=recounts.runs,
        settings={name: value for name, value in stored.settings.items() if name != "stop_early"},
        command=None,
        repeatable=recounts.repeatable,
        interrupted=recounts.interrupted,
    )
    if result.verdict == "no_violation_found":
        notes.append("Only the stored witnesses were tested. A new audit may find another.")
    return replace(result, notes=tuple(notes))


def _why_empty(old: Finding, now: recounting.Recount, claim: Claim, sought: bool) -> list[str]:
    """Guarantee 4. `sought` says that there is a stored violation to look for."""
    # A fix may well remove outputs that only one input gave. Others vanish when the output's form
    # or place has changed, which says nothing of its leak.
    shared = old.hits[1] > 0 and old.hits[0] < old.trials[0]
    if now.one_sided and (shared or not sought):
        return ["The stored event now holds on every run or on none. Audit the mechanism again."]
    if not (sought or power.suffices(claim, power.Effort(now.counts.trials, now.counts.alpha))):
        return ["These runs would probably miss even twice the claimed leak. Raise --runs."]
    return []


def _search_afresh(stored: Result, audit: Audit, needs: Sequence[float], isolate: bool) -> Result:
    """The witnesses were withheld, so a new search has to find them again."""
    budget = stored.settings.get("runs", max(stored.runs, LEAST_RUNS))
    require_whole("The stored runs", budget, LEAST_RUNS, MOST_RUNS)
    # A search counts its witness on about half of its runs, and may need as many as it had.
    need = max(2 * max(needs), stored.runs if any(needs) else 0)
    runs = audit.spec.runs or int(max(budget, min(need, _MOST_DEFAULT_GROWTH * budget)))
    result = audit.changed(runs=runs).run(isolate=isolate)
    note = "The result holds no witness, since its data is sensitive, so this is a new search."
    result = replace(result, notes=(*result.notes, note))
    if result.verdict == "no_violation_found" and runs < need:
        return decided(result, _too_few(need))
    return result


def _too_few(need: float) -> str:
    advice = (
        f"Give it --runs {float(words.at_most(need, 2)):.0f}."
        if need < math.inf
        else "That leak was very faint: audit the mechanism again, with more runs."
    )
    return f"These runs could have missed the stored leak, so they confirm no fix. {advice}"
