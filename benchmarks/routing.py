#!/usr/bin/env python3
"""Record a trained model's routing, so that a yardstick can replay it: random routers choose their experts evenly.

    routing.py ibm-granite/granite-3.1-1b-a400m-instruct trace.npz

The trace has two parts, each of prose and code that the other lacks: `earlier`, to count from, and `later`, to time.
As a plugin, this file makes token `t` take the experts of the trace's token `t`.
"""

import argparse
import inspect
import json
import shutil
import statistics
import textwrap
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import vyrec
from vyrec.dialects import nn
from vyrec.dialects.locations import inherit, layer_number
from vyrec.formats.catalogue import I32, U32
from vyrec.passes.exec.sharing import step_in
from vyrec.tools.routing import experts_in, label_of

PASSAGE_TOKENS = 512
TEXTS = {
    "earlier": [topics["types"], inspect.getsource(shutil), topics["formatstrings"], inspect.getsource(statistics)],
    "later": [topics["execmodel"], inspect.getsource(textwrap)],
}


@vyrec.register_pass(before="hoist-take-rows")
@dataclass(frozen=True)
class ReplayRouting(ModulePass):
    """`file` has a table for each layer, with a row for each of so many `tokens`. Routers still run."""

    name = "replay-routing"

    file: str = ""
    tokens: int = 0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        step = step_in(op)
        tokens = step.body.block.args[step.inputs.data.index("tokens")]
        for moe in [each for each in step.body.block.ops if isinstance(each, nn.MoeOp)]:
            stored, experts = nn.Tensor.of([self.tokens, moe.top_k.data], I32), nn.shape_of(moe.router)[0]
            table = nn.WeightOp.of(
                stored.stored_as(U32), source=str(layer_number(moe)), stored=stored, below=experts, file=self.file
            )
            Rewriter.replace_op(moe, [inherit(table, moe), moe.but(table=table.result, tokens=tokens)])


def tables_from(trace: np.ndarray, experts: int, layers: dict[int, int], chosen: int) -> dict[int, np.ndarray]:
    """For a model with other sizes. Each traced expert stands for several, and a token takes any of those it chose."""
    random, tables = np.random.default_rng(0), {}
    for place, (layer, count) in enumerate(sorted(layers.items())):
        if count % experts or chosen > trace.shape[2]:
            raise SystemExit(f"the model needs a multiple of {experts} experts, and at most {trace.shape[2]} a token")
        picks = random.permuted(trace[place % len(trace)].astype("<i4"), axis=1)[:, :chosen]
        tables[layer] = picks * (count // experts) + random.integers(count // experts, size=picks.shape, dtype="<i4")
    return tables


def write_tables(path: Path, tables: dict[int, np.ndarray]) -> None:
    """As safetensors."""
    header, start = {}, 0
    for layer, table in tables.items():
        header[str(layer)] = {
            "dtype": "I32",
            "shape": table.shape,
            "data_offsets": [start, start := start + table.nbytes],
        }
    text = json.dumps(header).encode()
    path.write_bytes(b"".join([len(text).to_bytes(8, "little"), text, *(table.tobytes() for table in tables.values())]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("out")
    args = parser.parse_args()
    with vyrec.load(args.model, weights="q8_0", passes="output-routing", disable_passes="hoist-take-rows") as model:
        assert model.tokenizer
        layers, parts = experts_in(model), {}
        for part, texts in TEXTS.items():
            passages = (model.tokenizer.encode(text)[:PASSAGE_TOKENS] for text in texts)
            fed = [model.sequence().feed(passage, outputs=map(label_of, layers)) for passage in passages]
            parts[part] = np.array(
                [np.concatenate([each[label_of(layer)] for each in fed]) for layer in sorted(layers)], np.uint16
            )
    np.savez_compressed(args.out, experts=max(layers.values()), **parts)


if __name__ == "__main__":
    main()
