"""How large the prefill chunks of a pipeline are."""

import math

from vyrec.runtime.manifest import Entry

CPU_BALANCE, GPU_BALANCE = 16, 128
"""About how many operations take as long as reading a byte."""
CHUNK_UNIT = 32


def weight_read_cost(step: Entry) -> float:
    """What a micro-batch pays for reading the weights again, in tokens of arithmetic."""
    if any(not weight.is_held and not weight.is_table for weight in step.weights):
        return step.bounds["tokens"] ** 2  # From a disk or over a bus, only whole batches pay.
    operations = max(sum(dispatch.operations for dispatch in step.dispatches), 1)
    held = sum(weight.size for weight in step.weights if weight.is_held)
    return (GPU_BALANCE if step.launches else CPU_BALANCE) * held / operations


def chunk_size(left: int, read_cost: float, ranks: int) -> int:
    """Balances the `read_cost` of each prefill chunk against the pipeline bubble, which lasts a chunk at each end.

    Chunks shrink, because later tokens attend to more, and because the last rank skips most of its last layer.
    """
    chunk = CHUNK_UNIT * max(round(math.sqrt(2 * read_cost * left / (ranks - 1)) / CHUNK_UNIT), 1)
    return left if left < 1.5 * chunk else chunk
