"""Long vectors as runs of equal values, so that a race can hold many of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpaudit.privacy.inputs import LARGE, Input, LargeArray


@dataclass(frozen=True, eq=False)
class Packed:
    """Run-length coded, the even places first, so that an alternating vector is short too."""

    values: np.ndarray
    lengths: np.ndarray

    def unpacked(self) -> np.ndarray:
        flat = np.repeat(self.values, self.lengths)
        vector = np.empty_like(flat)
        vector[::2], vector[1::2] = np.split(flat, [(len(flat) + 1) // 2])
        return vector


def pack(vector: np.ndarray) -> Packed:
    (values,), lengths = _runs(vector)
    return Packed(values, lengths)


def elementwise(function: Callable[..., Any], *vectors: np.ndarray) -> np.ndarray:
    """In the type of the first vector. The function is called once for each run."""
    values, lengths = _runs(*vectors)
    results = list(map(function, *(each.tolist() for each in values)))
    return Packed(np.array(results, vectors[0].dtype), lengths).unpacked()


def as_input(vector: np.ndarray) -> Input:
    if len(vector) <= LARGE:
        return Input(vector)
    packed = pack(vector)
    key = Input(packed.values).key + Input(packed.lengths).key
    return Input(LargeArray(packed.unpacked, key, len(vector)))


def _runs(*vectors: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Each vector's values on the runs in which none of them changes, and the runs' lengths."""
    ordered = [np.concatenate([vector[::2], vector[1::2]]) for vector in vectors]
    changes = np.logical_or.reduce([each[1:] != each[:-1] for each in ordered])
    starts = np.append(0, np.flatnonzero(changes) + 1)
    return [each[starts] for each in ordered], np.diff(starts, append=len(ordered[0]))
