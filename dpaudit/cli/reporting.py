"""`dpaudit report`. It draws from JSON alone, and imports neither a mechanism nor the search."""

import os
from pathlib import Path
from typing import Annotated

import typer

from dpaudit.errors import UsageError
from dpaudit.support import interrupts

_MOST_RESULTS = 2000
_FILES_HELP = "Stored results: one audit's JSON, or the list that --json writes for several."
_REPORT_HELP = "Where the HTML goes: the report, or the index of several. [default: reports/]"


def report(
    files: Annotated[list[Path], typer.Argument(metavar="RESULT.json…", help=_FILES_HELP)],
    page: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help=_REPORT_HELP)
    ] = None,
) -> int:
    """Draw reports from stored results, with an index for several."""
    from dpaudit.cli.delivery import Steps
    from dpaudit.files.writing import check_writable
    from dpaudit.report import saving
    from dpaudit.report.entries import IndexEntry
    from dpaudit.result import load_results

    results = [result for file in files for result in load_results(file)]
    if len(results) > _MOST_RESULTS:
        raise UsageError(f"An index takes up to {_MOST_RESULTS:,} results. Give fewer at a time.")
    check_writable(page or saving.FOLDER / "result.json")
    steps = Steps(page)
    steps.show(results, as_table=len(results) > 1)
    if len(results) == 1:
        steps.draw_page(results[0], _beside(files[0], saving.FOLDER))
        return steps.exit_status
    interrupts.release()  # nothing is lost with these pages
    with steps.attempt("draw the index"):
        folder = steps.folder("results")
        stems = [saving.reserve_stem(folder, result.name, ".html") for result in results]
        for path in stems:  # no other command writes in this folder
            path.unlink()
        steps.draw_index("Stored results", list(map(IndexEntry, results)), stems, folder)
    return steps.exit_status


def _beside(stored: Path, folder: Path) -> Path | None:
    """A result in the report folder gets its page under its own stem, if that is free."""
    page = stored.with_suffix(".html")
    return (
        page if stored.parent.resolve() == folder.resolve() and not os.path.lexists(page) else None
    )
