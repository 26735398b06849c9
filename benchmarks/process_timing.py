"""Times a whole command, with the processes that it starts."""

import json
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the largest process
    out: str


def cost_of(*words, folder=None):
    before, started, peak = psutil.Process().cpu_times(), time.perf_counter(), 0
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as out:
        command = [sys.executable, *map(str, words)]
        process = psutil.Popen(
            command, cwd=folder or scratch, stdout=out, stderr=subprocess.DEVNULL
        )
        while True:
            try:
                process.wait(0.02)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, _largest(process))
        seconds, after = time.perf_counter() - started, psutil.Process().cpu_times()
        out.seek(0)
        cpu = after.children_user + after.children_system
        cpu -= before.children_user + before.children_system
        return Cost(seconds, cpu, peak / 2**20, out.read())


def _largest(process):
    try:
        return max(each.memory_info().rss for each in (process, *process.children(True)))
    except psutil.Error:
        return 0


def audit(*flags, folder=None):
    """The cost of `dpaudit audit` with no report, and its result."""
    cost = cost_of("-m", "dpaudit", "audit", *flags, "--no-report", "--json=-", folder=folder)
    return cost, json.loads(cost.out)
