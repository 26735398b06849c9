"""`dpaudit report`. It draws from JSON alone, and imports neither a mechanism nor the engine."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dpaudit.cli import terminal
from dpaudit.cli.exits import finish_uninterrupted
from dpaudit.errors import UsageError

if TYPE_CHECKING:
    from dpaudit.result import Result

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
    from dpaudit.cli import delivery
    from dpaudit.files.writing import check_writable, write_atomically
    from dpaudit.report import saving
    from dpaudit.result import load_results, words

    results = [result for file in files for result in load_results(file)]
    if len(results) > _MOST_RESULTS:
        raise UsageError(f"An index takes up to {_MOST_RESULTS:,} results. Give fewer at a time.")
    check_writable(page or saving.FOLDER / "result.json")
    steps = delivery.Steps()
    if len(results) == 1:
        finish_uninterrupted()
        with steps.showing(results):
            terminal.say(words.summary(results[0]))
        with steps.attempt("draw the report"):
            html = results[0].to_html()
            if page := page or _beside(files[0], saving.FOLDER):
                write_atomically(page, html)
            page = page or saving.save_new(saving.FOLDER, results[0].name, ".html", html)
            delivery.Delivery.announce([("report", page)])
        return steps.exit_status
    with steps.showing(results):
        delivery.print_verdicts(results)
    with steps.attempt("draw the index"):
        folder = delivery.folder_for("results", page)
        wanted = [saving.reserve_stem(folder, result.name, ".html") for result in results]
        for path in wanted:  # no other command writes in this folder
            path.unlink()
        pages = delivery.save_pages(steps, results, _pages, wanted)
        page = page or folder / "index.html"
        delivery.write_index(page, "Stored results", results, pages)
        delivery.Delivery.announce([("report", page)])
    return steps.exit_status


def _pages(results: "Sequence[Result]") -> Iterator[str | Exception]:
    from dpaudit.cli.delivery import page_of

    with terminal.progress_bar("reports") as show:
        for done, result in enumerate(results, 1):
            yield page_of(result)
            show(done, len(results), "")


def _beside(stored: Path, folder: Path) -> Path | None:
    """A result in the report folder gets its page under its own stem, if that is free."""
    page = stored.with_suffix(".html")
    return (
        page if stored.parent.resolve() == folder.resolve() and not os.path.lexists(page) else None
    )
