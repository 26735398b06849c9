import numpy as np
import pandas as pd
import pytest


@pytest.mark.slow
def test_samples_asks_for_a_column_and_its_command_repeats_the_audit(cli, tmp_path):
    rng = np.random.default_rng(0)
    for answer, name in enumerate(["a.csv", "b.csv"]):
        pd.DataFrame({"count": answer + rng.laplace(size=5000)}).to_csv(tmp_path / name)
    words = ["samples", "a.csv", "b.csv", "--epsilon", 0.5, "--ideal-arithmetic", "--json", "-"]
    refused = cli(*words)
    assert refused.status == 2
    assert "'column_1' looks like a row number" in refused.err
    run = cli(*words, "--column", "count", "--report", "page.html")
    assert run.status == 1
    assert "a.csv" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert cli(*run.json["command"][1:], "--json", "-", "--no-report").json == run.json


@pytest.mark.slow
def test_canaries_reads_a_spreadsheet_and_draws_a_report(cli, tmp_path):
    rng = np.random.default_rng(0)
    coins = rng.random(3000) < 0.5
    table = pd.DataFrame({"Included ": coins, "SCORE": 4 * coins + rng.normal(size=3000)})
    table.to_csv(tmp_path / "c.csv", sep=";", decimal=",", encoding="utf-8-sig", index=False)
    run = cli("canaries", "c.csv", "--mu", 1, "--json", "-", "--report", "page.html")
    assert run.status == 1
    assert 1 < run.json["mu_lower"] < 4
    assert run.json["guesses"]["canaries"] == 3000
    assert (tmp_path / "page.html").exists()


@pytest.mark.slow
def test_samples_shows_outputs_only_if_public_and_its_command_says_how_to_read(cli, tmp_path):
    rng = np.random.default_rng(0)
    for share, name in [(0.9, "a.csv"), (0.1, "b.csv")]:
        towns = pd.DataFrame({"x": np.where(rng.random(2000) < share, "Liège", "Besançon")})
        towns.to_csv(tmp_path / name, index=False, encoding="cp1252")
    words = ["samples", "a.csv", "b.csv", "--epsilon", 1, "--seed", 0, "--json", "r.json"]
    refused = cli(*words)
    assert refused.status == 2
    assert "--encoding" in refused.err
    run = cli(*words, "--encoding", "cp1252", "--report", "page.html")
    files = [(tmp_path / name).read_text(encoding="utf-8") for name in ("r.json", "page.html")]
    assert run.status == 1
    assert not any(
        town in text for town in ("Liège", "Besan") for text in [run.out, run.err, *files]
    )
    public = cli(*words[:-1], "-", "--encoding", "cp1252", "--public-data", "--no-report").json
    assert public["findings"][0]["event_words"]
    assert {"--encoding=cp1252", "--public-data"} <= set(public["command"])
