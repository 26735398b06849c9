"""Whether a pass means what it says.

For each setting, the smallest budget at which a correct mechanism passes is found. At that budget
the table has how often a mechanism with twice the leak passes too, and how often one with the
`detectable` leak is caught. The last column is the same for `detectable.delta`.
"""

import argparse
from statistics import median

import numpy as np
from tables import print_table

import dpaudit
from dpaudit import L1, AddRemove, GaussianDP, Linf, PureDP


def mechanism(data, *, leak, noise, width=1, chance=0.0, rng, n_runs):
    """Only one of its numbers depends on the data. It gives that away with some chance."""
    outputs = getattr(rng, noise)(scale=1 / leak, size=(n_runs, width))
    outputs[:, width // 2] += data.sum()
    outputs[rng.random(n_runs) < chance, width // 2] = 1e6 + 1e3 * data.sum()
    return outputs


PAIR = {"neighbors": L1(size=1), "pair": ([0], [1])}
SUM = {"neighbors": AddRemove(domain=(0, 1))}
SETTINGS = {
    "ε = 0.03, the pair given": (0.03, "laplace", 1, PAIR),
    "ε = 0.1, the pair given": (0.1, "laplace", 1, PAIR),
    "ε = 0.1, one answer": (0.1, "laplace", 1, {"neighbors": L1(size=1)}),
    "ε = 0.1, a sum": (0.1, "laplace", 1, SUM),
    "ε = 0.1, a sum among 100 numbers": (0.1, "laplace", 100, SUM),
    "ε = 0.1, the pair given, among 100 numbers": (0.1, "laplace", 100, PAIR),
    "ε = 0.3, a sum of 5 answers": (0.3, "laplace", 1, {"neighbors": Linf(size=5, distance=0.2)}),
    "ε = 1, the pair given": (1, "laplace", 1, PAIR),
    "ε = 1, a sum": (1, "laplace", 1, SUM),
    "ε = 1, a sum among 1,000 numbers": (1, "laplace", 1000, SUM),
    "ε = 4, a sum": (4, "laplace", 1, SUM),
    "μ = 0.2, a sum": (0.2, "normal", 1, SUM),
    "μ = 1, a sum": (1, "normal", 1, SUM),
}


def audits(setting, runs, seeds, **params):
    limit, noise, width, keywords = setting
    claim = (PureDP if noise == "laplace" else GaussianDP)(limit, ideal_arithmetic=True)
    params = {"leak": limit, "noise": noise, "width": width} | params
    return [
        dpaudit.audit(mechanism, claim=claim, params=params, runs=runs, seed=s, jobs=1, **keywords)
        for s in seeds
    ]


def share(results, verdict):
    return np.mean([result.verdict == verdict for result in results])


def row(name, seeds, times):
    setting, runs = SETTINGS[name], 100
    for step in (2, 1.15):
        while share(audits(setting, int(runs * step), range(3)), "no_violation_found") < 0.5:
            runs *= step
    runs = int(runs * 1.15 * times)
    passes = [r.detectable for r in audits(setting, runs, range(7)) if r.exit_status == 0]
    bound, delta = (median(getattr(d, key) or 1 for d in passes) for key in ("bound", "delta"))
    twice = share(audits(setting, runs, seeds, leak=2 * setting[0]), "no_violation_found")
    caught = share(audits(setting, runs, seeds, leak=bound), "violated")
    rare = share(audits(setting, runs, seeds, chance=delta), "violated")
    return (
        name,
        f"{runs:,}",
        f"{twice:.0%}",
        f"{bound:.3g}: {caught:.0%}",
        f"{delta:.2g}: {rare:.0%}",
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=50)
parser.add_argument("--times", type=float, default=1, help="a multiple of the smallest budget")
parser.add_argument("--only", default="", help="a part of the settings' names")
options = parser.parse_args()
print_table(
    ("setting", "runs", "twice the leak passes", "detectable: caught", "detectable δ: caught"),
    (
        row(name, range(100, 100 + options.seeds), options.times)
        for name in SETTINGS
        if options.only in name
    ),
)
