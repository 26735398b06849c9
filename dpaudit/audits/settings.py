"""The keywords of an audit, checked, and merged with what the mechanism's registration says."""

import hashlib
import math
import secrets
from collections.abc import Iterable, Mapping, Sequence, Sized
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields
from itertools import islice
from numbers import Integral, Real
from typing import Any

from msgspec import structs

from dpaudit.audits.aligning import aligned, as_arrays
from dpaudit.errors import UsageError, suggest
from dpaudit.privacy import registry
from dpaudit.privacy.accounting import as_claim
from dpaudit.privacy.claims import ZCDP, AnyClaim, ApproxDP, GaussianDP, PureDP
from dpaudit.privacy.inputs import KINDS, Input, Kind, Pair
from dpaudit.privacy.neighbors import BY_NAME, OwnPairs, Relation, TableRows
from dpaudit.privacy.registry import REQUIRED, Registration
from dpaudit.sampling.composition import Composed
from dpaudit.support import plain
from dpaudit.support.redaction import WITHHELD, echo, holds_table, type_of, withholding_text

DEFAULT_CONFIDENCE = 0.99
LEAST_RUNS = 50
MOST_RUNS = 10**13
MOST_OWN_PAIRS = 10_000
RELATION_KEYS = ("domain", "integers", "values", "finite", "fields", "size", "min_size", "distance")
_COLLECTIONS = (
    *("params", "command", "neighbors", "pair", "data"),
    *("domain", "values", "fields", "known_leaks"),
)


@dataclass(frozen=True, kw_only=True, repr=False)  # many of them may hold the user's data
class Settings:
    """The keywords of `dpaudit.audit`, which are the flags of `dpaudit audit`."""

    claim: Any = None
    epsilon: float | None = None
    delta: float | None = None
    mu: float | None = None
    rho: float | None = None
    ideal_arithmetic: bool = False
    params: Mapping[str, Any] = field(default_factory=dict)
    compose: int | None = None
    command: str | Sequence[str] | None = None  # a program, in place of a Python mechanism

    neighbors: Any = None
    domain: tuple[float, float] | None = None
    integers: bool = False
    values: Sequence[Any] | None = None
    finite: bool = False
    fields: Any = None  # a domain for each field of a record or, with `data`, for some columns
    size: int | None = None
    min_size: int | None = None
    distance: float | None = None
    pair: Sequence[Any] | None = None
    data: Any = None  # a file's path, or a DataFrame
    unit: str | None = None
    encoding: str | None = None  # of a text file given as `data`
    public_data: bool = False

    runs: float | None = None
    time: float | None = None
    timeout: float | None = None
    confidence: float = DEFAULT_CONFIDENCE
    stop_early: bool = False
    known_leaks: Sequence[Kind] = ()  # kinds of finding that are shown but decide nothing
    seed: int | None = None
    jobs: int | None = None
    executor: Executor | None = None
    scheduler: str | None = None
    resume: bool = False

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Settings":
        known = [each.name for each in fields(cls)]
        for name in keywords:
            if name not in known:
                hint = suggest(name, known) or " The mechanism's own parameters go in params={…}."
                raise UsageError(f"An audit has no setting {name!r}.{hint}")
        return cls(**{name: value for name, value in keywords.items() if value is not None})

    def __post_init__(self) -> None:
        self._refuse_misplaced_data()
        if not (isinstance(self.confidence, Real) and 0 < 1 - float(self.confidence) < 1):
            raise UsageError(
                "The confidence must be between 0 and 1, such as 0.99, not "
                f"{echo(self.confidence)}."
            )
        if self.runs is not None and self.time is not None:
            raise UsageError("Give the budget as either runs or time, not both.")
        if not isinstance(self.params, Mapping):
            raise UsageError(f"params must map names to values, not be {echo(self.params)}.")
        known = isinstance(self.known_leaks, Iterable) and not isinstance(self.known_leaks, str)
        if not (known and set(map(str, self.known_leaks)) < set(KINDS)):
            raise UsageError(f"known leaks are a list of one or two of {', '.join(KINDS)}.")
        if self.data is None and self.unit is not None:
            raise UsageError("--unit describes a table. Give it with --data FILE.")
        if self.public_data not in (True, False):  # "no" must not publish anything
            raise UsageError(f"public_data is True or False, not {echo(self.public_data)}.")
        if self.encoding is not None:
            _require_text_encoding(self.encoding)
        if self.scheduler is not None and self.executor is not None:
            raise UsageError("Give either a scheduler or an executor, not both.")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise UsageError("executor must be a concurrent.futures.Executor.")
        require_whole("runs", self.runs, LEAST_RUNS, MOST_RUNS)
        require_whole("jobs", self.jobs, 1, 1024)
        require_whole("seed", self.seed, 0, 2**128)
        for name in ("time", "timeout"):
            seconds = getattr(self, name)
            if seconds is not None and not (isinstance(seconds, Real) and 0 < float(seconds) < 1e9):
                raise UsageError(
                    f"{name} must be a positive number of seconds, not {echo(seconds)}."
                )

    def _refuse_misplaced_data(self) -> None:
        """Before any other message can quote it."""
        for name, value in vars(self).items():
            several = isinstance(value, Sized) and not isinstance(value, str)
            if name not in _COLLECTIONS and name != "executor" and several:
                what = "the name of a column" if name == "unit" else "one value"
                raise UsageError(f"{name} takes {what}, not {type_of(value)}.")
            if name in ("command", "fields") and holds_table(value):
                raise UsageError(f"{name} takes no table or column. A table goes in data=.")
        if isinstance(self.data, str) and "\n" in self.data:
            raise UsageError("data is a file's path or a pandas DataFrame, not the file's text.")

    @property
    def sensitive(self) -> bool:
        """Whether guarantee 8 applies, as far as is known before any function has made pairs."""
        tables = self.params, self.neighbors, self.pair
        return not self.public_data and (self.data is not None or holds_table(tables))

    def seed_or_fresh(self) -> int:
        return secrets.randbits(48) if self.seed is None else int(self.seed)

    def stated_claim(self, relation: Relation | None = None) -> AnyClaim | None:
        """The claim that the flags make, if they make one."""
        named = [n for n in ("claim", "epsilon", "mu", "rho") if getattr(self, n) is not None]
        if len(named) > 1:
            raise UsageError(f"Give one claim, not both {named[0]} and {named[1]}.")
        if self.delta is not None and self.epsilon is None:
            raise UsageError(
                "δ is part of an (ε, δ) claim. Give --epsilon too, and no other claim."
            )
        if self.epsilon is not None:
            return ApproxDP(self.epsilon, self.delta) if self.delta else PureDP(self.epsilon)
        if self.mu is not None:
            return GaussianDP(self.mu)
        if self.rho is not None:
            return ZCDP(self.rho)
        return (
            None if self.claim is None or callable(self.claim) else as_claim(self.claim, relation)
        )

    def parameters(self, entry: Registration) -> dict[str, Any]:
        params = dict(self.params)
        declared = entry.parameters
        _require_data_first(entry)
        for name in params:
            open_ended = registry.takes_any_keyword(entry.function)
            if name in registry.FILLED_IN or (name not in declared and not open_ended):
                listed = f"It takes: {', '.join(declared)}." if declared else "It takes none."
                raise UsageError(
                    f"{entry.name} has no parameter {name!r}.{suggest(name, declared)} {listed}"
                )
        claim = self.stated_claim() if isinstance(self.claim, AnyClaim | None) else None
        # The claim for several runs together is not the parameter of each.
        stated = claim.keywords() if claim and not isinstance(entry.function, Composed) else {}
        claimed = {name: stated[name] for name in ("epsilon", "delta") if name in stated}
        for name, default in declared.items():
            if default is REQUIRED and name not in params:
                if name not in claimed:
                    raise UsageError(
                        f"{entry.name} needs its parameter {name!r}: add --param {name}=VALUE."
                    )
                params[name] = claimed[name]
        return params

    def claim_for(
        self, entry: Registration, params: Mapping[str, Any], relation: Relation
    ) -> AnyClaim:
        """A stated claim is for one run, as a registered one is; composition applies to both."""
        if callable(self.claim):
            entry = Registration(entry.function, entry.name, self.claim)
        stated = self.stated_claim(relation)
        # The registration also checks the parameters, so it is consulted even when overridden.
        registered = (
            entry.claim_for(params) if entry.claim and not (stated and entry.needs) else None
        )
        if stated is None and registered is None:
            raise UsageError(
                f"There is no claim to test for {entry.name}. State one with --epsilon E (and "
                "--delta D), --mu M or --rho R; in Python, claim=dpaudit.PureDP(E)."
            )
        claim: Any = stated or as_claim(registered, relation)
        # A flag overrides the number. Whether the claim is about real numbers stays as registered.
        inherited = self.claim is None and getattr(registered, "ideal_arithmetic", False)
        if self.ideal_arithmetic or inherited:
            claim = claim.with_ideal_arithmetic()
        return claim.composed(int(self.compose)) if self.compose else claim

    def relation_for(
        self, entry: Registration, params: Mapping[str, Any]
    ) -> tuple[Relation, list[Pair] | None]:
        """The relation, and the pairs to audit in place of a search if any were given."""
        registered = entry.neighbors_for(params)
        stated = Registration(entry.function, entry.name, neighbors=self.neighbors).neighbors_for(
            params
        )
        declared = registered if stated is None else stated
        flags = {key: getattr(self, key) for key in RELATION_KEYS}
        flags = {
            key: value for key, value in flags.items() if value is not None and value is not False
        }
        if isinstance(declared, TableRows):
            raise UsageError("These neighbours come from a table. Give it with --data FILE.")
        if declared is not None and not isinstance(declared, str | Relation):
            if flags:
                raise UsageError(
                    f"Your own pairs take no {next(iter(flags))}. Give only one of the two."
                )
            return _own_pairs(declared if self.pair is None else [self.pair])
        relation = _relation("add-remove" if declared is None else declared, registered, flags)
        if self.pair is None:
            return relation, None
        first, second = two_inputs(self.pair)
        # With no relation declared, a pair that is not two lists is the user's to vouch for.
        if declared is None and not flags and relation.misshapen(first, second):
            return _own_pairs([as_arrays(first, second)])
        first, second = map(relation.as_input, (first, second))
        if problem := relation.why_not_neighbors(first, second):
            advice = "Change the pair, or name the right relation with --neighbors."
            if self.sensitive:
                raise UsageError(f"The inputs are not neighbours ({relation}). {advice} {WITHHELD}")
            raise UsageError(
                f"{plain.show(first)} and {plain.show(second)} are not neighbours ({relation}): "
                f"{problem}. {advice}"
            )
        return relation, [Pair(Input(first), Input(second), "the given pair")]


def _require_text_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"{echo(name)} is not an encoding of text. Give one that Python knows, such as utf-8, "
            "cp1252 or utf-16."
        ) from None


def _require_data_first(entry: Registration) -> None:
    first = next(iter(registry.signature(entry.function).values()), None)
    if (
        first is None
        or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD)
        or first.name in registry.FILLED_IN
    ):
        raise UsageError(
            f"The first argument of {entry.name} must be the data, given by position, as in "
            "`def mechanism(data, *, rng)`. Wrap it in such a function."
        )


def require_whole(name: str, value: Any, least: int, most: int) -> None:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if value is not None and not (whole and least <= value <= most):
        value = int(value) if whole and abs(value) < 1e15 else value
        ceiling = f"{most:,}" if most < 10**6 else f"10^{int(math.log10(most))}"
        raise UsageError(
            f"{name} must be a whole number from {least} to {ceiling}, not {echo(value)}."
        )


def _relation(declared: str | Relation, registered: Any, flags: dict[str, Any]) -> Relation:
    if isinstance(declared, Relation):
        kind, inherited = type(declared), structs.asdict(declared)
    elif declared in BY_NAME:
        kind = BY_NAME[declared]
        known = structs.asdict(registered) if isinstance(registered, Relation) else {}
        inherited = {key: value for key, value in known.items() if key in kind.__struct_fields__}
    else:
        raise UsageError(
            f"There are no {declared!r} neighbours.{suggest(declared, BY_NAME)} Choose from: "
            f"{', '.join(BY_NAME)}."
        )
    for key in flags:
        if key not in kind.__struct_fields__:
            flag = key.replace("_", "-").removesuffix("s" if key == "fields" else "")
            raise UsageError(
                f"--{flag} does not apply to {kind.__struct_config__.tag} neighbours. Remove it, "
                "or name another relation with --neighbors."
            )
    for group in (("domain", "values", "fields"), ("size", "min_size")):
        if any(key in flags for key in group):
            inherited = {key: value for key, value in inherited.items() if key not in group}
    if "fields" in flags:
        inherited.pop("integers", None)
    return kind(**inherited | flags)


def two_inputs(pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        found = f"of {len(pair):,}" if isinstance(pair, list | tuple) else type_of(pair)
        raise UsageError(
            f"A pair is a tuple of two inputs, not {found}. Give neighbors a list of "
            "such pairs, or a relation such as dpaudit.AddRemove()."
        )
    return pair[0], pair[1]


def _own_pairs(given: Any) -> tuple[Relation, list[Pair]]:
    with withholding_text("Making the pairs"):  # a generator runs only now
        listed = list(islice(given, MOST_OWN_PAIRS + 1)) if isinstance(given, Iterable) else [given]
    if not 1 <= len(listed) <= MOST_OWN_PAIRS:
        raise UsageError(f"Give from 1 to {MOST_OWN_PAIRS:,} pairs of your own.")
    pairs = []
    for number, given_pair in enumerate(map(two_inputs, listed), start=1):
        first, second = aligned(*given_pair)
        pair = Pair(Input(first), Input(second), f"given pair {number}")
        if pair.first == pair.second:
            raise UsageError(f"The two inputs of pair {number} are equal. Make them neighbours.")
        pairs.append(pair)
    keys = "".join(data.key for pair in pairs for data in pair.inputs)
    return OwnPairs(count=len(pairs), digest=hashlib.sha256(keys.encode()).hexdigest()[:16]), pairs
