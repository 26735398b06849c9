"""A small mechanism for each kind of leak that the search has a rule for. See policy.py."""

from functools import partial

import numpy as np

import dpaudit
from dpaudit import L1, AddRemove, GaussianDP, Local, PureDP

AUDITS = {}
BIT = Local(values=[0, 1])
ON_REALS = PureDP(1, ideal_arithmetic=True)


def kind(runs, neighbors=BIT, claim=ON_REALS):
    def register(function):
        settings = {"claim": claim, "neighbors": neighbors, "runs": runs}
        AUDITS[function.__name__.replace("_", "-")] = partial(dpaudit.audit, function, **settings)
        return function

    return register


@kind(20_000)
def parity(bit, *, rng, n_runs):
    return 2 * rng.integers(500, size=n_runs) + bit


@kind(20_000)
def spread(bit, *, rng, n_runs):
    return rng.normal(scale=1 + 2 * bit, size=n_runs)


@kind(20_000)
def many_spreads(bit, *, rng, n_runs):
    """Half of the columns widen and half narrow, so their norm shows nothing."""
    return rng.normal(scale=1 + 0.4 * ((np.arange(12) + bit) % 2), size=(n_runs, 12))


@kind(20_000)
def shared_noise(bit, *, rng, n_runs):
    return np.array([bit, 0]) + rng.laplace(scale=50, size=(n_runs, 1))


@kind(6000)
def equal_tokens(bit, *, rng):
    first, second = rng.bytes(6).hex(), rng.bytes(6).hex()
    return first, first if rng.random() < 0.1 + 0.7 * bit else second


@kind(20_000)
def xor(bit, *, rng, n_runs):
    flags = rng.integers(2, size=(n_runs, 7))
    flags[:, 5] = (flags[:, :4].sum(axis=1) + bit) % 2
    return flags


@kind(100_000)
def quadrants(bit, *, rng, n_runs):
    points = rng.normal(size=(n_runs, 5))
    points[(points[:, 1] * points[:, 3] > 0) != (bit ^ (rng.random(n_runs) < 0.1)), 3] *= -1
    return points


@kind(200_000)
def many_interactions(bit, *, rng, n_runs):
    """In each of four pairs of columns, the sign of the correlation is the secret."""
    first, noise = rng.normal(size=(2, n_runs, 4))
    return np.hstack([first, (bit - 0.5) * first + 0.87 * noise])


@kind(40_000)
def running_totals(bit, *, rng, n_runs):
    return (bit + rng.laplace(scale=3, size=(n_runs, 10))).cumsum(axis=1)


@kind(40_000)
def rare_column(bit, *, rng, n_runs):
    """Five flags tell the inputs apart often but weakly, and one rarely but surely."""
    flag = rng.random((n_runs, 1)) < 0.35 + 0.3 * bit
    return np.hstack([np.tile(flag, 5), rng.random((n_runs, 1)) < 0.02 * bit])


@kind(12_000)
def rare_corner(bit, *, rng, n_runs):
    """Each of two numbers keeps the claim, and both together break it where both are low."""
    low = rng.random((n_runs, 2)) < 0.09 + 0.13 * bit
    return np.where(low, -rng.random((n_runs, 2)), 6 * rng.random((n_runs, 2)))


@kind(40_000)
def rare_tail(bit, *, rng, n_runs):
    return bit + rng.laplace(size=n_runs) + 50 * (rng.random(n_runs) < 0.006 * bit)


@kind(60_000, AddRemove(domain=(0, 100)))
def rare_on_one_record(data, *, rng, n_runs):
    total = data.sum() / 100 + rng.laplace(size=n_runs)
    return np.column_stack([total, rng.random(n_runs) < 0.03 * (data == 50).any()])


@kind(30_000, AddRemove(domain=(0, 1)))
def only_large_datasets(data, *, rng, n_runs):
    return 3 * len(data) * (len(data) > 500) + rng.laplace(size=n_runs)


@kind(30_000, AddRemove())
def nan_among_several(data, *, rng, n_runs):
    """A NaN gets through rarely, and more often in a larger dataset."""
    through = rng.random(n_runs) < np.isnan(data).any() * min(len(data) / 50, 1)
    return np.where(through, np.nan, len(data) + rng.laplace(size=n_runs))


@kind(200_000, Local(domain=(0, 199), integers=True))
def two_values(value, *, rng, n_runs):
    return 1.5 * (value == 137) - 1.5 * (value == 61) + rng.laplace(size=n_runs)


@kind(200_000, L1(size=1))
def far_below_the_claim(data, *, rng, n_runs):
    return data + rng.laplace(scale=100, size=(n_runs, 10))


@kind(50_000, L1(size=1), PureDP(0.02, ideal_arithmetic=True))
def far_above_the_claim(data, *, rng, n_runs):
    return data + rng.laplace(scale=10, size=(n_runs, 5))


@kind(10_000, AddRemove(domain=(0, 1)), GaussianDP(1, ideal_arithmetic=True))
def wide(data, *, rng, n_runs):
    direction = np.random.default_rng(0).normal(size=400) / 20
    return 2 * data.sum() * direction + rng.standard_normal((n_runs, 400), np.float32)


@kind(20_000, claim=PureDP(1))
def low_bits(bit, *, rng, n_runs):
    return bit + rng.laplace(size=n_runs)


@kind(20_000, Local(values=[0.1, 0.3]), PureDP(1))
def exact_floats(value, *, rng, n_runs):
    """The same few real numbers on both inputs, rounded in two ways."""
    return (rng.integers(1, 50, size=n_runs) / 7 * value) / value
