"""Runs an `nn` program one op at a time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from xdsl.ir import Operation, SSAValue

from vyrec.dialects import nn
from vyrec.errors import CheckpointError, InputError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.reference.evaluation import results_of
from vyrec.reference.matrix import Matrix, Tensors
from vyrec.reference.numbers import Array
from vyrec.reference.paging import Cache
from vyrec.reference.weights import TensorsOnDisk, read_weight

READ_IN_CHUNKS = (nn.EmbedOp, nn.LookUpOp, nn.MatmulOp, nn.LmHeadOp, nn.MlpOp)
"""These never need the whole of a large matrix at once."""


class Interpreter:
    """Call it with a program's inputs by name to get its outputs by name. Caches last from call to call."""

    def __init__(self, program: nn.ProgramOp, weights: Checkpoint | Tensors | None = None, rounds: bool = True) -> None:
        """Without `rounds`, activations and caches of every format hold real numbers."""
        self.program, self.rounds = program, rounds
        self.weights = TensorsOnDisk(weights) if isinstance(weights, Checkpoint) else weights
        self.caches: defaultdict[Operation, Cache] = defaultdict(Cache)

    def __call__(self, **inputs: ArrayLike) -> dict[str, Array]:
        *body, output = self.program.body.block.ops
        values = self.bind(inputs)
        # Dropping each value after its last use keeps one layer's weights in memory, not the model's.
        readers = Counter(operand for op in (*body, output) for operand in op.operands)
        for op in body:
            values.update(self.evaluate(op, values))
            readers.subtract(op.operands)
            for finished in {operand for operand in op.operands if not readers[operand]}:
                del values[finished]
        results = (np.asarray(values[operand]) for operand in output.operands)
        return dict(zip(self.program.outputs.data, results, strict=True))

    def bind(self, inputs: dict[str, ArrayLike]) -> dict[SSAValue, Any]:
        place, names = f"@{self.program.sym_name.data}", self.program.inputs.data
        if inputs.keys() != set(names):
            raise InputError(f"{place} was given {', '.join(inputs) or 'nothing'}. Pass {', '.join(names)}.")
        values, sizes = dict[SSAValue, Any](), dict[str, int]()
        for name, argument in zip(names, self.program.body.block.args, strict=True):
            type = nn.tensor_of(argument)
            array = np.asarray(inputs[name], np.uint32 if type.format.is_integer else np.float64)
            expected = [
                sizes.setdefault(size, found) if isinstance(size, str) else size
                for size, found in zip(type.shape, array.shape, strict=False)
            ]
            if array.ndim != len(type.shape) or list(array.shape) != expected:
                wanted = nn.Tensor.of([sizes.get(size, size) for size in type.shape], type.format)
                raise InputError(f"{place}: {name} has shape {list(array.shape)}. Pass a {wanted}.")
            values[argument] = array
        return values

    def evaluate(self, op: Operation, values: dict[SSAValue, Any]) -> dict[SSAValue, Any]:
        if isinstance(op, nn.WeightOp):
            if self.weights is None:
                raise CheckpointError(f"the program reads {op.source.data}. Give the interpreter its checkpoint.")
            weight, readers = read_weight(op, self.weights), [use.operation for use in op.result.uses]
            stays_stored = all(isinstance(reader, READ_IN_CHUNKS) for reader in readers)
            return {op.result: np.asarray(weight) if isinstance(weight, Matrix) and not stays_stored else weight}
        return results_of(op, values, self.caches[op], self.rounds)


def inputs_at(program: nn.ProgramOp, start: int, count: int) -> dict[str, Any]:
    """All that the runtime fills, for `count` positions of one sequence. A recurrent state always starts anew."""
    every, rows = np.arange(start + count), np.arange(count)
    inputs: dict[str, Any] = {"positions": every[start:], "tables": 0 * rows, "rows": rows}
    inputs["pages"] = np.arange(len(every) // nn.PAGE + 1)
    if "places" in program.inputs.data:
        # A sliding-window cache's pages may have any number of rows, but all have a first one.
        sliding_caches = (name for name in program.inputs.data if name.endswith("_slots"))
        inputs |= {"places": every[start:], **dict.fromkeys(sliding_caches, nn.PAGE * every)}
    if "state_pages" in program.inputs.data:  # Before pages are laid out, a state has one.
        inputs |= {"segments": [0], "sources": 0 * rows, "targets": rows == count - 1, "state_pages": [0, 0]}
    return inputs


def logits(program: nn.ProgramOp, checkpoint: Checkpoint, tokens: Sequence[int] | Array) -> Array:
    """The logits `[len(tokens), vocabulary]` that a model's step gives after each token of a new sequence."""
    return Interpreter(program, checkpoint)(tokens=tokens, **inputs_at(program, 0, len(tokens)))["logits"]
