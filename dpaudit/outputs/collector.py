"""Collects the columns of one batch of outputs, and knows which of them are needed."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dpaudit.outputs.columns import MAX_COLUMNS, ROOT, TOO_WIDE, Outputs, code_of, is_negative_zero
from dpaudit.outputs.names import path_matcher

_MOST_LABELS = 1024
_MOST_SPARE_CELLS = 2**23


class ColumnCollector:
    """A wanted column is always read. The others are if `everything` is, while they fit."""

    def __init__(self, size: int, wanted: frozenset[str], everything: bool) -> None:
        self.size, self.everything = size, everything
        self.is_wanted = path_matcher(wanted)
        self.unread: dict[str, str] = {}
        self.irregular = False
        self.bulk = 0
        self._blocks: list[tuple[tuple[str, ...], np.ndarray, np.ndarray]] = []
        self._constants: dict[str, float] = {}
        self._labels: dict[float, str] = {}
        self._spare: set[str] = set()
        self._widths: dict[str, int] = {}  # of the longest block that starts with each name
        self._width = 0  # of all blocks but the spare ones
        self._sparing = False

    def finish(self) -> Outputs:
        if len(self._blocks) == 1 and len(self._blocks[0][1]) == self.size:
            names, _, values = self._blocks[0]
        else:
            names = tuple(dict.fromkeys(name for block in self._blocks for name in block[0]))
            row_of = {name: row for row, name in enumerate(names)}
            values = np.full((len(names), self.size), np.nan)
            for block_names, runs, block in self._blocks:
                rows = np.array([row_of[name] for name in block_names], dtype=int)
                values[rows if len(runs) == self.size else np.ix_(rows, runs)] = block
        return Outputs(
            self.size,
            names,
            values,
            self._constants,
            self._labels,
            unread=self.unread,
            irregular=self.irregular,
            spare=frozenset(self._spare),
            bulk=self.bulk,
        )

    def needs(self, path: str, names: Sequence[str] = ()) -> bool:
        """Whether to read this part. `names` are its columns, if it may have many."""
        if not self.everything:
            return self.is_wanted(path)
        if self._sparing:
            fits = (len(self._spare) + len(names) + 1) * self.size <= _MOST_SPARE_CELLS
            return fits or self.is_wanted(path)
        # Small parts get a little more room, so that a large one cannot hide them.
        room = MAX_COLUMNS + (1024 if len(names) <= 64 else 64)
        if self._width + self._growth(names) <= room or self.is_wanted(path):
            return True
        self.unread.setdefault(ROOT, TOO_WIDE)
        return False

    @contextlib.contextmanager
    def sparing(self, spare: bool) -> Iterator[None]:
        """Columns added in here say nothing that others do not, and may be left out."""
        before, self._sparing = self._sparing, self._sparing or spare
        yield
        self._sparing = before

    def block(self, names: tuple[str, ...], runs: np.ndarray, values: np.ndarray) -> None:
        """`values` has a row for each name, and a column for each of the runs or one for all."""
        self._blocks.append((names, runs, values))
        if self._sparing:
            self._spare.update(names)
        elif growth := self._growth(names):
            self._width, self._widths[names[0]] = self._width + growth, len(names)

    def _growth(self, names: Sequence[str]) -> int:
        """Blocks that start alike are one part in different runs, and share most columns."""
        return max(len(names) - self._widths.get(names[0], 0), 0) if names else 0

    def constants(self, names: Sequence[str], runs: np.ndarray, values: Sequence[float]) -> None:
        if len(runs) == self.size:
            self._constants.update(zip(names, values, strict=True))
        elif names:
            self.block(tuple(names), runs, np.array(values)[:, None])

    def column(self, name: str, runs: np.ndarray, values: list[Any]) -> None:
        if values.count(values[0]) == len(values):
            self.constants((name,), runs, (float(values[0]),))
        else:
            self.block((name,), runs, np.array([values], dtype=float))

    def table(self, names: Sequence[str], runs: np.ndarray, values: np.ndarray, of: Any) -> None:
        """Run i has column `of[i]` of the values. Rows that never vary take no room."""
        steady = ((values == values[:, :1]) & ~is_negative_zero(values)).all(axis=1)
        rows = np.flatnonzero(steady).tolist()
        self.constants([names[row] for row in rows], runs, values[rows, 0].tolist())
        if rows := np.flatnonzero(~steady).tolist():
            self.block(tuple(names[row] for row in rows), runs, values[rows][:, of])

    def text(self, name: str, runs: np.ndarray, text: str) -> None:
        self.constants((name,), runs, (self.code(text),))

    def code(self, text: str) -> float:
        code = code_of(text)
        if len(self._labels) < _MOST_LABELS:
            self._labels[code] = text[:200]
        return code
