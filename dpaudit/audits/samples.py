"""An audit of outputs that were recorded elsewhere, on two neighbouring inputs."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from dpaudit.audits.concluding import conclude
from dpaudit.audits.recorded import command_for, settings_and_claim
from dpaudit.audits.rounds import Rounds
from dpaudit.files.matching import match
from dpaudit.files.recordings import load
from dpaudit.privacy.inputs import Input, Pair
from dpaudit.privacy.neighbors import Recorded
from dpaudit.result import Result
from dpaudit.sampling import secrecy
from dpaudit.sampling.recorded import RecordedRuns
from dpaudit.search.pairs.spaces import GivenPairs
from dpaudit.support.redaction import hiding_data

# The engine's advice names flags that recorded runs do not have.
_ADVICE = {
    "--runs": "Record more runs on each input.",
    "--neighbors": "Check that the files hold the mechanism's outputs.",
}


@hiding_data
def audit_samples(
    first: Any,
    second: Any,
    /,
    *,
    columns: Sequence[str] | str = (),
    as_written: bool = False,
    **keywords: Any,
) -> Result:
    """Test a claim on the outputs of independent runs on D and on D′, a run in each row.

    Each side is a path, a DataFrame, an array or a list. `columns` names the outputs, if not all
    columns are. `as_written` says that both sides were saved alike, so that unequal precision or
    spelling is the mechanism's doing. The result quotes no output, unless `public_data` is true.
    The other keywords are the claim's, `confidence`, `seed` and `encoding`.
    """
    settings, claim = settings_and_claim(keywords)
    named = [columns] if isinstance(columns, str) else list(map(str, columns or ()))
    sensitive = settings.sensitive
    read = partial(load, encoding=settings.encoding, sensitive=sensitive, expected=named)
    recordings = read(first, "first"), read(second, "second")
    matched = match(*recordings, named, ideal=claim.ideal_arithmetic, as_written=as_written)
    names = tuple(each.name for each in recordings)
    pair = Pair(Input(names[0]), Input(names[1]), "the two recorded inputs")
    seed = settings.seed_or_fresh()
    source = RecordedRuns(
        {
            data: {name: sides[side] for name, sides in matched.columns.items()}
            for side, data in enumerate(pair.inputs)
        },
        seed,
    )
    source.notes += matched.notes
    # The search takes its share of the shorter side from each. The last round counts all the rest.
    budget = 2 * int(min(map(source.available, pair.inputs)))
    alpha = 1 - settings.confidence
    rounds = Rounds(source, GivenPairs([pair]), claim, runs=lambda: budget, alpha=alpha, seed=seed)
    guard = secrecy.withholding(usage_errors=True) if sensitive else contextlib.nullcontext()
    with guard, threadpool_limits(limits=1):  # a sum split among threads can round differently
        result = conclude(
            rounds,
            sensitive=sensitive,
            name=" vs ".join(names),
            neighbors=Recorded(files=names, sha256=tuple(each.sha256 for each in recordings)),
            confidence=float(settings.confidence),
            seed=seed,
            settings={"columns": matched.shown, "as_written": as_written},
        )
    flags = [f"--column={name}" for name in named] + ["--as-written"] * as_written
    return replace(
        result,
        reason=result.reason and _readvised(result.reason),
        command=command_for("samples", recordings, result, flags),
    )


def _readvised(reason: str) -> str:
    cause, _, advice = reason.rpartition(". ")
    return next((f"{cause}. {ours}" for flag, ours in _ADVICE.items() if flag in advice), reason)
