"""Installs plugins as their users do, but into temporary folders and with no network."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def offline_environment(site):
    """In it, pip installs into `site`, and Python finds what is there."""
    return {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])),
        "HF_HUB_OFFLINE": "1",
        "PIP_TARGET": str(site),
        "PIP_NO_INDEX": "1",
        "PIP_NO_DEPS": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one backwards.
    }


@pytest.fixture
def own_site(tmp_path):
    """The environment of a process that installs its own plugins."""
    return os.environ | offline_environment(tmp_path / "site")


@pytest.fixture(scope="session")
def examples_site(tmp_path_factory):
    site, sources = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("sources")
    # A build leaves files beside its sources.
    projects = [*EXAMPLES.glob("*/pyproject.toml"), *Path(__file__).parent.glob("*/pyproject.toml")]
    copies = [shutil.copytree(file.parent, sources / file.parent.name) for file in projects]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *copies], env=os.environ | offline_environment(site), check=True
    )
    return site


@pytest.fixture
def examples(examples_site, monkeypatch):
    """The folder of the examples, all of which are installed for this test and its subprocesses."""
    monkeypatch.syspath_prepend(examples_site)
    for name, value in offline_environment(examples_site).items():
        monkeypatch.setenv(name, value)
    return EXAMPLES
