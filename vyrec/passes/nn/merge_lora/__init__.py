"""Add the PEFT LoRA adapter in the folder `path`, which is quoted as in a URL, to the weights. `--lora` asks for this.

It only writes the sums as ops on weights. `hoist-into-loaders` then moves them out of the forward pass. With a
`digest`, the adapter must still be the one that had it.
"""

from dataclasses import dataclass, replace
from os import fsdecode
from pathlib import Path
from urllib.parse import unquote_to_bytes

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Use
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import nn
from vyrec.dialects.module import is_exact
from vyrec.dialects.traversal import children
from vyrec.formats.indices import INDEX_FORMATS
from vyrec.formats.multimodal import bare_name
from vyrec.formats.open_files import changed
from vyrec.formats.peft.adapter import open_adapter
from vyrec.passes.nn.merge_lora.converted_qwen import ConvertedQwen
from vyrec.passes.nn.merge_lora.merger import Merger
from vyrec.passes.nn.merge_lora.names import ParameterNames
from vyrec.passes.nn.merge_lora.placements import Placement, placements_of, readers_of
from vyrec.passes.nn.merge_lora.tensors import AdapterTensors
from vyrec.passes.nn.weight_formats import format_after

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def merge(
    tensors: AdapterTensors,
    weight: nn.WeightOp,
    uses: list[Use],
    saved: list[Placement],
    added: list[Placement],
    exact: bool,
) -> None:
    """For those uses, replace the weight with a parameter in `saved`, and then add the factors of those in `added`."""
    shape, value = nn.shape_of(weight.result), weight.result
    format = format_after(nn.format_of(value), value, exact)
    replacers, adders = ([Merger(tensors, each, shape) for each in placements] for placements in (saved, added))
    result = next(filter(None, (merger.replacement(format) for merger in replacers)), value)
    for merger in adders:
        result = merger.merged(result) or result
    if result is not value:
        Rewriter.insert_op([op for merger in replacers + adders for op in merger.ops], InsertPoint.after(weight))
        result.name_hint = value.name_hint
        for use in uses:
            use.operation.operands[use.index] = result


def is_head(use: Use) -> bool:
    reader = use.operation
    readers = [each for each, _ in readers_of(reader.result)] if isinstance(reader, nn.MapOp) else [reader]
    return any(isinstance(each, nn.LmHeadOp) for each in readers)


def replace_indices(weight: nn.WeightOp, placements: list[Placement], tensors: AdapterTensors) -> None:
    """PEFT saves a module's buffers with its parameters, such as the table of a router that goes by token id."""
    saved = (tensors.saved(tensors.spelt(each.parameter), each.shape, INDEX_FORMATS) for each in placements)
    if tensor := next(filter(None, saved), None):
        stored, (path, digest) = weight.stored.stored_as(INDEX_FORMATS[tensor.encoding]), tensors.adapter.file
        Rewriter.replace_op(weight, weight.but(source=tensor.name, stored=stored, file=path, adapter=digest))


def merge_into(weight: nn.WeightOp, placements: list[Placement], tensors: AdapterTensors, exact: bool) -> None:
    uses, config = list(weight.result.uses), tensors.adapter.config
    embedding = next((placement for placement in placements if placement.parameter == EMBEDDING), None)
    if embedding and (heads := list(filter(is_head, uses))):
        # A tied head has an adapter of its own. It follows the embedding's only where PEFT keeps the two tied.
        head, stays_tied = replace(embedding, parameter=HEAD), config.has("ensure_weight_tying")
        shares_base = stays_tied or not config.names("modules_to_save", embedding.module)
        has_own = tensors.has(tensors.spelt("lm_head.lora_A.weight"))
        added = embedding if stays_tied and not has_own else head
        merge(tensors, weight, heads, [head, *[embedding] * shares_base], [added], exact)
        uses = [use for use in uses if use not in heads]
    merge(tensors, weight, uses, placements, placements, exact)
    if not weight.result.uses:
        Rewriter.erase_op(weight)


@dataclass(frozen=True)
class MergeLora(ModulePass):
    name = "merge-lora"
    changes_results = True

    path: str = ""
    digest: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.path:
            return
        tensors = AdapterTensors(open_adapter(Path(fsdecode(unquote_to_bytes(self.path)))))
        if self.digest not in ("", tensors.adapter.digest):
            raise changed(tensors.adapter.path.parent)
        programs = children(op, nn.ProgramOp)
        weights = [each for program in programs for each in children(program, nn.WeightOp)]
        names, sources = ParameterNames(), {bare_name(weight.source.data) for weight in weights}
        qwen = ConvertedQwen.among(each for program in programs for each in program.body.block.ops)
        for weight in (weight for weight in weights if not (weight.file or weight.inputs)):
            # A name that has this role in one family may be another tensor's in this one.
            own, found = bare_name(weight.source.data), placements_of(weight, names)
            found = qwen.corrected(weight, found, names) if qwen else found
            placements = [each for each in found if each.parameter == own or each.parameter not in sources]
            if weight.stored.format.is_integer:
                replace_indices(weight, placements, tensors)
            else:
                merge_into(weight, placements, tensors, is_exact(op))
        tensors.refuse_unused()
