"""The LLVM IR for each op on NVPTX, where it differs from a CPU's."""

import math
from typing import Any

from xdsl.dialects.builtin import f32, i32

from vyrec.backends.cuda.nvptx.fragments import FRAGMENT_RULES, parts
from vyrec.backends.cuda.nvptx.lanes import ALL_LANES, GLOBAL, LaneFunction
from vyrec.backends.gpu.workgroups import CACHE_LINE, SECTOR
from vyrec.backends.llvm.function import SHARED_RULES, Rules, literal
from vyrec.dialects import alu, simt, vec
from vyrec.dialects.alu import size_of
from vyrec.errors import CompileError
from vyrec.targets.cuda import HOPPER


def mask_of(f: LaneFunction, op: vec.LoadOp | vec.StoreOp) -> str | None:
    return None if op.mask is None else f.names[op.mask]


def load(f: LaneFunction, op: vec.LoadOp) -> str | None:
    type, size = op.result.type, size_of(op.result.type)
    instruction = f"load {f.spell(type)}, {f.per_lane(op, type, size)}, align {size}"
    return f.only_if(mask_of(f, op), lambda: f.let(instruction), type)


def store(f: LaneFunction, op: vec.StoreOp) -> None:
    size = size_of(op.value.type)
    instruction = f"store {f.typed(op.value)}, {f.per_lane(op, op.value.type, size)}, align {size}"
    f.only_if(mask_of(f, op), lambda: f.do(instruction))


def load_words(f: LaneFunction, op: vec.LoadWordsOp) -> None:
    type, size = f"<{len(op.words)} x i32>", 4 * len(op.words)
    address, count = f.per_lane(op, op.words[0].type, size), len(op.words)
    if op.streaming.data and address.startswith(GLOBAL):
        type, registers = f"{{{', '.join(['i32'] * count)}}}", ", ".join(f"${n}" for n in range(count))
        text = f"ld.global.cs.v{count}.b32 {{{registers}}}, [${count}];"
        words = f.let(f'call {type} asm "{text}", "{"=r," * count}l"({address})')
        f.names |= dict(zip(op.words, parts(f, type, words, count), strict=True))
    else:
        words = f.let(f"load {type}, {address}, align {size}")
        f.names |= {word: f.let(f"extractelement {type} {words}, i32 {n}") for n, word in enumerate(op.words)}


def store_words(f: LaneFunction, op: vec.StoreWordsOp) -> None:
    type, size = f"<{len(op.words)} x i32>", 4 * len(op.words)
    words = f.joined(type, [f.names[word] for word in op.words])
    f.do(f"store {type} {words}, {f.per_lane(op, op.words[0].type, size)}, align {size}")


def copy(f: LaneFunction, op: simt.CopyOp) -> None:
    source = f.moved(op.source, f.typed(op.source_spread), f.typed(op.source_offset))
    name, places = "llvm.nvvm.cp.async.cg.shared.global.16", (f.at(op, f.typed(op.spread)), source)
    if op.filled is None:
        f.call("void", name, *places)
    else:
        f.call("void", f"{name}.s", *places, ("i32", f.let(f"select {f.typed(op.filled)}, i32 16, i32 0")))


def prefetch(f: LaneFunction, op: simt.PrefetchOp) -> None:
    """Each lane asks for a line of L2 or a sector of L1, and spare lanes repeat the last. Hopper has a copy engine."""
    unit = SECTOR if op.level.data == 1 else CACHE_LINE
    if f.gpu.has_warpgroup_mma and op.level.data == 2:
        address = f.let(f"ptrtoint {' '.join(f.at(op))} to i64")
        text, aligned = f"cp.async.bulk.prefetch.L2.global [$0], {op.size.data & -16}", f.let(f"and i64 {address}, -16")
        if op.size.data >= 16:
            f.only_if(f.let(f"icmp eq i32 {f.lane}, 0"), lambda: f.assembly(text, f"i64 {aligned}"))
        return
    own = f.let(f"mul i32 {f.lane}, {unit}")
    for start in range(0, op.size.data, unit * f.gpu.lanes):
        apart = f.call("i32", "llvm.umin.i32", ("i32", own), ("i32", str(op.size.data - 1 - start)))
        f.assembly(f"prefetch.global.L{op.level.data} [$0]", " ".join(f.at(op, f"i32 {apart}", start)))


def shuffle(f: LaneFunction, mode: str, type: str, value: str, lane: int) -> str:
    name = f"llvm.nvvm.shfl.sync.{mode}.{'f32' if type == 'float' else type}"
    return f.call(type, name, ALL_LANES, (type, value), ("i32", str(lane)), ("i32", "31"))


def swap_lanes(f: LaneFunction, op: vec.SwapLanesOp) -> str:
    if alu.element_of(op.x.type) not in (i32, f32):
        raise CompileError(f"{op.name} on {op.x.type} has no form in PTX")
    return shuffle(f, "bfly", *f.argument(op.x), op.distance.data)


def reduce(f: LaneFunction, op: vec.ReduceOp) -> str:
    if op.result.type != i32:
        raise CompileError(f"{op.name} on {op.x.type} has no form in PTX; legalise it first")
    return f.call("i32", f"llvm.nvvm.redux.sync.{op.kind.data}", f.argument(op.x), ALL_LANES)


def proxy_fence(f: LaneFunction, op: simt.ProxyFenceOp) -> None:
    if f.has_group_fma:
        f.assembly("fence.proxy.async.shared::cta")


def system(f: LaneFunction, op: vec.SystemOp) -> str | None:
    match op.kind.data:
        case "task":
            return f.register("ctaid.x")
        case "subgroup":  # The shuffle tells the assembler that all lanes agree, so that branches on it cannot diverge.
            return shuffle(f, "idx", "i32", f.let(f"lshr i32 {f.register('tid.x')}, 5"), 0)
        case "clock":
            return f.register("globaltimer", "i64")
        case "barrier":
            return f.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", ("i32", "0"))
    raise CompileError(f"a GPU has no '{op.kind.data}'")


def barrier(f: LaneFunction, op: simt.BarrierOp) -> None:
    threads = "i32", str(f.gpu.lanes * op.subgroups.data)
    f.call("void", "llvm.nvvm.barrier.cta.sync.aligned.count", f.argument(op.number), threads)


def await_inputs(f: LaneFunction, op: simt.AwaitInputsOp) -> None:
    """Before Hopper, a kernel starts only when the one before has ended. From there on, the next may now start."""
    if f.gpu.sm >= HOPPER:
        f.assembly("griddepcontrol.wait; griddepcontrol.launch_dependents")


def acquire(f: LaneFunction, op: simt.AcquireOp) -> str | None:
    scope = "sys" if op.from_host.data else "gpu"
    return f.assembly(f"ld.acquire.{scope}.global.u32 $0, [$1]", f.per_lane(op, op.result.type, 4), result="i32")


def signal(f: LaneFunction, op: simt.SignalOp) -> None:
    operands, is_first = f"{' '.join(f.at(op))}, {f.typed(op.value)}", f.let(f"icmp eq i32 {f.lane}, 0")
    call = f'call void asm sideeffect "st.release.sys.global.u32 [$0], $1;", "l,r,~{{memory}}"({operands})'
    f.only_if(is_first, lambda: f.do(call))


def release(f: LaneFunction, op: simt.ReleaseOp) -> None:
    address, is_first = " ".join(f.at(op)), f.let(f"icmp eq i32 {f.lane}, 0")
    f.only_if(is_first, lambda: f.assembly("red.release.gpu.global.add.u32 [$0], 1", address))


def dot(f: LaneFunction, op: vec.DotOp) -> str:
    if op.kind.data != "dot4":
        raise CompileError(f"a GPU has no '{op.kind.data}' dot product")
    total, unsigned, signed = map(f.argument, op.arguments)
    return f.call("i32", "llvm.nvvm.idp4a.u.s", unsigned, signed, total)


def exp(f: LaneFunction, op: Any) -> str:
    exponent = f.let(f"fmul {f.typed(op.x)}, {literal(1 / math.log(2), f32)}")
    return f.call("float", "llvm.nvvm.ex2.approx.ftz.f32", ("float", exponent))


def divide(f: LaneFunction, op: Any) -> str:
    """The correctly rounded division has a branch to a subroutine."""
    is_float = alu.is_float(op.lhs.type)
    return f.call("float", "llvm.nvvm.div.full", *map(f.argument, op.operands)) if is_float else f.binary(op)


def extreme(f: LaneFunction, op: Any) -> str:
    """One instruction, which gives the number if the other operand is a NaN."""
    name = f"llvm.{op.name.removeprefix('alu.')}num.f32"
    return f.call("float", name, *map(f.argument, op.operands)) if alu.is_float(op.lhs.type) else f.extreme(op)


def pack_f16(f: LaneFunction, op: vec.PackF16Op) -> str:
    halves = f.call("<2 x half>", "llvm.nvvm.ff2f16x2.rn", f.argument(op.high), f.argument(op.low))
    return f.let(f"bitcast <2 x half> {halves} to i32")


def fma_f16(f: LaneFunction, op: vec.FmaF16Op) -> str:
    halves = f.call("<2 x half>", "llvm.fma.v2f16", *(f.as_f16_pair(f.names[operand]) for operand in op.operands))
    return f.let(f"bitcast <2 x half> {halves} to i32")


RULES: Rules = {
    **SHARED_RULES,
    **FRAGMENT_RULES,
    alu.DivOp: divide,
    alu.ExpOp: exp,
    alu.MinOp: extreme,
    alu.MaxOp: extreme,
    alu.SqrtOp: lambda f, op: f.call("float", "llvm.nvvm.sqrt.approx.f", f.argument(op.x)),
    vec.ReturnOp: lambda f, op: f.do(f"ret {f.typed(op.value) if f.op.role.data == 'helper' else 'void'}"),
    vec.LocalOp: lambda f, op: f.shared_from(str(f.locals[op])),
    vec.AddressOp: lambda f, op: f.let(f"inttoptr {f.typed(op.number)} to {GLOBAL}"),
    vec.LoadOp: load,
    vec.StoreOp: store,
    vec.LoadWordsOp: load_words,
    vec.StoreWordsOp: store_words,
    vec.PrefetchOp: lambda f, op: None,
    vec.SystemOp: system,
    vec.LanesOp: lambda f, op: f.lane,
    vec.SplatOp: lambda f, op: f.names[op.x],
    vec.FirstLaneOp: lambda f, op: f.names[op.x],
    vec.SwapLanesOp: swap_lanes,
    vec.ReduceOp: reduce,
    vec.DotOp: dot,
    vec.PackF16Op: pack_f16,
    vec.FmaF16Op: fma_f16,
    simt.CopyOp: copy,
    simt.PrefetchOp: prefetch,
    simt.ProxyFenceOp: proxy_fence,
    simt.AwaitCopiesOp: lambda f, op: f.assembly("cp.async.wait_all"),
    simt.AwaitInputsOp: await_inputs,
    simt.PermuteOp: lambda f, op: f.call("i32", "llvm.nvvm.prmt", *map(f.argument, op.operands)),
    simt.SharedOp: lambda f, op: f.shared_from(f.names[op.start]),
    simt.BarrierOp: barrier,
    simt.AcquireOp: acquire,
    simt.ReleaseOp: release,
    simt.SignalOp: signal,
    simt.TrapOp: lambda f, op: f.assembly("trap"),
}
