"""Guarantee 8: cells are marked, and everything that is written or printed is searched for them."""

import dataclasses
import functools
import logging
import re
import subprocess
import sys
import traceback
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpaudit
from dpaudit import UsageError
from dpaudit.audits.settings import Settings
from dpaudit.privacy.registry import Registration
from dpaudit.result import words
from dpaudit.support.redaction import hiding_data, holds_table

# Put together here, since a traceback shows lines of source.
NAME, NUMBER = "Quill" + "feather", 7310 * 1000 + 542
MARKS = re.compile(f"{NAME}|(?<![0-9a-zA-Z+/])(7,?310,?5|7\\.3105|21,?931,?6)", re.IGNORECASE)
TABLE = pd.DataFrame({"name": [NAME + c for c in "abc"], "pay": NUMBER + np.arange(3.0)})
ROWS = TABLE.to_numpy().tolist()
QUICK = {"epsilon": 1, "runs": 600, "seed": 1, "jobs": 1}


def everything_in(error):
    """The chain of exceptions, with the locals of every frame below the test's own."""
    error = error.with_traceback(error.__traceback__.tb_next)
    assert error.__cause__ is None and error.__context__ is None
    shown = traceback.TracebackException.from_exception(error, capture_locals=True)
    return "".join(shown.format()) + repr(error) + repr(vars(error))


def total(data, **_):
    return 0


def fails_on_a_row():
    yield TABLE, TABLE.drop(NAME)


@pytest.mark.parametrize("entry", [dpaudit.audit, dpaudit.assert_private])
@pytest.mark.parametrize(
    "keywords",
    [
        {"data": TABLE, "unit": "nmae"},
        {"data": TABLE, "unti": "name"},
        {"data": TABLE, "unit": TABLE.name},
        {"data": TABLE, "fields": TABLE},
        {"data": TABLE, "fields": {"pay": TABLE.pay}},
        {"data": TABLE, "fields": {"name": ROWS}},
        {"data": TABLE, "fields": {"pay": (0, 1)}},
        {"data": TABLE, "pair": ROWS},
        {"data": TABLE, "public_data": "no"},
        {"data": TABLE, "encoding": "utf-8"},
        {"data": TABLE.to_csv()},
        {"data": ROWS},
        {"neighbors": TABLE.name},
        {"neighbors": ROWS[0]},
        {"neighbors": [(TABLE, TABLE)]},
        {"neighbors": fails_on_a_row},
        {"neighbors": lambda: TABLE.drop(NAME)},
        {"pair": (TABLE.pay, TABLE.pay[:1])},
        {"pair": (TABLE.name, TABLE.name[:2])},
        {"pair": (TABLE, TABLE[:2]), "fields": ["0..1", "0..1"]},
        {"params": {"table": TABLE}, "epsilon": None, "claim": lambda table: table.drop(NAME)},
        *({name: TABLE} for name in vars(Settings()) if name != "data"),
        *({name: ROWS} for name in vars(Settings()) if name not in ("neighbors", "fields")),
    ],
    ids=lambda keywords: "-".join(keywords),
)
def test_wrong_usage_shows_no_cell(entry, keywords):
    with pytest.raises(UsageError) as caught:
        entry(total, **QUICK | keywords)
    assert not MARKS.search(everything_in(caught.value))


@pytest.mark.parametrize(
    "call",
    [
        functools.partial(dpaudit.audit, total, TABLE),
        functools.partial(dpaudit.audit, TABLE),
        functools.partial(dpaudit.assert_private, total, false_alarm_rate=TABLE),
        functools.partial(dpaudit.assert_private, len, data=TABLE, **QUICK),
        functools.partial(dpaudit.Result.from_json, TABLE.to_csv()),
        functools.partial(dpaudit.Result.from_json, TABLE),
        functools.partial(dpaudit.Result.load, TABLE),
        functools.partial(dpaudit.to_dataframe, ROWS),
        functools.partial(dpaudit.compose, total, TABLE),
        functools.partial(dpaudit.mechanism, TABLE),
        functools.partial(dpaudit.Replace, fields=TABLE),
        functools.partial(dpaudit.Local, values=TABLE),
        functools.partial(dpaudit.L1, domain=TABLE.pay),
        functools.partial(dpaudit.Domain.of, TABLE.pay),
    ],
)
def test_no_public_function_shows_a_cell_as_it_fails(call):
    with pytest.raises((UsageError, TypeError, AssertionError)) as caught:
        call()
    assert not MARKS.search(everything_in(caught.value))


@hiding_data
def raising(error, table, public_data=False):
    try:
        table.drop(NAME)
    finally:
        raise error


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (pd.errors.ParserError(NAME), ValueError),
        (UnicodeDecodeError("ascii", NAME.encode(), 0, 1, "bad"), UnicodeError),
        (AssertionError(NAME), AssertionError),
        (ExceptionGroup("several", [ValueError(NAME)]), Exception),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_exception_keeps_its_kind_and_loses_its_data(error, kind):
    with pytest.raises(kind) as caught:
        raising(error, TABLE)
    assert not MARKS.search(everything_in(caught.value))
    with pytest.raises(type(error)) as caught:
        raising(error, TABLE, public_data=True)
    assert caught.value is error and NAME in str(error.__context__)


SUITE = """
import dpaudit, pandas as pd, pytest

@pytest.fixture
def table():
    return pd.read_csv("people.csv")

def test_unit(table):
    dpaudit.audit(len, data=table, unit="nmae", epsilon=1)

def test_violation(table):
    dpaudit.assert_private(lambda t: t.pay.sum(), neighbors=[(table, table[:2])], epsilon=1)

def test_unrelated(count=12345):
    assert not count
"""


@pytest.mark.slow
def test_pytest_shows_no_cell_however_much_it_is_asked_to_show(tmp_path):
    TABLE.to_csv(tmp_path / "people.csv", index=False)
    (tmp_path / "test_suite.py").write_text(SUITE)
    flags = "--showlocals --full-trace -vv --junitxml=out/junit.xml --dpaudit-reports=out"
    command = [sys.executable, "-m", "pytest", "--dpaudit-runs=600", *flags.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert "count = 12345" in done.stdout
    assert "3 failed" in done.stdout and "Did you mean 'name'" in done.stdout
    files = [path.read_text("utf-8") for path in tmp_path.glob("out/*")]
    assert len(files) == 3 and not MARKS.search("".join([done.stdout, done.stderr, *files]))


@dataclasses.dataclass(slots=True)
class Box:
    content: object


class ArrowLike:
    def __arrow_c_stream__(self, requested_schema=None): ...


def in_array(value):
    array = np.empty(1, object)
    array[0] = value
    return array


WRAPPERS = [
    *(Box, in_array, lambda v: [1, v], lambda v: ("a", v), lambda v: {"k": v}),
    *(lambda v: SimpleNamespace(part=v), lambda v: functools.partial(total, v)),
]


@given(
    st.lists(st.sampled_from(WRAPPERS), max_size=4),
    st.sampled_from([TABLE, TABLE.pay, TABLE.to_records(), TABLE.to_records()[0], ArrowLike()]),
    st.sampled_from([np.ones(3), "text", pd.Timestamp(0), total, pd, np.random.default_rng(0)]),
)
def test_a_table_is_found_at_any_depth_and_nothing_else_is(wrappers, table, other):
    for wrap in wrappers:
        table, other = wrap(table), wrap(other)
    assert holds_table(table) and not holds_table(other)


def unwrapped(data):
    return pd.DataFrame(data["people"][0] if isinstance(data, dict) else data)


def talkative(data, *, rng, extra=None):
    """Leaks by every channel that it has."""
    table = unwrapped(data) if extra is None else extra[: 2 + len(data) % 2]
    print(table)
    print(table, file=sys.stderr)
    logging.error("%s", table)
    warnings.warn(str(table), stacklevel=1)
    if rng.random() < 0.2:
        raise ValueError(str(table))
    return {str(table.iloc[-1, 0]): table.iloc[:, -1].sum() + rng.random()}


def always_raises(data, *, extra=None):
    raise ValueError(repr((data, extra)))


def constant(data, *, extra=None):
    return {NAME: NUMBER}


def unreadable(data, *, extra=None):
    return type(NAME, (), {})()


SENSITIVE = {
    "table": {"data": TABLE, "unit": "name", "fields": {"pay": (NUMBER, NUMBER + 2)}},
    "pairs": {"neighbors": [(TABLE, TABLE[:2])]},
    "function": {"neighbors": lambda: iter([({"people": [TABLE]}, {"people": [TABLE[:2]]})])},
    "pair": {"pair": (TABLE, TABLE[:2])},
    "series": {"pair": (TABLE.pay, TABLE.pay[:2])},
    "records": {"neighbors": [(TABLE.to_records(index=False), TABLE[:2].to_records(index=False))]},
    "params": {"params": {"extra": TABLE}, "pair": ([0], [0, 0])},
}


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", [talkative, always_raises, constant, unreadable])
@pytest.mark.parametrize("way", SENSITIVE)
def test_a_sensitive_audit_shows_no_cell(way, mechanism, capfd, caplog, recwarn):
    try:
        result = dpaudit.audit(mechanism, **QUICK | {"runs": 200} | SENSITIVE[way])
    except UsageError as error:
        assert mechanism is unreadable
        shown = everything_in(error)
    else:
        assert result.sensitive and not getattr(result.neighbors, "digest", "")
        assert result.findings or result.reason
        shown = result.to_json() + str(result) + repr(vars(result))
        shown += result.to_html() if way in ("pair", "params") else ""
    shown += "".join(capfd.readouterr()) + caplog.text + repr([w.message for w in recwarn])
    assert not MARKS.search(shown)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["pairs", "pair", "params"])
def test_public_data_shows_what_a_sensitive_result_says_it_withheld(way):
    def pay(data, extra=None):
        return float(np.sum((data if extra is None else extra[: len(data)]).pay))

    hidden, shown = (
        dpaudit.audit(pay, public_data=public, **QUICK | SENSITIVE[way]) for public in (False, True)
    )
    assert hidden.verdict == shown.verdict == "violated" and hidden.bound == shown.bound
    assert NAME in shown.to_json() and not shown.sensitive and words.withheld(shown) is None
    assert "--public-data" in str(hidden) and "--public-data" in hidden.to_html()


REGISTERED = """
import dpaudit, pandas as pd

def pairs():
    table = pd.read_csv("people.csv")
    yield table, table[:2]

@dpaudit.mechanism(claim=dpaudit.PureDP(1), neighbors=pairs)
def pay(table):
    print(table)
    return table.pay.sum()
"""


@pytest.mark.slow
def test_the_command_and_the_gate_keep_a_registrations_tables_to_themselves(cli, tmp_path):
    TABLE.to_csv(tmp_path / "people.csv", index=False)
    (tmp_path / "pay.py").write_text(REGISTERED)
    (tmp_path / "pyproject.toml").write_text(
        '[[tool.dpaudit.audits]]\ntarget = "pay.py:pay"\nruns = 600\n'
    )
    runs = cli("audit", "pay.py:pay", "--runs", 600), cli("gate", "--update")
    assert [run.status for run in runs] == [1, 1]
    written = [path for path in tmp_path.rglob("*.*") if path.suffix in (".json", ".html")]
    texts = [*(path.read_text("utf-8") for path in written), *(r.out + r.err for r in runs)]
    assert len(written) >= 2 and not MARKS.search("".join(texts))
    assert NAME in cli("audit", "pay.py:pay", "--runs", 600, "--public-data", "--json", "-").out


def test_settings_and_registrations_show_no_cell():
    settings = Settings(neighbors=[(TABLE, TABLE[:2])], params={"t": TABLE}, pair=(TABLE, TABLE))
    entry = Registration(total, "total", neighbors=settings.neighbors)
    assert not MARKS.search(repr(settings) + repr(entry))


@pytest.mark.parametrize("name", ["utf-9", "base64", "", 8])
def test_an_encoding_must_be_one_of_text(name):
    with pytest.raises(UsageError, match="not an encoding of text"):
        Settings(data="people.csv", encoding=name)
    assert Settings(data="people.csv", encoding="Latin_1").encoding
