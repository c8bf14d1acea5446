"""Runs each lit test under pytest."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent
LIT = Path(sysconfig.get_path("scripts")) / "lit"


@pytest.mark.parametrize("name", sorted(str(path.relative_to(HERE)) for path in HERE.rglob("*.mlir")))
def test_lit(name, tmp_path):
    run = subprocess.run([LIT, "-v", f"-Dscratch={tmp_path}", HERE / name], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
