"""Among many inputs of which any two are neighbours, the two whose outputs differ most."""

from collections.abc import Mapping

import numpy as np

from dpaudit.outputs.columns import Outputs, concatenate
from dpaudit.outputs.events import bin_of
from dpaudit.privacy.inputs import Input
from dpaudit.search.learners.cuts import DOUBLE, bin_edges

_MOST_COLUMNS = 4096


def most_unlike(
    samples: Mapping[Input, Outputs], count: int
) -> tuple[list[tuple[Input, Input]], list[Input]]:
    """By the Hellinger distance between each column's histograms, less its expected noise.

    Gives the best pairs, and the inputs with the most outlying first.
    """
    from scipy.spatial.distance import pdist, squareform  # slow to import, and seldom needed

    inputs = list(samples)
    subsample = concatenate(
        [sample.select(slice(16)) for sample in samples.values()], _MOST_COLUMNS
    )
    names = subsample.names[:_MOST_COLUMNS]
    if not names:
        return [], []
    smallest = min(sample.size for sample in samples.values())
    bins = int(np.clip(min(256 / len(names), smallest / 4), 2, 128))
    edges = [bin_edges(row, bins, DOUBLE) for row in subsample.take(names)]
    offsets = np.cumsum([0] + [len(each) + 2 for each in edges])
    roots, noise = [], []
    for sample in samples.values():
        cells = np.array(list(map(bin_of, sample.take(names), edges))) + offsets[:-1, None]
        counts = np.bincount(cells.ravel(), minlength=offsets[-1])
        roots.append(np.sqrt(counts / sample.size))
        noise.append((np.count_nonzero(counts) - len(names)) / (4 * sample.size))
    first, second = np.triu_indices(len(inputs), 1)
    distances = pdist(roots, "sqeuclidean") - np.take(noise, first) - np.take(noise, second)
    best = np.argsort(-distances, kind="stable")[:count]
    outlying = np.argsort(-squareform(distances).max(axis=1), kind="stable")
    return [(inputs[first[i]], inputs[second[i]]) for i in best], [inputs[i] for i in outlying]
