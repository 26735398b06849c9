"""What each number of dpaudit/search/policy.py is worth, on a quick set of audits.

    python policy.py EDGE_MOVES=0 'OPTIMISM*2' no-additive --rows kinds/ stopping/

A change sets a number, multiplies it, or leaves out a learner. Commas between changes make them
together. Each row that reads the number is audited with and without the change, on the same seed.
The rows that lose most are audited again on other seeds, since one loss may be chance.

A score is the certified bound or, in early stopping, one over the runs. Higher is better.
"""

import argparse
import ast
import re
import time
from contextlib import ExitStack
from functools import cache, partial
from statistics import mean
from types import ModuleType
from typing import NamedTuple
from unittest import mock

import leak_kinds
import numpy as np
import unseen_add_remove
import unseen_answers
import unseen_local
import unseen_replace
from markdown_table import print_table
from published_figures import SEQUENTIAL, SNIPER
from scipy.stats import sem

import dpaudit
from dpaudit.search import policy
from dpaudit.search.learners.candidates import LEARNERS

SWITCHED_OFF = (
    *(f"no-{name}" for name in LEARNERS if name != "thresholds"),
    *(f"{name}=1e18" for name in ("TREE_RUNS", "BOOSTING_RUNS", "VALIDATION_BUDGET")),
    *("INCREMENTS_KEEP_UP=1e18", "RESTRETCH_OUTSIDE=(0,1e18)", "EVEN_SHARE=1"),
    *("FOLLOW_UP_ROUNDS=0", "RECOMBINED=0", "CORNER_Z=1e18"),
    *(f"{name}=0" for name in ("EDGE_MOVES", "OPTIMISM", "STRETCH_ERROR", "TRANSFERRED_SUMS")),
    *(f"{name}=0" for name in ("SHARE_GROWTH", "SMOOTHING", "EXTRA_ROUNDS")),
    *("WIDE_STRETCH=1", "VALIDATION_UNSTRETCH=1", "OPTIMISTIC_WEIGHT=1e-9"),
)
NAMES = {name for name in vars(policy) if name.isupper()}
REPEATS = {
    "stopping": 8,
    "few": 8,
    "kinds": 2,
}  # audits in one score, where they are quick and vary much
audit = partial(partial, dpaudit.audit)
stopping = partial(audit, runs=10**6, confidence=0.95, stop_early=True)
ROWS = {f"kinds/{name}": each for name, each in leak_kinds.AUDITS.items()}
for name, epsilon in SEQUENTIAL:
    ROWS[f"stopping/{name}-{epsilon}"] = stopping(
        name, params={"epsilon": epsilon}, pair=([0], [0, 1])
    )
for name in ("laplace-half-noise", "sum-unclipped", "sum-keeps-nan", "svt-5"):
    ROWS[f"stopping/{name}"] = stopping(name)
for name in ("sum-unclipped", "sum-keeps-nan", "noisy-hist-2", "rr-card", "bloom-filter"):
    ROWS[f"few/{name}"] = audit(name, runs=400)
for name, row in SNIPER.items():
    ROWS[f"tightness/{name}"] = audit(name, runs=int(row.small_runs / 10), confidence=0.9)
for module in (unseen_add_remove, unseen_replace, unseen_answers, unseen_local):
    for case in module.CASES:
        ROWS[f"unseen/{case.name}"] = audit(
            case.function, claim=case.claim, neighbors=case.neighbors, runs=case.runs // 4
        )


class Outcome(NamedTuple):
    score: float
    violations: int
    seconds: float
    unread: frozenset[str]  # numbers that cannot have affected it


def patch(change):
    if change.startswith("no-"):
        return mock.patch.dict(LEARNERS, {change[3:]: lambda study: iter(())})
    name, operator, text = re.split(r"([=*])", change, maxsplit=1)
    value, usual = ast.literal_eval(text), getattr(policy, name)
    if operator == "*":
        value = np.multiply(usual, value).astype(np.asarray(usual).dtype).tolist()
    return mock.patch.object(policy, name, value)


def parts(change):
    return re.split(r",(?=[a-zA-Z])", change) if change else []


@cache
def outcome(row, seed, change=""):
    unread, start = set(NAMES), time.process_time()

    class Watched(ModuleType):
        def __getattribute__(self, name):
            unread.discard(name)
            return super().__getattribute__(name)

    repeats = REPEATS.get(row.split("/")[0], 1)
    with ExitStack() as stack:
        for each in parts(change):
            stack.enter_context(patch(each))
        policy.__class__ = Watched
        results = [ROWS[row](seed=seed * repeats + i, jobs=1) for i in range(repeats)]
    is_timed = row.startswith("stopping/")
    score = 1 / mean(r.runs for r in results) if is_timed else mean(r.bound for r in results)
    violations = sum(result.verdict == "violated" for result in results)
    return Outcome(score, violations, time.process_time() - start, frozenset(unread))


def compared(row, seed, change):
    """The outcomes with the defaults, and with the change."""
    usual = outcome(row, seed)
    names = {re.split(r"[=*]", each)[0] for each in parts(change)}
    return usual, usual if names <= usual.unread else outcome(row, seed, change)


def gain(usual, changed):
    """From −1 to 1, as a share of the better score."""
    return (changed.score - usual.score) / (max(usual.score, changed.score) or 1)


def summary(pairs):
    gains = [gain(*pair) for pair in pairs]
    return f"{mean(gains):+.1%} ± {sem(gains) if len(gains) > 1 else np.nan:.1%}"


def line(change, rows, seeds, again=4, most=2):
    first = {row: [compared(row, seed, change) for seed in seeds] for row in rows}
    gains = {row: mean(gain(*pair) for pair in pairs) for row, pairs in first.items()}
    losers = [row for row in sorted(rows, key=gains.get)[:most] if again and gains[row] < -0.03]
    fresh = range(max(seeds) + 1, max(seeds) + 1 + again)
    checks = [f"{row} {summary([compared(row, s, change) for s in fresh])}" for row in losers]
    pairs = [pair for each in first.values() for pair in each]
    return (
        change,
        f"{sum(usual.score != changed.score for usual, changed in pairs)}/{len(pairs)}",
        summary(pairs),
        f"{sum(changed.violations - usual.violations for usual, changed in pairs):+}",
        f"{sum(pair[1].seconds for pair in pairs) / sum(pair[0].seconds for pair in pairs):.2f}",
        "; ".join(checks),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("changes", nargs="*", help="Default: switch off each rule in turn.")
    parser.add_argument("--rows", nargs="+", default=[""], help="Parts of the rows' names.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--again", type=int, default=4, help="Seeds for the rows that lose most.")
    options = parser.parse_args()
    changes = options.changes or SWITCHED_OFF
    rows = [row for row in ROWS if any(part in row for part in options.rows)]
    print_table(
        ("change", "scores moved", "mean gain", "violations", "CPU", "losers, on other seeds"),
        (line(change, rows, options.seeds, options.again) for change in changes),
    )
