"""`dpaudit list`."""

import textwrap
from typing import TYPE_CHECKING, Any

from dpaudit.cli.terminal import say
from dpaudit.errors import UsageError

if TYPE_CHECKING:
    from dpaudit.privacy.registry import Registration


def list_mechanisms() -> int:
    """List the registered mechanisms, with their claims, neighbours and parameters."""
    from dpaudit.privacy.registry import REQUIRED, registered
    from dpaudit.result.words import printable

    for name, entry in sorted(registered().items()):
        defaults = entry.parameters.items()
        facts = {
            "claim": _claim(entry),
            "neighbours": _declared(entry.neighbors_for, "add-remove"),
            "parameters": ", ".join(n if v is REQUIRED else f"{n}={v!r}" for n, v in defaults),
            "broken": entry.flaw,
        }
        lines = "\n".join(f"{label + ':':<12}{fact}" for label, fact in facts.items() if fact)
        say(printable(f"{name}: {entry.summary}\n{textwrap.indent(lines, '    ')}"))
    return 0


def _claim(entry: "Registration") -> str:
    if entry.needs:  # importing it would take longer than all the rest
        return entry.missing or f"computed by {entry.needs[0]}"
    return _declared(entry.claim_for, "none; give one with --epsilon")


def _declared(follow: Any, otherwise: str) -> str:
    try:
        declared = follow({})
    except UsageError:
        return "depends on the parameters"
    if declared is None:
        return otherwise
    return (
        "its own pairs"
        if hasattr(declared, "__iter__") and not isinstance(declared, str)
        else str(declared)
    )
