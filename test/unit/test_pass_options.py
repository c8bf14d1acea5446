"""Adding, removing and watching passes, in `vyrec compile` and in `vyrec-opt`."""

import json
import os
import re
from dataclasses import dataclass

import pytest
from click.testing import CliRunner
from support import write_gguf
from support.logits import TOKENS, assert_close, reference_logits
from xdsl.passes import ModulePass

import vyrec
from vyrec.cli import opt
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import is_placed
from vyrec.driver.plugins.pass_specs import RegisteredPass, read_pipeline
from vyrec.passes.pipeline import PASSES, PIPELINE, REQUIRED

ORDER = [pass_.name for passes in PIPELINE.values() for pass_ in passes]
NORM = """
!x = !nn.tensor<[1, 32], f32>
nn.program @p {inputs = ["x"], outputs = ["y"]} (%x: !x) {
  %y = nn.rms_norm %x {eps = 0.5} : !x
  nn.output[%y]
}
"""


def vyrec_opt(*arguments, code=0, text=NORM):
    result = CliRunner().invoke(opt.main, list(map(str, arguments)), input=text, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def timed_passes(result):
    return re.findall(r"^ +[\d.]+ s +[\d.]+%  (\S+)$", result.stderr, re.MULTILINE)


def test_every_optional_pass_can_be_off_at_once(tmp_path):
    source = write_gguf(tmp_path / "model.gguf", "v3", format="q8_0")
    with vyrec.load(source, precision="exact", disable_passes=sorted(PASSES.keys() - REQUIRED)) as model:
        assert_close(model.sequence().feed(TOKENS, all_logits=True), reference_logits(source))


def test_the_file_and_the_command_line_add_up(cli, tiny, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(f"[model]\nsource = '{tiny}'\n[compile]\npasses = ['cse@nn']\ndisable_passes = ['licm']")
    arguments = "--disable-pass", "fuse-kernels", "--pass", "dce@before:decompose", "--time-passes"
    ran = timed_passes(cli("compile", config, "--emit", "exec", *arguments))
    assert {"licm", "fuse-kernels"}.isdisjoint(ran) and "fold-convert" in ran
    expected = ["cse", "verifying", *ORDER[: ORDER.index("decompose")], "dce", "decompose"]
    assert ran[: len(expected)] == expected


@pytest.mark.parametrize(
    ("in_file", "as_flag", "expected"),
    [
        ("a{n=1},b", "a{n=2}", ("b", "a{n=2}")),
        ("b, a{n=1,3}@nn", "a{n=2}", ("b@nn", "a{n=2}")),
        ("b{n=1}", "builtin.module(a,b{n=2})@after:c", ("a@after:c", "b{n=2}@after:c")),
        ('a{text="}, b"}', "b", ('a{text="}, b"}', "b")),
    ],
)
def test_a_flag_replaces_only_its_own_pass_in_the_files_pipeline(in_file, as_flag, expected):
    assert Options.checked(passes=as_flag).over(Options.checked(passes=in_file)).passes == expected


def test_a_placement_by_hand_counts_anywhere_in_a_pipeline():
    assert is_placed(Options.checked(passes="cse,place-experts{host=1,2}"))


def test_a_quoted_option_keeps_its_spaces():
    first, second = read_pipeline('a{text="x, y"} , b')
    assert (first.parameters, second.name) == ({"text": ("x, y",)}, "b")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--disable-pass", "tile"], "'tile' lowers the IR, so it cannot be disabled. These can: hoist-take-rows"),
        (["--disable-pass", "fuse"], "unknown pass 'fuse'"),
        (["--pass", "fuse"], "unknown pass 'fuse'"),
        (["--pass", "dce{depth=1}"], "cannot set up the pass 'dce'.*depth"),
        (["--pass", "dce{"], "cannot read the pipeline"),
        (["--pass", "dce@after:nothing"], "unknown pass 'nothing'"),
        (["--print-ir-after", "fuse"], "cannot print the IR around 'fuse'"),
    ],
)
def test_a_wrong_request_is_named(cli, tiny, arguments, message):
    assert re.search(message, cli("compile", tiny, *arguments, code=1).stderr)


def test_the_ir_is_printed_around_a_pass(cli, tiny):
    result = cli("compile", tiny, "--emit", "exec", "--print-ir-before", "decompose", "--mlir-print-ir-after=decompose")
    _, before, after = result.stderr.split("// -----// IR Dump ")
    assert before.startswith("Before decompose") and "nn.gqa" in before
    assert after.startswith("After decompose") and "nn.gqa" not in after


def test_a_dump_has_every_stage_and_replaces_only_an_earlier_one(cli, tiny, tmp_path):
    cli("compile", tiny, "--dump-ir", folder := tmp_path / "stages")
    names = [path.name[4:] for path in sorted(folder.iterdir())]
    assert names == ["input.mlir", *(f"{name}.mlir" for name in ORDER), "llvm.ll", "asm.s"]
    assert re.search(r"^mlp_matmul_\w+:", next(folder.glob("*.s")).read_text(), re.MULTILINE)
    (folder / "notes.txt").touch()
    vyrec_opt("--form-kernels", "--dump-ir", folder)
    assert sorted(path.name for path in folder.iterdir()) == ["000-input.mlir", "001-form-kernels.mlir", "notes.txt"]


def test_a_profile_names_layers(cli, tiny):
    report = json.loads(cli("bench", tiny, "--json", "--profile", "--prefill", 4, "--decode", 2).stdout)["decode"]
    assert list(report["layers"]) == ["embed", "layers.0.attention", "head", "layers.0.mlp"]
    assert any(name.startswith("attention_matmul") for name in report["kernels"])


@pytest.mark.parametrize(
    "arguments",
    [
        ["-p", "form-kernels,choose-schedule"],
        ["-", "--form-kernels", "--choose-schedule"],
        ["--pass-pipeline=builtin.module(form-kernels, choose-schedule)"],
    ],
)
def test_each_way_to_spell_a_pipeline(arguments):
    result = vyrec_opt(*arguments, "--time-passes")
    assert timed_passes(result) == ["form-kernels", "choose-schedule", "total"]
    assert "#exec.schedule" in result.stdout


def test_a_late_error_points_at_the_line_that_the_op_came_from(tmp_path):
    edited = vyrec_opt("-p", "form-kernels,choose-schedule").stdout.replace("columns = 32", "columns = 3")
    line = next(number for number, text in enumerate(edited.splitlines(), 1) if "exec.kernel" in text)
    result = vyrec_opt("-p", "tile,vectorise", "-o", output := tmp_path / "out.mlir", text=edited, code=1)
    assert f"error: <stdin>:{line}:3: @rms_norm_f32_1x32: a block of 3 columns" in result.stderr
    assert not output.exists()


def test_endless_nesting_is_refused():
    assert "nested too deeply" in vyrec_opt(text="builtin.module {" * 3000, code=1).stderr


def test_the_list_describes_every_pass():
    lines = vyrec_opt("--list-passes").stdout.splitlines()
    assert [line.split()[0] for line in lines[::2]] == list(PASSES)
    assert all(line.strip().endswith(".") for line in lines[1::2])
    assert "tile (loop, required)" in lines and "fuse-kernels (exec, optional)" in lines
    assert "output-routing (exec, optional)" in lines and "canonicalize (vec, optional)" in lines


@pytest.mark.parametrize(
    ("key", "item"),
    [("passes", "fuse"), ("passes", "dce{depth=1}"), ("disable_passes", "fuse"), ("disable_passes", "tile")],
)
def test_a_wrong_request_in_a_config_points_at_its_key(cli, tiny, tmp_path, key, item):
    (config := tmp_path / "config.toml").write_text(f"[model]\nsource = '{tiny}'\n[compile]\n{key} = ['{item}']")
    assert f"error: {config}: {key}: " in cli("compile", config, code=1).stderr


def test_a_whole_number_is_a_float_where_an_option_wants_one():
    @dataclass(frozen=True)
    class Scale(ModulePass):
        name = "scale"
        by_factor: float | None = None
        each: tuple[float, ...] = ()
        times: int = 1

        def apply(self, ctx, module): ...

    (spec,) = read_pipeline("scale{by-factor=2 each=1,0.5 times=3}")
    assert RegisteredPass(Scale, {}).inserted(spec).pass_ == Scale(2.0, (1.0, 0.5), 3)


def test_passes_and_flags_take_one_dash():
    ran = timed_passes(vyrec_opt("-decompose", "-form-kernels", "-plan-memory", "-verify-each", "-mlir-timing"))
    assert ran == ["decompose", "form-kernels", "plan-memory", "total"]


def test_a_nested_pipeline_is_explained():
    assert "Leave out nn.program(...)" in vyrec_opt("-p", "builtin.module(nn.program(dce))", code=1).stderr


def test_output_to_a_pipe_leaves_it_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        vyrec_opt("-o", pipe)
        assert "nn.rms_norm" in reader.read() and pipe.is_fifo()
    assert "none/out cannot be written" in vyrec_opt("-o", tmp_path / "none/out", code=1).stderr
