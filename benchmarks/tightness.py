"""Certified ε on the DP-Sniper table at 90% confidence, as the median of three seeds."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from markdown_table import print_table
from process_timing import audit
from published_figures import SNIPER

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("runs", help="1e8, 1e7, or small for the runs of “DP-Sniper, small”.")
parser.add_argument("rows", nargs="*", default=list(SNIPER))
parser.add_argument("--at-once", type=int, default=1, help="Rows to run at one time.")
options = parser.parse_args()


def one_audit(name, seed):
    runs = SNIPER[name].small_runs if options.runs == "small" else options.runs
    return audit(name, "--runs", runs, "--confidence=0.9", "--seed", seed, "--jobs=1")


def row(name):
    costs, results = zip(*(one_audit(name, seed) for seed in (1, 2, 3)), strict=True)
    bounds, published = [result["epsilon_lower"] for result in results], SNIPER[name]
    bound = median(bounds)
    others = {
        "small": [published.sniper_small],
        "1e7": [published.sniper],
        "1e8": [published.sniper, max(published.sniper, published.statdp)],
    }[options.runs]
    compared = [cell for other in others for cell in (other, f"{bound / other:.1%}")]
    past_truth = sum(each > (published.truth or float("inf")) for each in bounds)
    seconds = median(cost.cpu_seconds if options.at_once == 1 else cost.seconds for cost in costs)
    return name, f"{bound:.4f}", *compared, past_truth, f"{seconds:.1f}"


against = {
    "small": ["DP-Sniper, small"],
    "1e7": ["DP-Sniper"],
    "1e8": ["DP-Sniper", "best published"],
}
compared = [cell for other in against[options.runs] for cell in (other, "ratio")]
time = "CPU seconds" if options.at_once == 1 else "seconds"
with ThreadPoolExecutor(options.at_once) as threads:
    print_table(
        ("row", "dpaudit", *compared, "seeds past the true ε", time), threads.map(row, options.rows)
    )
