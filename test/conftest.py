import shutil

import pytest
from click.testing import CliRunner
from support.server_log import logged  # noqa: F401 (a fixture)
from support.targets import target  # noqa: F401 (a fixture)
from support.tiny_runs import write_tiny

import vyrec
from vyrec.cli import main
from vyrec.driver.cache import cache_entry
from vyrec.driver.loading.artifacts import DEFAULTS
from vyrec.driver.sources.opening import open_source
from vyrec.tools import roofline

pytest_plugins = ["support.quick_runs", "support.gpus", "support.fuzzing.report"]


def pytest_addoption(parser):
    parser.addoption("--no-validation", action="store_true", help="Run test/vulkan without Khronos' validation layer.")
    parser.addoption("--card", action="store_true", help="Run test/cuda on a GPU, not on the emulator.")
    parser.addoption("--thorough", action="store_true", help="Also run the slow tests of GPUs.")
    parser.addoption("--compile-cache", metavar="FOLDER", help="Share compiles with other runs. Default: a new folder.")


@pytest.fixture(scope="session", autouse=True)
def session_cache(pytestconfig, run_folder):
    """Tests share their compiles with each other and among workers, but not with the user."""
    folder = pytestconfig.invocation_params.dir / (
        pytestconfig.getoption("--compile-cache") or run_folder / "compile-cache"
    )
    folder.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VYREC_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def quick_limits():
    """No test depends on a speed, so a rough measure of the machine will do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(roofline, "DATA_BYTES", 1 << 24)
        patch.setattr(roofline, "SHORTEST_SECONDS", 0.001)
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny model with a tokenizer. Do not change it."""
    return write_tiny(tmp_path_factory.mktemp("models") / "tiny-1.5")


@pytest.fixture(scope="session")
def tiny_logits(tiny):
    """After the tokens 1, 2 and 3, with the default options."""
    with vyrec.load(tiny) as model:
        return model.sequence().feed([1, 2, 3])


@pytest.fixture
def own_cache(tiny, tiny_logits, tmp_path, monkeypatch):
    """A cache to spoil, which already holds the tiny model."""
    entry, folder = cache_entry(*open_source(tiny, DEFAULTS, download=False), []), tmp_path / "cache"
    shutil.copytree(entry, folder / entry.name)
    monkeypatch.setenv("VYREC_CACHE", str(folder))
    return folder


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `vyrec` in an empty folder, and checks its exit code."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")

    def invoke(*arguments, code=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke
