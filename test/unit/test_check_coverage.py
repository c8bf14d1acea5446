"""What the `ok` of `vyrec check` covers: every path of the code, every pass of a plugin, and lowered text."""

import json
import re
import tomllib

import pytest
from support import tiny_runs
from support.hub_folder import write_hub
from support.variants import VARIANTS
from support.wrong_passes import plugin

from vyrec.dialects.exec.sizes import dispatches_of, holds
from vyrec.dialects.module import symbols
from vyrec.dialects.text import parse
from vyrec.driver.compiler import build_module
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.tools.check.lowered_text import source_of
from vyrec.tools.check.paths import Thresholds
from vyrec.tools.check.reference_ir import programs_of, reference_primitives
from vyrec.tools.check.sequences import Reach
from vyrec.tools.check.steps import Paths, Planner
from vyrec.tools.check.trial import Subject

SIZES = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 2**15}
SIZES |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 16}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_hub(tmp_path_factory.mktemp("coverage") / "model", "llama", **SIZES)


@pytest.mark.parametrize(
    ("fault", "place", "call", "kernel"),
    [
        ("longer_splits", "after='split-attention'", "a long context", "attention_merge_splits"),
        ("forgetful_prefill", "level='loop'", "a long context, with many tokens", "attention_f32"),
        ("fewer_tokens", "after='vectorise'", "prefill", "embed"),
    ],
)
def test_a_fault_that_needs_a_large_size_is_found(model, tmp_path, fault, place, call, kernel):
    source, options = open_source(model, Options(plugins=(str(plugin(tmp_path, **{fault: place})),)), download=False)
    module = build_module(source, toolchain := Toolchain(options))
    difference = Subject(module, None, 0).trial(toolchain).difference
    assert difference.call == call and difference.kernel.startswith(kernel)
    assert ("It reads from @attention_splits" in difference.problem) == (fault == "longer_splits")


def test_a_pass_that_spoils_the_entry_is_not_vouched_for(model, tmp_path):
    planted = plugin(tmp_path, idle_entry="level='vec'")
    source, options = open_source(model, Options(plugins=(str(planted),)), download=False)
    module = build_module(source, toolchain := Toolchain(options))
    assert Subject(module, None, 0).trial(toolchain).difference


def test_each_class_of_dispatches_runs_at_its_limit_and_past_each_threshold():
    paths = Paths(dispatched_tokens={16}, dispatched_pages={2}, tokens={6, 200}, positions={256, 4096})
    steps = Planner(paths, Reach(longest=2**20), 512, 2**20).steps()
    assert steps[0].tokens > 200
    later = [(step.tokens, [segment.kv_context for segment in step.segments]) for step in steps[3:]]
    assert later == [(16, [64]), (16, [5120, 320, 192, 0]), (17, [64]), (17, [5120, 320, 192, 0])]


def test_small_steps_still_reach_a_long_context():
    steps = Planner(Paths(positions={256}), Reach(), 17, 2**20).steps()
    assert max(step.tokens for step in steps) == 17 and steps[-1].segments[0].kv_context == 320


def test_a_step_that_is_too_slow_is_reported():
    planner = Planner(Paths(tokens={6, 300}), Reach(), 512, 2**20, affordable=137)
    assert planner.skipped(planner.steps()) == 300


def test_a_pass_that_changes_results_still_runs(cli, model, tmp_path):
    planted = plugin(tmp_path, missing_weight="level='exec', changes_results=True")
    assert "absent" in cli("check", model, "--plugin", planted, code=1).stderr


def test_the_model_must_load(cli, model, tmp_path):
    planted = plugin(tmp_path, no_logits="level='nn', changes_results=True")
    assert "after the pass 'no-logits'" in cli("check", model, "--plugin", planted, code=1).stderr


def test_a_pass_that_skips_the_scaled_down_model_is_not_vouched_for(cli, tmp_path):
    config = VARIANTS["llama"] | SIZES | {"hidden_size": 2048, "vocab_size": 10_000, "max_position_embeddings": 64}
    (tmp_path / "config.json").write_text(json.dumps(config))
    planted = plugin(tmp_path, wide_heads_only="level='nn'")
    assert "Add --full-size" in cli("check", tmp_path, "--plugin", planted, code=1).stderr


def test_edited_text_is_held_against_its_model(cli, model, tmp_path):
    text, path = cli("compile", model, "--emit", "loop", "--context", 64).stdout, tmp_path / "loop.mlir"
    path.write_text(text)
    assert "ok:" in cli("check", path).stdout
    planted = plugin(tmp_path, louder_head="level='exec'")
    assert "'louder-head' of the plugin" in cli("check", path, "--plugin", planted, code=1).stderr
    path.write_text(re.sub(r'vyrec.checkpoint = "[^"]*",', "", text.replace("{value = 0.25}", "{value = 0.3}")))
    assert "--against" in cli("check", path, code=1).stderr
    assert "The first wrong kernel is @attention" in cli("check", path, "--against", model, code=1).stdout


def test_text_from_sizes_alone_knows_its_model(cli, tmp_path):
    (config := tmp_path / "config.toml").write_text(tiny_runs.SIZES)
    text = parse(cli("compile", config, "--emit", "exec").stdout)
    assert source_of("text", text, None, Options()).sizes == tomllib.loads(tiny_runs.SIZES)["model"]


def test_every_form_of_attention_is_reached(tmp_path):
    latent = {"kv_lora_rank": 128, "qk_nope_head_dim": 32, "qk_rope_head_dim": 32, "v_head_dim": 32}
    folder = write_hub(tmp_path, "v3", num_hidden_layers=1, **latent)
    source, options = open_source(folder, Options(target="cuda sm=90"), download=False)
    module = build_module(source, toolchain := Toolchain(options))
    reference = programs_of(reference_primitives(module, toolchain))["step"]
    toolchain.lower(lowered := module.clone(), "exec")
    program = symbols(lowered)["step"]
    inputs, planner = Subject(module, None, 0).planner_for(reference, program, Thresholds())
    sizes = [dict.fromkeys(program.largest, 1) | call.sizes for call in inputs.calls(planner.steps(), 0)]
    forms = [op for op in dispatches_of(program) if re.search("splits|expand_latents", op.callee.data)]
    assert len(forms) == 9 and all(any(holds(op.when.data, each) for each in sizes) for op in forms)
