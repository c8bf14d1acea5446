"""A plugin of pytest that keeps a whole run short: it uses every core, and repeats no work of LLVM's."""

import gc
import hashlib
import os
import sqlite3
from contextlib import closing

import pytest

from vyrec.backends.cpu import machine_code
from vyrec.cli import compile, opt
from vyrec.runtime.garbage import without_collection

MOST_WORKERS, PATIENCE = 8, 60


def is_worker(config):
    return hasattr(config, "workerinput")


@pytest.fixture(scope="session")
def run_folder(pytestconfig, tmp_path_factory):
    """The same for all workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if is_worker(pytestconfig) else base


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Plain `pytest` means `-n auto`. Chosen tests start sooner, and can be debugged, in one process."""
    option = config.option
    is_whole = config.args_source is pytest.Config.ArgsSource.TESTPATHS and not (option.keyword or option.markexpr)
    is_watched = option.usepdb or option.trace or option.capture == "no"
    if is_whole and not is_watched and option.numprocesses is None and not is_worker(config):
        option.numprocesses, option.maxprocesses = "auto", option.maxprocesses or MOST_WORKERS
        # The tests of a file share their fixtures. In xdist's own order, files of a few long tests would come last.
        option.dist, option.loadscopereorder = "loadfile", False
    if option.numprocesses:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin on the other workers' cores.


@pytest.fixture(scope="module", autouse=True)
def settled_heap():
    """What outlives a file of tests stays to the end, so the collector need not search it again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def lasting_process():
    """Here a command does not end its process, and `until_exit` would thaw the heap."""
    with pytest.MonkeyPatch.context() as patch:
        for command in (compile, opt):
            patch.setattr(command, "until_exit", without_collection)
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_functions(run_folder):
    """Different models share most of their kernels, down to the LLVM text. A file also serves workers and forks."""
    path, compile_function = run_folder / "functions", machine_code.function_code

    def execute(statement, *values):
        with closing(sqlite3.connect(path, timeout=PATIENCE, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")
            return database.execute(statement, values).fetchone()

    def function_code(text, cpu):
        key = hashlib.sha256(f"{cpu}\n{text}".encode()).digest()
        if found := execute("SELECT code FROM functions WHERE key = ?", key):
            return found[0]
        execute("INSERT OR IGNORE INTO functions VALUES (?, ?)", key, code := compile_function(text, cpu))
        return code

    execute("CREATE TABLE IF NOT EXISTS functions (key PRIMARY KEY, code)")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine_code, "function_code", function_code)
        yield
