"""Whole models on Arm, through `vyrec.load` and as a library for C."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import write_gguf
from support.emulation import command, link
from support.logits import TOKENS, assert_close, reference_logits, tokens_for
from unit.test_fast_models import QUANTISED_ERROR

import vyrec

DECODE = Path(__file__).parents[2] / "examples/c/decode.c"


def test_a_model_with_every_kind_of_layer_is_exact(emulated, tmp_path):
    source, tokens = write_gguf(tmp_path / "model.gguf", "v4"), tokens_for("v4")
    with vyrec.load(source, target="aarch64", precision="exact", threads=2) as model:
        assert_close(model.sequence().feed(tokens, all_logits=True), reference_logits(source, tokens))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("model") / "model.gguf", "llama", format="q4_0", num_hidden_layers=1)


def test_a_quantised_model_gives_the_same_bits_without_i8mm_and_a_token_at_a_time(emulated, source):
    with vyrec.load(source, target="aarch64", threads=2) as model:
        together = model.sequence().feed(TOKENS, all_logits=True)
    assert_close(together, reference_logits(source), QUANTISED_ERROR)
    with vyrec.load(source, target="aarch64-dotprod", threads=1) as model:
        sequence = model.sequence()
        np.testing.assert_array_equal([sequence.feed([token]) for token in TOKENS], together)


def test_a_profile_counts_time(emulated, source):
    with vyrec.load(source, target="aarch64") as model, model.profiling() as ticks:
        model.sequence().feed(TOKENS)
    assert ticks.any()


def test_a_library_runs_only_on_a_cpu_with_its_features(cli, source):
    cli("compile", source, "--library", "--pack-weights", "--target", "aarch64", "-o", ".")
    program = link(Path("decode").absolute(), DECODE, "model.o")

    def decode(core):
        arguments = "-t", 2, "-n", 1, "-l", "logits", "model.weights", *TOKENS
        return subprocess.run(command(core, program, *arguments), capture_output=True, text=True)

    assert decode("max").returncode == 0
    assert_close(np.fromfile("logits", np.float32), reference_logits(source)[-1], QUANTISED_ERROR)
    refused = decode("neoverse-n1")
    assert refused.returncode == 1 and "CPU" in refused.stderr
