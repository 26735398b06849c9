"""The time of read_table as a ratio to that of pandas.read_csv on the same file.

python benchmarks/reading.py [ROWS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from dpaudit.files.reading import read_table


def seconds(read, path):
    start = time.perf_counter()
    read(path)
    return time.perf_counter() - start


def main(rows):
    noise = np.random.default_rng(0).laplace(size=min(rows, 10**6))
    files = {
        "floats": ("output", map(repr, noise.tolist())),
        "integers": ("output", map(str, (10 * noise).astype(int).tolist())),
        "words": ("output", np.where(noise > 0, "red", "blue").tolist()),
        "true or false": ("output", map(str, (noise > 0).tolist())),
        "row number, float": ("run,output", (f"{i},{x}" for i, x in enumerate(noise.tolist()))),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outputs.csv")
        for name, (header, lines) in files.items():
            path.write_text(f"{header}\n" + ("\n".join(lines) + "\n") * (rows // len(noise)))
            ours, theirs = (
                min(seconds(read, path) for _ in range(2)) for read in (read_table, pd.read_csv)
            )
            print(f"{name:18} {ours:5.2f} s / {theirs:5.2f} s = {ours / theirs:.1f}")


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if len(sys.argv) > 1 else 10**7)
