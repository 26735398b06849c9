import tomllib
from pathlib import Path

import pytest

import dpaudit
from dpaudit.support.extras import FLOORS, require_recent


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Puts the record of another release ahead of the real one."""

    def install(library, version):
        folder = tmp_path / f"{library.replace('-', '_')}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {library}\nVersion: {version}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_the_floors_are_those_that_pip_applies():
    text = (Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8")
    extras = tomllib.loads(text)["project"]["optional-dependencies"]
    enforced = [f"{library}>={floor}" for library, (floor, _) in FLOORS.items()]
    assert extras["accounting"] + extras["dask"] == enforced


def test_versions_are_compared_as_numbers():
    require_recent("dp-accounting", "0.10.0")
    require_recent("distributed", "2024.12.1+3.g1a2b3c")
    with pytest.raises(dpaudit.UsageError, match="Upgrade"):
        require_recent("distributed", "2024.2.1")


@pytest.mark.parametrize("version", ["0.4.4", "0.6.0"])
def test_an_old_accountant_is_refused_and_other_claims_are_not(installed, version):
    library = pytest.importorskip("dp_accounting")
    installed("dp-accounting", version)
    distribution = library.pld.privacy_loss_distribution.identity()
    for claim in (library.GaussianDpEvent(1), library.rdp.RdpAccountant(), distribution):
        with pytest.raises(dpaudit.UsageError, match=rf"is {version}.*'dp-accounting>=0\.7'"):
            dpaudit.as_claim(claim, dpaudit.Replace())
    assert dpaudit.as_claim(dpaudit.PureDP(1)) == dpaudit.PureDP(1)


def test_an_old_dask_is_refused_before_connecting(installed):
    pytest.importorskip("distributed")
    installed("distributed", "2024.1.1")
    with pytest.raises(dpaudit.UsageError, match=r"distributed is 2024\.1\.1"):
        dpaudit.audit("laplace", runs=1000, scheduler="tcp://127.0.0.1:0")
