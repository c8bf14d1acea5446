"""Compile sooner on a CPU, at the price of slower products.

vyrec emits a product's inner loop for three heights of block, and unrolls each. That is much code to compile.
"""

from dataclasses import replace

import vyrec
from vyrec.dialects import nn
from vyrec.dialects.exec import Tiling
from vyrec.targets import Cpu, Target


@vyrec.register_schedule(nn.MatmulOp)
def one_small_loop(op: nn.MatmulOp, target: Target, tiling: Tiling) -> Tiling | None:
    if not isinstance(target, Cpu):
        return None  # A GPU's rows are divided among subgroups, and its driver does the compiling.
    # Neither setting changes the order of a sum, so the results keep their bits.
    return replace(tiling, rows=(1,), unroll=1)
