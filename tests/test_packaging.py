import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_an_installed_copy_audits_and_writes_its_report(tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    for name in ("dpaudit", "mechanisms"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    install = ["pip", "install", "-q", "--no-deps", "--no-compile", "--target", site, source]
    subprocess.run([sys.executable, "-m", *install], check=True, timeout=300)
    shutil.rmtree(source)
    (work / "mechanisms").mkdir(parents=True)  # a user's own, which must not shadow ours
    (work / "mechanisms" / "__init__.py").write_text("raise SystemExit('wrong package')")

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        command = [sys.executable, *words]
        return subprocess.check_output(command, cwd=work, env=environment, text=True, timeout=300)

    assert python("-c", "import dpaudit_mechanisms as m; print(m.__file__)").startswith(str(site))
    assert "No violation" in python("-m", "dpaudit", "audit", "rr-coin", "--runs=2e4", "--seed=1")
    assert "<img" in (work / "reports" / "rr-coin.html").read_text(encoding="utf-8")
