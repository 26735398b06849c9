"""From the certificates of an audit to its verdict and its result."""

import functools
import platform
from collections.abc import Iterable
from dataclasses import replace
from importlib import metadata
from typing import Any

import numpy as np

from dpaudit.audits.rounds import Rounds, Unreadable
from dpaudit.audits.shortfalls import too_few_runs
from dpaudit.errors import INTERRUPTED, Dependent, Fault, UsageError
from dpaudit.outputs.wording import Wording
from dpaudit.privacy.claims import Claim
from dpaudit.privacy.inputs import KINDS, Kind
from dpaudit.result import Result
from dpaudit.result.model import Finding, HistoryPoint, TriedPair
from dpaudit.search import explaining
from dpaudit.search.proposals import Proposal
from dpaudit.stats import power
from dpaudit.stats.certify import Certificate
from dpaudit.stats.counts import Detectable
from dpaudit.support import interrupts, plain

_PAIRS_SHOWN = 30
_HERE_ONLY = (
    "The seed does not repeat this audit in a new process. If the mechanism iterates over a set of "
    "strings, sort it, or set PYTHONHASHSEED=0."
)
_CUT = (
    "Some runs were slower than those that were timed, so fewer were made than planned, and the "
    "seed does not repeat this audit. With --runs they are all made."
)


@functools.cache
def versions() -> dict[str, str]:
    packages = ("dpaudit", "numpy", "scipy", "statsmodels", "scikit-learn")
    return {"python": platform.python_version()} | {
        name: metadata.version(name) for name in packages
    }


def largest_bounds(findings: Iterable[Finding], claim: Claim) -> dict[str, Any]:
    """The `…_lower` fields of a result."""
    names = {"epsilon_lower", "delta_lower", f"{claim.measure}_lower"}
    return {name: max((getattr(f, name) for f in findings), default=0.0) for name in names}


def conclude(rounds: Rounds, *, sensitive: bool = False, **context: Any) -> Result:
    """Run the audit. `context` has the fields of the result that describe what was audited."""
    claim, source = rounds.claim, rounds.source
    reason, repeats_here_only = None, False
    try:
        rounds.run()
        if source.repeatable and not source.repeats_elsewhere(rounds.found[-1][1].pair):
            repeats_here_only = True
    except KeyboardInterrupt:
        reason = INTERRUPTED
    except Unreadable as refusal:
        raise UsageError(_told(refusal.args[0], rounds, sensitive)) from None
    except Fault as fault:
        reason = _told(fault, rounds, sensitive)
        if isinstance(fault, Dependent) or rounds.share_raised == 1:
            rounds.found.clear()
    finally:
        interrupts.hold()
    best = _best_of_each_kind(rounds)
    findings = tuple(_finding(certificate, claim, sensitive) for certificate in best)
    violated = rounds.violated
    notes = list(source.notes) + _notes(rounds, sensitive) + [_HERE_ONLY] * repeats_here_only
    notes += [reason] if violated and reason else []
    reason = None if violated else reason or _why_empty(rounds)
    detectable = power.detectable(claim, rounds.effort) if rounds.effort else Detectable()
    return Result(
        verdict="violated" if violated else "inconclusive" if reason else "no_violation_found",
        reason=reason,
        claim=claim,  # type: ignore[arg-type]
        runs=source.drawn,
        findings=findings,
        detectable=detectable,
        notes=tuple(notes),
        repeatable=source.repeatable and not (repeats_here_only or source.clock.has_cut),
        sensitive=sensitive,
        searched=_searched(rounds),
        history=_history(rounds),
        pairs_tried=_pairs_tried(rounds, best, sensitive),
        pair_count=_pair_count(rounds),
        versions=versions(),
        **largest_bounds(findings, claim),
        **context,
    )


def _told(fault: Fault, rounds: Rounds, sensitive: bool) -> str:
    """A sensitive input is named by its pair's change, which quotes no data."""
    if not sensitive:
        return str(fault)
    pairs = [arm.option.pair for arm in rounds.race.arms if rounds.source.failed_on in arm.inputs]
    alone = len({pair.change for pair in pairs}) == 1  # and not the table that all pairs share
    return fault.message + (f" The input was of the pair: {pairs[0].change}." if alone else "")


def _why_empty(rounds: Rounds) -> str | None:
    """Why finding nothing would mean nothing (guarantee 4)."""
    claim = rounds.claim
    if set(_searched(rounds)) <= set(rounds.known_leaks):
        return "Every kind of leak that could be searched is a known one, so nothing was tested."
    if (tried := _pair_count(rounds)) < (given := rounds.race.space.required):
        return (
            f"The runs were enough for only {tried:,} of the {given:,} given pairs. Raise --runs."
        )
    if rounds.effort and power.suffices(claim, rounds.effort):
        return None
    return too_few_runs(
        claim, rounds.alpha, rounds.source.clock, rounds.source.drawn, rounds.effort
    )


def _pair_count(rounds: Rounds) -> int:
    return len({arm.option.key for arm in rounds.race.arms + rounds.race.retired if arm.studied[0]})


def _best_of_each_kind(rounds: Rounds) -> list[Certificate]:
    best: dict[Kind, Certificate] = {}
    for _, certificate in rounds.found:
        known = best.get(certificate.pair.kind)
        if known is None or certificate.bound >= known.bound:
            best[certificate.pair.kind] = certificate
    return [best[kind] for kind in KINDS if kind in best]


def _finding(certificate: Certificate, claim: Claim, sensitive: bool) -> Finding:
    pair, event, counts = certificate.pair, certificate.event, certificate.counts
    proposal: Proposal = certificate.origin
    first, second = proposal.samples
    samples = (first, second) if pair.first == proposal.arm.option.pair.first else (second, first)
    finding = Finding(
        kind=pair.kind,
        violated=certificate.bound > claim.limit,
        pair=None,
        change=pair.change,
        event=None,
        event_words=None,
        hits=counts.hits,
        trials=counts.trials,
        alpha=counts.alpha,
        ladder=tuple(rung if event.above else rung.complement() for rung in certificate.ladder),
        **counts.lower_bounds(claim),
    )
    with np.errstate(all="ignore"):
        finding = replace(finding, signs=explaining.signs(pair, event, samples))
        if sensitive:
            return finding
        wording = Wording(samples)
        return replace(
            finding,
            pair=(pair.first.stored, pair.second.stored),
            event=event,
            event_words=wording.event(event) or "an output unlike any that the search saw",
            histogram=explaining.histogram(event, samples, wording) if proposal.real else None,
        )


def _notes(rounds: Rounds, sensitive: bool) -> list[str]:
    notes = []
    if not rounds.source.repeatable:
        notes.append(
            "The seed does not repeat this audit: the mechanism has randomness or state of its own."
        )
    if rounds.source.clock.has_cut and rounds.found:
        notes.append(_CUT)
    if 0 < rounds.share_raised < 1:
        example = "" if sensitive else f", such as {rounds.first_error}"
        notes.append(
            f"{rounds.raised:,} runs raised an exception{example}. Exceptions count as output."
        )
    return notes


def _searched(rounds: Rounds) -> tuple[Kind, ...]:
    arms = [arm for arm in rounds.race.arms + rounds.race.retired if arm.studied[0]]
    kinds = {arm.option.pair.kind for arm in arms} | {"float-bits" for arm in arms if arm.bits}
    return tuple(kind for kind in KINDS if kind in kinds)


def _history(rounds: Rounds) -> tuple[HistoryPoint, ...]:
    so_far: dict[Kind, float] = {}
    looks = []
    for runs, certificate in rounds.found:
        kind = certificate.pair.kind
        so_far[kind] = max(so_far.get(kind, 0.0), certificate.bound)
        looks.append(HistoryPoint(runs=runs, kind=kind, bound=so_far[kind]))
    return tuple(looks)


def _pairs_tried(rounds: Rounds, best: list[Certificate], sensitive: bool) -> tuple[TriedPair, ...]:
    witnesses = {(c.pair.kind, frozenset(c.pair.inputs)): c.origin for c in best}
    tried: dict[Any, TriedPair] = {}
    for arm in sorted(rounds.race.retired + rounds.race.arms, key=lambda arm: arm.optimistic):
        pair = arm.option.pair
        estimates: dict[Kind, float] = {pair.kind: arm.optimistic} if arm.studied[0] else {}
        if arm.leaks_through_bits:
            estimates["float-bits"] = arm.bits[0].forecast.optimistic
        for kind, estimate in estimates.items():
            witness = witnesses.get((kind, arm.option.key))
            tried[kind, arm.option.key] = TriedPair(
                kind=kind,
                change=pair.change,
                inputs=None
                if sensitive
                else (plain.show(pair.first.data, 48), plain.show(pair.second.data, 48)),
                runs=arm.studied[0],
                estimate=round(witness.forecast.optimistic if witness else estimate, 6),
                chosen=witness is not None,
            )
    ranked = sorted(tried.values(), key=lambda each: (not each.chosen, -each.estimate))
    return tuple(ranked[:_PAIRS_SHOWN])
