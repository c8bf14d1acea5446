"""Ops, formats, families and schedules from plugins, and plugins that are installed."""

import json
import shutil
import sys

import gguf
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import write_gguf
from support.logits import assert_close

import vyrec

HEADER = """
from dataclasses import dataclass, replace
import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
import vyrec
from vyrec.dialects import nn
from vyrec.dialects.syntax import Real
from vyrec.formats.catalogue import half, nibbles
from vyrec.formats.encoding import Field, Format, array
from vyrec.kernels.rows import each_block
from vyrec.models.llama import HubLlama
"""
OP = """
def cap_kernel(k, op, x, result):
    for at in each_block(k, result):
        result[at] = x[at].min(op.limit.data)

@vyrec.register_op(kernel=cap_kernel, meaning=lambda x, limit: np.minimum(x, limit))
@irdl_op_definition
class CapOp(nn.NnOp):
    name = "my.cap"
    x = operand_def(nn.Tensor)
    limit = prop_def(Real)

@vyrec.register_pass(level="nn", changes_results=True)
@dataclass(frozen=True)
class CapLogits(ModulePass):
    '''Keep logits low.'''
    name = "cap-logits"
    limit: float = 0.5

    def apply(self, ctx, module):
        output = module.ops.last.body.block.last_op
        cap = CapOp.of(output.operands[0].type, output.operands[0], limit=self.limit)
        Rewriter.insert_op(cap, InsertPoint.before(output))
        output.operands[0] = cap.result
"""
PRODUCT = """
from vyrec.kernels.matmul import dense_tiles, product

def squared_kernel(k, op, x, weight, result):
    for tile in dense_tiles(k, result):
        y = product(k, op, tile, x, weight)
        result[tile] = y * y

@vyrec.register_op(kernel=squared_kernel, meaning=lambda x, weight: (x @ weight.T) ** 2)
@irdl_op_definition
class SquaredOp(nn.ProductOp):
    name = "my.squared"

@vyrec.register_op(block=lambda k, op, at, x, shift: x[at] - shift[at[-1]], meaning=lambda x, shift: x - shift)
@irdl_op_definition
class ShiftOp(nn.NnOp):
    name = "my.shift"
    x = operand_def(nn.Tensor)
    shift = operand_def(nn.Tensor)
"""
PRODUCT_TEXT = """!y = !nn.tensor<[n, 37], f32>
nn.program @p {inputs = ["x", "b"], outputs = ["y"], bounds = [["n", 40]]}
    (%x: !nn.tensor<[n, 96], f32>, %b: !nn.tensor<[37], f32>) {
  %w = nn.weight {source = "w", stored = !nn.tensor<[37, 96], q4_0>} : !nn.tensor<[37, 96], q4_0>
  %squared = my.squared %x, %w : !y
  %y = my.shift %squared, %b : !y
  nn.output[%y]
}"""
FORMAT = """
fields = {"scale": array("f32", 32, at=0), "codes": array("signed", 8, at=4, count=256)}
Q8_K = vyrec.register_format(Format("q8_k", weights=256, size=292, fields=fields))
"""
BUILT_IN_FORMAT = """
fields = {"scale": half(0), "min": half(2), "codes": Field("unsigned", 32, (nibbles(at=4, run=16),))}
Q4_1 = vyrec.register_format(Format("q4_1", weights=32, size=20, fields=fields, offset=lambda f: -f["min"]))
"""
FAMILY = """
@vyrec.register_family("my_llama")
class MyLlama(HubLlama):
    def decoder(self):
        return replace(super().decoder(), logit_scale=2.0)
"""
SCHEDULE = """
@vyrec.register_schedule(nn.MatmulOp)
def odd_tiles(op, target, tiling):
    return replace(tiling, rows=(5, 1))
"""


@pytest.fixture
def plugin(tmp_path):
    def write(text):
        (path := tmp_path / "plugin.py").write_text(HEADER + text)
        return path

    return write


@pytest.fixture
def renamed(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "renamed")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "my_llama"}))
    return folder


def logits(source, **options):
    with vyrec.load(source, **options) as model:
        return model.sequence().feed([1, 2, 3])


def test_an_op_compiles_prints_and_parses_only_with_its_plugin(cli, tiny, tiny_logits, plugin, tmp_path):
    assert_array_equal(logits(tiny, plugins=plugin(OP)), np.minimum(tiny_logits, 0.5))
    printed = cli("compile", tiny, "--emit", "nn", "--plugin", plugin(OP), "--pass", "cap-logits{limit=0.25}").stdout
    assert printed.count("my.cap") == printed.count("limit = 0.25") == 1
    (text := tmp_path / "model.mlir").write_text(printed)
    assert "@cap_f32" in cli("compile", text, "--emit", "loop", "--plugin", plugin(OP)).stdout
    assert "my.cap is not registered" in cli("compile", text, "--emit", "loop", code=1).stderr


def test_a_format_is_read_and_its_artifact_needs_no_plugin(cli, plugin, tmp_path):
    plain = gguf.GGUFReader(write_gguf(tmp_path / "plain.gguf", "llama", format="q6_k", num_hidden_layers=1))
    for name in ("q8_k", "decoded"):
        writer = gguf.GGUFWriter(tmp_path / f"{name}.gguf", "llama")
        for key, field in plain.fields.items():
            if key.startswith("llama."):
                writer.add_key_value(key, field.contents(), field.types[0])
        for tensor in plain.tensors:
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            if values.ndim == 1 or values.shape[-1] % 256:
                writer.add_tensor(tensor.name, values)
                continue
            blocks = np.zeros(values.size // 256, [("scale", "f4"), ("codes", "i1", 256), ("sums", "i2", 16)])
            blocks["scale"] = scale = np.abs(values).max() / 127
            blocks["codes"] = np.rint(values / scale).reshape(-1, 256)
            if name == "q8_k":
                data = blocks.view(np.uint8).reshape(len(values), -1)
                writer.add_tensor(tensor.name, data, raw_dtype=gguf.GGMLQuantizationType.Q8_K)
            else:
                writer.add_tensor(tensor.name, blocks["codes"].reshape(values.shape) * scale)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    source, expected = tmp_path / "q8_k.gguf", logits(tmp_path / "decoded.gguf", precision="exact")
    assert_close(logits(source, plugins=plugin(FORMAT)), expected, 0.04)
    cli("compile", source, "--plugin", plugin(FORMAT), "--precision", "exact", "-o", "built")
    assert_close(logits("built"), expected, 1e-5)
    with pytest.raises(vyrec.CheckpointError, match="stored as Q8_K"):
        vyrec.load(source)


def test_a_plugin_may_register_a_format_that_is_built_in(cli, plugin, tmp_path):
    source = write_gguf(tmp_path / "model.gguf", "llama", format="q4_1", num_hidden_layers=1)
    with_plugin = cli("compile", source, "--emit", "exec", "--plugin", plugin(BUILT_IN_FORMAT)).stdout
    assert "q4_1" in with_plugin and with_plugin == cli("compile", source, "--emit", "exec").stdout


def test_a_family_exists_only_with_its_plugin(renamed, tiny_logits, plugin):
    assert_array_equal(logits(renamed, plugins=plugin(FAMILY)), 2 * tiny_logits)
    with pytest.raises(vyrec.ConfigError, match="my_llama.*or a plugin"):
        vyrec.load(renamed)


def test_a_family_may_have_several_names_and_its_step_reads_its_config(renamed, tiny_logits, plugin):
    text = """
class Scaling(HubLlama.step):
    def head(self, h):
        return self.map(lambda logit: logit * self.config.boost, super().head(h))

@vyrec.register_family("my_llama_text")
@vyrec.register_family("my_llama")
class MyLlama(HubLlama):
    step = Scaling
    boost: float = 4.0
"""
    assert_array_equal(logits(renamed, plugins=plugin(text)), 4 * tiny_logits)


def test_an_installed_plugin_offers_its_parts_but_changes_nothing_unasked(cli, renamed, tmp_path, monkeypatch):
    (info := tmp_path / "site" / "my_plugin-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: my-plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[vyrec.plugins]\nmy-plugin = my_plugin\n")
    (info.parent / "my_plugin.py").write_text(HEADER + OP + FAMILY + SCHEDULE)
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def applied(*arguments):
        text = cli("compile", renamed, "--emit", "exec", *arguments).stdout
        return "my.cap" in text, "rows = [5, 1]" in text

    assert applied() == (False, False)
    assert applied("--pass", "cap-logits") == (True, False)
    assert applied("--plugin", "my-plugin") == (True, True)
    assert applied("--plugin", "my-plugin", "--disable-pass", "cap-logits") == (False, True)
    assert applied("--plugin", info.parent / "my_plugin.py") == (True, True)
    assert "Installed: my-plugin" in cli("compile", renamed, "--plugin", "my-plugn", code=1).stderr


@pytest.mark.parametrize(
    ("text", "blamed"),
    [
        (OP.replace(".min(", ".least("), r"kernel of my.cap in the plugin .*plugin.py failed at line 17 .*least"),
        (OP.replace("my.cap", "nn.add"), "has an op nn.add, as vyrec does"),
        (OP.replace("cap-logits", "tile"), "has a pass 'tile', as vyrec does"),
        (
            OP.replace("InsertPoint.before", "InsertPoint.after"),
            r"(?s)'cap-logits' of the plugin .* left invalid IR.* at ",
        ),
        (SCHEDULE.replace("rows=", "height="), "schedule odd_tiles in the plugin .* TypeError"),
        (SCHEDULE.replace("replace(tiling, rows=(5, 1))", "5"), "odd_tiles gave 5"),
        (SCHEDULE.replace("rows=(5, 1)", "columns=7"), "(?s)7 columns.*the schedule odd_tiles of .*plugin.py"),
        (OP.replace("limit=self", "limt=self"), "my.cap has no 'limt'. It takes x, limit"),
        (FAMILY.replace("my_llama", "llama").replace("2.0", "1 / 0"), "plugin.py failed at line 18 .*ZeroDivision"),
        (FAMILY.replace("(HubLlama)", ""), "is not a model's config"),
    ],
    ids=[
        "kernel",
        "op-name",
        "pass-name",
        "invalid-ir",
        "schedule",
        "no-tiling",
        "bad-tiling",
        "setting",
        "family",
        "no-family",
    ],
)
def test_a_faulty_part_is_blamed(tiny, plugin, text, blamed):
    with pytest.raises(vyrec.Error, match=blamed):
        vyrec.load(tiny, plugins=plugin(text))


def test_a_plugins_product_is_packed_rounded_and_fused(cli, tmp_path):
    (plugin := tmp_path / "product.py").write_text(HEADER + PRODUCT)
    (source := tmp_path / "product.mlir").write_text(PRODUCT_TEXT)
    text = cli("compile", source, "--plugin", plugin, "--target", "avx2", "--emit", "exec").stdout
    (kernel,) = (part for part in text.split("exec.kernel") if "my.squared" in part or "my.shift" in part)
    assert all(piece in kernel for piece in ("a8_32", "q4_0, panels", "my.squared", "my.shift", "rows = ["))
    assert "ok" in cli("check", source, "--plugin", plugin).stdout


@pytest.mark.parametrize("given", [{}, {"kernel": print, "block": print}])
def test_an_op_has_a_kernel_or_a_block(given):
    with pytest.raises(vyrec.ConfigError, match="either a kernel"):
        vyrec.register_op(meaning=print, **given)
