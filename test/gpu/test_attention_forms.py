"""The forms of attention that tensor cores take in steps of more than 8 tokens, against the reference."""

from dataclasses import replace

import numpy as np
import pytest
from gpu.test_models import kernels_run
from support import write_gguf
from support.layer_kinds import ONE_LAYER
from support.logits import assert_close
from support.small_steps import check_small_steps
from unit.test_fast_models import QUANTISED_ERROR
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

import vyrec
from vyrec import reference
from vyrec.backends.gpu import split_batch_attention
from vyrec.dialects.module import configure
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.passes.nn.absorb_mla import AbsorbMla
from vyrec.passes.nn.decompose import Decompose

pytestmark = [pytest.mark.matrices, pytest.mark.thorough_on_vulkan]
TOKENS = np.random.default_rng(0).integers(0, 101, 385).tolist()
LATENT = {"kv_lora_rank": 128, "qk_nope_head_dim": 32, "qk_rope_head_dim": 32, "v_head_dim": 64}
DENSE = ONE_LAYER | {"first_k_dense_replace": 1}


def absorbed_logits(source):
    """The reference of the whole layer expands the cache for each token, which takes too long."""
    (step,) = build_model(checkpoint := open_checkpoint(source)).programs
    configure(module := ModuleOp([step]), precision="exact")
    for pass_ in (Decompose(), AbsorbMla()):
        pass_.apply(Context(), module)
    return reference.logits(step, checkpoint, TOKENS)


@pytest.fixture(scope="module")
def mla(tmp_path_factory, adapter):
    source = write_gguf(tmp_path_factory.mktemp("mla") / "model.gguf", "v3", format="q8_0", **LATENT, **DENSE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(split_batch_attention, "LEAST_PAGES", (5, 6))  # So that short contexts will do.
        model = vyrec.load(source, target=str(replace(adapter.profile, processors=32)), context=448)
    with model:
        yield model, absorbed_logits(source)


def kernels_of_step(model, expected, spans):
    """Feeds each sequence the tokens up to its end."""
    starts = {sequence: len(sequence) for sequence in spans}
    with model.profiling() as ticks:
        logits = model.feed({each: TOKENS[starts[each] : end] for each, end in spans.items()}, all_logits=True)
    for each, end in spans.items():
        assert_close(logits[each], expected[starts[each] : end], QUANTISED_ERROR)
    return kernels_run(model, ticks)


def test_long_chunks_take_the_plain_form(mla, monkeypatch):
    monkeypatch.setattr("vyrec.runtime.context_sizes.LEAST_CACHED", 64)  # So that short prompts will do.
    model, expected = mla
    first = model.sequence()
    assert "expand_latents" in kernels_of_step(model, expected, {first: 191})
    assert "expand_latents" in kernels_of_step(model, expected, {first.fork(65): 385, model.sequence(): 3})
    assert "expand_latents" not in kernels_of_step(model, expected, {first: 257})


def test_a_batch_splits_long_contexts(mla):
    model, expected = mla
    first = model.sequence()
    first.feed(TOKENS[:319])
    assert "merge_splits" in kernels_of_step(model, expected, {first: 322, first.fork(127): 129, model.sequence(): 6})
    assert "merge_splits" not in kernels_of_step(model, expected, {first.fork(60): 71})


def test_a_chunk_splits_a_long_context(mla):
    """Its tiles hold tokens of several sequences, some of which have no page for the later splits."""
    model, expected = mla
    first = model.sequence()
    first.feed(TOKENS[:319])
    spans = {model.sequence(): 5, first: 380, first.fork(126): 131}
    assert "merge_splits" in kernels_of_step(model, expected, spans)


def test_the_first_page_has_the_same_bits_split_or_whole(tmp_path, target):
    """A latent so wide gives the two kernels different head tiles."""
    sizes = LATENT | DENSE | {"kv_lora_rank": 512, "num_attention_heads": 2, "num_key_value_heads": 2}
    with vyrec.load(write_gguf(tmp_path / "model.gguf", "v3", **sizes), target=target) as model:
        check_small_steps(model, TOKENS, starts=(60,))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("variant", "sizes", "form"),
    [("llama", {"head_dim": 64}, "unpack_pages"), ("v3", LATENT | DENSE, "expand_latents")],
    ids=["grouped-query", "mla"],
)
def test_long_chunks_unpack_a_quantised_cache_once(tmp_path, target, monkeypatch, variant, sizes, form):
    monkeypatch.setattr("vyrec.runtime.context_sizes.LEAST_CACHED", 64)
    source = write_gguf(tmp_path / "model.gguf", variant, format="q8_0", **ONE_LAYER | sizes)
    with vyrec.load(source, target=target, kv_cache="q8_0", context=448) as model:
        first, expected = model.sequence(), absorbed_logits(source)
        assert "unpack_pages" in kernels_of_step(model, expected, {first: 191})
        assert form in kernels_of_step(model, expected, {first.fork(65): 385, model.sequence(): 3})
        assert "unpack_pages" not in kernels_of_step(model, expected, {first: 257})
        kernels_of_step(model, expected, {first: 259})
