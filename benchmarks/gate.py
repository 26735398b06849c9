"""The gate's power, its false alarms and its speed.

python benchmarks/gate.py power    a true ε that moves from 0.5 to 0.6, with 100 new baselines
python benchmarks/gate.py alarms   unchanged code, 200 gates against one baseline
python benchmarks/gate.py speed    20 audits in a gate, as a ratio to a loop in one process
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from dpaudit.gate import config
from dpaudit.gate.running import Gate

MECHANISM = """
import math, os

def release(data, *, rng, n_runs):
    stop = 1 - math.exp(-float(os.environ["TRUE_EPSILON"]))
    return len(data) + rng.geometric(stop, n_runs) - rng.geometric(stop, n_runs)
"""
ENTRY = """
[[tool.dpaudit.audits]]
name = "count {}"
target = "app.py:release"
epsilon = 1.0
runs = 50000
"""
LOOP = """
from pathlib import Path
import dpaudit

for number in range(20):
    result = dpaudit.audit("app.py:release", epsilon=1.0, runs=50000)
    Path(f"{number}.json").write_text(result.to_json())
    Path(f"{number}.html").write_text(result.to_html(), encoding="utf-8")
"""


def gate(folder, epsilon, seed, update=False):
    """In this process, on one core."""
    os.environ["TRUE_EPSILON"] = str(epsilon)
    run = Gate(config.read(folder / "pyproject.toml"), seed, update=update)
    (outcome,) = run.run(jobs=1, runner=lambda task, jobs, _: enumerate(map(task, jobs)))
    assert run.save() == update, outcome
    return outcome.status


def power(folder):
    statuses = Counter()
    for seed in range(100):
        (folder / config.BASELINE).unlink(missing_ok=True)
        gate(folder, 0.5, seed, update=True)
        statuses[gate(folder, 0.6, 1000 + seed)] += 1
    print(dict(statuses))


def alarms(folder):
    gate(folder, 0.5, 0, update=True)
    print(dict(Counter(gate(folder, 0.5, seed) for seed in range(1, 201))))


def speed(folder):
    def seconds(*words):
        """On the clock, and on all cores together."""
        start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter() - start, sum(after[:2]) - sum(before[:2])

    os.environ["TRUE_EPSILON"] = "0.5"
    (folder / "pyproject.toml").write_text("".join(map(ENTRY.format, range(20))))
    seconds("-m", "dpaudit", "gate", "--update", "--no-report")
    for _ in range(2):
        ours, loop = seconds("-m", "dpaudit", "gate"), seconds("-c", LOOP)
        print(
            f"gate {ours[0]:.1f} s / loop {loop[0]:.1f} s = {ours[0] / loop[0]:.2f} "
            f"(processor time {ours[1]:.1f} s and {loop[1]:.1f} s)"
        )


if __name__ == "__main__":
    measures = {"power": power, "alarms": alarms, "speed": speed}
    if len(sys.argv) != 2 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        Path(name, "app.py").write_text(MECHANISM)
        Path(name, "pyproject.toml").write_text(ENTRY.format(0))
        measures[sys.argv[1]](Path(name))
