"""What ops say of themselves reaches costs, sample inputs and passes."""

import json
import re

import pytest

from vyrec.dialects import nn
from vyrec.dialects.text import parse, show
from vyrec.driver.compiler.manifest.programs import build_manifest
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.tools.check import kernel_runs
from vyrec.tools.check.calls import Inputs
from vyrec.tools.check.lone_kernel import kernels_of
from vyrec.tools.check.reference_ir import programs_of

PLUGIN = """
from xdsl.irdl import irdl_op_definition, operand_def, traits_def
import vyrec
from vyrec.dialects import nn
from vyrec.kernels.rows import each_block

def lookup(k, op, x, book, bucket, result):
    for token, columns in each_block(k, result):
        result[token, columns] = x[token, columns] + book[ROW, columns]

@vyrec.register_op(kernel=lookup, meaning=lambda x, book, bucket: x + book[bucket])
@irdl_op_definition
class LookupOp(nn.NnOp):
    name = "my.lookup"
    x = operand_def(nn.Tensor)
    book = operand_def(nn.Tensor)
    bucket = operand_def(nn.Tensor)

    def accesses(self):
        return {"x": nn.SameRow(), "book": nn.Gathered(by="bucket"), "bucket": nn.SameRow()}

    def operations(self):
        return 77

@vyrec.register_op(kernel=lambda k, op, x, y, result: None, meaning=lambda x, y: x + y[::-1])
@irdl_op_definition
class MixOp(nn.NnOp):
    name = "my.mix"
    x = operand_def(nn.Tensor)
    y = operand_def(nn.Tensor)
    traits = traits_def(nn.RowWise())

    def accesses(self):
        return super().accesses() | {"y": nn.ACCESS()}
"""
MODULE = """!x = !nn.tensor<[tokens, 16], f32>
builtin.module attributes {vyrec.target = "avx2"} { %s }"""
LOOKUP = """nn.program @p {inputs = ["x", "b"], outputs = ["y"], bounds = [["tokens", 8]]}
    (%x: !x, %b: !nn.tensor<[tokens], u32>) {
  %book = nn.weight {source = "w", stored = !nn.tensor<[10, 16], f32>} : !nn.tensor<[10, 16], f32>
  %y = my.lookup %x, %book, %b : !x
  nn.output[%y]
}"""
MIX = """nn.program @p {inputs = ["x", "r"], outputs = ["y"], bounds = [["tokens", 8], ["outputs", 8]]}
    (%x: !x, %r: !nn.tensor<[outputs], u32>) {
  %mixed = my.mix %x, %x : !x
  %y = nn.take_rows %mixed, %r : !nn.tensor<[outputs, 16], f32>
  nn.output[%y]
}"""
EXPERTS = """nn.program @p {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 64]]} (%x: !x) {
  %router = nn.weight {source = "r", stored = !nn.tensor<[5, 16], f32>} : !nn.tensor<[5, 16], f32>
  %w = nn.weight {source = "w{}", stored = !nn.tensor<[16, 16], f32>} : !nn.tensor<[5, 16, 16], f32>
  %y = nn.moe %x, %router, %w, %w, %w {top_k = 2} : !x
  nn.output[%y]
}"""


@pytest.fixture
def plugin(tmp_path):
    def write(row="bucket[token]", access="AllRows"):
        (path := tmp_path / "plugin.py").write_text(PLUGIN.replace("ROW", row).replace("ACCESS", access))
        return path

    return write


@pytest.fixture
def source(tmp_path):
    def write(text):
        (path := tmp_path / "p.mlir").write_text(text)
        return path

    return write


def lowered(program, level):
    Toolchain(Options()).lower(module := parse(MODULE % program), level)
    return module


def without_summaries(module):
    for kernel in kernels_of(module).values():
        kernel.op.attributes.pop("summary", None)
    return module


@pytest.mark.parametrize("level", ["exec", "vec"])
def test_the_cost_that_an_op_states_reaches_the_manifest_through_text(cli, plugin, source, level):
    text = cli("compile", source(MODULE % LOOKUP), "--plugin", plugin(), "--emit", level).stdout
    with Toolchain(Options(plugins=(str(plugin()),))).active():
        (dispatch,) = build_manifest(parse(text)).programs["p"].dispatches
    assert (dispatch.operations, dispatch.weight_bytes, dispatch.cost.row_bytes) == (77, 64, 64 + 4 + 64)


@pytest.mark.parametrize(("row", "code"), [("bucket[token]", 0), ("bucket[token] * 0", 1)])
def test_an_index_of_any_name_gets_samples_that_find_a_wrong_kernel(cli, plugin, source, monkeypatch, row, code):
    monkeypatch.setattr(kernel_runs, "TIMED_SECONDS", 0)
    path, options = source(MODULE % LOOKUP), ("--plugin", plugin(row))
    text = cli("compile", path, *options, "--emit", "exec").stdout
    name = re.search(r"exec.kernel @(lookup\w*)", text)[1]
    report = json.loads(
        cli("kernel", "-", name, *options, "--size", "tokens=5", "--json", stdin=text, code=code).stdout
    )
    assert report["compared"] and report["ok"] == (code == 0)
    cli("check", path, *options, code=code)


@pytest.mark.parametrize(("access", "first"), [("SameRow", "take_rows"), ("AllRows", "mix")])
def test_rows_are_not_taken_before_an_op_that_reads_others(cli, plugin, source, access, first):
    text = cli("compile", source(MODULE % MIX), "--plugin", plugin(access=access), "--emit", "exec").stdout
    assert re.search(r"exec.dispatch @(take_rows|mix)", text)[1] == first


def test_a_tiled_kernel_keeps_the_domains_of_all_its_ops():
    before, after = (kernels_of(parse(show(lowered(EXPERTS, level)))) for level in ("exec", "loop"))
    assert all(kernel.domains == after[name].domains for name, kernel in before.items() if kernel.root)
    assert any(nn.SortedPairs(5) in kernel.domains.values() for kernel in after.values())


def test_text_without_summaries_has_byte_counts_and_valid_samples():
    stated, plain = lowered(EXPERTS, "loop"), without_summaries(lowered(EXPERTS, "loop"))
    costs = ([d.cost for d in build_manifest(module).programs["p"].dispatches] for module in (stated, plain))
    assert all(own.row_bytes == other.row_bytes > 0 for own, other in zip(*costs, strict=True))
    assert any(nn.ExpertOffsets("tokens", 2) in kernel.domains.values() for kernel in kernels_of(plain).values())


@pytest.mark.parametrize(
    ("wrong", "message"),
    [('["Some"]', "expected one of SameRow"), ('["KvRows", 0]', "ratio of nn.KvRows cannot be 0")],
)
def test_a_broken_summary_is_refused(cli, source, wrong, message):
    text = show(lowered(EXPERTS, "loop")).replace('["AllRows"]', wrong, 1)
    assert message in cli("compile", source(text), "--emit", "vec", code=1).stderr


def test_an_input_stays_below_the_least_limit_of_its_readers():
    program = """nn.program @p {inputs = ["i"], outputs = ["a", "b"], bounds = [["tokens", 8]]}
        (%i: !nn.tensor<[tokens], u32>) {
      %short = nn.weight {source = "s", stored = !nn.tensor<[3, 16], f32>} : !nn.tensor<[3, 16], f32>
      %long = nn.weight {source = "l", stored = !nn.tensor<[99, 16], f32>} : !nn.tensor<[99, 16], f32>
      %a = nn.embed %short, %i : !x
      %b = nn.embed %long, %i : !x
      nn.output[%a, %b]
    }"""
    inputs = Inputs(programs_of(parse(MODULE % program))["p"])
    assert inputs.calls(inputs.short_steps(), 0)[0].inputs["i"].max() == 2


def test_the_runtime_is_told_the_limit_of_a_plugins_indices(cli, plugin, source):
    text = cli("compile", source(MODULE % LOOKUP), "--plugin", plugin(), "--emit", "exec").stdout
    assert 'index_limits = [["b", 10]]' in text
