"""Drawn models and graphs, compiled in drawn ways, against the reference.

pytest test/fuzz -n auto --fuzz 0:2000 --fuzz-target all
"""

import gc
import shutil
import signal

import numpy as np
import pytest
from support.fuzzing.builds import POSSIBLE, Tally, draw_build
from support.fuzzing.graph_cases import GraphCases
from support.fuzzing.report import command_for, seeds_of
from support.fuzzing.seeds import run_seed
from support.guard_pages import guarded
from support.targets import RUNNABLE

from vyrec.dialects.module import configure
from vyrec.driver.compiler import compile_module
from vyrec.driver.digests import compiler_digest
from vyrec.targets import from_text
from vyrec.tools.check.isolation import Crash, isolated

PATIENCE = 900


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", seeds_of(metafunc.config))


@pytest.fixture(scope="module")
def targets(pytestconfig):
    named = pytestconfig.getoption("--fuzz-target") or (["cuda"] if pytestconfig.getoption("--card") else RUNNABLE)
    return POSSIBLE if named == ["all"] else named


@pytest.fixture(scope="module")
def warm():
    """Each seed runs in a fork, which would pay for the first compile's imports, and for collecting this heap."""
    module = GraphCases(draw_build(1, RUNNABLE), Tally()).suite.built[0]
    configure(module, target=from_text("cpu"))
    compile_module(module)
    compiler_digest()
    gc.freeze()
    yield
    gc.unfreeze()


def test_a_seed_passes_its_cases(seed, targets, warm, tmp_path, request):
    build = draw_build(seed, targets, request.config.getoption("--card"))
    command = command_for(build, request.config)
    request.node.user_properties += [("fuzz_seed", seed), ("fuzz_command", command)]
    print(f"To repeat: {command}")

    def run():
        signal.alarm(PATIENCE)
        return run_seed(build, tmp_path)

    request.node.user_properties.append(("fuzz_counts", isolated(run)))
    shutil.rmtree(tmp_path)  # A long run would fill the disk.


def test_a_read_past_a_guarded_buffer_crashes():
    memory = guarded(192)
    assert isolated(lambda: int(memory.sum())) == 0
    with pytest.raises(Crash, match="SIGSEGV"):
        isolated(lambda: int(np.lib.stride_tricks.as_strided(memory, (193,)).sum()))


def test_check_keeps_its_calls_within_a_small_batch(tiny, cli):
    cli("check", tiny, "--pass", "place-experts{batch=16}")
