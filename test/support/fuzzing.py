"""Runs a drawn case, and compares it with the reference."""

from dataclasses import replace
from itertools import pairwise, zip_longest

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vyrec
from support.drawn_schedules import draw_schedules
from support.emulation import emulate
from support.guard_pages import guard
from support.logits import reference_logits
from vyrec.driver.options import Options
from vyrec.runtime.gpu import expert_cache
from vyrec.targets import is_on_device
from vyrec.tools.check.checker import check

EXACT_ERROR, USUAL_FAST_ERROR, WORST_ERROR = 1e-4, 0.04, 0.3
"""Of the largest logit."""


def seeds_of(config):
    return range(*map(int, config.getoption("--fuzz").split(":")))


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


def check_case(case, folder):
    print(replace(case, tokens=len(case.tokens)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(expert_cache, "DEVIATIONS", 0)  # Drawn routers choose too evenly to cause a swap.
        if case.draws_schedules:
            draw_schedules(patch, case.seed)
        compare(case, folder)


def compare(case, folder):
    (source, plain), target = case.write(folder), case.options["target"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VYREC_CACHE", str(folder / "cache"))
        if target.startswith("aarch64"):
            emulate(patch)
        else:
            guard(patch, case.spreads and not is_on_device(target))
        with vyrec.load(source, **case.options) as model:
            found = logits_of(model, case)
    if not is_on_device(target):
        assert_array_equal(*found)
    expected = reference_logits(plain, case.tokens)
    errors = np.abs(found - expected).max(axis=-1) / np.abs(expected).max()
    assert (usual := np.median(errors)) < WORST_ERROR, usual
    # A near tie in a router may change a row and all later ones. `check` follows the code's choices.
    is_exact = case.options["precision"] == "exact" and "kv_cache" not in case.options
    if errors.max() > EXACT_ERROR if is_exact else usual > USUAL_FAST_ERROR:
        assert not is_exact or errors[:, 0].max() < 10 * EXACT_ERROR, errors
        with pytest.MonkeyPatch.context() as patch:
            if target.startswith("aarch64"):
                emulate(patch)
            report = check(str(source), Options.checked(**case.options), path=folder / "reproducer.mlir")
        assert report.ok, (report.difference, report.verdict)
