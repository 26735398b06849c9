"""Samplers that turn a uniform number with finitely many values into noise, and so skip floats.

Mironov (2012, section 4) describes the holes that this leaves in Laplace noise.
"""

import math
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

Law: TypeAlias = Literal["Laplace", "normal", "logistic", "grid"]
_MOST_MISSED = 1024


class Sampler(Struct, frozen=True):
    """Gives `centre + scale * z`, where the law's tail beyond z has a multiple of 1 / `steps`.

    On a grid, z itself is such a multiple.
    """

    law: Law
    centre: float
    scale: float
    steps: float = 1.0

    def missed_by(self, values: np.ndarray) -> np.ndarray:
        """Whole rounding errors to the nearest output that it can give, so 0 for any of those."""
        distance, _ = nearest_output(self.law, values, self.centre, self.scale, self.steps)
        return np.floor(np.minimum(distance, _MOST_MISSED))

    def __str__(self) -> str:
        if self.law == "grid":
            return f"noise in steps of {self.scale:.12g} from {self.centre:.12g}"
        power = math.log2(self.steps)
        steps = f"2^{power:.0f}" if power.is_integer() else f"{self.steps:,.0f}"
        return (
            f"{self.law} noise of scale {self.scale:.12g} around {self.centre:.12g} "
            f"(made from one of {steps} uniform numbers)"
        )


def nearest_output(
    law: Law,
    values: np.ndarray,
    centre: float | np.ndarray,
    scale: float | np.ndarray,
    steps: float | np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The distance to it and the gap between outputs there, in rounding errors of each value."""
    noise = np.abs(values - centre)
    z = noise / scale
    # Half a place for adding the centre, and a few for the quantile function and its inverse.
    error = np.spacing(np.abs(values)) / 2 + 2.0**-51 * (noise + scale)
    density: float | np.ndarray
    match law:
        case "Laplace":
            tail = density = np.exp(-z)
        case "logistic":
            tail = 1 / (1 + np.exp(z))
            density = tail * (1 - tail)
        case "normal":
            from scipy.special import ndtr

            tail, density = ndtr(-z), np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        case "grid":  # its centre and step are known only from outputs, which were rounded too
            tail, density, error = z, 1.0, 4 * (error + np.spacing(np.abs(centre)))
    place, gap = tail * steps, scale / (steps * density * error)
    return np.abs(place - np.round(place)) * gap, gap
