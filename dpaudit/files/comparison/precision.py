"""Finds numbers that were rounded, or misread, in only one of two recordings."""

import math
from decimal import Decimal

import numpy as np

from dpaudit.files.columns import Cells, expanded
from dpaudit.files.comparison.nested import as_json_types, leaves

MANY_VALUES = 32  # distinct values, above which outputs are taken for continuous
_SAMPLE = 2048
_DIGITS_SAMPLE = 256  # printing numbers is slow, and a table may be wide


def _sample(cells: Cells, size: int) -> np.ndarray:
    return expanded(cells[:: len(cells) // size + 1])


def _fractions(cells: Cells, size: int) -> np.ndarray:
    """A sample of the numbers that are not whole, since only those show a precision."""
    found = leaves(as_json_types(_sample(cells, size)))
    floats = [part for part in found if isinstance(part, float) and math.isfinite(part)]
    return _sample(np.array([part for part in floats if part % 1]), size)


def is_fine_grained(cells: Cells) -> bool:
    fractions = _fractions(cells, _SAMPLE)
    return len(np.unique(fractions)) >= max(0.99 * len(fractions), MANY_VALUES)


def unequal_precision(first: Cells, second: Cells) -> str | None:
    """How one side is rounded where the other is not, if it is."""
    sides = [np.unique(_fractions(cells, _DIGITS_SAMPLE)) for cells in (first, second)]
    are_continuous = min(map(len, sides)) >= MANY_VALUES
    if not (are_continuous or np.isclose(sides[0][:, None], sides[1], 0.01).any()):
        return None
    with np.errstate(over="ignore"):
        single = [np.mean(side == side.astype(np.float32)) for side in sides]
    if min(single) == 1:
        return None
    printed = [[Decimal(repr(number)).as_tuple() for number in side.tolist()] for side in sides]
    places = [np.array([-int(each.exponent) for each in side]) for side in printed]
    digits = [np.array([len(each.digits) for each in side]) for side in printed]
    spans = [(side.max(), np.median(side)) for side in digits]
    for coarse, fine, which in ((0, 1, "first"), (1, 0, "second")):
        if single[coarse] == 1 and single[fine] < 0.5 and digits[coarse].max() > 9:
            return f"single precision in only the {which}"
        fixed = np.median(places[coarse]) == places[coarse].max()
        lengths, unit = (places, "decimals") if fixed else (digits, "digits")
        longer = np.mean(lengths[fine] > lengths[coarse].max()) >= 0.5
        if longer and digits[coarse].max() < 16 and spans[0] != spans[1]:
            return f"at most {lengths[coarse].max()} {unit} in the {which} and more in the other"
        # Spreadsheets keep 16 digits, and about a third of all floats need 17.
        if digits[coarse].max() == 16 and np.mean(digits[fine] > 16) * len(digits[coarse]) > 20:
            return f"at most 16 digits in the {which} and more in the other"
    return None


def may_be_thousands(first: Cells, second: Cells) -> bool:
    """Whether one side has 1.234 where the other has 1234."""
    sides = [_sample(cells, _SAMPLE) for cells in (first, second)]
    if any(side.dtype.kind not in "if" for side in sides):
        return False
    sides = [abs(side[np.isfinite(side)]) for side in sides]
    for one, other in (sides, sides[::-1]):
        fractions = one[one % 1 > 0]
        if len(fractions) and one.max() < 1000 <= other.max(initial=0) and not (other % 1).any():
            return bool(fractions.min() > 1 and (fractions == fractions.round(3)).all())
    return False
