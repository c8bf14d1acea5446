"""A family with an op of its own, in place of vyrec's. It was an earlier release's example, and must keep working."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors import safe_open
from support.logits import TOKENS, assert_close, reference_logits

import vyrec
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model

FOLDER = Path(__file__).parent / "qwen3-moe"
PLUGINS = ["qwen3-moe"]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
ALL_SPARSE = {"num_hidden_layers": 2, "decoder_sparse_step": 1, "mlp_only_layers": []}
CHANGES = {
    "mixed-layers": {},
    "unnormalised": ALL_SPARSE | {"norm_topk_prob": False, "head_dim": 38, "rms_norm_eps": 0.05},
    "tied-yarn": {"tie_word_embeddings": True, "rope_scaling": YARN},
    "dense-first": ALL_SPARSE | {"mlp_only_layers": [0]},
    "no-experts": {"num_experts": 0},
    "unused-window": {"sliding_window": 4, "use_sliding_window": False},
}


@pytest.fixture
def config(examples):
    return json.loads((FOLDER / "tiny.json").read_text())


def save_random(folder, config, *, stacked=False):
    """Save a model as transformers does, and give its logits."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config), experts_implementation="eager"
    ).eval()
    with torch.no_grad():
        for weight in model.parameters():  # Gains start as 1, which would hide a mix-up.
            weight.normal_(*((1, 0.3) if weight.ndim == 1 else (0, weight.shape[-1] ** -0.5)))
        model.save_pretrained(folder, save_original_format=not stacked)
        return model(torch.tensor([TOKENS])).logits[0].numpy()


def write_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


@pytest.mark.parametrize("name", CHANGES)
def test_reference(config, tmp_path, name):
    expected = save_random(tmp_path, config | CHANGES[name])
    write_config(tmp_path, config | CHANGES[name])  # The published spelling; `test_compiled` has transformers' own.
    with Toolchain(Options(plugins=("qwen3-moe",))).active():
        assert_close(reference_logits(tmp_path), expected)


@pytest.mark.parametrize(("name", "stacked"), [("mixed-layers", False), ("unnormalised", True)])
def test_compiled(config, tmp_path, name, stacked):
    expected = save_random(tmp_path, config | CHANGES[name], stacked=stacked)
    with safe_open(tmp_path / "model.safetensors", "np") as file:
        assert ("model.layers.1.mlp.experts.gate_up_proj" in set(file.keys())) == stacked
    with vyrec.load(tmp_path, precision="exact", plugins=PLUGINS) as model:
        decoding = model.sequence()
        for found in (model.sequence().feed(TOKENS, all_logits=True), [decoding.feed([token]) for token in TOKENS]):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def test_missing_keys_take_transformers_defaults(examples, tmp_path):
    with Toolchain(Options(plugins=("qwen3-moe",))).active():
        bare, full = (
            build_model(open_checkpoint(write_config(tmp_path, config))).programs[0]
            for config in ({"model_type": "qwen3_moe"}, transformers.Qwen3MoeConfig().to_dict())
        )
    assert bare.is_structurally_equivalent(full)


def test_filecheck(examples, tmp_path):
    shutil.copy(examples / "lit.cfg.py", folder := shutil.copytree(FOLDER, tmp_path / "plugin"))
    run = subprocess.run(["lit", "-v", f"-Dscratch={tmp_path}", folder], capture_output=True, text=True)
    assert run.returncode == 0 and "PASS: " in run.stdout, run.stdout + run.stderr


def test_compiles_for_vulkan(config, cli, tmp_path):
    source = write_config(tmp_path, config | ALL_SPARSE | {"num_hidden_layers": 1})
    text = cli("compile", source, "--plugin", *PLUGINS, "--target", "vulkan", "--emit", "spirv").stdout
    assert "attention_head_norm" in text
    assert "qwen.head_norm" not in cli("compile", source, "--emit", "nn").stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"use_sliding_window": True}, "use_sliding_window is true"),
        ({"attention_bias": True}, "attention_bias is true"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"dual_chunk_attention_config": {"chunk_size": 8}}, "dual_chunk_attention_config is"),
        ({"decoder_sparse_step": 0}, "decoder_sparse_step is 0"),
        ({"num_experts_per_tok": 8}, "num_experts_per_tok = 8 and num_experts = 7"),
        ({"num_local_experts": 8}, "num_experts = 7 and num_local_experts = 8"),
        ({"num_experts": 9}, "mlp.gate.weight has shape .* num_experts = 9"),
        ({"head_dim": 20, "num_attention_heads": 3, "num_key_value_heads": 1}, "q_norm.weight .* head_dim = 20"),
    ],
)
def test_a_refusal_names_its_key(config, tmp_path, change, message):
    save_random(tmp_path, config)
    write_config(tmp_path, config | change)
    with pytest.raises(vyrec.Error, match=message):
        vyrec.load(tmp_path, plugins=PLUGINS)
