"""Counts a stored witness on fresh runs, and says what such counts can show."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy.special import ndtri

from dpaudit.audits.auditing import Audit
from dpaudit.audits.concluding import largest_bounds
from dpaudit.errors import UsageError
from dpaudit.outputs.events import Event
from dpaudit.privacy import bounds
from dpaudit.privacy.claims import Claim
from dpaudit.privacy.inputs import Input, Kind, Pair
from dpaudit.result import Result
from dpaudit.result.model import Finding
from dpaudit.sampling import secrecy
from dpaudit.sampling.pool.cluster import executor_for
from dpaudit.sampling.sampler import Sampler
from dpaudit.stats import intervals
from dpaudit.stats.certify import Certifier, Look
from dpaudit.stats.counts import Counts
from dpaudit.stats.tallies import Ladder, Request, require_signal
from dpaudit.support import plain

_EXAMINED = 8


class Stored(Protocol):
    """A finding of a result, or a witness of a baseline."""

    @property
    def kind(self) -> Kind: ...
    @property
    def change(self) -> str: ...
    @property
    def pair(self) -> tuple[Any, Any] | None: ...
    @property
    def event(self) -> Event | None: ...
    @property
    def event_words(self) -> str | None: ...


@dataclass(frozen=True)
class Recount:
    counts: Counts  # in the stored order
    finding: Finding  # turned the other way if only that violates the claim

    @property
    def one_sided(self) -> bool:
        """Whether the event held on every run or on none, and so told nothing apart."""
        return sum(self.counts.hits) in (0, sum(self.counts.trials))


@contextlib.contextmanager
def fresh_sampler(audit: Audit, purpose: str, *, isolate: bool = False) -> Iterator[Sampler]:
    """Its runs are not those of a search, even one with the same seed (guarantee 2)."""
    digest = hashlib.blake2b(f"{purpose} {audit.seed}".encode(), digest_size=16).digest()
    with executor_for(audit.settings.scheduler, audit.settings.executor) as executor:
        settings = replace(audit.settings, scheduler=None, executor=executor)
        reseeded = replace(audit, seed=int.from_bytes(digest), settings=settings)
        with reseeded.sampler(isolate=isolate) as sampler:
            yield sampler


def holds_opaque(value: Any) -> bool:
    """Whether storing this value loses part of it."""
    return "{'$opaque':" in repr(plain.encode(value))


def _inputs(audit: Audit, pair: tuple[Any, Any]) -> tuple[Input, Input]:
    """In the relation's own type: stored strings have lost their common width (guarantee 5)."""
    return audit.inputs_from([audit.relation.as_input(data) for data in pair])


def why_not_covered(audit: Audit, witness: Stored) -> str | None:
    """Why this audit does not cover the witness, if it does not."""
    assert witness.pair is not None
    if witness.kind == "float-bits" and audit.claim.ideal_arithmetic:
        return "the claim is about real numbers"
    if holds_opaque(witness.pair):
        return "its inputs hold objects that JSON cannot store"
    try:
        inputs = set(_inputs(audit, witness.pair))
    except UsageError as error:
        return str(error).rstrip(".")
    if len(inputs) < 2:
        return "its inputs are equal"
    if audit.pairs is not None:
        given = any(inputs == set(pair.inputs) for pair in audit.pairs)
        return None if given else "its inputs are not among the given pairs"
    try:
        return audit.relation.why_not_neighbors(*witness.pair)
    except (TypeError, ValueError):
        return f"its inputs do not fit {audit.relation}"


def recount(
    sampler: Sampler, audit: Audit, witness: Stored, trials: tuple[int, int], alpha: float
) -> Recount:
    """Raises Fault where the runs can support no verdict on this witness."""
    if not audit.subject.sensitive:
        return _recount(sampler, audit, witness, trials, alpha)
    # An earlier version may have stored the witness of inputs that now count as sensitive.
    with secrecy.withholding(usage_errors=False):
        now = _recount(sampler, audit, witness, trials, alpha)
    return replace(now, finding=replace(now.finding, pair=None, event=None, event_words=None))


def _recount(
    sampler: Sampler, audit: Audit, witness: Stored, trials: tuple[int, int], alpha: float
) -> Recount:
    assert witness.pair is not None and witness.event is not None
    claim, event = audit.claim, witness.event
    pair = Pair(*_inputs(audit, witness.pair), witness.change, witness.kind)
    if not event.above:  # a ladder counts the runs above a threshold
        pair, trials = pair.swapped(), (trials[1], trials[0])
    sampler.budget = sampler.drawn + sum(trials)
    sampler.examine(pair.first, _EXAMINED)
    certifier = Certifier(sampler, claim, alpha)
    certifier.open(pair, Ladder(event.score, (event.threshold,)), [Look(trials, (alpha,))])
    first, second = certifier.draw(list(map(Request, pair.inputs, trials)))
    certificate = certifier.certificates[0]
    counts = certificate.ladder[0] if event.above else certificate.ladder[0].complement()
    if certificate.bound <= claim.limit:
        require_signal(first + second, f"the {witness.kind} witness")
    turned = counts.bound(claim) <= claim.limit < certificate.bound
    shown = counts.complement() if turned else counts
    finding = Finding(
        kind=witness.kind,
        violated=certificate.bound > claim.limit,
        pair=(witness.pair[1], witness.pair[0]) if turned else witness.pair,
        change=witness.change,
        event=event.complement() if turned else event,
        event_words=f"anything but: {witness.event_words}" if turned else witness.event_words,
        hits=shown.hits,
        trials=shown.trials,
        alpha=alpha,
        **shown.lower_bounds(claim),
    )
    return Recount(counts, finding)


def result_of(audit: Audit, findings: list[Finding], runs: int, reason: str | None) -> Result:
    """Recounted witnesses as a result. A violation outranks a `reason` for no verdict."""
    violated = any(f.violated and f.kind not in audit.settings.known_leaks for f in findings)
    return replace(
        audit.without_verdict(""),
        verdict="violated" if violated else "inconclusive" if reason else "no_violation_found",
        reason=None if violated else reason,
        findings=tuple(findings),
        runs=runs,
        **largest_bounds(findings, audit.claim),
    )


def likely_bound(
    claim: Claim,
    rates: tuple[bounds.Numbers, bounds.Numbers],
    trials: tuple[bounds.Numbers, bounds.Numbers],
    alpha: float,
    chance: float,
) -> np.ndarray:
    """The lower bound that an event of these rates reaches with about this chance. For planning."""
    z = ndtri(chance)  # on both sides at once, which errs towards too little power
    p, q, n, m = np.broadcast_arrays(*rates, *trials)
    x = np.clip(np.floor(n * p - z * np.sqrt(n * p * (1 - p))), 0, n)
    y = np.clip(np.ceil(m * q + z * np.sqrt(m * q * (1 - q))), 0, m)
    return claim.bound(
        intervals.clopper_pearson(x, n, alpha)[0], intervals.clopper_pearson(y, m, alpha)[1]
    )
