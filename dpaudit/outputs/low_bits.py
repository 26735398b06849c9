"""Keys and texts with their floats rounded, so that reading them reads no low bits.

A leak through those bits counts as `float-bits`, and shows in the columns that hold the numbers.
"""

import re
from decimal import Decimal
from typing import Any

NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_LONG_OR_ZERO = re.compile(r"[\d.]{12}|\.\d*[eE]|-0\.0", re.ASCII)
_SHORT = 10  # significant digits, up to which a number is taken as it is
_DIGITS = 6  # that are kept of a longer one: as many as single precision holds
_ZERO = 1e-11  # below this, a printed float is taken for the rounding error of a zero


def key_text(key: Any) -> str:
    """The repr of a key, in which 0.1 + 0.2 and 0.3 are the same."""
    if type(key) is float:
        return repr(_to_digits(key, 12))
    return repr(key) if type(key) is int else without_low_bits(repr(key))


def without_low_bits(text: str) -> str:
    return NUMBER.sub(_rounded, text) if _LONG_OR_ZERO.search(text) else text


def _rounded(match: re.Match[str]) -> str:
    written = match[0]
    mantissa, _, exponent = written.lower().partition("e")
    if "." not in mantissa or len(exponent) > 4:
        return written
    number, digits = float(written), len(mantissa.lstrip("+-0.").replace(".", ""))
    if abs(number) < _ZERO and (exponent or digits or written[0] == "-"):
        return "0.0" if exponent or digits else written[1:]
    if digits <= _SHORT:
        return written
    # Past 17 digits, a number can say more than its float does.
    decimal = Decimal(written)
    unit = Decimal(1).scaleb(int(decimal.as_tuple().exponent))
    if digits > 17 and abs(Decimal(number) - decimal) > unit:
        return written
    tidy = _to_digits(number, 12)  # first, or low bits would break ties
    return repr(tidy if tidy == _to_digits(tidy, _SHORT) else _to_digits(tidy, _DIGITS))


def _to_digits(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}") + 0.0
