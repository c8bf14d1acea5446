"""The first seeds of test/fuzz, in this process, since a fork could not use the card."""

import pytest
from support.fuzzing.builds import draw_build
from support.fuzzing.report import seeds_of
from support.fuzzing.seeds import run_seed


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", seeds_of(metafunc.config))


@pytest.mark.thorough
def test_a_seed_passes_its_cases(seed, tmp_path, pytestconfig):
    run_seed(draw_build(seed, ["cuda"], pytestconfig.getoption("--card")), tmp_path)
