"""Each catalogue entry's true privacy at its default parameters: the worst case over neighbours.

The figures come from the definitions, and not from the entries' claims or from audits.
"""

from math import log, sqrt


def rappor(h: int, f: float, p: float = 0, q: float = 1) -> float:
    """Reached by two values with h distinct, disjoint Bloom bits each."""
    p_star, q_star = (f * (p + q) / 2 + (1 - f) * chance for chance in (p, q))
    return h * log(q_star * (1 - p_star) / (p_star * (1 - q_star)))


def epsilon(value: float, relation: str = "=") -> str:
    return f"ε {relation} {value:.4g}"


def mu(value: float, relation: str = "=") -> str:
    return f"μ {relation} {value:.4g}"


UNBOUNDED = "ε = ∞"
ON_GRID = 4096 / 4097  # answers 1 apart are 4096 steps apart, and the noise allows for one more
BENCHMARK = 0.1
DESCENT = sqrt(4) / 2  # √T/σ

TRUTHS = {
    "rr-coin": epsilon(log(3)),
    "rr-die": epsilon(log(5)),
    "rr-card": f"{UNBOUNDED} (δ = ½)",
    "rr-kary": epsilon(1),
    "laplace": epsilon(ON_GRID),
    "laplace-textbook": f"{UNBOUNDED} (1 on real numbers)",
    "laplace-half-noise": epsilon(2 * ON_GRID),
    "laplace-shared-noise": UNBOUNDED,
    "gaussian": mu(ON_GRID),
    "gaussian-half-noise": mu(2 * ON_GRID),
    "geometric": epsilon(1),
    "exponential": epsilon(1, "≤"),
    "sum-clipped": epsilon(1),
    "sum-unclipped": UNBOUNDED,
    "sum-keeps-nan": UNBOUNDED,
    "histogram": epsilon(1),
    "histogram-wrong-neighbors": epsilon(2),
    "mean-laplace": epsilon(BENCHMARK, "≤"),
    "mean-laplace-1": UNBOUNDED,  # Laplace tails of two different scales
    "mean-laplace-2": epsilon(BENCHMARK, ">"),
    "mean-gaussian-1": f"{epsilon(BENCHMARK, '>')} (∞ at δ = 0)",
    "bloom-filter": UNBOUNDED,
    "rappor-permanent": epsilon(rappor(4, 0.5)),
    "rappor": epsilon(rappor(4, 0.5, 0.5, 0.75)),
    "rappor-longitudinal": epsilon(rappor(2, 0.5), "≤"),
    "rappor-forgetful": epsilon(32 * rappor(2, 0.5, 0.5, 0.75)),
    "output-perturbation": epsilon(1, "≤"),
    "objective-perturbation": epsilon(1, "≤"),
    "gradient-perturbation": mu(DESCENT, "≤"),
    "gradient-divided-noise": f"about {mu(10 * DESCENT)}",
    "gradient-clipped-mean": mu(DESCENT, ">"),
    "dp-sgd": "within the accountant's curve",
    "laplace-ideal": epsilon(BENCHMARK),
    "truncated-geometric": epsilon(log(9 / 8)),
    "noisy-hist-1": epsilon(BENCHMARK),
    "noisy-hist-2": epsilon(1 / BENCHMARK),
    "noisy-max-1": epsilon(BENCHMARK, "≤"),
    "noisy-max-2": epsilon(BENCHMARK),
    "noisy-max-3": epsilon(5 * BENCHMARK / 2),
    "noisy-max-4": UNBOUNDED,
    "svt-1": epsilon(BENCHMARK, "≤"),
    "svt-2": epsilon(BENCHMARK, "≤"),
    # Each of the ten noisy answers costs ε/2, in full where the last is released far below all.
    "svt-3": epsilon(10 * BENCHMARK / 2),
    "svt-4": epsilon((1 + 6) * BENCHMARK / 4),
    "svt-5": UNBOUNDED,
    "svt-6": epsilon(BENCHMARK, ">"),
    "rappor-small": epsilon(rappor(4, 0.75, 0.45, 0.55)),
    "rappor-one-time": epsilon(rappor(4, 0.95)),
    "laplace-parallel": epsilon(BENCHMARK),
    "svt-34-parallel": epsilon(2 * BENCHMARK, ">"),
    "prefix-sum": epsilon(10 * BENCHMARK),
    "numerical-svt": epsilon(BENCHMARK, "≤"),
}
