"""`vyrec kernel`"""

import json

import pytest

from vyrec.dialects.text import parse, show
from vyrec.kernels import KERNELS
from vyrec.tools.check import kernel_runs
from vyrec.tools.check.lone_kernel import kernels_of

EXPERTS = """builtin.module { nn.program @experts {inputs = ["x"], outputs = ["y"], bounds = [["tokens", 64]]}
    (%x: !nn.tensor<[tokens, 32], f32>) {
  %router = nn.weight {source = "r", stored = !nn.tensor<[5, 32], f32>} : !nn.tensor<[5, 32], f32>
  %w = nn.weight {source = "w{}", stored = !nn.tensor<[32, 32], q4_0>} : !nn.tensor<[5, 32, 32], q4_0>
  %y = nn.moe %x, %router, %w, %w, %w {top_k = 2} : !nn.tensor<[tokens, 32], f32>
  nn.output[%y]
} }"""
PRODUCT = "matmul_q4_0_5x32x32_2"


@pytest.fixture
def text(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_runs, "TIMED_SECONDS", 0)
    (source := tmp_path / "nn.mlir").write_text(EXPERTS)
    return lambda level: cli("compile", source, "--target", "avx2", "--emit", level).stdout


@pytest.mark.parametrize("name", [PRODUCT, "sort_by_expert_u32_2"])
def test_a_kernel_with_its_op_is_timed_and_compared(cli, text, name):
    report = json.loads(cli("kernel", "-", name, "--size", "tokens=13", "--json", stdin=text("exec")).stdout)
    assert report["compared"] and report["error"] < 1e-5 and report["seconds"] > 0 and report["sizes"] == {"tokens": 13}


@pytest.mark.parametrize("level", ["loop", "vec"])
def test_a_kernel_cut_from_its_module_runs(cli, text, level):
    alone = show(kernels_of(parse(text(level)))[PRODUCT].op)
    assert "µs" in cli("kernel", "-", "--target", "avx2", "--size", "tokens=40", stdin=alone).stdout


class Doubled:
    def __init__(self, ref):
        self.ref, self.shape = ref, ref.shape

    def __getitem__(self, at):
        return self.ref[at] * 2.0


def test_a_wrong_kernel_fails(cli, text, monkeypatch):
    printed, kind = text("exec"), next(kind for kind in KERNELS if kind.name == "nn.combine")
    right = KERNELS[kind]
    monkeypatch.setitem(
        KERNELS.own, kind, lambda k, op, weights, **rest: right(k, op, weights=Doubled(weights), **rest)
    )
    assert "FAILED" in cli("kernel", "-", "combine_f32_32", stdin=printed, code=1).stdout


def test_kernels_are_listed_and_mistakes_explained(cli, text):
    printed = text("exec")
    assert PRODUCT in cli("kernel", "-", stdin=printed).stdout
    assert "Use one of" in cli("kernel", "-", "absent", stdin=printed, code=1).stderr
    assert "no size 'rows'. Use tokens" in cli("kernel", "-", PRODUCT, "--size", "rows=2", stdin=printed, code=1).stderr
    assert "is not a size" in cli("kernel", "-", "--size", "tokens=0", stdin=printed, code=2).stderr
    assert "has no kernel" in cli("kernel", "-", stdin=EXPERTS, code=1).stderr
