"""What a kernel takes of a GPU's workgroup."""

import math
from itertools import accumulate

from vyrec.dialects import vec
from vyrec.dialects.matrix import SWIZZLE_PERIOD
from vyrec.dialects.traversal import descendants
from vyrec.errors import CompileError
from vyrec.targets.gpu import MOST_ARGUMENTS, Gpu

CACHE_LINE, SECTOR = 128, 32


def place_locals(function: vec.FunctionOp) -> tuple[dict[vec.LocalOp, int], int]:
    """Where each starts in shared memory, and the bytes of all. Any order takes as many.

    Those of whole periods of a swizzle come first, and then those of whole cache lines, so each is aligned to them.
    """
    arrays = descendants(function, vec.LocalOp)
    arrays.sort(key=lambda op: -math.gcd(op.size.data, SWIZZLE_PERIOD))
    unit = max([1, *(op.unit.data for op in arrays)])
    *starts, end = accumulate((op.size.data + -op.size.data % unit for op in arrays), initial=0)
    return dict(zip(arrays, starts, strict=True)), max(end, function.shared.data)


def check_launch(function: vec.FunctionOp, gpu: Gpu) -> None:
    """A driver need not refuse one that is beyond its limits."""
    if not 1 <= (count := function.subgroups.data) <= gpu.subgroups:
        raise CompileError(f"a workgroup has 1 to {gpu.subgroups} subgroups on this device, not {count}")
    if (size := place_locals(function)[1]) > gpu.shared:
        raise CompileError(f"the schedule needs {size:,} bytes of shared memory, but the device has {gpu.shared:,}")
    if len(function.body.block.args) > MOST_ARGUMENTS:
        raise CompileError(f"a GPU's kernel takes at most {MOST_ARGUMENTS} buffers and sizes")
