"""The time to draw a report, as a ratio to that of importing matplotlib's pyplot.

python benchmarks/reports.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dpaudit
from dpaudit.report.entries import IndexEntry
from dpaudit.report.pages import index_page

_TIMED = "{}\nimport time; start = time.process_time()\n{}\nprint(time.process_time() - start)"


def in_fresh_process(timed, setup=""):
    """CPU seconds; the least of three."""
    command = [sys.executable, "-c", _TIMED.format(setup, timed)]
    return min(float(subprocess.check_output(command)) for _ in range(3))


def here(draw):
    times = []
    for _ in range(3):
        start = time.process_time()
        page = draw()
        times.append(time.process_time() - start)
    return min(times), f"{len(page.encode()) / 1000:.0f} kB"


def main():
    unit = in_fresh_process("import matplotlib.pyplot")
    small, large = (
        dpaudit.audit("laplace-half-noise", runs=runs, seed=1, jobs=1) for runs in (10**4, 10**7)
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result.json")
        path.write_text(large.to_json())
        load = f"import dpaudit; result = dpaudit.Result.load({str(path)!r})"
        rows = {
            "first report, with its imports": (in_fresh_process("result.to_html()", load), ""),
            "the same, loading the result too": (in_fresh_process(f"{load}; result.to_html()"), ""),
            "later report, 1e4 runs": here(small.to_html),
            "later report, 1e7 runs": here(large.to_html),
            "index of 200": here(lambda: index_page("All", [IndexEntry(large, "a.html")] * 200)),
        }
    for name, (seconds, size) in rows.items():
        print(f"{name:34} {seconds:5.2f} s / {unit:4.2f} s = {seconds / unit:3.1f}  {size}")


if __name__ == "__main__":
    main()
