"""The findings of a search that a baseline can hold."""

import math

from dpaudit.audits import recounting
from dpaudit.gate import baseline
from dpaudit.gate.baseline import Witness
from dpaudit.gate.shortening import shortened
from dpaudit.result import Result

LARGEST_WITNESS = 250_000  # characters of JSON


def drafts_of(result: Result) -> tuple[list[Witness], list[str]]:
    """Witnesses that are still to be counted afresh, and why any other was left out."""
    drafts, notes = [], []
    for finding in result.findings:
        if finding.pair is None or finding.event is None:
            continue
        draft = Witness(
            kind=finding.kind,
            change=finding.change,
            pair=finding.pair,
            event=shortened(finding.event),
            event_words=finding.event_words or "",
            hits=finding.hits,
            trials=finding.trials,
            alpha=finding.alpha,
            upper_bound=math.inf,
        )
        if recounting.holds_opaque(draft.pair):
            notes.append(f"The {draft.kind} witness holds objects that JSON cannot store.")
        elif baseline.size_of(draft) > LARGEST_WITNESS:
            notes.append(f"The {draft.kind} witness is too large to record.")
        else:
            drafts.append(draft)
    return drafts, notes
