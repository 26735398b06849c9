"""What the result of an audit holds."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from dpaudit.outputs.events import Event
from dpaudit.privacy.claims import AnyClaim
from dpaudit.privacy.inputs import Kind
from dpaudit.privacy.neighbors import AnyRelation
from dpaudit.stats.counts import Counts, Detectable, Guesses

FORMAT = 1
Verdict: TypeAlias = Literal["violated", "no_violation_found", "inconclusive"]
_EXIT_STATUS = {"no_violation_found": 0, "violated": 1, "inconclusive": 3}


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
class HistoryPoint:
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


@dataclass(frozen=True, kw_only=True, repr=False)
class ResultData:
    """The fields of a `Result`, apart from the code that stores and shows them."""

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
    detectable: Detectable = field(default_factory=Detectable)
    notes: tuple[str, ...] = ()
    repeatable: bool = True
    sensitive: bool = False  # guarantee 8 applied: nothing here quotes data or outputs
    target: str | None = None  # what `dpaudit audit` takes to load the mechanism, if anything
    params: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # other keywords of `audit`
    command: tuple[str, ...] | None = None  # the words of a command that repeats this audit
    searched: tuple[Kind, ...] = ()
    history: tuple[HistoryPoint, ...] = ()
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


def worst_exit_status(statuses: list[int]) -> int:
    """A violation outranks wrong input, which outranks no verdict, which outranks a pass."""
    return min(statuses, key=(1, 2, 3, 0).index)
