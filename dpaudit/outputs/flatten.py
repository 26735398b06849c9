"""Turns snapshots of outputs into columns. Type, shape, length and order are output too."""

import contextlib
import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from dpaudit.outputs.collector import ColumnCollector
from dpaudit.outputs.columns import CHANGING, LAYOUT, MAX_COLUMNS, ROOT, TOO_WIDE, Outputs
from dpaudit.outputs.low_bits import NUMBER, key_text, without_low_bits
from dpaudit.outputs.names import calls, element_names
from dpaudit.outputs.parts import Label, Record
from dpaudit.outputs.snapshots import EXCERPT, NUMPY_NUMBERS, Excerpt, Unread

RESIDUE = 720_720  # divisible by 1 to 16: keeps the low digits that a double would drop
_LIMB = 48  # bits of a longer integer in each further column
_OTHER_KEYS = 512  # that are read by name, beyond as many as one output has
_RAGGED = 16  # lengths this far apart spread the last item over too many columns
_LAST_ITEMS = 8
_LAST_CHARACTERS = 32
_MOST_REREADINGS = 3
_MANY_ITEMS = 32  # from here, numbers of one type are read as an array
_LABELLED = re.compile(rf"\b([A-Za-z_]{{1,32}})[ :=\"']{{1,4}}({NUMBER.pattern})", re.ASCII)
_SELF_SPELT = frozenset({str, int, Label})  # equal keys of these types have one text
_Members = dict[str, tuple[list[int], list[Any]]]  # for each key, its outputs and its values


class _Absent:
    """Pads the shorter lists."""


def flatten(
    batch: Any, wanted: Collection[str] = (), *, everything: bool = True, positional: bool = False
) -> Outputs:
    """From a list of snapshots, or an array of numbers with a run along the first axis.

    Unless `everything` is asked for, costly columns that are not `wanted` are left out.
    `positional` is for outputs whose keys or lengths keep changing. It also reads dicts and sets
    by position, and sequences from their end.
    """
    columns = ColumnCollector(len(batch), frozenset(wanted), everything)
    reader, runs = _Reader(columns, positional and everything), np.arange(len(batch))
    if not isinstance(batch, np.ndarray):
        reader.read(ROOT, runs, batch)
    elif batch.ndim == 1:
        columns.text(f"type({ROOT})", runs, batch.dtype.type.__name__)
        reader.numbers(ROOT, runs, batch)
    else:
        columns.text(f"type({ROOT})", runs, "ndarray")
        reader.stacked(ROOT, runs, batch)
    return columns.finish()


@functools.lru_cache(maxsize=8)
def _key_names(
    path: str, keys: tuple[Any, ...], _: tuple[type, ...]
) -> tuple[str, tuple[str, ...]]:
    """The text of all keys, and a name for each. The types tell keys apart that are equal."""
    texts = list(map(key_text, keys))
    return f"[{', '.join(texts)}]", tuple(dict.fromkeys(f"{path}[{text}]" for text in texts))


def _one_number_type(rows: Sequence[Any]) -> type | None:
    """The type of all items, if one array can hold them exactly."""
    kind, *others = set(map(type, itertools.chain.from_iterable(rows)))
    if kind is int and not others:
        return int if max(max(map(abs, row)) for row in rows) < 2**63 else None
    return kind if not others and (kind in (float, bool) or kind in NUMPY_NUMBERS) else None


def _first_of_each_type(items: Sequence[Any]) -> dict[str, Any]:
    firsts = {getattr(item, "kind", type(item).__name__): item for item in reversed(items)}
    return firsts if len(firsts) > 1 and len(items) > _LAST_ITEMS else {}


def _groups(keys: list[Any], runs: np.ndarray, values: Sequence[Any]) -> Any:
    """(key, runs, values) for each distinct key."""
    distinct = dict.fromkeys(keys)
    if len(distinct) == 1:
        return [(keys[0], runs, values)]
    members = defaultdict(list)
    for position, key in enumerate(keys):
        members[key].append(position)
    return [(key, runs[at], [values[i] for i in at]) for key, at in members.items()]


def _padded(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """A column for each of the rows, with NaN past its end."""
    lengths = np.array(list(map(len, rows)))
    table = np.full((len(rows), lengths.max()), np.nan)
    table[np.arange(lengths.max()) < lengths[:, None]] = list(itertools.chain.from_iterable(rows))
    return table.T


def _code_points(texts: Sequence[str]) -> np.ndarray:
    """A column for each of the texts, with NaN past its end."""
    lengths = np.array(list(map(len, texts)))
    table = np.full((len(texts), lengths.max()), np.nan, np.float32)  # exact up to 2²⁴
    joined = "".join(texts).encode("utf-32-le", errors="surrogatepass")
    table[np.arange(lengths.max()) < lengths[:, None]] = np.frombuffer(joined, "<u4")
    return table.T


class _Reader:
    """Reads one part of all outputs at a time, which keeps the loops over runs in C."""

    def __init__(self, columns: ColumnCollector, positional: bool) -> None:
        self._columns, self._positional = columns, positional
        self._rereading = 0

    @contextlib.contextmanager
    def _second_reading(self) -> Iterator[None]:
        """In here less is read twice, or each level of nesting would double the width."""
        self._rereading += 1
        yield
        self._rereading -= 1

    def _reads_again(self, path: str) -> bool:
        shallow = self._rereading <= _MOST_REREADINGS
        return (self._positional and shallow) or self._columns.is_wanted(path)

    def _note_lengths(self, lengths: Sequence[int]) -> None:
        self._columns.irregular |= max(lengths) - min(lengths) >= _RAGGED

    def _note_keys(self, keys: Collection[Any]) -> None:
        """The low bits of a float inside a key are read only by position."""
        if self._columns.everything:
            texts = ", ".join(repr(key) for key in keys if type(key) not in (float, int))
            self._columns.irregular |= without_low_bits(texts) != texts

    def read(self, path: str, runs: np.ndarray, values: Sequence[Any], typed: bool = True) -> None:
        for kind, its_runs, its_values in _groups(list(map(type, values)), runs, values):
            if kind is Record:
                self._records(path, its_runs, its_values, typed)
            elif kind is Excerpt:
                self._excerpts(path, its_runs, its_values, typed)
            elif kind is Unread:
                self._columns.unread[f"{path} ({its_values[0].kind})"] = its_values[0].why
                if typed:
                    kinds = [self._columns.code(each.kind) for each in its_values]
                    self._columns.column(f"type({path})", its_runs, kinds)
            elif kind is not _Absent:
                if typed:
                    self._columns.text(f"type({path})", its_runs, kind.__name__)
                self._same_type(kind, path, its_runs, its_values)

    def _same_type(
        self, kind: type, path: str, runs: np.ndarray, values: Any, shape: tuple[int, ...] = ()
    ) -> None:
        """`shape` is the whole one, where the values are excerpts."""
        if kind is int:
            fits = max(values) < 2**63 and min(values) > -(2**63)
            self.numbers(path, runs, np.array(values, np.int64 if fits else object))
        elif kind is float or kind is bool or kind in NUMPY_NUMBERS:
            self.numbers(path, runs, np.array(values, kind))
        elif kind is np.ndarray:
            self._arrays(path, runs, values, shape)
        elif kind is str or kind is bytes:
            self._strings(path, runs, values)
        elif kind is not type(None):
            lengths = [shape[0]] if shape else list(map(len, values))
            self._columns.column(f"len({path})", runs, lengths)
            readers: dict[type, Any] = {dict: self._dicts, frozenset: self._sets}
            readers.get(kind, self._items)(path, runs, values)

    def _records(self, path: str, runs: np.ndarray, records: Sequence[Record], typed: bool) -> None:
        layouts = [(record.kind, *record.parts) for record in records]
        for (kind, *suffixes), its_runs, same in _groups(layouts, runs, records):
            if typed:
                self._columns.text(f"type({path})", its_runs, kind)
            for suffix in suffixes:
                parts = [record.parts[suffix] for record in same]
                self.read(path + suffix, its_runs, parts, typed=bool(suffix))

    def _excerpts(self, path: str, runs: np.ndarray, values: Sequence[Any], typed: bool) -> None:
        layouts = [(type(each.start), each.shape) for each in values]
        for (kind, shape), its_runs, same in _groups(layouts, runs, values):
            self._past_the_limit(path, math.prod(shape))
            if typed:
                self._columns.text(f"type({path})", its_runs, kind.__name__)
            self._same_type(kind, path, its_runs, [each.start for each in same], shape)

    def _past_the_limit(self, path: str, size: int) -> None:
        self._columns.unread[f"{path} ({size:,} parts)"] = TOO_WIDE
        self._columns.bulk = max(self._columns.bulk, size)

    def numbers(self, path: str, runs: np.ndarray, array: np.ndarray) -> None:
        if array.dtype.kind == "O":
            self._limbs(path, runs, array.tolist())
        self._named_numbers(element_names(path, array.shape[1:]), runs, array)

    def _named_numbers(self, names: tuple[str, ...], runs: np.ndarray, array: np.ndarray) -> None:
        block = array.reshape(len(runs), len(names)).T
        long_integers = block.dtype.kind == "O" or (block.dtype.kind in "iu" and block.itemsize > 4)
        if long_integers and block.size and max(block.max(), -int(block.min())) >= 2**53:
            residues = np.where(abs(block) >= 2**53, block % RESIDUE, np.nan).astype(float)
            self._columns.block(tuple(f"{n} mod {RESIDUE}" for n in names), runs, residues)
        if block.dtype.kind == "O":
            block = np.clip(block, -(10**308), 10**308).astype(float)
        self._columns.block(names, runs, block)

    def _limbs(self, path: str, runs: np.ndarray, integers: list[int]) -> None:
        """The middle bits of integers that are too long for a double and a residue to hold."""
        limbs = [
            [(abs(n) >> at) % 2**_LIMB for at in range(0, n.bit_length(), _LIMB)]
            if n.bit_length() > 64
            else []
            for n in integers
        ]
        table = _padded(limbs)
        names = [f"(|{path}| >> {_LIMB * at}) mod 2^{_LIMB}" for at in range(len(table))]
        if self._columns.needs(f"|{path}| >> ", names):
            self._columns.table(names, runs, table, slice(None))

    def _arrays(self, path: str, runs: np.ndarray, values: Any, shape: tuple[int, ...]) -> None:
        groups = _groups([(array.shape, array.dtype) for array in values], runs, values)
        self._note_lengths([arrays[0].size for _, _, arrays in groups])
        for _, its_runs, arrays in groups:
            stack = np.array(arrays)
            self.stacked(path, its_runs, stack, shape)
            if not shape and self._reads_again(f"{path}.flat[-"):
                last = stack.reshape(len(stack), arrays[0].size)[:, : -_LAST_ITEMS - 1 : -1].T
                names = tuple(f"{path}.flat[{-1 - at}]" for at in range(len(last)))
                self._columns.block(names, its_runs, last)

    def stacked(
        self, path: str, runs: np.ndarray, array: np.ndarray, shape: tuple[int, ...] = ()
    ) -> None:
        layout = f"{shape or array.shape[1:]} of {array.dtype.name}"
        self._columns.text(f"shape({path})", runs, layout)
        if array.ndim == 1 or self._columns.needs(f"{path}[", element_names(path, array.shape[1:])):
            self.numbers(path, runs, array)

    def _items(self, path: str, runs: np.ndarray, values: Sequence[Any]) -> None:
        self._note_lengths(list(map(len, values)))
        self._in_order(path, runs, values)
        self._last_items(path, runs, values, 1 if self._rereading else _LAST_ITEMS)
        if self._reads_again(f"first({path})"):
            self._by_sign(f"first({path})", runs, list(map(_first_of_each_type, values)))

    def _by_sign(self, path: str, runs: np.ndarray, found: list[dict[str, Any]]) -> None:
        """Finds what stands between two stretches of changing length, by its type or its label."""
        with self._columns.sparing(True), self._second_reading():
            for sign in dict.fromkeys(itertools.chain.from_iterable(found)):
                at = [position for position, each in enumerate(found) if sign in each]
                name = f"{path}[{sign!r}]"
                common = len(at) >= min(len(found), 2) and self._positional
                if self._columns.needs(name) if common else self._columns.is_wanted(name):
                    self.read(name, runs[at], [found[position][sign] for position in at])

    def _last_items(self, path: str, runs: np.ndarray, values: Sequence[Any], count: int) -> None:
        if not self._reads_again(f"{path}[-"):
            return
        ends = [each[: -_LAST_ITEMS - 1 : -1] for each in values]
        with self._second_reading():
            for at, items in enumerate(itertools.zip_longest(*ends, fillvalue=_Absent()), 1):
                needs = self._columns.needs if at <= count else self._columns.is_wanted
                if needs(name := f"{path}[-{at}]"):
                    self.read(name, runs, items)

    def _in_order(self, path: str, runs: np.ndarray, values: Sequence[Any]) -> None:
        length = len(values[0])
        alike = length >= _MANY_ITEMS and all(len(each) == length for each in values)
        if alike and (kind := _one_number_type(values)):
            self._as_array(path, element_names(path, (length,)), runs, values, kind)
            return
        for index, items in enumerate(itertools.zip_longest(*values, fillvalue=_Absent())):
            if self._columns.needs(name := f"{path}[{index}]"):
                self.read(name, runs, items)

    def _as_array(
        self, path: str, names: tuple[str, ...], runs: np.ndarray, rows: Any, kind: type
    ) -> None:
        """The columns that reading these numbers one by one would give."""
        if self._columns.needs(f"{path}[", names):
            types = [self._columns.code(kind.__name__)] * len(names)
            self._columns.constants(calls("type", names), runs, types)
            self._named_numbers(names, runs, np.array(rows, np.int64 if kind is int else kind))

    def _dicts(self, path: str, runs: np.ndarray, values: Sequence[dict[Any, Any]]) -> None:
        columns, listed = self._columns, list(map(tuple, values))
        keys, types = listed[0], tuple(map(type, listed[0]))
        text, names = _key_names(path, keys, types) if _SELF_SPELT.issuperset(types) else ("", ())
        alike = len(names) == len(keys) and listed.count(keys) == len(listed)
        alike = alike and {*types}.issuperset(map(type, itertools.chain.from_iterable(listed)))
        self._note_keys(keys)
        if columns.needs(f"keys({path})"):
            texts = [text] if alike else [f"[{', '.join(map(key_text, k))}]" for k in listed]
            columns.column(f"keys({path})", runs, list(map(columns.code, texts)))
        with columns.sparing(self._positional):
            by_name = self._needs_name(f"{path}[")
            if by_name and alike:
                self._same_keys(path, names, runs, [list(each.values()) for each in values])
            elif by_name:
                entries = [each.items() for each in values]
                for name, (at, found) in self._by_key(entries, f"{path}[{{}}]"):
                    self.read(name, runs[at], found)
        self._numeric_keys(f"list({path})", runs, listed[:1] if alike else listed, list)
        self._by_position(f"list({path}.keys())", runs, values, list)
        self._by_position(f"list({path}.values())", runs, values, lambda each: [*each.values()])

    def _same_keys(
        self, path: str, names: tuple[str, ...], runs: np.ndarray, rows: list[list[Any]]
    ) -> None:
        if len(names) >= _MANY_ITEMS and (kind := _one_number_type(rows)):
            self._as_array(path, names, runs, rows, kind)
            return
        for name, items in zip(names, zip(*rows, strict=True), strict=True):
            if self._needs_name(name):
                self.read(name, runs, items)

    def _sets(self, path: str, runs: np.ndarray, values: Sequence[frozenset[Any]]) -> None:
        columns = self._columns
        self._note_keys(values[0])
        if columns.needs(f"text({path})"):
            texts = [f"{{{', '.join(sorted(map(key_text, each)))}}}" for each in values]
            columns.column(f"text({path})", runs, list(map(columns.code, texts)))
        with columns.sparing(self._positional):
            if self._needs_name(f" in {path})"):
                pairs = [zip(each, each, strict=True) for each in values]
                for name, (at, _) in self._by_key(pairs, f"({{}} in {path})", ordered=True):
                    columns.constants((name,), runs[at], (1.0,))
        self._numeric_keys(f"sorted({path})", runs, values, sorted)
        self._by_position(
            f"sorted({path}, key=repr)", runs, values, lambda each: sorted(each, key=key_text)
        )

    def _needs_name(self, name: str) -> bool:
        """A second reading goes by position alone."""
        return self._columns.is_wanted(name) if self._rereading else self._columns.needs(name)

    def _by_key(
        self, entries: Sequence[Any], pattern: str, ordered: bool = False
    ) -> Iterator[tuple[str, tuple[list[int], list[Any]]]]:
        """Under its name, each key that is common or wanted."""
        members: _Members = defaultdict(lambda: ([], []))
        sizes = [0] * len(entries)
        for position, pairs in enumerate(entries):
            for key, item in pairs:
                text = key_text(key)  # by text, or 1 and True would merge
                if text in members and members[text][0][-1] == position:  # as NaNs can
                    text += f" #{sizes[position] + 1}"
                members[text][0].append(position)
                members[text][1].append(item)
                sizes[position] += 1
        least = min(len(entries), 2)
        by_frequency = sorted(members, key=lambda text: (-len(members[text][0]), text))
        repeated = [text for text in by_frequency if len(members[text][0]) >= least]
        common = (repeated if self._positional else by_frequency)[: max(sizes) + _OTHER_KEYS]
        self._columns.irregular |= len(members) - len(repeated) >= min(len(entries), 3)
        if len(common) < len(members) and self._columns.everything and not self._positional:
            self._columns.irregular = True
            self._columns.unread[LAYOUT] = CHANGING
        chosen = set(common)
        before, _, after = pattern.partition("{}") if ordered else pattern.rpartition("{}")
        for text in sorted(members) if ordered else members:
            name = before + text + after
            if self._needs_name(name) if text in chosen else self._columns.is_wanted(name):
                yield name, members[text]

    def _numeric_keys(self, path: str, runs: np.ndarray, values: Any, order: Any) -> None:
        """Keys that are numbers have a size, as well as an identity."""
        if not self._columns.needs(path):
            return
        numbers = [order(k for k in keys if type(k) in (int, float) and k == k) for keys in values]
        self._columns.column(f"len({path})", runs, list(map(len, numbers)))
        if len(numbers) == len(runs) and len(set(map(repr, numbers))) > 1:
            self._in_order(path, runs, numbers)
        elif max(map(abs, numbers[0]), default=0) >= 2**53:
            self._in_order(path, runs, numbers[:1] * len(runs))
        else:  # the same in every run, as is usual, so they take no room
            shape = (len(numbers[0]),)
            codes = {kind: self._columns.code(kind.__name__) for kind in set(map(type, numbers[0]))}
            types = [codes[type(number)] for number in numbers[0]]
            self._columns.constants(calls("type", element_names(path, shape)), runs, types)
            self._columns.constants(element_names(path, shape), runs, [*map(float, numbers[0])])

    def _by_position(self, path: str, runs: np.ndarray, values: Any, listed: Any) -> None:
        if not (self._positional or self._columns.is_wanted(path)):
            return
        lists = [[str(i) if type(i) is Label else i for i in listed(each)] for each in values]
        with self._second_reading():
            self._in_order(path, runs, lists)
        self._last_items(path, runs, lists, 1)

    def _strings(self, path: str, runs: np.ndarray, values: Sequence[Any]) -> None:
        """Text is read whole, character by character, and for the numbers written in it."""
        columns = self._columns
        position_of = {text: i for i, text in enumerate(dict.fromkeys(values))}
        of = np.fromiter(map(position_of.__getitem__, values), np.intp, len(values))
        is_text = isinstance(values[0], str)
        written = [text if is_text else text.decode("latin-1") for text in position_of]
        letters = list(map(without_low_bits, written))

        def add(name: str, numbers: Sequence[float]) -> None:
            columns.table((name,), runs, np.array([numbers], dtype=float), of)

        lengths = list(map(len, letters))
        add(f"len({path})", lengths)
        self._note_lengths(lengths)
        if columns.needs(f"text({path})"):
            whole = letters if is_text else [text.encode("latin-1") for text in letters]
            add(f"text({path})", [columns.code(repr(text)) for text in whole])
        if max(lengths) > MAX_COLUMNS:
            self._past_the_limit(path, max(lengths))
            kept = [slice(EXCERPT if length > MAX_COLUMNS else None) for length in lengths]
            letters, written = (list(map(str.__getitem__, t, kept)) for t in (letters, written))
        longest = max(map(len, letters))
        if longest > _LAST_CHARACTERS:
            columns.bulk = max(columns.bulk, longest)
        if columns.needs(f"ord({path}[", names := calls("ord", element_names(path, (longest,)))):
            columns.table(names, runs, _code_points(letters), of)
        if self._reads_again(f"ord({path}[-"):
            last = _code_points([text[: -_LAST_CHARACTERS - 1 : -1] for text in letters])
            columns.table([f"ord({path}[{-1 - at}])" for at in range(len(last))], runs, last, of)
        if columns.needs(numbers := f"numbers({path})"):
            found = [list(map(float, NUMBER.findall(text))) for text in written]
            table = _padded(found)
            columns.table(element_names(numbers, (len(table),)), runs, table, of)
            if self._reads_again(f"{numbers}[-"):
                last = _padded([each[: -_LAST_ITEMS - 1 : -1] for each in found])
                columns.table([f"{numbers}[{-1 - at}]" for at in range(len(last))], runs, last, of)
        if self._reads_again(f"labelled({path})"):
            labelled = [dict(_LABELLED.findall(text)) for text in written]
            labelled = [{word: float(number) for word, number in each.items()} for each in labelled]
            self._by_sign(f"labelled({path})", runs, [labelled[at] for at in of.tolist()])
        if columns.needs(f"template({path})"):
            add(f"template({path})", [columns.code(repr(NUMBER.sub("#", t))) for t in written])
