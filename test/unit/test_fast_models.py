"""Whole models in `fast` precision, and with each optimisation switched off."""

import numpy as np
import pytest
from support import FORMATS, write_gguf
from support.logits import TOKENS, assert_close, reference_logits

import vyrec

ERRORS = {"f32": 0.003, "f16": 0.003, "bf16": 0.02}
"""Relative to the largest logit. Rounding the cache and the activations causes them."""
QUANTISED_ERROR = 0.04
OPTIMISATIONS = [
    "hoist-take-rows",
    "fuse-kernels",
    "quantise-activations",
    "fold-convert",
    "choose-layouts",
    "overlap-dispatches",
    "licm",
    "dce",
]


def logits(source, **options):
    with vyrec.load(source, precision="fast", **options) as model:
        sequence = model.sequence()
        return np.concatenate([sequence.feed(tokens, all_logits=True) for tokens in (TOKENS[:-1], TOKENS[-1:])])


@pytest.mark.parametrize("format", FORMATS)
def test_fast_stays_close_to_the_reference(tmp_path, target, format):
    source = write_gguf(tmp_path / "model.gguf", "llama", format=format, num_hidden_layers=1)
    assert_close(logits(source, target=target), reference_logits(source), ERRORS.get(format, QUANTISED_ERROR))


@pytest.mark.parametrize("name", OPTIMISATIONS)
def test_results_do_not_need_an_optimisation(tmp_path, name):
    # With every expert chosen, no rounding can change the choice.
    sizes = {"num_hidden_layers": 1, "num_local_experts": 3}
    source = write_gguf(tmp_path / "model.gguf", "granitemoe", format="q4_0", **sizes)
    assert_close(logits(source, disable_passes=name), reference_logits(source), QUANTISED_ERROR)
