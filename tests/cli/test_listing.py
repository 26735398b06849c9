import pytest

PLUGIN = """
import dpaudit
dpaudit.mechanism(count, claim=dpaudit.PureDP(1), neighbors=dpaudit.AddRemove(values=[7]))
def bare(data, scale): ...
"""
ENTRY_POINTS = "[dpaudit.mechanisms]\nall = plugin\nnamed = plugin:bare\nbroken = absent_library\n"


@pytest.fixture(autouse=True)
def _installed_plugin(tmp_path, write):
    write("plugin.py", PLUGIN)
    installed = tmp_path / "plugin-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(ENTRY_POINTS)


@pytest.mark.slow
def test_the_list_shows_the_catalogue_and_installed_packages(cli):
    run = cli("list")
    assert run.status == 0
    assert "parameters: epsilon=1.0, sensitivity=1" in run.out
    assert "claim:      ε = 1\n    neighbours: add-remove, records {7}" in run.out
    assert "\nnamed:" in run.out
    assert "absent_library did not load" in run.err


@pytest.mark.slow
def test_all_audits_every_mechanism_that_has_a_claim(cli, tmp_path):
    # A package of the same name stands in for the catalogue, which has a test of its own.
    catalogue = tmp_path / "dpaudit-1.dist-info"
    catalogue.mkdir()
    (catalogue / "METADATA").write_text("Name: dpaudit\nVersion: 1\n")
    run = cli("audit", "--all", "--runs", 3000, "--seed", 1, "--no-report", "--json", "-")
    assert (run.status, [result["name"] for result in run.json]) == (0, ["count"])
    assert "Left out: named has no claim" in run.err
