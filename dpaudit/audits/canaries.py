"""An audit of one training run, from canaries that were each included by a fair coin."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from dpaudit.audits.concluding import largest_bounds, versions
from dpaudit.audits.recorded import command_for, settings_and_claim
from dpaudit.errors import UsageError
from dpaudit.files import reading
from dpaudit.files.recordings import Recording, load
from dpaudit.privacy.claims import AnyClaim
from dpaudit.privacy.neighbors import Recorded
from dpaudit.result import Result
from dpaudit.stats.canary_power import Power, above_chance
from dpaudit.stats.counts import Guesses
from dpaudit.stats.one_run import OneRunTest
from dpaudit.support.redaction import hiding_data

_MISFIRE = 1e-6  # the chance that fair coins are refused
_EXACTLY_HALF = (
    "Exactly half of the canaries are included. The bounds hold if that was chance: each canary "
    "needs a coin of its own, not a place in a split of fixed size."
)


@hiding_data
def audit_canaries(canaries: Any, scores: Any = None, /, **keywords: Any) -> Result:
    """Test an ε, (ε, δ) or μ claim about one training run.

    Give a file or a table with the columns `included` and `score`, or those two as arrays. A higher
    score means likelier to be included. The keywords are the claim's, `confidence`, `seed`,
    `encoding` and `public_data`. Without the last, no error quotes a cell.
    """
    settings, claim = settings_and_claim(keywords)
    _require_testable(claim)
    table = canaries if scores is None else {"included": canaries, "score": scores}
    recording = load(table, "canaries", encoding=settings.encoding, sensitive=settings.sensitive)
    included, scores = _columns(recording)
    seed, alpha = settings.seed_or_fresh(), 1 - settings.confidence
    result = Result(
        name=recording.name,
        verdict="inconclusive",
        reason="Every canary has the same score, so nothing was tested. Check how they are scored.",
        claim=claim,
        neighbors=Recorded(files=(recording.name,), sha256=(recording.sha256,)),
        confidence=float(settings.confidence),
        runs=1,
        seed=seed,
        findings=(),  # a finding's four counts are of independent runs, and canaries are not that
        notes=(_EXACTLY_HALF,) if 2 * included.sum() == len(included) >= 100 else (),
        sensitive=recording.sensitive,
        versions=versions(),
        **largest_bounds((), claim),
    )
    if scores.min() < scores.max():
        result = _judged(result, OneRunTest(len(scores), claim, alpha), included, scores)
    return replace(result, command=command_for("canaries", [recording], result))


def _require_testable(claim: AnyClaim) -> None:
    if claim.measure in ("epsilon", "mu"):
        return
    epsilon, delta = claim.point
    if claim.measure == "rho":  # Bun and Steinke (2016), Proposition 1.3
        delta = 1e-5
        epsilon = claim.limit + 2 * math.sqrt(claim.limit * math.log(1 / delta))
    raise UsageError(
        f"Canaries test ε, (ε, δ) or μ, not {claim}. That claim implies --epsilon {epsilon!r} "
        f"--delta {delta!r}: test that, or --mu if the noise is Gaussian and nothing is sampled."
    )


def _columns(recording: Recording) -> tuple[np.ndarray, np.ndarray]:
    path = Path(recording.name)
    included = reading.flags(recording.table, "included", path)
    scores = reading.numbers(recording.table, "score", path)
    # Refusing only ever withholds a bound, so it cannot add to the chance of a wrong one.
    if stats.binomtest(int(included.sum()), len(included)).pvalue < _MISFIRE:
        raise UsageError(
            f"{path}: {included.sum():,} of {len(included):,} canaries are included, which fair "
            "coins would not give. Include each with probability 1/2, and list every canary. "
            "Dropping rows to even the count does not make the bound valid."
        )
    return included, scores


def _judged(result: Result, game: OneRunTest, included: np.ndarray, scores: np.ndarray) -> Result:
    outcomes, power = game.play(included, scores, result.seed), Power.of(game, scores)
    lower, best = game.bounds(outcomes)
    result = replace(result, guesses=best, **lower)
    if above_chance(outcomes):
        result = replace(result, detectable=power.detectable(outcomes))
    if result.bound > game.claim.limit:
        return replace(result, verdict="violated", reason=None)
    if reason := _why_no_pass(power, outcomes):
        return replace(result, reason=reason)
    return replace(result, verdict="no_violation_found", reason=None)


def _why_no_pass(power: Power, outcomes: list[Guesses]) -> str | None:
    """Guarantee 4."""
    game, claim, everything = power.game, power.game.claim, outcomes[0]
    if stats.binom.cdf(everything.correct, everything.guesses, 0.5) < _MISFIRE:
        return (
            "Included canaries have the lower scores, so the guesses were the wrong way round. "
            "Make a higher score mean likelier to be included: negate a loss."
        )
    if not power.catches_twice_the_claim():
        miss = f"would probably miss even a training with twice the claimed {claim.symbol}."
        if Power.of(game, np.arange(game.canaries)).catches_twice_the_claim():
            return (
                f"So many scores are tied that the guesses {miss} Score the canaries more finely, "
                "or plant more."
            )
        reason = f"{game.canaries:,} canaries are too few: they {miss} Plant more canaries."
        if claim.point[1] > game.alpha / 100:
            reason += " No number is enough once δ nears 1 − confidence: test a smaller δ, or μ."
        return reason
    if not above_chance(outcomes):
        return (
            "The guesses are no better than chance, so nothing shows that these scores could see "
            "a leak. Check that each score is in its own canary's row. Then use a stronger score, "
            "or plant more canaries."
        )
    return None
