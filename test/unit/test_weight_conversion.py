"""Which weights `--weights` leaves more bits."""

import json

import pytest
from support import VARIANTS
from support.gguf_file import fit_blocks
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr

from vyrec.dialects import nn
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.passes.nn.convert_weights import ConvertWeights

STREAMS = ["attention_streams", "mlp_streams", "final_streams"]
V4_PRECISE = ["router", "indexer_heads", "compressor_offsets", "indexer_offsets", *STREAMS]


@pytest.mark.parametrize("format", ["q4_0", "q8_0"])
@pytest.mark.parametrize(
    ("variant", "head", "precise"),
    [
        ("llama", "head", []),
        ("llama-tied", "embedding", []),
        ("granitemoe", "embedding", ["router"]),
        ("v3.2", "head", ["router", "indexer_heads"]),
        ("v4", "head", V4_PRECISE),
    ],
)
def test_formats_by_role(tmp_path, variant, head, precise, format):
    config = fit_blocks(VARIANTS[variant], 32) | {"index_head_dim": 32}
    (path := tmp_path / "alone.json").write_text(json.dumps(config))
    module = ModuleOp(build_model(open_checkpoint(path)).programs, {"vyrec.weights": StringAttr(format)})
    ConvertWeights().apply(Context(), module)
    weights = [
        op.result for op in module.walk() if isinstance(op, nn.WeightOp) and op.result.name_hint != "router_table"
    ]
    matrices = [weight for weight in weights if len(shape := nn.shape_of(weight)) > 1 and shape[-1] % 32 == 0]
    found = {matrix.name_hint: nn.format_of(matrix).name for matrix in matrices}
    assert found == dict.fromkeys(found, format) | {head: "q8_0"} | dict.fromkeys(precise, "bf16")
