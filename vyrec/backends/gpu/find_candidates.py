"""On a GPU, give the step each row's largest logits, so that sampling need not copy a vocabulary of them to the host.

The maxima of blocks come first. They are an output too, which tells the host whether all logits are finite.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.dialects import nn
from vyrec.dialects.locations import inherit
from vyrec.dialects.module import symbols
from vyrec.formats.catalogue import F32, U32
from vyrec.passes.backend import BackendPass
from vyrec.passes.exec.sharing import STEP
from vyrec.passes.nn.outputs import add_output
from vyrec.runtime.abi import BEST_LOGITS, BEST_TOKENS, LOGITS, MAXIMA


@dataclass(frozen=True)
class FindCandidates(BackendPass):
    name = "find-candidates"

    count: int = 64
    block: int = 128

    def rewrite(self, module: ModuleOp) -> None:
        step = symbols(module).get(STEP)
        if not isinstance(step, nn.ProgramOp) or LOGITS not in step.outputs.data or MAXIMA in step.outputs.data:
            return
        logits = step.output.operands[step.outputs.data.index(LOGITS)]
        rows, *_, width = shape = nn.shape_of(logits)
        is_long = len(shape) == 2 and min(self.count, self.block) > 0 and width > self.count * self.block
        if not is_long or nn.format_of(logits) is not F32 or not isinstance(head := logits.owner, nn.NnOp):
            return
        values, indices = (nn.Tensor.of([rows, self.count], format) for format in (F32, U32))
        maxima = nn.BlockMaximaOp.of(nn.Tensor.of([rows, -(-width // self.block)]), logits, block=self.block)
        blocks = nn.BestBlocksOp.of(indices, maxima.result)
        best = nn.BestValuesOp.of([values, indices], logits, blocks.result, block=self.block)
        Rewriter.insert_op([inherit(op, head) for op in (maxima, blocks, best)], InsertPoint.before(step.output))
        for name, value in ((MAXIMA, maxima.result), (BEST_LOGITS, best.result), (BEST_TOKENS, best.places)):
            add_output(step, name, value)
