"""Reads off tiled kernels the sizes at which they take another path.

A kernel can only branch on a size or a position by comparing, clamping or dividing it by a constant. That finds tiles,
pages, KV splits, windows and top-k alike, in a plugin's kernels and in edited text too.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from vyrec.dialects import alu, exec, loop, vec
from vyrec.dialects.exec.sizes import dispatches_of
from vyrec.dialects.module import symbols
from vyrec.dialects.rules.calls import Kernel
from vyrec.dialects.shortcuts import operands_of, ops_inside

Source = str | int
"""A named size, or the number of the argument from which an index was loaded."""


class Scaled(NamedTuple):
    """A value that grows by one for each `unit` of its source."""

    source: Source
    unit: Fraction


@dataclass
class Thresholds:
    """Of one program: the values after which some kernel takes another path."""

    sizes: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    inputs: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """Of the indices in each input, such as positions."""


def constant_in(op: Operation) -> int | None:
    owners = (operand.owner for operand in operands_of(op)[:2])
    return next((int(owner.value.data) for owner in owners if isinstance(owner, alu.ConstantOp)), None)


def sizes_passed_to(function: vec.FunctionOp) -> dict[SSAValue, set[Scaled]]:
    numbers = (argument for argument in function.body.block.args if argument.type != vec.pointer)
    return {number: {Scaled(name, Fraction(1))} for number, name in zip(numbers, function.sizes.data, strict=False)}


def thresholds_in(kernel: Kernel) -> Iterator[tuple[Source, int]]:
    arguments, scaled = kernel.body.block.args, sizes_passed_to(kernel) if isinstance(kernel, vec.FunctionOp) else {}
    for op in ops_inside(kernel):
        if isinstance(op, loop.SizeOp):
            scaled[op.result] = {Scaled(op.named.data, Fraction(1))}
        elif isinstance(op, loop.LoadOp | vec.LoadOp):
            if (buffer := op.operands[0]) in arguments and not alu.is_float(op.result.type):
                scaled[op.result] = {Scaled(arguments.index(buffer), Fraction(1))}
        elif isinstance(op, alu.DivOp | alu.RemOp) and op.operands[0] not in scaled:
            continue  # A task's number, taken apart by the grid's counts.
        elif not (found := set[Scaled]().union(*(scaled.get(operand, ()) for operand in operands_of(op)))):
            continue
        elif isinstance(op, scf.ForOp):
            scaled[op.body.block.args[0]] = scaled.get(op.ub, set())
        elif isinstance(op, alu.AluOp | loop.BroadcastOp | loop.ReduceOp | loop.SliceOp | vec.LaneOp):
            if any(alu.is_float(type) for type in op.result_types):
                continue
            constant = constant_in(op) if isinstance(op, alu.BinaryOp) else None
            if constant is not None and isinstance(op, alu.ShrOp | alu.ShlOp):
                constant = 1 << min(max(constant, 0), 62)
            if constant is not None and constant > 0:
                if not isinstance(op, alu.AddOp | alu.MulOp | alu.ShlOp):
                    yield from ((each.source, math.ceil(each.unit * constant)) for each in found)
                if isinstance(op, alu.DivOp | alu.ShrOp):
                    found = {Scaled(each.source, each.unit * constant) for each in found}
                elif isinstance(op, alu.MulOp | alu.ShlOp):
                    found = {Scaled(each.source, each.unit / constant) for each in found}
            if not isinstance(op, alu.CompareOp | alu.RemOp):
                scaled[op.results[0]] = found


def add_thresholds(module: ModuleOp, programs: Mapping[str, Thresholds]) -> None:
    """From a module at the `loop` or the `vec` level."""
    known = symbols(module)
    found = {name: set(thresholds_in(op)) for name, op in known.items() if isinstance(op, Kernel)}
    for name, thresholds in programs.items():
        if isinstance(program := known.get(name), exec.ProgramOp):
            inputs = dict[SSAValue, str](zip(program.body.block.args, program.inputs.data, strict=False))
            for op in dispatches_of(program):
                for source, value in found.get(op.callee.data, ()):
                    if isinstance(source, str):
                        thresholds.sizes[source].add(value)
                    elif (root := exec.root_of(op.operands[source])[0]) in inputs:
                        thresholds.inputs[inputs[root]].add(value)
