"""The mechanisms behind the stored files. Each leaks through another form of output."""

import math
import os

import numpy as np
import pandas as pd


def _noisy(count, epsilon, rng, size=None):
    stop = 1 - math.exp(-epsilon)
    return count + rng.geometric(stop, size) - rng.geometric(stop, size)


def _bit(data, rng):
    """Randomized response on whether there are two records, with ε = ln 9."""
    return (len(data) > 1) != (rng.random() < 0.1)


def count(data, *, rng, n_runs):
    return _noisy(len(data), float(os.environ.get("TRUE_EPSILON", 0.5)), rng, n_runs)


def loose_count(data, *, rng, n_runs):
    return _noisy(len(data), 2, rng, n_runs)


def textbook(data, *, rng, n_runs):
    return len(data) + rng.laplace(0, 1, n_runs)


def gaussian(data, *, rng, n_runs):
    return len(data) + rng.normal(0, 0.5, n_runs)


def total(data, *, rng, n_runs):
    return np.sum(data) + rng.laplace(0, 0.5, n_runs)


def value(data, *, rng, n_runs):
    return (data == "yes") != (rng.random(n_runs) < 0.1)


def vector(data, *, rng, n_runs):
    return len(data) + rng.normal(0, 1.5, (n_runs, 6))


def spread(data, *, rng, n_runs):
    return rng.normal(0, len(data), (n_runs, 4))


def parity(data, *, rng, n_runs):
    bits = rng.integers(0, 2, (n_runs, 3))
    bits[:, 2] = (bits[:, 0] + bits[:, 1] + len(data) + (rng.random(n_runs) < 0.1)) % 2
    return bits


def quadrant(data, *, rng, n_runs):
    points = rng.normal(size=(n_runs, 3))
    inside = (points[:, 0] > 0.5) & (points[:, 1] > 0.5)
    points[:, 2] = np.where(inside & (len(data) > 1), abs(points[:, 2]), points[:, 2])
    return points


def word(data, *, rng):
    return "many" if _bit(data, rng) else "few"


def sentence(data, *, rng):
    return f"There are {_noisy(len(data), 2, rng)} rows (batch {rng.integers(1000)})."


def raw(data, *, rng):
    return bytes([7, _bit(data, rng)])


def mapping(data, *, rng):
    return {"noise": int(rng.integers(5)), "rows": {"count": int(_noisy(len(data), 2, rng))}}


def keys(data, *, rng):
    return dict.fromkeys(["always", "extra"][: 1 + _bit(data, rng)], 1)


def number_keys(data, *, rng):
    return {0.5: int(rng.integers(5)), 2: int(_noisy(len(data), 2, rng)), (1, "a"): 0}


def members(data, *, rng):
    return {"north", "south" if _bit(data, rng) else "east"}


def ragged(data, *, rng):
    return [True, (1, "a"), *[None] * _bit(data, rng)]


def optional(data, *, rng):
    return None if _bit(data, rng) else int(rng.integers(5))


def frame(data, *, rng):
    counts = [rng.integers(5), _noisy(len(data), 2, rng)]
    return pd.DataFrame({"town": ["Aston", "Brill"], "count": counts})


def series(data, *, rng):
    return pd.Series([rng.integers(5), _noisy(len(data), 2, rng)], ["Aston", "Brill"])


def raises(data, *, rng):
    if _bit(data, rng):
        raise ValueError("too many rows")
    return 0


def message(data, *, rng):
    if rng.random() < 0.2:
        return 0
    raise KeyError("many" if _bit(data, rng) else "few")


def constant(data):
    return 0


def line(data, *, rng):
    return f"mean={len(data) + rng.normal(0, 0.5):.3f}; n={rng.integers(1000)}"


def single(data, *, rng, n_runs):
    return (len(data) + rng.laplace(0, 2, n_runs).astype(np.float32)).astype(float)
