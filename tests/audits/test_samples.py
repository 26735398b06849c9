import json
import re

import numpy as np
import pandas as pd
import pytest

from dpaudit import Result, UsageError, audit_samples

RNG = np.random.default_rng(0)
A, B = RNG.laplace(size=20_000), 1 + RNG.laplace(size=20_000)
SAME = RNG.laplace(size=20_000)  # distributed as A
ROWS = np.arange(20_000)
LETTERS = str.maketrans("0123456789.", "abcdefghijk")
IDEAL = {"epsilon": 1, "ideal_arithmetic": True, "seed": 0}


@pytest.mark.parametrize("order", [np.asarray, np.sort])
def test_laplace_is_certified_tightly_sorted_or_not(order):
    result = audit_samples(order(A), order(B), **IDEAL)
    assert result.verdict == "no_violation_found"
    assert 0.85 <= result.epsilon_lower <= 1
    assert result.runs == 40_000
    assert result == audit_samples(order(A), order(B), **IDEAL)
    assert Result.from_json(result.to_json()) == result
    assert audit_samples(order(A), order(B), **IDEAL | {"epsilon": 0.8}).verdict == "violated"


@pytest.mark.slow
def test_false_alarms_on_sorted_files_of_unequal_length():
    rng, alarms = np.random.default_rng(1), 0
    for seed in range(60):
        sides = np.sort(rng.laplace(size=500)), np.sort(1 + rng.laplace(size=1500))
        alarms += audit_samples(*sides, **IDEAL | {"seed": seed}, confidence=0.8).epsilon_lower > 1
    assert alarms <= 0.2 * 60


def test_a_short_side_is_not_used_up_by_the_search():
    [finding] = audit_samples(A[:500], B, **IDEAL).findings
    assert min(finding.trials) > 400
    assert max(finding.trials) > 19_900


def test_low_bits_leak_by_default():
    result = audit_samples(A, B, epsilon=1, seed=0)
    assert [f.kind for f in result.findings if f.violated] == ["float-bits"]


@pytest.mark.parametrize(
    "shape",
    [
        lambda x: np.column_stack([x, x[::-1]]),
        lambda x: np.where(x > 0.5, "yes", "no"),
        lambda x: [[1] * int(value > 0.5) for value in x],
        lambda x: pd.DataFrame({"x": x[::-1] > 9, "word": np.where(x > 0.5, "yes", "no")}),
    ],
)
def test_outputs_of_any_shape(shape):
    claim = IDEAL | {"epsilon": 0.4}
    assert audit_samples(shape(A[:3000]), shape(B[:3000]), **claim).verdict == "violated"
    assert audit_samples(shape(A[:3000]), shape(SAME[:3000]), **claim).epsilon_lower == 0


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (A[:5], B, "5 rows"),
        (A[:30], B[:30], "Record more runs"),
        (np.zeros(500), np.zeros(600), "never varied"),
        (np.tile(A[:100], 200), SAME, "from row 101"),
    ],
)
def test_no_verdict(first, second, cause):
    result = audit_samples(first, second, **IDEAL)
    assert result.verdict == "inconclusive"
    assert cause in result.reason
    assert "--" not in result.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "first", "second", "looks"),
    [
        ("column_1", ROWS, ROWS, "row number"),
        ("n", RNG.permutation(ROWS), 20_000 + RNG.permutation(ROWS), "row number"),
        ("n", RNG.permutation(40_000)[:20_000], ROWS * 0, "row number"),
        ("Request ID", SAME, A, "by its name"),
        ("t", 1.7e9 + SAME, 1.8e9 + A, "timestamp"),
        ("t", ["2024-01-01 10:00"] * 20_000, ["2024-01-02 10:00"] * 20_000, "timestamp"),
        ("t", np.sort(SAME), 100 + np.sort(A), "clock"),
        ("key", [f"a{i}" for i in ROWS], [f"b{i}" for i in ROWS], "identifier"),
        ("which", "D", "E", "label of the side"),
        ("given", [np.zeros(2)] * 20_000, [np.ones(2)] * 20_000, "label of the side"),
    ],
)
def test_bookkeeping_never_serves_as_output_unnoticed(name, first, second, looks):
    tables = pd.DataFrame({name: first, "x": A}), pd.DataFrame({name: second, "x": B})
    with pytest.raises(UsageError, match=f"{looks}.*--column"):
        audit_samples(*tables, **IDEAL)
    chosen = audit_samples(*tables, columns=[" X"], **IDEAL)
    assert chosen.findings == audit_samples(A, B, **IDEAL).findings


def test_sorted_and_widely_spread_outputs_are_not_identifiers():
    first, second = (
        pd.DataFrame({"x": np.sort(x[:3000]), "y": np.rint(1e9 * x[-3000:])}) for x in (A, SAME)
    )
    assert "could not be told apart" in audit_samples(first, second, **IDEAL).reason


@pytest.mark.parametrize(
    ("first", "second", "keywords", "message"),
    [
        ({"n": ROWS, "x": A}, {"n": ROWS + 9, "x": B}, {"columns": "n"}, "row number"),
        (A, A.copy(), {}, "same outputs"),
        (A, np.sort(A), {}, "same outputs"),
        ({"x": A}, {"y": B}, {}, "columns differ"),
        ({"x": A}, {"x": B, "y": A}, {}, "columns differ"),
        ({"x": A}, {"y": B}, {"columns": "x"}, "no column 'x'"),
        (np.rint(A), np.rint(SAME).astype(str), {}, "as text"),
        ([], B, {}, "no rows"),
        (3, B, {}, "not a table"),
    ],
)
def test_wrong_input(first, second, keywords, message):
    with pytest.raises(UsageError, match=message):
        audit_samples(first, second, epsilon=1, **keywords)


def printed(values, form):
    return np.array([float(form % value) for value in values[:4000]])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (printed(A, "%.6f"), SAME),
        (A, printed(SAME, "%.6g")),
        (printed(A, "%.15g"), SAME),
        (printed(A, "%.2f"), printed(SAME, "%.3f")),
        (A.astype(np.float32).astype(float), SAME),
        (printed(np.rint(A) / 3, "%.4f"), np.rint(SAME) / 3),
    ],
)
def test_unequal_precision_is_refused(first, second):
    with pytest.raises(UsageError, match="--as-written"):
        audit_samples(first, second, epsilon=1, seed=0)


@pytest.mark.parametrize("form", ["%.1f", "%.6f", "%.6g", "%.9g", "%.17g"])
@pytest.mark.parametrize("offset", [0, 99.5])
def test_equal_precision_is_accepted(form, offset):
    sides = printed(A + offset, form), printed(B + offset, form)
    assert audit_samples(*sides, **IDEAL).notes == ()


def test_fine_rounding_does_not_matter_to_values():
    result = audit_samples(printed(A, "%.8f"), B, **IDEAL)
    assert result.verdict == "no_violation_found"
    assert "8 decimals" in result.notes[0]


def test_precision_that_the_mechanism_made_is_a_leak():
    means = np.rint(10 * A) / 10, np.rint(10 * B) / 11
    assert audit_samples(*means, as_written=True, **IDEAL).verdict == "violated"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.rint(A).astype(int), np.rint(SAME)),
        (A > 0, (SAME > 0).astype(int)),
        (A.astype(np.float32), SAME),
        ((np.rint(A) / 10).astype(np.float32), np.rint(SAME) / 10),
        (np.rint(A).astype(int).astype(object), np.rint(SAME)),
    ],
)
def test_types_of_storage_are_no_leak(first, second):
    result = audit_samples(first, second, epsilon=0.5, seed=0)
    assert result.epsilon_lower == 0
    assert "stored as" in result.notes[0]


def test_all_formats_give_one_result(tmp_path):
    np.save(tmp_path / "b.npy", B)
    table = pd.DataFrame({"Output": A})
    table.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in A.tolist()))
    expected = audit_samples(A, B, **IDEAL).findings[0].counts
    for name in ("a.csv", "a.jsonl"):
        result = audit_samples(tmp_path / name, tmp_path / "b.npy", **IDEAL)
        assert result.findings[0].counts == expected
    with pytest.raises(UsageError, match="same outputs"):
        audit_samples(tmp_path / "a.csv", tmp_path / "a.csv", **IDEAL)
    with pytest.raises(UsageError, match="absent"):
        audit_samples(tmp_path / "absent.csv", tmp_path / "a.csv", **IDEAL)


@pytest.mark.parametrize(
    ("outputs", "header"),
    [
        (lambda x: x, True),  # which pandas names 0
        (lambda x: np.column_stack([x, x[::-1] % 1]), True),
        (lambda x: np.where(x > 0, "yes", "no"), True),
        (lambda x: [int(value) if value > 0 else "<1" for value in x], False),
        (lambda x: [f"{value:.9f}".translate(LETTERS) for value in abs(x)], False),
    ],
    ids=["series", "array", "answers", "suppressed counts", "words"],
)
def test_outputs_that_pandas_saved_without_names_are_all_read(tmp_path, outputs, header):
    paths = tmp_path / "a.csv", tmp_path / "b.csv"
    for path, noise in zip(paths, (A[:200], SAME[:200]), strict=True):
        pd.DataFrame(outputs(noise)).to_csv(path, index=False, header=header)
    result = audit_samples(*paths, **IDEAL)
    assert (result.runs, result.epsilon_lower) == (400, 0)


def test_outputs_are_withheld_unless_they_are_public():
    sides = 73_519 + A[:3000], 73_522 + SAME[:3000]
    private, public = (audit_samples(*sides, **IDEAL, public_data=p) for p in (False, True))
    assert private.verdict == public.verdict == "violated"
    assert private.epsilon_lower == public.epsilon_lower
    assert private.sensitive and not re.search(r"(?<![\w.])73,?5\d\d", private.to_json())
    assert re.search(r"73,?5\d\d", public.findings[0].event_words)


@pytest.mark.parametrize(
    ("name", "first", "second", "keywords"),
    [
        ("csv", "x\n1\nZoe\n2\n", "x\n1\n2\n", {}),
        ("csv", "Zoe\nAnn\nBo\n", "Cy\nDi\nEd\n", {}),
        ("csv", "Zoe,Ann\n1,2\n", "Ann\n1\n", {}),
        ("csv", "Zoe\n" + "1\n2\n" * 50, "1\n2\n2\n" * 50, {}),
        ("jsonl", '{"Zoe": 1}\n{"Ann": 1}\n', '{"Ann": 1}\n', {}),
        ("jsonl", '{"Zoe": 1}\n{"Zoe": 2}\n' * 50, '{"Zoe": 2}\n' * 50, {}),
        ("jsonl", '{"Zoe": 1}\n', '{"Zoe": 2}\n', {"columns": "Zo"}),
        ("jsonl", '{"Zoe": 1, "a": 1}\n{"Zoe": 1, "a": 2}\n', '{"Zoe": 2, "a": 1}\n', {}),
    ],
    ids=lambda value: str(value)[:12],
)
def test_no_name_or_message_quotes_an_output(tmp_path, name, first, second, keywords):
    paths = tmp_path / f"a.{name}", tmp_path / f"b.{name}"
    for path, text in zip(paths, (first, second), strict=True):
        path.write_text(text)
    try:
        shown = audit_samples(*paths, **IDEAL, **keywords).to_json()
    except UsageError as error:
        shown = str(error)
    assert "zoe" not in shown.replace(str(tmp_path), "").lower()
