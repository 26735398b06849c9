"""From a mechanism and its settings to an audit that is ready to run."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from msgspec import structs

from dpaudit.audits.auditing import Audit
from dpaudit.audits.commands import flags_can_say
from dpaudit.audits.settings import Settings, two_inputs
from dpaudit.errors import UsageError
from dpaudit.privacy import registry
from dpaudit.privacy.inputs import Pair
from dpaudit.privacy.neighbors import OwnPairs, Relation
from dpaudit.result import Result
from dpaudit.sampling import loading, secrecy
from dpaudit.sampling.composition import Composed, compose
from dpaudit.sampling.program import Program
from dpaudit.sampling.sampler import Subject
from dpaudit.support import plain
from dpaudit.support.redaction import hiding_data, holds_table

if TYPE_CHECKING:  # pandas and the statistics load only where they are used
    from dpaudit.privacy.tables import UserTable

_WITHHELD = plain.Opaque("(withheld)")


@hiding_data
def audit(mechanism: Callable[..., Any] | str | None = None, /, **keywords: Any) -> Result:
    """Test a claim about a function, or about a target as `dpaudit audit` takes it.

    The keywords are that command's flags: `claim` (or `epsilon`, `delta`, `mu`, `rho`),
    `neighbors`, `params`, `runs`, `confidence`, `seed`, `jobs` and so on. Wrong usage raises
    UsageError. A mechanism that cannot be run, or Ctrl-C, gives a result with what was certified.
    """
    prepared = prepare(mechanism, Settings.of(keywords))
    try:
        return _without_tables(prepared.run())
    finally:
        if isinstance(prepared.subject.function, Program):
            prepared.subject.function.close()


def _without_tables(result: Result) -> Result:
    """Only Python can give a table as a parameter, or compute a column's domain from its cells."""
    if not result.sensitive:
        return result
    params = {name: _WITHHELD if holds_table(v) else v for name, v in result.params.items()}
    settings = dict(result.settings)
    if "fields" in settings and "data" not in settings:  # to repeat a file's audit takes them
        settings["fields"] = dict.fromkeys(settings["fields"], _WITHHELD)
    return replace(result, params=params, settings=settings)


def prepare(mechanism: Callable[..., Any] | str | None, settings: Settings) -> Audit:
    """Raises UsageError for anything that can be found wrong without running the mechanism."""
    if (mechanism is None) == (settings.command is None):
        raise UsageError("Give one thing to audit: a mechanism, or a program with --command.")
    if settings.encoding is not None and not isinstance(settings.data, str | os.PathLike):
        raise UsageError("--encoding describes a text file. Give its path with --data FILE.")
    timeout = settings.timeout
    if mechanism is None:  # a program times its own answers
        mechanism, timeout = Program(settings.command or "", timeout), None
    named = mechanism if isinstance(mechanism, str) else None
    sensitive = settings.sensitive
    load = secrecy.load_quietly if sensitive else loading.load
    function = load(named) if named is not None else mechanism
    entry = registry.find(named if named is not None and ":" not in named else function)
    if settings.compose is not None:
        compose(entry.function, settings.compose)  # checks the number
    params = settings.parameters(entry)
    relation, pairs, table = _neighbors(settings, entry, params)
    if isinstance(relation, OwnPairs) and not settings.public_data:
        sensitive = sensitive or holds_table(pairs)
        if sensitive:  # who knows all rows but one could find that one by trying hashes
            relation = structs.replace(relation, digest="")
    claim = settings.claim_for(entry, params, relation)
    withheld = sensitive and settings.pair is not None
    has_command = not withheld and flags_can_say(settings, entry, params, claim, relation)
    function, times = entry.function, settings.compose and int(settings.compose)
    name = entry.name if named is None or entry.claim else named
    if isinstance(function, Composed) and times is None:
        times, function, named = len(function.releases), function.function, None
    elif times:
        name = f"{name} × {times}"
    target = named or loading.target_of(function)
    # A name that this process registered itself means nothing to a worker.
    portable = named if named and ":" in named else None
    subject = Subject(function, params, portable, times, timeout, sensitive)
    seed = settings.seed_or_fresh()
    prepared = Audit(
        name, subject, claim, relation, pairs, settings, seed, target, table, has_command
    )
    options = prepared.space().options() if table is None else None
    if options is not None and not any(option.pair.kind == "values" for option in options):
        raise UsageError(
            f"There are no two ordinary inputs that are neighbours under {relation}. Widen the "
            "domain or the distance, or give a --pair."
        )
    return prepared


def _neighbors(
    settings: Settings, entry: registry.Registration, params: dict[str, Any]
) -> "tuple[Relation, list[Pair] | None, UserTable | None]":
    if settings.data is None:
        return *settings.relation_for(entry, params), None
    from dpaudit.audits.column_use import columns_used
    from dpaudit.audits.tables import given_pair, table_for

    table = table_for(settings, entry.neighbors_for(params), columns_used(entry.function, params))
    pairs = None if settings.pair is None else [given_pair(table, *two_inputs(settings.pair))]
    return table.relation, pairs, table
