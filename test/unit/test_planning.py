"""`vyrec plan`"""

import json
import math
import os
import subprocess
import sys

import pytest
from support.gguf_file import write_gguf
from support.hub_folder import write_hub
from support.tiny_runs import SIZES
from support.variants import VARIANTS

import vyrec
from vyrec.formats.sources import open_checkpoint
from vyrec.runtime import machine
from vyrec.runtime.step import step_of
from vyrec.tools import roofline

SMOL = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
    "max_position_embeddings": 8192,
}
GRANITE = {
    "model_type": "granitemoe",
    "vocab_size": 49155,
    "hidden_size": 1024,
    "intermediate_size": 512,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
    "num_local_experts": 32,
    "num_experts_per_tok": 8,
}
V3 = {
    "model_type": "deepseek_v3",
    "vocab_size": 129280,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "num_hidden_layers": 61,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "first_k_dense_replace": 3,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "num_nextn_predict_layers": 1,
    "quantization_config": {"quant_method": "fp8"},
}
KIMI = V3 | {"model_type": "kimi_k2", "vocab_size": 163840, "num_attention_heads": 64, "num_key_value_heads": 64}
KIMI |= {"first_k_dense_replace": 1, "n_routed_experts": 384, "n_group": 1, "topk_group": 1}
RUN = """
import psutil, sys, types
from vyrec.driver.loading.load import Options, load_model
from vyrec.runtime.cpu.memory import allocate
zeros = types.SimpleNamespace(check=list, read=lambda piece: allocate(piece.stored_bytes)[: piece.stored_bytes])
model = load_model(sys.argv[1], Options(), progress=False, stand_in=zeros)
model.sequence().feed(range(512))
print(psutil.Process().memory_info().rss)
"""


@pytest.fixture
def plan(cli, monkeypatch):
    """On a machine with 8 GB free, that reads 10 GB a second."""
    monkeypatch.setattr(roofline, "measure_peaks", lambda *_: roofline.Peaks(10e9, 1e12))
    monkeypatch.setattr(machine, "available_memory", lambda: 8 * 10**9)
    return lambda *arguments: json.loads(cli("plan", *arguments, "--json").stdout)


@pytest.fixture
def config(tmp_path):
    def write(keys):
        (path := tmp_path / "model.json").write_text(json.dumps(keys))
        return path

    return write


def stored_values(path):
    return sum(math.prod(tensor.shape) for tensor in open_checkpoint(path).tensors.values())


@pytest.mark.parametrize(
    ("keys", "parameters", "active"),
    [(SMOL, 134_515_008, 135e6), (GRANITE, 1_334_628_352, 429e6), (V3, 671e9, 36.7e9), (KIMI, 1.026e12, 32e9)],
    ids=["smollm2", "granite", "v3", "kimi-k2"],
)
def test_parameters_are_the_published_ones(plan, config, keys, parameters, active):
    made = plan(config(keys))
    assert made["parameters"] == pytest.approx(parameters, rel=1e-3)
    assert made["active_parameters"] == pytest.approx(active, rel=1e-2)
    is_fp8 = "quantization_config" in keys
    assert made["memory"]["weights"] == pytest.approx(parameters * (33 / 32 if is_fp8 else 2), rel=1e-2)
    assert made["fits"] != is_fp8


@pytest.mark.parametrize("variant", ["llama", "llama-tied", "granitemoe", "v2-lite", "v3"])
def test_each_stored_value_counts_once(plan, config, tmp_path, variant):
    folder, file = write_hub(tmp_path / "hub", variant), write_gguf(tmp_path / "m.gguf", variant, joined=True)
    counts = {plan(source)["parameters"] for source in (config(VARIANTS[variant]), folder, file)}
    assert counts == {stored_values(folder)}


def test_the_cache_and_the_speed_follow_the_context(plan, config):
    made = plan(config(SMOL | {"num_hidden_layers": 2}), "--context", 1000, "--weights", "q8_0")
    position = 2 * 2 * 3 * 64 * 2  # Layers, keys and values, heads, their width, and float16.
    traffic, speed = made["bytes_per_token"], made["speed"]
    assert (made["memory"]["cache"], traffic["cache"]) == (1024 * position, 1000 * position)
    assert traffic["weights"] == pytest.approx(made["parameters"] * 34 / 32, rel=1e-3)
    assert speed["decode"] == pytest.approx(10e9 / traffic["weights"])
    assert speed["decode_at_context"] == pytest.approx(10e9 / (traffic["weights"] + traffic["cache"]))


def test_fitting_is_what_loading_finds(plan, cli, tiny, monkeypatch):
    with vyrec.load(tiny) as model:
        step = step_of(model.manifest)
    monkeypatch.setattr(machine, "available_memory", lambda: step.weight_bytes + step.arena_bytes + 3 * step.page_bytes)
    made = plan(tiny)
    assert (made["fits"], made["context"]) == (True, vyrec.load(tiny).context) == (True, 192)
    assert "does not fit" in (report := cli("plan", tiny, "--context", 193).stdout) and "context of 192 does" in report


def test_artifacts_and_ir_are_planned_as_their_source(plan, cli, tiny, tmp_path):
    cli("compile", tiny, "-o", "out.vyrec")
    (text := tmp_path / "model.mlir").write_text(cli("compile", tiny, "--emit", "exec").stdout)
    made, *others = map(plan, (tiny, "out.vyrec", text))
    for key in ("parameters", "active_parameters", "context", "bytes_per_token"):
        assert [other[key] for other in others] == [made[key]] * 2
    assert others[0]["memory"]["compiler"] == 0


def test_a_foreign_target_has_sizes_but_no_speed(plan, tmp_path):
    (path := tmp_path / "config.toml").write_text(SIZES)
    made = plan(path, "--target", "avx2" if os.uname().machine == "aarch64" else "aarch64")
    assert made["parameters"] > made["active_parameters"] > 0
    assert (made["fits"], made["speed"]) == (None, None) and "this CPU is" in made["notes"][0]


def test_memory_is_within_a_tenth_of_a_run(config, tmp_path):
    path, environment = config(SMOL | {"num_hidden_layers": 16}), os.environ | {"VYREC_CACHE": str(tmp_path / "cache")}
    made = subprocess.check_output(
        [sys.executable, "-m", "vyrec", "plan", path, "--context", "512", "--json", "--bandwidth", "9GB"]
    )
    used = int(subprocess.check_output([sys.executable, "-c", RUN, path], env=environment))
    assert json.loads(made)["memory"]["total"] == pytest.approx(used, rel=0.1)


def test_an_indexers_compiled_limit_is_not_blamed_on_memory(cli, tmp_path):
    source, lowered = write_hub(tmp_path / "model", "v3.2", num_hidden_layers=1), tmp_path / "step.mlir"
    lowered.write_text(cli("compile", source, "--context", 100, "--emit", "exec").stdout)
    assert "compiled for 100 tokens" in (report := cli("plan", lowered, "--context", 101).stdout)
    assert "does not fit" not in report


def test_experts_that_are_placed_by_hand_still_count(plan, tmp_path):
    folder = write_hub(tmp_path / "v3", "v3")
    whole, placed = (
        plan(folder, "--target", "cuda sm=86", *more) for more in ((), ("--pass", "place-experts{host=2}"))
    )
    assert placed["parameters"] == stored_values(folder)
    assert placed["active_parameters"] == pytest.approx(whole["active_parameters"], rel=1e-3)
