"""No output replaces an input."""

import os
import sys

import pytest

AUDIT = "audit mine.py:count --epsilon 1 --runs 100"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "victim"),
    [
        (f"{AUDIT} --data a.csv --json a.csv", "a.csv"),
        (f"{AUDIT} --data a.csv --report symbolic", "a.csv"),
        (f"{AUDIT} --data symbolic --json hard", "a.csv"),
        (f"{AUDIT} --json mine.py", "mine.py"),
        (f"{AUDIT} --report helper.py", "helper.py"),
        (f"{AUDIT} --json config.json", "config.json"),
        (f"{AUDIT} laplace --json mine.py", "mine.py"),
        ("sweep mine.py:count --epsilon 1 --over compose=1,2 --data a.csv --csv a.csv", "a.csv"),
        ("samples a.csv b.csv --epsilon 1 --json b.csv", "b.csv"),
        ("canaries a.csv --epsilon 1 --report hard", "a.csv"),
    ],
)
def test_an_input_is_refused_as_an_output(cli, tmp_path, write, words, victim):
    write("mine.py", "import helper; open('config.json').close()")
    for name in ("helper.py", "config.json"):
        (tmp_path / name).write_text("{}")
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("included,score\n" + "0,1.5\n1,2.5\n" * 50)
    os.symlink("a.csv", tmp_path / "symbolic")
    os.link(tmp_path / "a.csv", tmp_path / "hard")
    before = (tmp_path / victim).read_bytes()
    run = cli(*words.split())
    assert run.status == 2 and "would replace" in run.err
    assert (tmp_path / victim).read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["noise.py", "settings.txt"])
def test_the_files_of_a_program_are_refused(cli, tmp_path, victim):
    for name in ("noise.py", "settings.txt"):
        (tmp_path / name).write_text("# mine")
    command = f"{sys.executable} noise.py --settings=settings.txt"
    run = cli("audit", "--command", command, "--epsilon", 1, "--json", victim)
    assert run.status == 2 and "would replace" in run.err


@pytest.mark.slow
def test_a_file_that_only_a_run_reads_is_spared_and_the_result_goes_elsewhere(cli, tmp_path, write):
    write("mine.py", "def late(data, *, rng): return count(data, rng=rng) + len(open('a').read())")
    (tmp_path / "a").write_text("mine")
    run = cli(*AUDIT.replace(":count", ":late").split(), "--no-report", "--json", "a")
    assert run.status == 2 and "would replace" in run.err
    assert (tmp_path / "a").read_text() == "mine"
    assert len(os.listdir(tmp_path / "reports")) == 1


@pytest.mark.slow
def test_an_earlier_result_may_be_replaced(cli, tmp_path, write):
    write("mine.py")
    (tmp_path / "out.json").write_text("old")
    cli(*AUDIT.split(), "--no-report", "--json", "out.json")
    assert '"verdict"' in (tmp_path / "out.json").read_text(encoding="utf-8")
