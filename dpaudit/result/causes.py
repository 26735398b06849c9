"""The usual cause that a violation's evidence points to, and its repair."""

from typing import NamedTuple

from dpaudit.result.model import ResultData
from dpaudit.stats.witness import Finding


class Cause(NamedTuple):
    title: str
    explanation: str
    repair: str


_FLOAT_BITS = Cause(
    "Floating-point bits",
    "The low bits of a floating-point output give the input away: which floats `x + noise` can "
    "produce depends on x.",
    "Round the input to a power-of-two grid and add integer noise on it, or use a library's "
    "float-safe sampler. If the claim is only about real numbers, --ideal-arithmetic states that "
    "weaker claim.",
)
_SKIPPED_FLOATS = Cause(
    "Holes in the noise",
    "The sampler has too few values to reach every float, and the floats that it skips move with "
    "the input. An output on one of them rules that input out.",
    _FLOAT_BITS.repair,
)
_BY_SIGN = {
    "nan-input": Cause(
        "NaN in the data",
        "A record that is NaN shows in the output. Clipping does not remove NaN.",
        "Replace NaN with a fixed value before clipping. If the data can hold none, declare its "
        "--domain, or --finite.",
    ),
    "exception": Cause(
        "An exception that depends on the data",
        "Whether the mechanism raises, or what the error says, depends on the data.",
        "Handle that input like any other, with a default value and the usual noise. If it cannot "
        "occur, declare the --domain or --min-size that rules it out.",
    ),
    "empty-input": Cause(
        "The empty dataset",
        "The mechanism treats the empty dataset differently from one with a record.",
        "Run the same noisy computation on it, and divide by a noisy or public count. If the data "
        "is never empty, declare --min-size 1.",
    ),
    "structure": Cause(
        "A shape that depends on the data",
        "The output's keys, length, order or type depend on the data, with no noise to hide it.",
        "Fix the keys, labels and their order in advance, or select them privately.",
    ),
    "no-noise": Cause(
        "No randomness",
        "The output never varied on either input.",
        "Add noise, and draw it afresh on every call: no fixed seed and no cached answer.",
    ),
    "large-input": Cause(
        "No clipping",
        "One extreme record moves the output by more than the noise hides.",
        "Clip each record to fixed bounds, and scale the noise to them. If the data cannot be so "
        "large, declare its --domain.",
    ),
    "shared-noise": Cause(
        "Shared noise",
        "The difference between two parts of the output has too little noise.",
        "Draw independent noise for each part.",
    ),
}
_IMPOSSIBLE_OUTPUT = Cause(
    "An output that one input does not produce",
    "One input gives outputs that the other gave in none of its runs.",
    "Look for noise that is bounded, one-sided or far too small, and for bounds, thresholds or "
    "categories that are taken from the data.",
)
_TOO_LITTLE_NOISE = Cause(
    "Too little noise",
    "The outputs differ more than the claim allows, as they do when there is too little noise.",
    "Check the sensitivity against the neighbour relation, and that the budget is split among "
    "everything that is released.",
)


def likely_cause(finding: Finding, result: ResultData) -> Cause | None:
    if not finding.violated:
        return None
    if finding.kind == "float-bits":
        return _SKIPPED_FLOATS if "skipped-floats" in finding.signs else _FLOAT_BITS
    one_sided = finding.hits[1] == 0
    # A small excess would show on any input, so a large or an empty one may be there by chance.
    everywhere = any(each.violated and each.kind == "values" for each in result.findings)
    by_chance = () if one_sided else ("large-input", "empty-input" if everywhere else "")
    for sign, cause in _BY_SIGN.items():
        if sign in finding.signs and sign not in by_chance:
            return cause
    return _IMPOSSIBLE_OUTPUT if one_sided else _TOO_LITTLE_NOISE
