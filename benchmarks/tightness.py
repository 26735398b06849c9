"""Certified ε on the DP-Sniper table at 90% confidence, as the median of three seeds.

`cpu` in place of the budgets gives the time that a command needs to reach "DP-Sniper, small".
"""

import argparse
from functools import partial
from statistics import geometric_mean, median

from loky import ProcessPoolExecutor
from markdown_table import print_table
from process_timing import audit
from published_figures import SNIPER

import dpaudit

BUDGETS = 20_000, 50_000, 100_000, 200_000, 500_000, 10**6, 2 * 10**6, 5 * 10**6, 10**7


def bounds(name, runs, seeds):
    return [dpaudit.audit(name, runs=runs, confidence=0.9, seed=s, jobs=1).bound for s in seeds]


def at_budgets(name, budgets, seeds):
    return [bounds(name, runs, seeds) for runs in budgets]


def least_budget(name, seeds):
    enough = (n for n in BUDGETS if median(bounds(name, n, seeds)) >= SNIPER[name].sniper_small)
    return next(enough, None)


def print_bounds(found, budgets):
    ratios = {name: [median(b) / SNIPER[name].sniper for b in its] for name, its in found.items()}
    header = [cell for runs in budgets for cell in (f"{runs:.0e} runs", "of DP-Sniper")]
    rows = [
        (
            f"`{name}`",
            SNIPER[name].sniper,
            *(cell for r in its for cell in (f"{r * SNIPER[name].sniper:.4f}", f"{r:.0%}")),
        )
        for name, its in ratios.items()
    ]
    print_table(("row", "DP-Sniper", *header), rows)
    for runs, column in zip(budgets, zip(*ratios.values(), strict=True), strict=True):
        near, above = (sum(ratio >= least for ratio in column) for least in (0.9, 1))
        print(f"{runs:.0e} runs: {near} rows at 90% of DP-Sniper, {above} at or above it")
    limited = [name for name in found if SNIPER[name].truth]
    past = [b > SNIPER[name].truth for name in limited for each in found[name] for b in each]
    print(f"{sum(past)} of {len(past)} audits certified more than a known true ε")


def print_times(budgets, seeds):
    rows, ratios = [], []
    for name, runs in budgets.items():
        flags = name, "--runs", runs or BUDGETS[-1], "--confidence=0.9", "--jobs=1"
        seconds = median(audit(*flags, "--seed", seed)[0].cpu_seconds for seed in seeds)
        row = SNIPER[name]
        ratios.append(seconds / row.small_seconds)
        ours = f"{runs:,}" if runs else "not reached", f"{seconds:.1f}", f"{ratios[-1]:.2f}"
        rows.append((f"`{name}`", row.sniper_small, row.small_seconds, *ours))
    print_table(("row", "bound", "DP-Sniper, seconds", "runs", "seconds", "ratio"), rows)
    print(f"Geometric mean of the ratios: {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("budgets", nargs="*", default=["1e5", "1e6", "1e7"])
    parser.add_argument("--rows", nargs="+", default=list(SNIPER))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--at-once", type=int, default=1, help="Rows to run at one time.")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.at_once) as pool:

        def by_row(task, **keywords):
            done = pool.map(partial(task, seeds=options.seeds, **keywords), options.rows)
            return dict(zip(options.rows, done, strict=True))

        if options.budgets == ["cpu"]:
            print_times(by_row(least_budget), options.seeds)
        else:
            budgets = [int(float(runs)) for runs in options.budgets]
            print_bounds(by_row(at_budgets, budgets=budgets), budgets)
