"""`vyrec check`, `kernel` and `plan` on models with windows, compressors and indexers."""

import json

import numpy as np
import pytest
from support.variants import VARIANTS
from support.wrong_passes import plugin

from vyrec.dialects import nn
from vyrec.dialects.module import symbols
from vyrec.dialects.text import parse, show
from vyrec.driver.compiler import build_module, compile_manifest
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.step import step_of
from vyrec.tools.check import kernel_runs, reduction
from vyrec.tools.check.calls import Inputs
from vyrec.tools.check.lock_step import LockStep
from vyrec.tools.check.lone_kernel import kernels_of
from vyrec.tools.check.paths import Thresholds
from vyrec.tools.check.reference_ir import programs_of, wrong_decomposition
from vyrec.tools.check.steps import LONG
from vyrec.tools.check.trial import Subject
from vyrec.tools.draw import dataflow
from vyrec.tools.plan import planning

ATTENTION = """
!x = !nn.tensor<[tokens, 8], f32>
!i = !nn.tensor<[tokens], u32>
!s = !nn.tensor<[trail_entries], u32>
!w = !nn.tensor<[8, 8], f32>
!row = !nn.tensor<[tokens, 1, 8], f32>
builtin.module attributes {vyrec.target = "avx2", vyrec.precision = "exact"} {
nn.program @p {inputs = ["x", "angles", "at", "tables", "pages", "places", "near", "short", "long"], outputs = ["y"],
    bounds = [["tokens", 512], ["page_entries", 999], ["trail_entries", 99999]]}
    (%x: !x, %angles: !nn.tensor<[tokens, 2, 2], f32>, %at: !i, %tables: !i, %pages: !nn.tensor<[page_entries], u32>,
     %places: !i, %near: !s, %short: !s, %long: !s) {
  %v = nn.weight {source = "v", stored = !w} : !w
  %w = nn.weight {source = "w", stored = !w} : !w
  %gain = nn.weight {source = "g", stored = !nn.tensor<[8], f32>} : !nn.tensor<[8], f32>
  %sinks = nn.weight {source = "s", stored = !nn.tensor<[1], f32>} : !nn.tensor<[1], f32>
  %groups = nn.weight {source = "o", stored = !w} : !nn.tensor<[1, 8, 8], f32>
  %heads = nn.weight {source = "h", stored = !nn.tensor<[64, 8], f32>} : !nn.tensor<[64, 8], f32>
  %o4 = nn.weight {source = "o4", stored = !nn.tensor<[4, 8], f32>} : !nn.tensor<[4, 8], f32>
  %o128 = nn.weight {source = "o128", stored = !nn.tensor<[128, 8], f32>} : !nn.tensor<[128, 8], f32>
  %keys = nn.compressor %x, %v, %w, %o4, %gain, %angles, %at, %places, %short {eps = 0.5} : !row
  %far = nn.compressor %x, %v, %w, %o128, %gain, %angles, %at, %places, %long {eps = 0.5} : !row
  %chosen = nn.indexer %x, %x, %heads, %w, %keys, %angles, %at, %tables, %pages {context = 2000, ratio = 4}
      : !nn.tensor<[tokens, 100], u32>
  %h = nn.window_attention %x, %x, %v, %w, %gain, %sinks, %groups, %v, %angles, %at, %places, %near compressed %keys
      tables %tables pages %pages chosen %chosen {window = 7, scale = 0.3, eps = 0.5, ratio = 4} : !x
  %y = nn.window_attention %h, %h, %v, %w, %gain, %sinks, %groups, %v, %angles, %at, %places, %near compressed %far
      tables %tables pages %pages {window = 7, scale = 0.3, eps = 0.5, ratio = 128} : !x
  nn.output[%y]
} }"""
FLASH = VARIANTS["v4"] | {"vocab_size": 129280, "hidden_size": 4096, "num_hidden_layers": 43, "num_hash_layers": 3}
FLASH |= {"compress_ratios": [0, 0, *[4, 128] * 20, 4, 0], "num_attention_heads": 64, "head_dim": 512, "hc_mult": 4}
FLASH |= {"q_lora_rank": 1024, "o_groups": 8, "o_lora_rank": 1024, "sliding_window": 128, "index_topk": 512}
FLASH |= {"index_n_heads": 64, "index_head_dim": 128, "qk_rope_head_dim": 64, "max_position_embeddings": 2**20}
FLASH |= {"n_routed_experts": 256, "num_experts_per_tok": 6, "moe_intermediate_size": 2048}


def source_of(folder, config, **options):
    (folder / "config.json").write_text(json.dumps(config))
    return open_source(folder, Options(target="avx2", **options), download=False)


def difference_of(*plugins):
    return Subject(parse(ATTENTION), None, 0).trial(Toolchain(Options(plugins=plugins, threads=1))).difference


def test_near_ties_go_the_way_of_the_compiled_code(monkeypatch):
    """A long context repeats its rows, so ranks tie. Here the reference breaks ties the other way."""
    follow_scores = LockStep.follow_scores

    def without_finding_them(self, op):
        with monkeypatch.context() as patch:
            patch.setattr(self, "candidates", lambda value: ())
            follow_scores(self, op)
        self.values[op.result] += 1e-5 * np.random.default_rng(0).random(self.values[op.result].shape)

    def follow(self, op, value, follow=LockStep.follow):
        is_found = follow(self, op, value)
        assert is_found or not isinstance(op, nn.TopKIndicesOp)
        return is_found

    monkeypatch.setattr(LockStep, "follow_scores", without_finding_them)
    monkeypatch.setattr(LockStep, "follow", follow)
    assert difference_of() is None


@pytest.mark.parametrize(
    ("fault", "call", "kernel"),
    [
        ("shorter_window", "prefill", "sparse"),
        ("swapped_sliding_caches", "prefill", "pool"),
        ("fewer_ranked", LONG, "indexer"),
        ("fewer_chosen", LONG, "top"),
    ],
)
def test_a_planted_fault_is_traced_to_its_kernel(tmp_path, fault, call, kernel):
    difference = difference_of(str(plugin(tmp_path, **{fault: "after='quantise-activations'"})))
    assert (difference.call, difference.kernel.partition("_")[0]) == (call, kernel)


@pytest.mark.parametrize("context", [5, 100, 300])
def test_calls_stay_within_the_context(context):
    inputs = Inputs(programs_of(parse(ATTENTION))["p"], context)
    calls = inputs.calls(inputs.planner(Thresholds(), {"tokens": {16}}, 512).steps(), 0)
    assert len(calls) >= 3 and max(call.inputs["at"].max() for call in calls) < context


def test_each_sparse_kernel_runs_alone_with_work_to_do(monkeypatch):
    monkeypatch.setattr(kernel_runs, "TIMED_SECONDS", 0)
    error_of, specified = kernel_runs.error_of, []
    monkeypatch.setattr(kernel_runs, "error_of", lambda *args: specified.append(args[1]) or error_of(*args))
    (toolchain := Toolchain(Options(threads=1))).lower(module := parse(ATTENTION), "exec")
    kernels = {type(kernel.root): kernel for kernel in reversed(kernels_of(module).values())}
    for kind in (nn.SlidingWriteOp, nn.PoolOp, nn.IndexerScoresOp, nn.TopKIndicesOp, nn.SparseAttentionOp):
        report = kernel_runs.run_kernel(kernels[kind], {"tokens": 3}, toolchain, 0)
        assert report.ok and report.compared and np.nansum(np.abs(specified[-1])) > 0
        assert kind is not nn.TopKIndicesOp or specified[-1].max() >= 100


def test_the_text_of_sparse_kernels_compiles_to_the_same_code():
    toolchain = Toolchain(Options())
    toolchain.lower(direct := parse(ATTENTION))
    module = parse(ATTENTION)
    for level in ("exec", "loop", "vec"):
        toolchain.lower(module, level)
        module = parse(show(module))
    assert show(module) == show(direct)


def test_the_drawing_of_a_gpu_shows_the_indexer_for_one_token_too():
    Toolchain(Options()).lower(module := parse(ATTENTION.replace("avx2", "vulkan")), "exec")
    program = symbols(module)["p"]
    for sizes in dataflow.token_counts(program).values():
        assert any(
            "nn.indexer_scores" in node.lines[0] for node in dataflow.nodes_of_dispatches(program, module, sizes)
        )


@pytest.mark.parametrize(
    "config",
    [
        FLASH | {"num_hidden_layers": 2, "compress_ratios": [4, 128], "num_hash_layers": 1},
        VARIANTS["v3.2"]
        | {"hidden_size": 4096, "q_lora_rank": 1536, "num_attention_heads": 64, "num_key_value_heads": 64},
    ],
    ids=["v4", "v3.2"],
)
def test_a_model_scales_down_and_a_layer_stands_alone(tmp_path, config):
    source, options = source_of(tmp_path, config)
    small = reduction.narrowed(build_module(source, toolchain := Toolchain(options)))
    assert reduction.size_of(programs_of(small)["step"]) < 4_000_000
    layer = reduction.alone(small, "step", "layers.0.attention")
    assert "layers.1" not in show(layer) and wrong_decomposition(layer, toolchain, 0) is None


def test_the_plan_of_v4_flash(tmp_path):
    source, options = source_of(tmp_path, FLASH, precision="fast")
    step, context = step_of(compile_manifest(source, options)), 32768
    assert planning.count_parameters(step) == 284_332_240_471
    assert round(sum(dispatch.parameters for dispatch in step.dispatches), -7) == 13_270_000_000
    rows = 43 * 128 + 21 * 512 + 20 * context // 128
    pooled = 21 * 2 * (1024 + 256) + 20 * 2 * 512
    assert planning.traffic_of(step, context).cache == 2 * (512 * rows + 21 * 128 * context // 4) + 4 * pooled
    memory, longer = (planning.memory_of(step, tokens, None, None) for tokens in (context, 2 * context))
    assert memory.cache == context * 2 * (21 * (512 + 128) // 4 + 20 * 512 // 64)
    assert memory.trails == longer.trails > 0 and longer.saved_states == pytest.approx(2 * memory.saved_states, 0.01)
    assert memory.total == memory.weights + memory.cache + memory.saved_states + memory.trails + memory.scratch
