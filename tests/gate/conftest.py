import sys
import uuid

import pytest

from dpaudit.gate import config
from dpaudit.gate.running import Gate

# Two-sided geometric noise on a count: the true ε is EPSILON, and each threshold event attains it.
APP = """
import math
import numpy as np

EPSILON, SHIFT, STATE = 0.5, 0, "working"

def release(data, scale=1.0, *, rng, n_runs):
    if STATE == "raising":
        raise RuntimeError("out of <budget>")
    if STATE == "constant":
        return np.zeros(n_runs)
    if STATE == "unpaired":  # the same distribution, from other numbers on each input
        rng = np.random.default_rng([rng.integers(2**62), len(data)])
    stop = 1 - math.exp(-EPSILON / scale)
    noisy = SHIFT + len(data) + rng.geometric(stop, n_runs) - rng.geometric(stop, n_runs)
    return noisy + 100 * len(data) * (rng.random(n_runs) < 0.05) if STATE == "leaky" else noisy

def textbook(data, *, rng, n_runs):
    return len(data) + rng.laplace(0, 1 / EPSILON, n_runs)
"""


class Project:
    """A folder with a mechanism that a test can change, and a gate that runs in this process."""

    def __init__(self, folder):
        self.folder, self.module = folder, f"app_{uuid.uuid4().hex}"
        self.baseline = folder / config.BASELINE
        (folder / f"{self.module}.py").write_text(APP)
        self._seed = 0

    def entry(self, function="release", **keys):
        keys = {"name": '"count"', "epsilon": 1.0, "runs": 40_000, "pair": [[0], [0, 0]]} | keys
        lines = [f"{k.replace('_', '-')} = {v}" for k, v in keys.items() if v is not None]
        return "\n".join(
            ["[[tool.dpaudit.audits]]", f'target = "{self.module}.py:{function}"', *lines, ""]
        )

    def configure(self, *entries, rate=None, baseline=None):
        head = "[tool.dpaudit]\n" + (f"false-alarm-rate = {rate}\n" if rate else "")
        head += f"baseline = {baseline}\n" if baseline else ""
        (self.folder / "pyproject.toml").write_text(head + "".join(entries or [self.entry()]))

    def change(self, **values):
        vars(sys.modules[self.module]).update(values)

    def gate(self, seed=None, **options):
        self._seed += 1
        read = config.read(self.folder / "pyproject.toml")
        run = Gate(read, self._seed if seed is None else seed, **options)
        list(run.run(jobs=1, runner=lambda task, jobs, _: enumerate(map(task, jobs))))
        run.save()
        return run


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.configure()
    return project


@pytest.fixture
def recorded(project):
    assert project.gate(update=True).exit_status == 0
    return project
