"""Describes the programs that share the memory of a module's step."""

from collections.abc import Hashable, Iterable
from itertools import pairwise

from vyrec.backends.dispatch_table import offset_of
from vyrec.dialects import exec
from vyrec.dialects.buffer import layout_of
from vyrec.passes.exec.sharing import content_of, held_by, sharing_with, steps_among
from vyrec.runtime.manifest import Entry


def weights_agree(programs: Iterable[exec.ProgramOp]) -> bool:
    """Whether each byte of the weights has one meaning. Offsets may be edited, or planned by an older vyrec."""
    spans: set[tuple[int, int, Hashable]] = {
        (offset_of(op), layout_of(op.result).held(program.largest), content_of(op))
        for program in programs
        for op in held_by(program)
    }
    ordered = sorted((offset, size) for offset, size, _ in spans)
    return all(offset + size <= following for (offset, size), (following, _) in pairwise(ordered))


def caches_of(program: exec.ProgramOp) -> set[int]:
    """The offsets of its full-attention caches."""
    return {offset_of(op) for op in program.body.block.ops if isinstance(op, exec.CacheOp) and op.is_full_attention}


def shares_windows(program: exec.ProgramOp) -> bool:
    return any(isinstance(op, exec.CacheOp) and op.shared.data for op in program.body.block.ops)


def holding(step: Entry, other: Entry) -> Entry:
    """The step with the memory that both need. A streamed weight stays the other's, whose dispatches it waits for."""
    taken = {weight.offset for weight in step.weights if not weight.streamed_for}
    taken |= {constant.offset for constant in step.constants}
    weights = [weight for weight in other.weights if weight.offset not in taken and not weight.streamed_for]
    memory = {
        "weights": (*step.weights, *weights),
        "constants": (*step.constants, *(constant for constant in other.constants if constant.offset not in taken)),
        "weight_bytes": max(step.weight_bytes, other.weight_bytes),
        "own_weight_bytes": step.own_weight_bytes or step.weight_bytes,
        "arena_bytes": max(step.arena_bytes, other.arena_bytes),
        "scratch": step.scratch + other.scratch,
        "second_hybrids": step.second_hybrids + other.hybrids,
    }
    return step.model_copy(update=memory)


def with_shared_memory(programs: Iterable[exec.ProgramOp], entries: dict[str, Entry]) -> dict[str, Entry]:
    """The step's entry covers the programs that share its memory, so loading it loads all their weights, once."""
    entries = dict(entries)
    for step in steps_among(programs):
        name, joined = step.sym_name.data, [step]
        for program in (program for program in sharing_with(step)[1:] if isinstance(program, exec.ProgramOp)):
            entry = entries[program.sym_name.data]
            if entry.page_bytes in (0, entries[name].page_bytes) and weights_agree([*joined, program]):
                joined.append(program)
                entry = entry.model_copy(update={"shares": name, "shares_windows": shares_windows(program)})
                own_cache = bool(entry.hybrids or caches_of(program) - caches_of(step))
                entries[entry.name] = entry.model_copy(update={"own_cache": own_cache})
                entries[name] = holding(entries[name], entry)
    return entries
