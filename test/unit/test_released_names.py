"""The names that the docs and examples of 0.1.0 show, which users' programs hold."""

from importlib import import_module

import pytest

IMPORTS = {
    "vyrec.dialects.exec": "Tiling",
    "vyrec.dialects.nn": "AddOp MatmulOp MoeOp NnOp ReshapeOp RotaryAttentionOp RowWise Tensor shape_of tensor_of",
    "vyrec.dialects.syntax": "Real",
    "vyrec.formats.catalogue": "array half nibbles strips table",
    "vyrec.formats.encoding": "Bits Codebook Field Format Multiplier",
    "vyrec.formats.sources": "open_checkpoint",
    "vyrec.kernels.language": "Kernel Ref",
    "vyrec.kernels.rows": "each_block normalised",
    "vyrec.models": "build_model",
    "vyrec.models.decoder": "Decoder Gqa Moe Routing",
    "vyrec.models.gguf": "GgufConfig",
    "vyrec.models.hub": "HubConfig",
    "vyrec.models.llama": "HubLlama",
    "vyrec.models.step": "Step",
    "vyrec.models.tensor_names": "HUB",
    "vyrec.models.validation": "Absent Count CountOrZero Length Off Width only",
    "vyrec.models.weights": "Weights",
    "vyrec.passes.patterns": "can_vanish rewrite_graphs",
    "vyrec.reference": "logits",
    "vyrec.targets": "Cpu Target",
}
PASSES = """
convert-weights hoist-take-rows place-experts decompose absorb-mla fuse-swiglu fuse-residual fuse-rope
quantise-activations fuse-convert choose-layouts split-layers form-kernels form-loaders fetch-experts specialise-for-few
choose-devices split-attention fuse-prologues skip-sorting fuse-combine fuse-routing fuse-mixing halve-activations
skip-choosing overlap-dispatches plan-memory choose-schedule tile unpack-once vectorise legalise licm dce
insert-barriers hoist-loads pipeline-loads generate-workers
"""


@pytest.mark.parametrize("module", IMPORTS)
def test_imports(module):
    assert [name for name in IMPORTS[module].split() if not hasattr(import_module(module), name)] == []


def test_each_pass_can_be_added_and_have_another_beside_it(cli, tiny):
    flags = [f"--pass={text}" for name in PASSES.split() for text in (name, f"dce@before:{name}", f"dce@after:{name}")]
    assert "nn.program @step" in cli("compile", tiny, "--emit=nn", *flags).stdout


def test_a_renamed_pass_can_be_watched_and_disabled(cli, tiny):
    def emit(*flags):
        return cli("compile", tiny, "--emit=exec", *flags)

    watched = emit("--print-ir-before=fuse-convert", "--print-ir-after=fuse-residual")
    assert "IR Dump Before fold-convert" in watched.stderr and "IR Dump After fuse-kernels" in watched.stderr
    assert emit("--disable-pass=fuse-residual").stdout.count("exec.dispatch") > watched.stdout.count("exec.dispatch")
