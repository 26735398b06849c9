"""Tells the user the verdict, and then writes results where the output flags say (guarantee 9)."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dpaudit.cli import paths, status, terminal
from dpaudit.cli.exits import finish_uninterrupted
from dpaudit.errors import UsageError
from dpaudit.files.writing import check_writable, write_atomically
from dpaudit.report import saving
from dpaudit.result import Result, words
from dpaudit.result.verdict import worst_exit_status

Pages = Callable[[Sequence[Result]], Iterable[str | Exception]]  # for each result, in order


class Steps:
    """What follows a verdict. A step that fails is told of, and stops none of the others."""

    def __init__(self) -> None:
        self._statuses: list[int] = []

    def decided(self, *statuses: int) -> None:
        """Call it before the steps. A violation then keeps exit status 1, whatever happens."""
        self._statuses += statuses
        if 1 in statuses:
            status.settle(1)

    @contextlib.contextmanager
    def attempt(self, doing: str) -> Iterator[None]:
        """`doing` completes "Cannot …". If the block fails, a pass no longer has status 0."""
        try:
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._statuses.append(status.explain(error, doing))

    @contextlib.contextmanager
    def showing(self, results: Sequence[Result]) -> Iterator[None]:
        """If the block fails to print the results, their bare verdicts are printed."""
        self.decided(*(result.exit_status for result in results))
        with self.attempt("show the details"):
            try:
                yield
            except Exception:
                for result in results:
                    terminal.say(
                        words.printable(f"{words.VERDICTS[result.verdict]}: {result.name}")
                    )
                raise

    @property
    def exit_status(self) -> int:
        return worst_exit_status(self._statuses)


class Delivery(Steps):
    """Made before the runs, so that a path which cannot be written costs none."""

    def __init__(self, flags: dict[str, Any], **others: Path | None) -> None:
        """Takes the output flags out of `flags`. `others` are a command's own, by name."""
        super().__init__()
        self.json: Path | None = flags.pop("json")
        self.report: Path | None = flags.pop("report")
        self.draws = not flags.pop("no_report")
        self.saved = False  # whether the JSON is where it was to go
        self.found_inputs: list[str] = []  # files that only the runs showed to be read
        self._stored: Path | None = None
        if self.report and not self.draws:
            raise UsageError("Give --report FILE or --no-report, not both.")
        self._stdout = terminal.reserve_stdout() if self.json == Path("-") else None
        self.outputs = {
            "json": None if self._stdout else self.json,
            "report": self.report,
            **others,
        }
        paths.check_outputs(self.outputs)
        if not self.json or (self.draws and not self.report):
            check_writable(saving.FOLDER / "result.json")

    def spare(self, inputs: Iterable[str | Path]) -> None:
        """For inputs that no argument names. Raises UsageError if an output is one of them."""
        paths.spare(self.outputs, inputs)

    def one(self, result: Result) -> int:
        self.save(result)
        return self.draw(result)

    def save(self, result: Result) -> None:
        """The first half of `one`."""
        finish_uninterrupted()
        with self.showing([result]):
            terminal.say(words.summary(result))
        with self.attempt("save the result"):
            self._stored = self._save_json(result.to_json(), result.name)
        self.announce([("result", self._stored)])

    def draw(self, result: Result) -> int:
        """The second half of `one`."""
        if self.draws:
            with self.attempt("draw the report"):
                page, path = result.to_html(), self.report
                if not (path or self.json) and self.saved and self._stored:
                    path = self._stored.with_suffix(".html")
                if path:
                    paths.spare({"report": path}, self.found_inputs)
                    write_atomically(path, page)
                path = path or saving.save_new(saving.FOLDER, result.name, ".html", page)
                self.announce([("report", path)])
        return self.exit_status

    def folder(self, name: str) -> Path:
        return folder_for(name, self.report)

    def many(
        self, title: str, results: Sequence[Result], pages: Pages, sweep: Any = None
    ) -> Path | None:
        """Gives the folder of their files, if one was made."""
        finish_uninterrupted()
        with self.showing(results):
            print_verdicts(results)
        if self.json:
            with self.attempt("save the results"):
                self.announce([("results", self._save_json(_listed(results), title))])
        folder, files = None, []
        if self.draws or not self.json:
            with self.attempt("save the results"):
                folder = self.folder(title)
                for result in results:
                    files.append(saving.save_new(folder, result.name, ".json", result.to_json()))
                self.announce([("files", folder)])
        if not self.json and len(files) < len(results):
            self.announce([("results", self.rescue(_listed(results), title))])
        elif self.draws and folder and len(files) == len(results):
            wanted = [file.with_suffix(".html") for file in files]
            with self.attempt("draw the index"):
                index = self.report or folder / "index.html"
                write_index(index, title, results, save_pages(self, results, pages, wanted), sweep)
                self.announce([("report", index)])
        return folder

    def _save_json(self, text: str, name: str) -> Path | None:
        path = None
        with self.attempt("write the JSON to stdout" if self._stdout else "save the JSON"):
            if self._stdout:
                # A reader that has gone, such as `head`, does not change the exit status.
                with contextlib.suppress(BrokenPipeError):
                    with self._stdout:
                        self._stdout.write(text)
                    self.saved = True
            else:
                if self.json:
                    paths.spare({"json": self.json}, self.found_inputs)
                    write_atomically(self.json, text)
                path = self.json or saving.save_new(saving.FOLDER, name, ".json", text)
                self.saved = True
        return path if self.saved else self.rescue(text, name)

    @staticmethod
    def rescue(text: str, name: str) -> Path | None:
        """Saves JSON that could not go where it was to: in reports/, or in a temporary folder."""
        with contextlib.suppress(OSError, UsageError):
            return saving.save_new(saving.FOLDER, name, ".json", text)
        with contextlib.suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix="dpaudit-"))
            try:
                return saving.save_new(folder, name, ".json", text)
            except (OSError, UsageError):
                folder.rmdir()
        return None

    @staticmethod
    def announce(files: Sequence[tuple[str, Path | None]]) -> None:
        if rows := [(label, str(path)) for label, path in files if path]:
            terminal.say(words.labelled(rows))


def _listed(results: Sequence[Result]) -> str:
    return json.dumps([result.to_dict() for result in results], indent=1) + "\n"


def page_of(result: Result) -> str | Exception:
    """An error is returned, so that it costs no other page and no result."""
    try:
        return result.to_html()
    except Exception as error:
        return error


def save_pages(
    steps: Steps, results: Sequence[Result], pages: Pages, wanted: Sequence[Path]
) -> list[Path | None]:
    """Gives None in place of each path that got no page."""
    saved: list[Path | None] = []
    for result, page, path in zip(results, pages(results), wanted, strict=True):
        saved.append(None)
        with steps.attempt(f"draw the report of {result.name}"):
            if isinstance(page, Exception):
                raise page
            write_atomically(path, page)
            saved[-1] = path
    return saved


def write_index(
    path: Path,
    title: str,
    results: Sequence[Result],
    pages: Sequence[Path | None],
    sweep: Any = None,
) -> None:
    """The pages are in the index's folder, or below it."""
    from dpaudit.report.pages import IndexEntry, index_page

    entries = [
        IndexEntry(result, page.relative_to(path.parent).as_posix() if page else None)
        for result, page in zip(results, pages, strict=True)
    ]
    write_atomically(path, index_page(title, entries, sweep))


def print_verdicts(results: Sequence[Result]) -> None:
    terminal.print_table(
        ("audit", "verdict", "claimed", "certified", "runs"),
        (
            (
                r.name,
                words.VERDICTS[r.verdict],
                str(r.claim),
                words.certified(r, r.claim),
                f"{r.runs:,}",
            )
            for r in results
        ),
    )
    if reasons := [("why", f"{r.name}: {r.reason}") for r in results if r.reason]:
        terminal.say(words.labelled(reasons))


def folder_for(name: str, index: Path | None) -> Path:
    """A new folder for the many files of one command, beside its index if that has a path."""
    if index:
        return saving.reserve_folder(index.parent, f"{index.stem}-files")
    return saving.reserve_folder(saving.FOLDER, name)
