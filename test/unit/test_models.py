"""The programs that configs and checkpoints turn into."""

import json

import gguf
import numpy as np
import pytest
from support import FORMATS, VARIANTS, write_gguf, write_hub
from support.building_blocks import EXAMPLES, ODD, as_buffers, random_case
from support.logits import TOKENS, assert_close, reference_logits, tokens_for

from vyrec.dialects import nn
from vyrec.formats.catalogue import BF16, F16, F32
from vyrec.formats.sources import open_checkpoint
from vyrec.models import Ds4FlashConfig, build_default_model, build_model
from vyrec.reference import Interpreter

each_variant = pytest.mark.parametrize("variant", VARIANTS)


def step_of(source):
    (step,) = build_model(open_checkpoint(source)).programs
    step.verify()
    return step


def ops_of(program, kind):
    return [op for op in program.walk() if isinstance(op, kind)]


def write_config(folder, **config):
    (path := folder / "alone.json").write_text(json.dumps(config))
    return path


@each_variant
@pytest.mark.parametrize("layout", [{}, {"split_kv": False, "joined": True}], ids=["apart", "joined"])
def test_hub_and_gguf_forms_agree(tmp_path, variant, layout):
    in_gguf = reference_logits(write_gguf(tmp_path / "model.gguf", variant, **layout), tokens := tokens_for(variant))
    assert_close(in_gguf, reference_logits(write_hub(tmp_path, variant), tokens), 1e-5)


def test_shards_change_nothing(tmp_path):
    whole, sharded = write_hub(tmp_path / "whole", "v3"), write_hub(tmp_path / "sharded", "v3", shards=3)
    np.testing.assert_array_equal(reference_logits(sharded), reference_logits(whole))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("variant", ["llama", "granitemoe", "v3"])
def test_weights_keep_their_stored_format(tmp_path, variant, format):
    path = write_gguf(tmp_path / "model.gguf", variant, format=format)
    weights = ops_of(step_of(path), nn.WeightOp)
    assert all(nn.format_of(op.result) is op.stored.format for op in weights)
    assert {op.stored.format.name for op in weights if "token_embd" in op.source.data} == {format}
    assert {op.source.data for op in weights} == {tensor.name for tensor in gguf.GGUFReader(path).tensors}


def test_quantised_keys_are_decoded_to_be_transposed(tmp_path):
    joined = write_gguf(tmp_path / "joined.gguf", "v3", format="q8_0", split_kv=False)
    mla = ops_of(step_of(joined), nn.MlaOp)[0]
    assert (nn.format_of(mla.key_up).name, nn.format_of(mla.value_up).name) == ("f32", "q8_0")


@each_variant
def test_a_config_alone_gives_the_same_step(tmp_path, variant):
    with_weights = step_of(write_hub(tmp_path, variant))
    alone = step_of(write_config(tmp_path, **VARIANTS[variant], torch_dtype="float32"))
    assert alone.is_structurally_equivalent(with_weights)


@pytest.mark.parametrize(
    ("keys", "format"), [({}, BF16), ({"dtype": "float16"}, F16), ({"torch_dtype": "float32"}, F32)]
)
def test_absent_weights_have_the_configs_dtype(tmp_path, keys, format):
    step = step_of(write_config(tmp_path, **VARIANTS["llama"], **keys))
    assert {op.stored.format for op in ops_of(step, nn.WeightOp)} == {format}


def test_missing_keys_give_the_full_size_v3(tmp_path):
    path = write_config(tmp_path, model_type="deepseek_v3", quantization_config={"quant_method": "fp8"})
    model = build_model(open_checkpoint(path))
    (step,) = model.programs
    assert (model.context, len(ops_of(step, nn.MlaOp)), len(ops_of(step, nn.MoeOp))) == (4096, 61, 58)
    assert sum(np.prod(nn.shape_of(op.result)) for op in ops_of(step, nn.WeightOp)) // 10**9 == 671


def test_a_tied_head_is_the_embedding(tmp_path):
    step = step_of(write_hub(tmp_path, "llama-tied"))
    assert ops_of(step, nn.LmHeadOp)[0].weight is ops_of(step, nn.EmbedOp)[0].table


def test_a_stored_head_wins_over_tying(tmp_path):
    def add_head(tensors):
        tensors["lm_head.weight"] = 2 * tensors["model.embed_tokens.weight"]

    tied, untied = write_hub(tmp_path / "a", "llama-tied"), write_hub(tmp_path / "b", "llama-tied", edit=add_head)
    assert_close(reference_logits(untied), 2 * reference_logits(tied), 1e-12)


def test_rope_parameters_equal_the_older_keys(tmp_path):
    parameters = VARIANTS["v3"]["rope_scaling"] | {"rope_theta": VARIANTS["v3"]["rope_theta"]}
    newer = write_hub(tmp_path / "newer", "v3", rope_scaling=None, rope_theta=77, rope_parameters=parameters)
    assert step_of(newer).is_structurally_equivalent(step_of(write_hub(tmp_path / "older", "v3")))


def test_draft_layers_are_skipped(tmp_path):
    expected = reference_logits(write_hub(tmp_path / "short", "v3", num_hidden_layers=3))
    folder = write_hub(tmp_path / "long", "v3")
    (folder / "config.json").write_text((tmp_path / "short" / "config.json").read_text())
    assert_close(reference_logits(folder), expected, 1e-12)
    assert_close(
        reference_logits(write_gguf(tmp_path / "a.gguf", "v3", metadata={"nextn_predict_layers": 1})), expected
    )


def test_zero_in_gguf_means_absent(tmp_path):
    plain = write_gguf(tmp_path / "plain.gguf", "v2-lite")
    zeros = write_gguf(
        tmp_path / "zeros.gguf", "v2-lite", metadata={"attention.q_lora_rank": 0, "expert_group_count": 0}
    )
    assert step_of(zeros).is_structurally_equivalent(step_of(plain))


@pytest.mark.parametrize(("layers", "rank"), [(2, None), (27, 5)])
def test_the_layer_count_does_not_decide_the_variant(tmp_path, layers, rank):
    step = step_of(write_gguf(tmp_path / "model.gguf", "v2", num_hidden_layers=layers, q_lora_rank=rank))
    assert [op.query_down is not None for op in ops_of(step, nn.MlaOp)] == [rank is not None] * layers


def test_the_routing_bias_only_steers_the_choice(tmp_path):
    """Lowered below every score, it would send tokens to dropped groups if those were masked with zero."""

    def lower(tensors):
        tensors.update({name: bias - 2.5 for name, bias in tensors.items() if name.endswith("bias")})

    plain, lowered = write_hub(tmp_path / "plain", "v3"), write_hub(tmp_path / "lowered", "v3", edit=lower)
    np.testing.assert_array_equal(reference_logits(lowered, TOKENS), reference_logits(plain, TOKENS))


def default_programs(**config):
    programs = build_default_model(Ds4FlashConfig(**config)).programs
    for program in programs:
        program.verify()
    return {program.sym_name.data: program for program in programs}


def test_the_default_model_has_the_seven_the_router_and_a_step():
    programs = default_programs()
    assert list(programs) == [*EXAMPLES, "step"]
    moes = ops_of(programs["step"], nn.MoeOp)
    assert [nn.shape_of(op.gate) for op in moes] == [(256, 2048, 7168)] * 61


def test_optional_keys_shape_the_default_step():
    step = default_programs(**ODD, expert_hidden_dim=9, q_lora_rank=13, num_dense_layers=1)["step"]
    assert [nn.shape_of(op.gate) for op in ops_of(step, nn.MoeOp)] == [(7, 9, 37)]
    assert [nn.shape_of(op.query_down) for op in ops_of(step, nn.MlaOp)] == [(13, 37)] * 2


@pytest.mark.parametrize("name", EXAMPLES)
def test_building_blocks_mean_their_formulas(name):
    for config, inputs, expected in (EXAMPLES[name], (ODD, *random_case(name, tokens=5, cache_rows=9))):
        program = default_programs(**config)[name]
        assert (program.inputs.data, program.outputs.data) == (tuple(inputs), tuple(expected))
        for output, found in Interpreter(program)(**as_buffers(inputs)).items():
            np.testing.assert_allclose(found, expected[output], atol=1e-4)
