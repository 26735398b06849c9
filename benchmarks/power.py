"""Whether a pass means what it says.

For each setting, the smallest budget at which a correct mechanism passes is found. At that budget
the table has how often a mechanism with twice the leak passes too, and how often one with the
`detectable` leak is caught. The last column is the same for `detectable.delta`.
"""

import argparse
from statistics import median

import numpy as np
from markdown_table import print_table

import dpaudit
from dpaudit import L1, ZCDP, AddRemove, GaussianDP, Linf, PureDP


def mechanism(data, *, leak, noise, width=1, chance=0.0, rng, n_runs):
    """Only one of its numbers depends on the data. It gives that away with some chance."""
    outputs = getattr(rng, noise)(scale=1 / leak, size=(n_runs, width))
    outputs[:, width // 2] += data.sum()
    outputs[rng.random(n_runs) < chance, width // 2] = 1e6 + 1e3 * data.sum()
    return outputs


PAIR = {"neighbors": L1(size=1), "pair": ([0], [1])}
SUM = {"neighbors": AddRemove(domain=(0, 1))}
ANSWER = {"neighbors": L1(size=1)}
SETTINGS = {
    "the pair given": [(PureDP(epsilon), 1, PAIR) for epsilon in (0.03, 0.1, 1)],
    "one answer": [(PureDP(0.1), 1, ANSWER)],
    "a sum of 5 answers": [(PureDP(0.3), 1, {"neighbors": Linf(size=5, distance=0.2)})],
    "a sum": [
        (claim, 1, SUM)
        for claim in (*map(PureDP, (0.1, 1, 4)), GaussianDP(0.2), GaussianDP(1), ZCDP(0.5))
    ],
    "the pair given, among 100 numbers": [(PureDP(0.1), 100, PAIR)],
    "a sum among 100 numbers": [(PureDP(0.1), 100, SUM)],
    "a sum among 1,000 numbers": [(PureDP(1), 1000, SUM)],
}


def audits(setting, runs, seeds, leak=None, chance=0.0):
    """`leak` is in the claim's measure."""
    claim, width, keywords = setting
    leak = leak or claim.limit
    params = {
        "leak": np.sqrt(2 * leak) if claim.measure == "rho" else leak,
        "noise": "laplace" if claim.measure == "epsilon" else "normal",
        "width": width,
        "chance": chance,
    }
    keywords = keywords | {"claim": claim.with_ideal_arithmetic(), "params": params, "runs": runs}
    return [dpaudit.audit(mechanism, seed=seed, jobs=1, **keywords) for seed in seeds]


def share(results, verdict):
    return np.mean([result.verdict == verdict for result in results])


def row(name, setting, seeds, times):
    runs = 100
    for step in (2, 1.15):
        while share(audits(setting, int(runs * step), range(3)), "no_violation_found") < 0.5:
            runs *= step
    runs = int(runs * 1.15 * times)
    passes = [r.detectable for r in audits(setting, runs, range(7)) if r.exit_status == 0]
    bound, delta = (median(getattr(d, key) or 1 for d in passes) for key in ("bound", "delta"))
    twice = share(audits(setting, runs, seeds, leak=2 * setting[0].limit), "no_violation_found")
    caught = share(audits(setting, runs, seeds, leak=bound), "violated")
    rare = share(audits(setting, runs, seeds, chance=delta), "violated")
    return (
        f"{setting[0]}, {name}",
        f"{runs:,}",
        f"{twice:.0%}",
        f"{bound:.3g}: {caught:.0%}",
        f"{delta:.2g}: {rare:.0%}" if delta < 1 else "none",
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=50)
parser.add_argument("--times", type=float, default=1, help="a multiple of the smallest budget")
parser.add_argument("--only", default="", help="a part of the settings' names")
options = parser.parse_args()
print_table(
    ("setting", "runs", "twice the leak passes", "detectable: caught", "detectable δ: caught"),
    (
        row(name, setting, range(100, 100 + options.seeds), options.times)
        for name, settings in SETTINGS.items()
        for setting in settings
        if options.only in f"{setting[0]}, {name}"
    ),
)
