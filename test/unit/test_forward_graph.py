"""The seven programs and the router, compiled and called through the public interface."""

from functools import cache

import numpy as np
import pytest
from support.building_blocks import EXAMPLES, ODD, as_buffers, random_case

import vyrec
from vyrec import Ds4FlashConfig, build_forward_graph

SMALL = Ds4FlashConfig(
    vocab_size=1024,
    hidden_dim=256,
    num_layers=2,
    num_heads=4,
    head_dim=64,
    kv_lora_rank=32,
    qk_rope_head_dim=16,
    num_experts=8,
    moe_top_k=2,
    shared_expert_hidden_dim=512,
    rms_norm_eps=1e-5,
    max_seq_len=128,
)
UNWRITTEN = 12345


def test_forward_graph_default_config_builds():
    programs = build_forward_graph(Ds4FlashConfig())
    assert len(programs) == 7 and all(program.buffers for program in programs)


def test_forward_graph_small_config_builds():
    programs = build_forward_graph(SMALL)
    assert len(programs) == 7 and all(program.buffers for program in programs)


def test_embed_program_has_correct_buffer_count():
    assert len(build_forward_graph(Ds4FlashConfig())[0].buffers) == 3


def test_mla_prefill_and_decode_are_distinct():
    prefill, decode = build_forward_graph(Ds4FlashConfig())[1:3]
    assert prefill.name != decode.name
    assert (len(prefill.buffers), prefill.workgroup_size) == (len(decode.buffers), decode.workgroup_size)


def test_rms_norm_program_is_f32():
    assert [buffer.dtype for buffer in build_forward_graph(Ds4FlashConfig())[5].buffers] == [np.float32] * 2


def test_lm_head_program_has_expected_buffers():
    assert len(build_forward_graph(Ds4FlashConfig())[6].buffers) >= 4


def program_named(name, config):
    if name == "softmax_top_k":
        return vyrec.build_router(Ds4FlashConfig(**config))
    return next(program for program in build_forward_graph(Ds4FlashConfig(**config)) if program.name == name)


@cache
def compiled_odd(name):
    return program_named(name, ODD).compile("cpu")


def buffers_for(inputs, outputs):
    return as_buffers(inputs | {name: np.full(np.shape(values), UNWRITTEN) for name, values in outputs.items()})


def check(compiled, inputs, outputs):
    buffers = buffers_for(inputs, outputs)
    compiled(**buffers)
    for name, expected in outputs.items():
        tolerance = 0 if name == "embed_out" else 1e-4
        np.testing.assert_allclose(buffers[name], expected, rtol=tolerance, atol=tolerance)
    for name, unchanged in as_buffers(inputs).items():
        np.testing.assert_array_equal(buffers[name], unchanged)


def test_the_seven_come_in_order():
    assert [program.name for program in build_forward_graph(SMALL)] == list(EXAMPLES)[:7]


@pytest.mark.parametrize("name", EXAMPLES)
def test_buffers_have_their_canonical_names_and_types(name):
    config, inputs, outputs = EXAMPLES[name]
    expected = [(buffer, array.dtype, array.ndim) for buffer, array in buffers_for(inputs, outputs).items()]
    assert [
        (buffer.name, buffer.dtype, len(buffer.shape)) for buffer in program_named(name, config).buffers
    ] == expected


@pytest.mark.parametrize("name", EXAMPLES)
def test_worked_examples(name):
    config, inputs, outputs = EXAMPLES[name]
    check(program_named(name, config).compile("cpu"), inputs, outputs)


@pytest.mark.parametrize(("tokens", "cache_rows"), [(1, 1), (1, 150), (5, 9), (67, 131), (150, 150)])
@pytest.mark.parametrize("name", EXAMPLES)
def test_one_compile_serves_every_length_at_odd_sizes(name, tokens, cache_rows):
    check(compiled_odd(name), *random_case(name, tokens, cache_rows))


def assert_refused(name, buffers, blamed):
    before = {name: np.copy(array) for name, array in buffers.items()}
    with pytest.raises(vyrec.Error, match=blamed):
        compiled_odd(name)(**buffers)
    for name, array in buffers.items():
        np.testing.assert_array_equal(array, before[name])


SPOILERS = {
    "type": lambda array: array.astype(np.float64),
    "list": lambda array: array.tolist(),
    "width": lambda array: array[:, 1:].copy(),
    "rank": lambda array: array.ravel(),
    "column-major": np.asfortranarray,
    "strided": lambda array: array.repeat(2, 1)[:, ::2],
}


@pytest.mark.parametrize("blamed", ["lm_head_x", "lm_head_w", "lm_head_out"])
@pytest.mark.parametrize("fault", SPOILERS)
def test_a_wrong_buffer_is_named_before_any_write(blamed, fault):
    buffers = buffers_for(*random_case("lm_head", 3, 3))
    assert_refused("lm_head", buffers | {blamed: SPOILERS[fault](buffers[blamed])}, blamed)


def test_missing_and_unknown_buffers():
    buffers = buffers_for(*random_case("rms_norm", 3, 3))
    assert_refused("rms_norm", {"rms_out": buffers["rms_out"]}, "rms_in")
    assert_refused("rms_norm", buffers | {"rms_gain": buffers["rms_in"]}, "rms_gain")


def test_outputs_must_be_writable_and_apart_from_inputs():
    rows = np.ones((4, ODD["hidden_dim"]), np.float32)
    assert_refused("rms_norm", {"rms_in": rows[:3], "rms_out": rows[1:]}, "rms_out")
    frozen = rows.copy()
    frozen.flags.writeable = False
    assert_refused("rms_norm", {"rms_in": rows, "rms_out": frozen}, "rms_out")


@pytest.mark.parametrize(("rows_in", "rows_out"), [(0, 0), (151, 151), (3, 4)])
def test_lengths_must_agree_and_lie_in_bounds(rows_in, rows_out):
    lengths = {"rms_in": rows_in, "rms_out": rows_out}
    buffers = {name: np.ones((rows, ODD["hidden_dim"]), np.float32) for name, rows in lengths.items()}
    assert_refused("rms_norm", buffers, "rms_in|rms_out")


def test_a_token_beyond_the_vocabulary():
    buffers = buffers_for(*random_case("embed", 3, 3))
    buffers["tokens"][2] = ODD["vocab_size"]
    assert_refused("embed", buffers, "tokens")


def test_prefill_needs_a_cache_row_for_each_query():
    buffers = buffers_for(*random_case("mla_prefill", 5, 5))
    assert_refused(
        "mla_prefill", buffers | {name: buffers[name][:4] for name in ("kv_cache", "kr_cache")}, r"\bq\b|_cache"
    )
