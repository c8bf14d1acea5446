"""`vyrec check`, on right compilers and on ones with a planted fault."""

import json
import shlex

import numpy as np
import pytest
from support.hub_folder import write_hub
from support.variants import VARIANTS
from support.wrong_passes import louder_head, plugin

from vyrec.dialects import nn
from vyrec.dialects.text import show, verify
from vyrec.driver.compiler import build_module
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.formats.catalogue import ACTIVATIONS, F32
from vyrec.kernels import KERNELS
from vyrec.passes.exec.fuse_kernels import FuseKernels
from vyrec.passes.nn.decompose import Decompose
from vyrec.reference import round_to
from vyrec.tools.check import reduction
from vyrec.tools.check.bisection import bisect_passes
from vyrec.tools.check.difference import error_of
from vyrec.tools.check.reference_ir import programs_of
from vyrec.tools.check.scaling import is_huge
from vyrec.tools.check.trial import Subject


def module_of(path, **options):
    source, options = open_source(path, Options(target="avx2", **options), download=False)
    return build_module(source, Toolchain(options))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """IR text of two layers without attention, which compiles in a moment."""
    folder = tmp_path_factory.mktemp("check")
    (folder / "config.json").write_text(json.dumps(VARIANTS["llama"] | {"hidden_size": 32, "intermediate_size": 32}))
    module = module_of(folder, precision="exact")
    for op in module.walk():
        if isinstance(op, nn.AddOp) and isinstance(op.branch.owner, nn.GqaOp):
            op.result.replace_all_uses_with(op.residual)
    (path := folder / "small.mlir").write_text(show(reduction.alone(module, "step")))
    return path


def report_of(cli, *arguments, code):
    return json.loads(cli("check", *arguments, "--json", "--threads", 1, code=code).stdout)


def first_difference(path, plugins, **options):
    toolchain = Toolchain(Options(plugins=(str(plugins),), threads=1))
    return Subject(module_of(path, **options), None, 0).trial(toolchain).difference


def test_a_checkpoint_with_experts_and_8_bit_activations_raises_no_alarm(cli, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    report = report_of(cli, write_hub(tmp_path / "model", "granitemoe", **sizes), "--weights", "q8_0", code=0)
    assert report["weights"] == "checkpoint" and report["kernels"] > 10 and report["largest_error"] < 1e-5


def test_a_wrong_pass_is_named_and_its_reproducer_fails_again(cli, small, tmp_path):
    planted = plugin(tmp_path, harmless="level='nn'", louder_layer="level='nn'")
    report = report_of(cli, small, "--plugin", planted, "--seed", 3, code=1)
    assert report["guilty_passes"] == ["louder-layer"]
    assert report["difference"]["layer"] == "layers.1.mlp" and "matmul" in report["difference"]["kernel"]
    with open(report["reproducer"]["path"]) as file:
        text = file.read()
    assert "layers.1" in text and "layers.0" not in text and "vyrec.checkpoint" not in text
    assert (
        "Pass bisection blames 'louder-layer'" in cli(*shlex.split(report["reproducer"]["command"])[1:], code=1).stdout
    )


@pytest.mark.parametrize(
    ("fault", "place", "options", "kernel", "layer"),
    [
        ("louder_embedding", "level='nn'", {}, "embed", "embed"),
        ("louder_head", "level='exec'", {"precision": "fast", "weights": "q8_0"}, "head_matmul", "head"),
        ("other_gain", "level='exec'", {}, "mlp_rms_norm", "layers.1.mlp"),
        ("skew_norm", "level='loop'", {}, "mlp_rms_norm", "layers.0.mlp"),
        ("skew_norm", "level='vec'", {}, "mlp_rms_norm", "layers.0.mlp"),
        ("drop_barriers", "level='exec'", {}, "head_take_rows", "head"),
        ("share_memory", "level='exec'", {}, "head_take_rows", "head"),
    ],
)
def test_the_first_wrong_kernel_is_named(small, tmp_path, fault, place, options, kernel, layer):
    difference = first_difference(small, plugin(tmp_path, **{fault: place}), **options)
    assert difference.kernel.startswith(kernel) and difference.layer == layer


def test_a_buffer_may_be_updated_in_place(small, tmp_path):
    in_place = {"sum_in_place": "after='form-kernels'"}
    assert first_difference(small, plugin(tmp_path, **in_place)) is None
    assert first_difference(small, plugin(tmp_path, **in_place, other_gain="level='exec'")).layer == "layers.1.mlp"


def test_ir_that_only_the_back_end_refuses_names_the_plugin(cli, small, tmp_path):
    planted = plugin(tmp_path, foreign_op="level='vec'")
    assert (
        f"after the pass 'foreign-op' of the plugin {planted}"
        in cli("compile", small, "--plugin", planted, "--emit", "llvm", code=1).stderr
    )


def test_a_crash_is_a_difference(small, tmp_path):
    assert "crashed" in first_difference(small, plugin(tmp_path, wild_store="level='vec'")).problem


def test_declared_passes_are_mentioned_and_not_blamed(cli, small, tmp_path):
    declared = {"louder_layer": "level='nn', changes_results=True", "skew_norm": "level='loop', changes_results=True"}
    report = report_of(cli, small, "--plugin", plugin(tmp_path, **declared), code=0)
    assert report["changes_results"] == ["louder-layer", "skew-norm"]


def test_a_declared_pass_hides_no_other(small, tmp_path):
    planted = plugin(tmp_path, louder_layer="level='nn', changes_results=True", louder_head="level='exec'")
    assert first_difference(small, planted).layer == "head"


def break_pass(monkeypatch, kind):
    apply = kind.apply
    monkeypatch.setattr(kind, "apply", lambda self, ctx, module: (apply(self, ctx, module), louder_head(module)))


def test_one_of_vyrecs_own_passes_is_found(cli, small, monkeypatch):
    break_pass(monkeypatch, FuseKernels)
    assert report_of(cli, small, code=1)["guilty_passes"] == ["fuse-kernels"]


def test_no_pass_is_blamed_for_a_wrong_kernel(cli, small, monkeypatch):
    right = KERNELS[nn.EmbedOp]
    monkeypatch.setitem(KERNELS.own, nn.EmbedOp, lambda k, op, **buffers: right(k, op.but(scale=1.01), **buffers))
    report = report_of(cli, small, code=1)
    assert report["guilty_passes"] == [] and report["verdict"].startswith("Pass bisection blames no optional pass")


def test_a_wrong_decomposition_cannot_pass_for_the_reference(cli, small, monkeypatch):
    break_pass(monkeypatch, Decompose)
    assert report_of(cli, small, code=1)["guilty_passes"] == ["decompose"]


@pytest.mark.parametrize(
    ("is_wrong", "faulty"),
    [
        (lambda on: "c" in on, ["c"]),
        (lambda on: bool(on & {"x", "z", "a"}), ["a", "x", "z"]),
        (lambda on: on >= {"b", "y"}, ["y"]),
        (lambda on: True, []),
    ],
)
def test_switching_passes_off_finds_all_that_are_faulty(is_wrong, faulty):
    assert sorted(bisect_passes("abcd", "xyz", lambda off: is_wrong(set("abcdxyz") - off))) == faulty


@pytest.mark.parametrize("variant", ["llama3", "granitemoe", "v2-lite", "v3"])
def test_scaling_down_keeps_every_op_and_setting(tmp_path, variant):
    large = {"hidden_size": 4099, "vocab_size": 100_003, "intermediate_size": 8192, "num_attention_heads": 32}
    (tmp_path / "config.json").write_text(json.dumps(VARIANTS[variant] | large | {"num_key_value_heads": 32}))
    module = module_of(tmp_path)
    verify(narrow := reduction.narrowed(module))
    assert is_huge(module) and not is_huge(narrow)
    before, after = (
        [(op.name, op.properties, op.attributes) for op in programs_of(each)["step"].walk() if op.operands]
        for each in (module, narrow)
    )
    assert before == after and "[tokens, 99]" in show(narrow)


def test_rounding_is_no_error_but_one_percent_is():
    values, format = np.random.default_rng(0).normal(size=(4, 64)), ACTIVATIONS[32]
    assert error_of(round_to(format, values), values, format) == 0
    assert error_of(round_to(format, values * 1.01), values, format) > 5e-3
    assert error_of(values * np.nan, values, F32) == np.inf


def test_either_expert_of_a_tie_is_right(small):
    """Float32 makes both sigmoids 1 and takes the first expert. In real numbers the second is larger."""
    text = """builtin.module { nn.program @tie {inputs = ["unused"], outputs = ["experts", "shares"]}
        (%unused: !nn.tensor<[1], f32>) {
      %z = nn.constant {values = [20.0, 0.0, 21.0, 1.0]} : !nn.tensor<[4], f32>
      %column = nn.reshape %z : !nn.tensor<[4, 1], f32>
      %row = nn.transpose %column {axes = [1, 0]} : !nn.tensor<[1, 4], f32>
      %shares, %experts = nn.route %row {top_k = 1, scoring = "sigmoid"}
        : !nn.tensor<[1, 1], f32>, !nn.tensor<[1, 1], u32>
      nn.output[%experts, %shares]
    } }"""
    (path := small.with_name("tie.mlir")).write_text(text)
    assert Subject(module_of(path), None, 0).trial(Toolchain()).difference is None
