"""The ways in which an audit fails to happen."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Wrong usage or input (exit 2). The message names the cause and the fix."""


class Fault(Exception):
    """The mechanism could not be run, so there is no verdict (exit 3).

    `detail` is the mechanism's own text. It may quote its input, so it is kept apart from the
    message and withheld when the input is sensitive.
    """

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message, detail)
        self.message = message
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.message}\n{self.detail}".strip()


class Dependent(Fault):
    """The runs are not independent and identically distributed, so no bound on them holds."""


class Interrupted(Fault):
    """Ctrl-C or its kin ended the audit."""

    def __init__(self, message: str = "The audit was interrupted.", detail: str = "") -> None:
        super().__init__(message, detail)


class Unreadable(Fault):
    """Part of the output could not be read."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    spelt = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(word.lower(), spelt, n=1, cutoff=0.6)
    return f" Did you mean {spelt[nearest[0]]!r}?" if nearest else ""
