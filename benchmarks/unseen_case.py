"""A mechanism written without sight of the search, with an attack by one who knows its source."""

import copy
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dpaudit.privacy.claims import Claim
from dpaudit.privacy.neighbors import Relation
from dpaudit.stats.evidence import Counts

COUNTING_SHARE = 0.7
BATCH = 2_000


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]
    claim: Claim
    neighbors: Relation
    runs: int  # a budget at which the bare calls cost at most about three seconds
    broken: bool  # whether the claim is truly false
    pair: tuple[Any, Any]  # as the mechanism receives them; the event is likelier on the first
    event: Callable[[Any], bool]  # of one output, or of the exception raised in its place


def adding_to(cases: list[Case]) -> Callable[..., Any]:
    """A decorator that takes the other fields of a case."""

    def case(claim, neighbors, runs, pair, event, *, broken=True):
        def add(function):
            name, inputs = function.__name__.replace("_", "-"), tuple(map(neighbors.as_input, pair))
            cases.append(Case(name, function, claim, neighbors, runs, broken, inputs, event))
            return function

        return add

    return case


def integer_noise(rng: np.random.Generator, epsilon: float, size: Any = None) -> Any:
    """Two-sided geometric noise Z, with Pr[Z ≥ k] = e^(−εk) / (1 + e^(−ε)) for k ≥ 0."""
    success = -math.expm1(-epsilon)
    return rng.geometric(success, size) - rng.geometric(success, size)


def informed_bound(case: Case, seed: int) -> float:
    """What the case's own pair and event certify at 99%, in the measure of its claim."""
    rng = np.random.default_rng(seed)
    trials = round(case.runs * COUNTING_SHARE / 2)
    likelier, other = (
        sum(bool(case.event(output)) for output in _outputs(case.function, data, trials, rng))
        for data in case.pair
    )
    return Counts(hits=(likelier, other), trials=(trials, trials), alpha=0.01).bound(case.claim)


def _outputs(
    function: Callable[..., Any], data: Any, count: int, rng: np.random.Generator
) -> Iterator[Any]:
    if "n_runs" in inspect.signature(function).parameters:
        for done in range(0, count, BATCH):
            yield from function(copy.copy(data), rng=rng, n_runs=min(BATCH, count - done))
        return
    for _ in range(count):
        try:
            output = function(copy.copy(data), rng=rng)
        except Exception as error:
            output = error
        yield output
