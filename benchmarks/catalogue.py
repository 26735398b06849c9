"""Audits every catalogue entry, and rewrites the table in docs/catalogue.md."""

import contextlib
import io
import json
from pathlib import Path

from markdown_table import print_table
from process_timing import cost_of
from true_privacy import TRUTHS

import dpaudit
from dpaudit.result import words

PAGE = Path(__file__).parents[1] / "docs" / "catalogue.md"
HEADER = "entry", "what it is", "claim", "truth", "certified", "verdict"

flags = "--all", "--runs=2e6", "--seed=1", "--no-report", "--json=-"
stored = json.loads(cost_of("-m", "dpaudit", "audit", *flags).out)
entries, rows = dpaudit.registered(), []
for result in (dpaudit.Result.from_json(json.dumps(each)) for each in stored):
    entry = entries[result.name]
    about = f"{entry.summary} **{entry.flaw}**" if entry.flaw else entry.summary
    certified = words.certified(result, result.claim).split(", ")[0]
    verdict = words.VERDICTS[result.verdict].lower()
    cells = f"`{result.name}`", about, str(result.claim), TRUTHS[result.name], certified, verdict
    rows.append([cell.replace("|", "\\|") for cell in cells])
with contextlib.redirect_stdout(io.StringIO()) as table:
    print_table(HEADER, rows)
print(table.getvalue())
prose = PAGE.read_text(encoding="utf-8").partition(f"| {HEADER[0]} |")[0]
PAGE.write_text(prose + table.getvalue(), encoding="utf-8")
