"""`--verify-each`, `--traceback`, `--print-debuginfo` and `--crash-reproducer`."""

import json
import shlex

import pytest
from click.testing import CliRunner
from support.variants import VARIANTS
from support.wrong_passes import drop_barriers, plugin

from vyrec.cli import opt
from vyrec.passes.exec.overlap_dispatches import OverlapDispatches

GPU = "vulkan lanes=32 subgroups=32 shared=49152 matrix_rows=16 matrix_columns=16 matrix_depth=16"
FORGETFUL = """
from xdsl.irdl import irdl_op_definition, operand_def
import vyrec
from vyrec.dialects import nn

def kernel(k, op, x, result):
    with k.grid(1) as (row,):
        for column in k.loop(0, 4):
            last = x[row, column]
        result[row, 0] = last

@vyrec.register_op(kernel=kernel, meaning=lambda x: x[:, -1:])
@irdl_op_definition
class LastOp(nn.NnOp):
    name = "my.last"
    x = operand_def(nn.Tensor)
"""
NORM = """
!x = !nn.tensor<[n, 100], f32>
nn.program @p {inputs = ["x"], outputs = ["y"], bounds = [["n", 8]]} (%x: !x) {
  %y = nn.rms_norm %x {eps = 0.5} : !x
  nn.output[%y]
}
"""


@pytest.mark.parametrize(
    ("changes", "target"),
    [
        (VARIANTS["llama"] | {"num_hidden_layers": 1}, "avx2"),
        (VARIANTS["v3"] | {"num_hidden_layers": 1, "first_k_dense_replace": 0}, GPU),
        (VARIANTS["v4"] | {"num_hidden_layers": 1, "compress_ratios": [4]}, "avx2"),
    ],
    ids=["llama", "v3 on a GPU", "v4"],
)
def test_every_pass_keeps_the_rules(cli, tmp_path, changes, target):
    (tmp_path / "config.json").write_text(json.dumps(changes))
    assert "vec.function" in cli("compile", tmp_path, "--target", target, "--verify-each", "--emit", "vec").stdout


@pytest.mark.parametrize("stage", ["exec", "dot"])
def test_verify_each_names_one_of_vyrecs_own_passes(cli, tiny, monkeypatch, stage):
    monkeypatch.setattr(OverlapDispatches, "apply", lambda self, ctx, module: drop_barriers(module))
    said = cli("compile", tiny, "--verify-each", "--emit", stage, code=1).stderr
    assert "after overlap-dispatches: exec.dispatch: no barrier" in said


@pytest.mark.parametrize("command", ["compile", "check"])
def test_a_plugins_exception_can_give_its_traceback(cli, tiny, tmp_path, command):
    arguments = command, tiny, "--plugin", plugin(tmp_path, raises="level='exec'")
    assert 'raise KeyError("planted")' in cli(*arguments, "--traceback", code=1).stderr
    assert "Traceback" not in cli(*arguments, code=1).stderr


def test_a_crash_reproducer_fails_again(cli, tiny, tmp_path):
    planted, path = plugin(tmp_path, raises="level='exec'"), tmp_path / "crash.mlir"
    assert str(path) in cli("compile", tiny, "--plugin", planted, "--crash-reproducer", path, code=1).stderr
    command = next(line for line in path.read_text().splitlines() if line.startswith("// vyrec-opt"))
    again = CliRunner().invoke(opt.main, [*shlex.split(command)[2:], "--traceback"])
    assert again.exit_code == 1 and "the pass 'raises'" in again.stderr and 'KeyError("planted")' in again.stderr


@pytest.mark.parametrize("level", ["exec", "loop"])
def test_locations_print_and_parse_back(cli, tmp_path, level):
    (source := tmp_path / "norm.mlir").write_text(NORM)
    text = cli("compile", source, "--emit", level, "--print-debuginfo").stdout
    assert f'loc("{source}":4:3)' in text
    assert not [line for line in text.splitlines() if "loop." in line and "loc(unknown)" in line]
    again = CliRunner().invoke(opt.main, ["-mlir-print-debuginfo"], text).stdout
    assert again.count(f'loc("{source}":4:3)') == text.count(f'loc("{source}":4:3)')


def test_a_kernel_that_forgets_its_carry_is_named(cli, tmp_path):
    (source := tmp_path / "sum.mlir").write_text(
        'nn.program @f {inputs = ["x"], outputs = ["y"]} (%x: !nn.tensor<[1, 4], f32>) {\n'
        "  %y = my.last %x : !nn.tensor<[1, 1], f32>\n  nn.output[%y]\n}\n"
    )
    (path := tmp_path / "forgetful.py").write_text(FORGETFUL)
    error = cli("compile", source, "--plugin", path, "--emit", "loop", code=1).stderr
    assert "must `carry` it out" in error and "in @last_f32" in error


def test_an_expected_warning_is_never_met():
    result = CliRunner().invoke(opt.main, ["-verify-diagnostics"], "// expected-warning {{careful}}\n")
    assert result.exit_code == 1 and 'expected warning "careful" was not produced' in result.stderr
