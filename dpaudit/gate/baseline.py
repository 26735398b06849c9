"""The committed record of each audit: its claim, settings and witnesses. Reading runs no code."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from dpaudit.errors import UsageError
from dpaudit.files.writing import write_atomically
from dpaudit.outputs.events import Event
from dpaudit.privacy.claims import AnyClaim
from dpaudit.privacy.domains import Domain
from dpaudit.privacy.inputs import Kind
from dpaudit.privacy.neighbors import AnyRelation
from dpaudit.result.storage import parse_stored
from dpaudit.stats.counts import Counts
from dpaudit.support import plain

FORMAT = 1
_REMEDY = "Restore it from version control, or delete it and run `dpaudit gate --update`."
_SPREAD = ("audits", "witnesses")  # all else takes one line, however long


@dataclass(frozen=True, kw_only=True)
class Witness:
    """The counts are from runs that did not choose it. `upper_bound` is in the claim's measure."""

    kind: Kind
    change: str
    pair: tuple[Any, Any]
    event: Event
    event_words: str
    hits: tuple[int, int]
    trials: tuple[int, int]
    alpha: float
    upper_bound: float

    def __post_init__(self) -> None:
        if not self.upper_bound >= 0:
            raise ValueError(f"impossible upper bound: {self.upper_bound}")
        self.counts_at(self.alpha)

    def counts_at(self, alpha: float) -> Counts:
        return Counts(hits=self.hits, trials=self.trials, alpha=alpha)


@dataclass(frozen=True, kw_only=True)
class Record:
    name: str
    claim: AnyClaim
    neighbors: AnyRelation
    runs: int
    known_leaks: tuple[Kind, ...] = ()
    pair: Any = None  # the one pair that the entry is limited to, if it is
    columns: dict[str, Domain] = field(default_factory=dict)  # these two limit a table's values
    finite: bool = False
    mechanism: dict[str, Any] = field(default_factory=dict)  # target, parameters and so on
    witnesses: tuple[Witness, ...] = ()


@dataclass(frozen=True)
class _Baseline:
    format: int
    audits: tuple[Record, ...]

    def __post_init__(self) -> None:
        if len({record.name for record in self.audits}) < len(self.audits):
            raise ValueError("two audits have one name")


def read(path: Path) -> dict[str, Record] | None:
    """By name; None if nothing has been recorded."""
    try:
        text = path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {_REMEDY}") from None
    baseline = parse_stored(text, _Baseline, FORMAT, str(path), _REMEDY)
    return {record.name: record for record in baseline.audits}


def write(path: Path, records: Iterable[Record]) -> None:
    audits = [_as_tree(record) for record in sorted(records, key=lambda record: record.name)]
    write_atomically(path, _laid_out({"format": FORMAT, "audits": audits}, "") + "\n")


def size_of(witness: Witness) -> int:
    return len(_line(plain.tag_floats(msgspec.to_builtins(_encoded(witness)))))


def _encoded(witness: Witness) -> Witness:
    return replace(witness, pair=plain.encode(list(witness.pair)))


def _as_tree(record: Record) -> dict[str, Any]:
    encoded = replace(
        record,
        pair=plain.encode(record.pair),
        mechanism=plain.encode(record.mechanism),
        witnesses=tuple(map(_encoded, record.witnesses)),
    )
    tree = plain.tag_floats(msgspec.to_builtins(encoded))
    return {key: value for key, value in tree.items() if value}


def _line(value: Any) -> str:
    return json.dumps(
        value, sort_keys=True, ensure_ascii=False, allow_nan=False, separators=(",", ":")
    )


def _laid_out(tree: dict[str, Any], indent: str) -> str:
    lines, inner = [], indent + "    "
    for key, value in sorted(tree.items()):
        if key in _SPREAD:
            items = ",\n".join(inner + _laid_out(item, inner) for item in value)
            lines.append(f'{indent}  "{key}": [\n{items}\n{indent}  ]')
        else:
            lines.append(f'{indent}  "{key}": {_line(value)}')
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
