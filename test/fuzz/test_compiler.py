"""Drawn models, compiled in drawn ways, against the reference.

pytest test/fuzz -n auto --fuzz 0:2000 --fuzz-target avx2 --fuzz-target aarch64 --fuzz-target vulkan
"""

import signal
from dataclasses import replace
from itertools import pairwise, zip_longest

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.drawn_cases import draw_case
from support.emulation import emulate
from support.guard_pages import guard, guarded
from support.logits import reference_logits
from support.targets import RUNNABLE

import vyrec
from vyrec.driver.options import Options
from vyrec.tools.check.checker import check
from vyrec.tools.check.isolation import Crash, isolated

PATIENCE = 600
EXACT_ERROR, USUAL_FAST_ERROR, WORST_ERROR = 1e-4, 0.04, 0.3
"""Of the largest logit."""


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(*map(int, metafunc.config.getoption("--fuzz").split(":"))))


def logits_of(model, case):
    """Of two sequences that share their steps, each with its own split."""
    sequences = [model.sequence() for _ in case.splits]
    found = {sequence: [] for sequence in sequences}
    for spans in zip_longest(*(pairwise([0, *ends]) for ends in case.splits)):
        feeds = {sequence: case.tokens[slice(*span)] for sequence, span in zip(sequences, spans, strict=True) if span}
        for sequence, logits in model.feed(feeds, all_logits=True).items():
            found[sequence].append(logits)
    sequences[0].truncate(len(case.tokens) // 2)
    last = sequences[0].feed(case.tokens[len(case.tokens) // 2 :])
    first, second = map(np.concatenate, found.values())
    return np.stack([first, np.vstack([second[:-1], last])])


def run(case, folder):
    signal.alarm(PATIENCE)
    (source, plain), target = case.write(folder), case.options["target"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VYREC_CACHE", str(folder / "cache"))
        if target.startswith("aarch64"):
            emulate(patch)
        else:
            guard(patch, case.spreads and not target.startswith("vulkan"))
        with vyrec.load(source, **case.options) as model:
            found = logits_of(model, case)
    if not target.startswith("vulkan"):
        assert_array_equal(*found)
    expected = reference_logits(plain, case.tokens)
    errors = np.abs(found - expected).max(axis=-1) / np.abs(expected).max()
    assert (usual := np.median(errors)) < WORST_ERROR, usual
    # A near tie in a router may change a row and all later ones. `check` follows the code's choices.
    if errors.max() > EXACT_ERROR if case.options["precision"] == "exact" else usual > USUAL_FAST_ERROR:
        assert case.options["precision"] == "fast" or errors[:, 0].max() < 10 * EXACT_ERROR, errors
        with pytest.MonkeyPatch.context() as patch:
            if target.startswith("aarch64"):
                emulate(patch)
            report = check(str(source), Options.checked(**case.options), path=folder / "reproducer.mlir")
        assert report.ok, (report.difference, report.verdict)


def test_a_drawn_case_gives_the_logits_of_the_reference(seed, tmp_path, pytestconfig):
    case = draw_case(seed, pytestconfig.getoption("--fuzz-target") or RUNNABLE)
    print(replace(case, tokens=len(case.tokens)))
    isolated(lambda: run(case, tmp_path))


def test_a_read_past_a_guarded_buffer_crashes():
    memory = guarded(192)
    assert isolated(lambda: int(memory.sum())) == 0
    with pytest.raises(Crash, match="SIGSEGV"):
        isolated(lambda: int(np.lib.stride_tricks.as_strided(memory, (193,)).sum()))


def test_check_keeps_its_calls_within_a_small_batch(tiny, cli):
    cli("check", tiny, "--pass", "place-experts{batch=16}")
