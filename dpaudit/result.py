"""The result of an audit, and its JSON form."""

import dataclasses
import html
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec

from dpaudit import plain
from dpaudit.claims import AnyClaim
from dpaudit.counts import Counts
from dpaudit.damage import corrected, damage
from dpaudit.errors import UsageError
from dpaudit.events import Event
from dpaudit.neighbors import AnyRelation
from dpaudit.redaction import hiding_data

FORMAT = 1
Kind: TypeAlias = Literal["values", "edge-inputs", "float-bits"]
Verdict: TypeAlias = Literal["violated", "no_violation_found", "inconclusive"]
KINDS: tuple[Kind, ...] = ("values", "edge-inputs", "float-bits")
_EXIT_STATUS = {"no_violation_found": 0, "violated": 1, "inconclusive": 3}
_ONLY_WHEN_SET = ("mu_lower", "rho_lower", "share_lower", "guesses")
_LARGEST_FILE = 128 * 2**20
_REMEDY = "Run the audit again to make a new one."


@dataclass(frozen=True, kw_only=True)
class Histogram:
    """Where the outputs of the two inputs fall. An estimate, from the search's runs.

    Bin i is [edges[i], edges[i + 1]) or, for categories, labels[i].
    """

    axis: str
    edges: tuple[float, ...] = ()
    labels: tuple[str, ...] = ()
    shares: tuple[tuple[float, ...], tuple[float, ...]]  # of each input's runs, in pair order
    in_event: tuple[bool, ...]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The strongest certified witness of one kind. Pair and counts are in the order of the ratio.

    `pair`, `event`, `event_words` and `histogram` are None where the data is sensitive.
    """

    kind: Kind
    violated: bool
    epsilon_lower: float
    delta_lower: float
    mu_lower: float | None = None
    rho_lower: float | None = None
    share_lower: float | None = None  # of the leak that an accountant's curve allows
    pair: tuple[Any, Any] | None
    change: str  # how the inputs differ, in words that quote no data
    event: Event | None
    event_words: str | None
    hits: tuple[int, int]
    trials: tuple[int, int]
    alpha: float
    ladder: tuple[Counts, ...] = ()  # other thresholds on the same score, certified too
    histogram: Histogram | None = None
    signs: tuple[str, ...] = ()  # hints at the cause, from the search; see docs/results.md

    @property
    def counts(self) -> Counts:
        return Counts(hits=self.hits, trials=self.trials, alpha=self.alpha)


@dataclass(frozen=True, kw_only=True)
class Guesses:
    """The evidence of a one-run audit: guesses at which canaries were included."""

    canaries: int
    guesses: int
    correct: int
    alpha: float


@dataclass(frozen=True, kw_only=True)
class Detectable:
    """The smallest violation that the budget would probably have caught; None if there is none.

    `bound` is in the claim's own measure (ε, μ or ρ), `delta` is at the claimed ε.
    """

    bound: float | None = None
    epsilon: float | None = None
    delta: float | None = None


@dataclass(frozen=True, kw_only=True)
class Look:
    """The certified bound of one kind, in the claim's measure, after so many runs."""

    runs: int
    kind: Kind
    bound: float


@dataclass(frozen=True, kw_only=True)
class TriedPair:
    """A pair that the search tried. `estimate` is in the claim's measure, and is not certified."""

    kind: Kind
    change: str
    inputs: tuple[str, str] | None  # shortened text; None where the data is sensitive
    runs: int
    estimate: float
    chosen: bool


@dataclass(frozen=True, kw_only=True)
class Result:
    """All bounds in one result hold together with probability at least `confidence`."""

    format: int = FORMAT
    name: str
    verdict: Verdict
    reason: str | None = None  # why there is no verdict
    claim: AnyClaim
    neighbors: AnyRelation
    epsilon_lower: float
    delta_lower: float
    mu_lower: float | None = None
    rho_lower: float | None = None
    share_lower: float | None = None
    confidence: float
    runs: int
    seed: int
    findings: tuple[Finding, ...]
    guesses: Guesses | None = None
    detectable: Detectable = Detectable()
    notes: tuple[str, ...] = ()
    repeatable: bool = True
    sensitive: bool = False  # guarantee 8 applied: nothing here quotes data or outputs
    target: str | None = None  # what `dpaudit audit` takes to load the mechanism, if anything
    params: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # other keywords of `audit`
    command: tuple[str, ...] | None = None  # the words of a command that repeats this audit
    searched: tuple[Kind, ...] = ()
    history: tuple[Look, ...] = ()
    pairs_tried: tuple[TriedPair, ...] = ()  # the most leaky of `pair_count`
    pair_count: int = 0
    versions: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """A sensitive result holds no input or event, whatever made it."""
        if not self.sensitive:
            return
        blank: dict[str, Any] = dict.fromkeys(("pair", "event", "event_words", "histogram"))
        vars(self).update(
            findings=tuple(dataclasses.replace(each, **blank) for each in self.findings),
            pairs_tried=tuple(dataclasses.replace(each, inputs=None) for each in self.pairs_tried),
            settings={name: value for name, value in self.settings.items() if name != "pair"},
        )

    @property
    def bound(self) -> float:
        """The certified bound in the claim's own measure, to compare with `claim.limit`."""
        return getattr(self, f"{self.claim.measure}_lower")

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.verdict]

    def to_dict(self) -> dict[str, Any]:
        findings = tuple(
            dataclasses.replace(f, pair=f.pair and plain.encode(list(f.pair)))
            for f in self.findings
        )
        encoded = dataclasses.replace(
            self,
            findings=findings,
            params=plain.encode(self.params),
            settings=plain.encode(self.settings),
        )
        tree = plain.tag_floats(msgspec.to_builtins(encoded))
        for part in (tree, *tree["findings"]):
            for key in _ONLY_WHEN_SET:
                if part.get(key, 0) is None:
                    del part[key]
        return tree

    def to_json(self) -> str:
        # With `indent`, json would leave its encoder in C for one that is many times slower.
        return msgspec.json.format(json.dumps(self.to_dict(), allow_nan=False), indent=1) + "\n"

    @classmethod
    @hiding_data
    def from_json(cls, text: str | bytes, source: str = "The result") -> "Result":
        result = parse_stored(text, cls, FORMAT, source, _REMEDY)
        if problem := damage(result):
            raise UsageError(f"{source} is damaged: {problem}. {_REMEDY}")
        return corrected(result)

    @classmethod
    @hiding_data
    def load(cls, path: str | os.PathLike[str]) -> "Result":
        """The result that an audit stored in this file."""
        results = load_results(Path(path))
        if len(results) > 1:
            raise UsageError(
                f"{path} holds {len(results)} results. Read it with dpaudit.result.load_results."
            )
        return results[0]

    def to_html(self) -> str:
        """The report, as one self-contained page."""
        from dpaudit.report.pages import report_page

        return report_page(self)

    def _repr_html_(self) -> str:
        """In a frame, so that the page and the notebook keep their own styles."""
        return (
            f'<iframe title="Privacy audit" sandbox srcdoc="{html.escape(self.to_html())}" '
            'style="width: 100%; height: 40rem; border: 0; resize: vertical"></iframe>'
        )

    def __repr__(self) -> str:
        from dpaudit.report import words

        return (
            f"<Result {words.shortened(repr(self.name), 80)}: {self.verdict}; "
            f"claimed {self.claim}; certified {words.certified(self, self.claim)}>"
        )

    def __str__(self) -> str:
        from dpaudit.report import words

        return words.summary(self)


@hiding_data
def load_results(path: Path) -> list[Result]:
    """From a file with one result, or with the list that `--json` writes for several audits."""
    try:
        with path.open("rb") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give a result's JSON.") from None
    if len(text) > _LARGEST_FILE:
        raise UsageError(
            f"{path} is over {_LARGEST_FILE >> 20} MiB, the limit for stored results. "
            "Give the JSON of each audit on its own."
        )
    try:
        items = msgspec.json.decode(text, type=list[msgspec.Raw])
    except (ValueError, RecursionError):  # not a list; `from_json` says so if it is damaged
        return [Result.from_json(text, str(path))]
    if not items:
        raise UsageError(f"{path} holds no results. {_REMEDY}")
    return [
        Result.from_json(bytes(item), f"Result {n} of {path}") for n, item in enumerate(items, 1)
    ]


def parse_stored(text: str | bytes, model: Any, newest: int, source: str, remedy: str) -> Any:
    """Strict JSON with a `format` key, checked against a model."""
    try:
        tree = json.loads(text)
        version = tree["format"]
        if version <= newest:
            return msgspec.convert(plain.decode(tree), model)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise UsageError(f"{source} is damaged, or not from dpaudit: {cause}. {remedy}") from None
    raise UsageError(
        f"{source} has format {version}, and this dpaudit reads up to {newest}. Upgrade dpaudit."
    )


def worst_exit_status(statuses: list[int]) -> int:
    """A violation outranks wrong input, which outranks no verdict, which outranks a pass."""
    return min(statuses, key=(1, 2, 3, 0).index)
