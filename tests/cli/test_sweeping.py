import csv
import math

import pytest

QUICK = ("--runs", "2e5", "--seed", 1, "--jobs", 1)


@pytest.mark.slow
def test_a_sweep_gives_a_table_a_csv_file_and_a_plot(cli, tmp_path):
    run = cli("sweep", "laplace", "--over", "epsilon=0.5,2", *QUICK)
    folder = tmp_path / "reports" / "laplace-over-epsilon"
    assert run.status == 0
    assert "laplace, epsilon=0.5" in run.out
    rows = list(csv.DictReader((folder / "sweep.csv").read_text("utf-8-sig").splitlines()))
    for row, epsilon in zip(rows, (0.5, 2), strict=True):
        assert 0.85 * epsilon < float(row["epsilon_lower"]) <= epsilon
    assert (folder / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "index.html").exists()


@pytest.mark.slow
def test_a_sweep_over_compositions_composes_the_claim(cli, tmp_path):
    outputs = ("--json", "-", "--no-report", "--csv", "a.csv", "--plot", "a.png")
    run = cli("sweep", "rr-coin", "--over", "compose=1,2", *QUICK, *outputs)
    claimed = [result["claim"]["epsilon"] for result in run.json]
    assert claimed == pytest.approx([math.log(3), math.log(9)])
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", "a.png"}
