import pytest

import dpaudit


@pytest.mark.slow
def test_replay_names_what_it_runs_and_confirms_the_leak(cli, tmp_path):
    stored = dpaudit.audit("laplace-half-noise", runs=10_000, pair=([0], [1]), seed=1, jobs=1)
    (tmp_path / "leak.json").write_text(stored.to_json())
    run = cli("replay", "leak.json", "--json", "-", "--no-report", "--seed", 2)
    assert (run.status, run.json["verdict"]) == (1, "violated")
    assert "Replaying leak.json on laplace-half-noise" in run.err


@pytest.mark.slow
@pytest.mark.parametrize(("name", "message"), [("none.json", "Cannot read"), ("a.json", "damaged")])
def test_a_file_that_is_no_result_is_wrong_input(cli, tmp_path, name, message):
    (tmp_path / "a.json").write_text("[1]")
    run = cli("replay", name)
    assert run.status == 2
    assert message in run.err


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["leak.json", "app.py", "people.csv"])
def test_no_output_replaces_an_input(cli, write, tmp_path, monkeypatch, victim):
    write("app.py")
    (tmp_path / "people.csv").write_text("name,age\nZebedee,37\nYolanda,41\n")
    monkeypatch.chdir(tmp_path)
    stored = dpaudit.audit("app.py:count", epsilon=1, data="people.csv", runs=100, seed=1, jobs=1)
    (tmp_path / "leak.json").write_text(stored.to_json())
    before = (tmp_path / victim).read_bytes()
    run = cli("replay", "leak.json", "--json", victim, "--no-report")
    assert (run.status, (tmp_path / victim).read_bytes()) == (2, before)
    assert "would replace" in run.err


@pytest.mark.slow
def test_a_violation_keeps_its_status_when_nothing_can_be_written(cli, tmp_path):
    stored = dpaudit.audit("laplace-half-noise", runs=10_000, pair=([0], [1]), seed=1, jobs=1)
    (tmp_path / "leak.json").write_text(stored.to_json())
    run = cli("replay", "leak.json", "--json", "/dev/full", "--no-report", "--seed", 2)
    assert run.status == 1
    assert "Violated" in run.out and "No space left" in run.err
