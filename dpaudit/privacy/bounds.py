"""What a box p ≥ p_low, q ≤ q_high on the two rates of one event proves.

Every function takes numbers or arrays. SciPy is imported on use, because `dpaudit list` and the
workers need claims but no statistics.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Numbers: TypeAlias = Any  # a float, or an array of them


def epsilon_lower(p_low: Numbers, q_high: Numbers, delta: float = 0.0) -> Numbers:
    """From the definition, p ≤ e^ε·q + δ."""
    return np.log(np.maximum((p_low - delta) / q_high, 1.0))


def delta_lower(p_low: Numbers, q_high: Numbers, epsilon: Numbers) -> Numbers:
    """From the definition, p ≤ e^ε·q + δ."""
    with np.errstate(over="ignore"):
        return np.maximum(p_low - np.exp(epsilon) * q_high, 0.0)


def mu_lower(p_low: Numbers, q_high: Numbers) -> Numbers:
    """Dong, Roth and Su (2022), Definition 2.6: 1 − p ≥ Φ(Φ⁻¹(1 − q) − μ)."""
    from scipy.special import ndtri

    with np.errstate(invalid="ignore"):
        return np.where(p_low > q_high, ndtri(p_low) - ndtri(q_high), 0.0)


def gaussian_delta(mu: float, epsilon: float) -> float:
    """The δ of Gaussian noise at this ε: Dong, Roth and Su (2022), Corollary 2.13."""
    from scipy.special import log_ndtr, ndtr

    return ndtr(mu / 2 - epsilon / mu) - np.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu))


def gaussian_mu(epsilon: float, delta: float) -> float:
    """The μ of the Gaussian noise that has just this ε and δ."""
    return _first(lambda mu: gaussian_delta(mu, epsilon) > delta)


def gaussian_epsilon(mu: float, delta: float) -> float:
    return _first(lambda epsilon: gaussian_delta(mu, epsilon) <= delta)


def _first(holds: Callable[[float], bool]) -> float:
    """The positive number from which on something holds, by bisection on its logarithm."""
    low, high = 1e-9, 1e9
    for _ in range(40):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def rho_lower(p_low: Numbers, q_high: Numbers) -> Numbers:
    """Bun and Steinke (2016), Definition 1.1, after post-processing to one bit (Lemma 2.2)."""
    p, q = np.asarray(p_low)[..., None], np.asarray(q_high)[..., None]
    # Every order gives a valid bound, so zooming in on the best can only understate the supremum.
    best = np.zeros(np.broadcast_shapes(p.shape, q.shape))
    with np.errstate(divide="ignore", invalid="ignore"):
        for reach in (12.0, 1.0, 0.08):
            exponents = np.maximum(best + np.linspace(-reach, reach, 25), -12)
            orders = 1 + np.exp(exponents)
            hit = orders * np.log(p) + (1 - orders) * np.log(q)
            miss = orders * np.log1p(-p) + (1 - orders) * np.log1p(-q)
            rhos = np.logaddexp(hit, miss) / (orders - 1) / orders
            best = np.take_along_axis(exponents, rhos.argmax(axis=-1, keepdims=True), axis=-1)
    return np.where(p_low > q_high, np.maximum(rhos.max(axis=-1), 0.0), 0.0)
