"""Which programs of a module share the memory of its step, and which of their weights and caches are the same."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from vyrec.dialects import exec, nn
from vyrec.dialects.locations import layer_of
from vyrec.dialects.module import symbols
from vyrec.dialects.shortcuts import ops_of
from vyrec.errors import CompileError

STEP = "step"
Cache = TypeVar("Cache", nn.CacheOp, exec.CacheOp)
HELD = (nn.WeightOp, exec.WeightOp, nn.CacheOp, exec.CacheOp)


def runs_on_sequences(program: nn.ProgramLike) -> bool:
    return "positions" in program.inputs.data or any(isinstance(op, HELD) for op in program.body.block.ops)


def stage_of(program: nn.ProgramLike) -> tuple[str, int | None]:
    """The name of the whole program, and the rank that has this stage of it, if it is one."""
    whole, _, rank = program.sym_name.data.rpartition(".")
    return (whole, int(rank)) if rank.isdecimal() and len(rank) < 10 else (program.sym_name.data, None)


def sharing_with(program: nn.ProgramLike) -> list[nn.ProgramLike]:
    """The step, and then each program that has weights, a cache or `positions`. Any other program is alone.

    In a module that is split among ranks, those are the stages of one rank.
    """
    siblings = [op for op in program.parent.ops if isinstance(op, nn.ProgramLike)] if program.parent else []
    if step := next((op for op in siblings if op.sym_name.data == STEP), None):
        others = [op for op in siblings if op is not step and runs_on_sequences(op)]
    elif step := next((op for op in siblings if stage_of(op) == (STEP, stage_of(program)[1])), None):
        others = [op for op in siblings if op is not step and stage_of(op)[1] == stage_of(step)[1]]
    return [step, *others] if step and (program is step or program in others) else [program]


def steps_among(ops: Iterable[Operation]) -> list[exec.ProgramOp]:
    """The step, or its stage for each rank."""
    return [op for op in ops if isinstance(op, exec.ProgramOp) and stage_of(op)[0] == STEP]


def held_by(program: exec.ProgramOp) -> list[exec.MemoryOp]:
    """What lies in its region of weights."""
    ops = ops_of(program.body.block)
    return [op for op in ops if isinstance(op, exec.WeightOp | exec.ConstantOp) and not exec.is_scratch(op)]


def content_of(op: exec.MemoryOp) -> Hashable:
    """Weights or constants for which this is equal hold the same bytes."""
    return op.name, op.result.type, frozenset(item for item in op.properties.items() if item[0] != "offset")


class CacheName(NamedTuple):
    """Layers with one label have one KV cache, in whichever program they are."""

    layer: str
    number: int
    """Among the layer's caches."""


def label_of(cache: nn.CacheOp | exec.CacheOp) -> str:
    """Of the op that writes it, or else of those that read it."""
    users: list[Operation] = [use.operation for use in cache.result.uses]
    if isinstance(cache, exec.CacheOp):
        dispatches = list(exec.dispatches_on(cache.result))
        users = [*([dispatch for dispatch in dispatches if cache.result in dispatch.writes] or dispatches)]
    return min(map(layer_of, users), default="")


def named_caches(program: nn.ProgramLike, caches: Iterable[Cache]) -> dict[CacheName, Cache]:
    """One without a label is its program's own."""
    named, counts = {}, Counter[str]()
    for cache in caches:
        layer = label_of(cache) or f"@{program.sym_name.data}"
        named[CacheName(layer, counts[layer])] = cache
        counts[layer] += 1
    return named


def step_in(module: ModuleOp) -> nn.ProgramOp:
    if not isinstance(step := symbols(module).get(STEP), nn.ProgramOp):
        raise CompileError("only a whole model can be placed, and there is no nn.program @step")
    return step
