"""What the audits of recorded outputs and of canaries share."""

from collections.abc import Mapping, Sequence
from typing import Any

from dpaudit.audits.commands import claim_flags
from dpaudit.audits.settings import Settings
from dpaudit.errors import UsageError, suggest
from dpaudit.files.recordings import Recording
from dpaudit.privacy.claims import AnyClaim
from dpaudit.result import Result

_KEYWORDS = (
    *("claim", "epsilon", "delta", "mu", "rho", "ideal_arithmetic"),
    *("confidence", "seed", "encoding", "public_data"),
)


def settings_and_claim(keywords: Mapping[str, Any]) -> tuple[Settings, AnyClaim]:
    for name in keywords:
        if name not in _KEYWORDS:
            raise UsageError(
                f"An audit of recorded runs has no setting {name!r}.{suggest(name, _KEYWORDS)} "
                f"It takes: {', '.join(_KEYWORDS)}."
            )
    settings = Settings.of({**keywords, "data": ()})  # the data is the recordings, given apart
    claim = settings.stated_claim()
    if claim is None:
        raise UsageError(
            "There is no claim to test. State one, such as --epsilon E (and --delta D) or --mu M; "
            "in Python, claim=dpaudit.PureDP(E)."
        )
    return settings, claim.with_ideal_arithmetic() if settings.ideal_arithmetic else claim


def command_for(
    name: str, recordings: Sequence[Recording], result: Result, flags: Sequence[str] = ()
) -> tuple[str, ...] | None:
    """The words that repeat the audit; None if only Python can."""
    if result.claim.measure == "share" or not all(each.on_disk for each in recordings):
        return None
    files = [f"./{each.name}" if each.name.startswith("-") else each.name for each in recordings]
    statistics = ["--confidence", repr(result.confidence), "--seed", str(result.seed)]
    source = recordings[0].source
    reading = [f"--encoding={source.encoding}"] if source.encoding else []
    reading += [] if source.sensitive else ["--public-data"]
    return ("dpaudit", name, *files, *flags, *reading, *claim_flags(result.claim), *statistics)
