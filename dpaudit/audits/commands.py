"""The command that repeats an audit."""

import json
import math
from typing import Any

import numpy as np

from dpaudit.audits.settings import Settings
from dpaudit.errors import UsageError
from dpaudit.privacy.claims import Claim
from dpaudit.privacy.domains import Domain, parse_values
from dpaudit.privacy.neighbors import BY_NAME, OwnPairs, Relation, TableRows
from dpaudit.privacy.registry import Registration
from dpaudit.result import Result
from dpaudit.support import plain


class _NoFlag(Exception):
    """Python can say this, and the command line cannot."""


def flags_can_say(
    settings: Settings,
    entry: Registration,
    params: dict[str, Any],
    claim: Claim,
    relation: Relation,
) -> bool:
    """Flags add to a registration, while a claim or neighbours given in Python replace its own."""
    if settings.claim is not None:
        registered = None if entry.needs else entry.claim_for(params)
        ideal = getattr(registered, "ideal_arithmetic", False)
        if claim.measure == "share" or (ideal and not claim.ideal_arithmetic):
            return False
    if isinstance(settings.neighbors, str | None) or isinstance(relation, TableRows):
        return True
    if relation.name not in BY_NAME:
        return False
    by_flags = Settings(neighbors=relation.name, **_stated(relation))
    try:
        return by_flags.relation_for(entry, params)[0] == relation
    except UsageError:
        return False


def _stated(relation: Relation) -> dict[str, Any]:
    blank = BY_NAME[relation.name]()
    values = {name: getattr(relation, name) for name in relation.__struct_fields__}
    return {name: value for name, value in values.items() if value != getattr(blank, name)}


def command_for(result: Result) -> tuple[str, ...] | None:
    """Its words, for `shlex.join`; None if only Python can repeat this audit."""
    settings = result.settings
    if "command" in settings:
        words = ["dpaudit", "audit", "--command", settings["command"]]
    elif result.target is not None:
        words = ["dpaudit", "audit", result.target]
    else:
        return None
    try:
        words += claim_flags(result.claim, settings.get("compose", 1))
        for name, value in result.params.items():
            text = _as_json(value)
            if plain.encode(json.loads(text)) != plain.encode(value):  # it would arrive as a list
                raise _NoFlag
            words += ["--param", f"{name}={text}"]
        if isinstance(result.neighbors, TableRows):
            words += _table_flags(result.neighbors, settings)
        else:
            words += _relation_flags(result.neighbors)
        if "pair" in settings:
            words += ["--pair", *map(_as_json, settings["pair"])]
    except (_NoFlag, UsageError):
        return None
    for name in ("compose", "timeout", "runs"):
        words += [f"--{name}", str(settings[name])] if name in settings else []
    words += ["--public-data"] if settings.get("public_data") else []
    words += ["--stop-early"] if settings.get("stop_early") else []
    return (*words, "--confidence", repr(result.confidence), "--seed", str(result.seed))


def claim_flags(claim: Claim, composed: int = 1) -> list[str]:
    """The claim for one run. An accountant's has no flags, and comes from the registration."""
    numbers = {
        "epsilon": {
            "epsilon": _one(claim.limit, composed),
            "delta": _one(claim.point[1], composed),
        },
        "mu": {"mu": _one(claim.limit, math.sqrt(composed))},
        "rho": {"rho": _one(claim.limit, composed)},
    }.get(claim.measure, {})
    words = [
        word
        for name, value in numbers.items()
        if value or name != "delta"
        for word in (f"--{name}", repr(value).removesuffix(".0"))
    ]
    return words + (["--ideal-arithmetic"] if claim.ideal_arithmetic else [])


def _one(total: float, factor: float) -> float:
    """The number that was multiplied: 0.1, where dividing gives 0.10000000000000002."""
    short = float(f"{total / factor:.15g}")
    return short if factor * short == total else total / factor


def _relation_flags(relation: Relation) -> list[str]:
    if isinstance(relation, OwnPairs):
        return []
    words = ["--neighbors", relation.name]
    for name, value in _stated(relation).items():
        if name == "fields":
            words += [f"--field={_domain_text(field)}" for field in value]
        elif name == "values":
            words.append(f"--values={_domain_text(Domain(values=value))}")
        else:
            numbers = () if value is True else np.atleast_1d(value).tolist()
            words += [f"--{name.replace('_', '-')}", *(repr(n).removesuffix(".0") for n in numbers)]
    return words


def _table_flags(relation: TableRows, settings: dict[str, Any]) -> list[str]:
    if "data" not in settings:
        raise _NoFlag
    words = ["--neighbors", relation.change, f"--data={settings['data']}"]
    words += [f"--encoding={settings['encoding']}"] if "encoding" in settings else []
    words += [f"--unit={relation.unit}"] if relation.unit else []
    words += ["--finite"] if "finite" in settings else []
    fields = settings.get("fields", {}).items()
    return words + [f"--field={name}={_domain_text(Domain(**field))}" for name, field in fields]


def _domain_text(domain: Domain) -> str:
    if domain.values is None:
        if domain.integers or domain.finite:
            raise _NoFlag
        return f"{domain.low!r}..{domain.high!r}"
    text = ",".join(map(str, domain.values))
    if repr(parse_values(text)) != repr(domain.values):
        raise _NoFlag
    return text


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, default=lambda array: array.tolist(), separators=(",", ":"))
    except (AttributeError, TypeError, ValueError):
        raise _NoFlag from None
