"""The check that guards every test here can fail."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest


@pytest.mark.matrices  # They need a newer layer, which must be seen to work too.
def test_a_misuse_and_a_race_each_fail_their_test(tmp_path):
    report = tmp_path / "report.xml"
    command = [sys.executable, "-m", "pytest", Path(__file__).with_name("faulty.py"), f"--junitxml={report}"]
    subprocess.run([*command, "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}"], capture_output=True)
    outcomes = {case.get("name"): "".join(case.itertext()) for case in ElementTree.parse(report).iter("testcase")}
    assert outcomes["test_copies[none]"] == ""
    assert "SYNC-HAZARD-READ" in outcomes["test_copies[race]"]
    assert "VUID-vkCmdCopyBuffer" in outcomes["test_copies[overlap]"]
