"""The option `kv_cache`, on whole models."""

import json
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import v41, write_hub
from support.logits import TOKENS, assert_close, reference_logits

import vyrec
from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.step import step_of

WIDE = {"num_hidden_layers": 1, "head_dim": 64}
V41 = {"num_hidden_layers": 2, "compress_ratios": [2, 1], "kv_source_layer_ids": [0, 1], "head_dim": 64}
V41 |= {"index_source_layer_ids": [0, 1], "candidate_source_layer_id": -1, "index_head_dim": 32}
V41 |= {"engram_layer_ids": [], "engram_num_embeddings": []}


def bytes_a_token(source, **options):
    step = step_of(manifest_for(*open_source(source, Options.checked(**options), download=False)))
    return step.page_bytes / step.page_positions


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_hub(tmp_path_factory.mktemp("kv") / "llama", "llama", **WIDE)


def test_q8_0_takes_34_bytes_for_32_values_of_every_kind(tmp_path, llama):
    latents = {"num_hidden_layers": 1, "kv_lora_rank": 128, "qk_rope_head_dim": 32, "index_head_dim": 64}
    for source in (llama, write_hub(tmp_path / "v3.2", "v3.2", **latents)):
        assert bytes_a_token(source, kv_cache="q8_0") / bytes_a_token(source) == 34 / 64


def test_rows_that_no_block_divides_stay_unquantised(tmp_path):
    source = write_hub(tmp_path, "llama", **WIDE | {"head_dim": 14})
    assert bytes_a_token(source, kv_cache="q8_0") == bytes_a_token(source)


def test_v41_takes_what_its_publisher_states(tmp_path):
    """A row of 512 and an index key of 128 take 356 bytes. These layers have one and a half for each token."""
    source = v41.write_v41_hub(tmp_path, **V41 | {"head_dim": 512, "index_head_dim": 128})
    assert bytes_a_token(source, kv_cache="fp4") == 1.5 * 356


def test_logits_are_near_the_reference_and_the_same_bits_in_any_chunks(llama):
    with vyrec.load(llama, kv_cache="q8_0") as model:
        whole, first = model.sequence().feed(TOKENS, all_logits=True), model.sequence()
        parts = [first.feed(TOKENS[slice(*ends)], all_logits=True) for ends in pairwise([0, 1, 40, 43, 71])]
        assert_array_equal(np.concatenate(parts), whole)
        fork = first.fork(66)
        fork.feed([1, 2])  # It must copy the page that both share.
        first.truncate(68)
        assert_array_equal(first.feed(TOKENS[68:]), whole[-1])
    assert_close(whole, expected := reference_logits(llama), 0.03)
    assert np.abs(whole - expected).max() > 1e-3 * np.abs(expected).max()


def test_an_artifact_states_its_cache(cli, llama):
    cli("compile", llama, "--kv-cache", "q8_0", "-o", "model.vyrec")
    assert json.loads(cli("plan", "model.vyrec", "--json").stdout)["kv_cache"] == "q8_0"
    with pytest.raises(vyrec.Error, match="compiled with kv_cache q8_0, not auto"):
        vyrec.load("model.vyrec", kv_cache="auto")


def test_lowered_text_keeps_its_cache(cli, llama, tmp_path):
    (text := tmp_path / "model.mlir").write_text(cli("compile", llama, "--kv-cache", "q8_0", "--emit", "exec").stdout)
    assert "kv_q8_0_64" in text.read_text()
    with pytest.raises(vyrec.Error, match="already lowered for kv_cache q8_0, not auto"):
        vyrec.load(text, kv_cache="auto")


def test_other_formats_are_refused(cli, llama):
    assert "only for DeepSeek V4.1" in cli("plan", llama, "--kv-cache", "fp4", code=1).stderr
    cli("plan", llama, "--kv-cache", "q4_0", code=2)
    with pytest.raises(vyrec.ConfigError, match="Use one of auto, q8_0, fp4"):
        vyrec.load(llama, kv_cache="f8")
