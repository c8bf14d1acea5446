"""The tables of `vec.lookup`. Lanes read different constants one after another, but shared memory all at once."""

from vyrec.dialects import alu, vec
from vyrec.dialects.shortcuts import ops_inside
from vyrec.errors import CompileError
from vyrec.lowering.spirv.shader import Shader


def lay_out(s: Shader, function: vec.FunctionOp, invocations: int, room: int) -> bool:
    """Declares each table, and copies those that fit into `room` bytes of shared memory. Tells if there were any."""
    lookups, u32 = [op for op in ops_inside(function) if isinstance(op, vec.LookupOp)], s.scalar("u32")
    for table in dict.fromkeys(op.table.data for op in lookups):
        array = s.declare(f"u32_array{len(table)}", f"OpTypeArray {u32} {s.constant(len(table))}")
        entries = s.declare(s.fresh("entries")[1:], f"OpConstantComposite {array} {' '.join(map(s.constant, table))}")
        s.tables[table] = "Private", s.variable(s.fresh("table")[1:], "Private", array, initial=entries)
        if 4 * len(table) <= room and any(alu.lanes_of(op.x.type) for op in lookups if op.table.data == table):
            room -= 4 * len(table)
            share(s, table, s.variable(s.fresh("shared")[1:], "Workgroup", array), invocations)
    return any(storage == "Workgroup" for storage, _ in s.tables.values())


def share(s: Shader, table: tuple[int, ...], copy: str, invocations: int) -> None:
    u32, own, before = s.scalar("u32"), s.built_in("LocalInvocationIndex"), s.label
    head, body, after, at, following = map(s.fresh, ("copy", "body", "after", "v", "v"))
    s.do("OpBranch", head)
    s.start(head)
    s.do(at, "= OpPhi", u32, own, before, following, body)
    goes_on = s.let("OpSLessThan", s.scalar("bool"), at, s.constant(len(table)))
    s.do("OpLoopMerge", after, body, "DontUnroll")
    s.do("OpBranchConditional", goes_on, body, after)
    s.start(body)
    pointer = s.let("OpAccessChain", s.pointer("Workgroup", u32), copy, at)
    s.do("OpStore", pointer, entry(s, table, at), "NonPrivatePointer")
    s.do(following, "= OpIAdd", u32, at, s.constant(invocations))
    s.do("OpBranch", head)
    s.start(after)
    s.tables[table] = "Workgroup", copy


def entry(s: Shader, table: tuple[int, ...], at: str) -> str:
    (storage, variable), u32 = s.tables[table], s.scalar("u32")
    pointer = s.let("OpAccessChain", s.pointer(storage, u32), variable, at)
    return s.let("OpLoad", u32, pointer, "NonPrivatePointer" if storage == "Workgroup" else "None")


def look_up(s: Shader, op: vec.LookupOp) -> str:
    if op.width.data != 32:
        raise CompileError(f"a GPU looks up whole words, not parts of {op.width.data} bits")
    return entry(s, op.table.data, s[op.x])
