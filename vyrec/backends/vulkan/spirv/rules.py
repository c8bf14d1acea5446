"""The SPIR-V for each `vec` op, and the frame of a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from vyrec.backends.gpu.workgroups import check_launch
from vyrec.backends.vulkan.spirv import memory
from vyrec.backends.vulkan.spirv.shader import SUBGROUP, WORKGROUP, Shader, held_as
from vyrec.dialects import alu, matrix, vec
from vyrec.dialects.diagnostics import in_symbol
from vyrec.dialects.shortcuts import operands_of, ops_of
from vyrec.errors import CompileError
from vyrec.targets.gpu import ARGUMENT_BYTES, Gpu

SHARED_MEMORY_ORDER = 0x8 | 0x100 | 0x2000 | 0x4000
"""AcquireRelease, WorkgroupMemory, MakeAvailable and MakeVisible."""

ARITHMETIC: dict[Any, tuple[str, ...]] = {
    alu.AddOp: ("OpIAdd", "OpFAdd"),
    alu.SubOp: ("OpISub", "OpFSub"),
    alu.MulOp: ("OpIMul", "OpFMul"),
    alu.DivOp: ("OpUDiv", "OpFDiv"),
    alu.RemOp: ("OpUMod",),
    alu.AndOp: ("OpBitwiseAnd", "", "OpLogicalAnd"),
    alu.OrOp: ("OpBitwiseOr", "", "OpLogicalOr"),
    alu.XorOp: ("OpBitwiseXor", "", "OpLogicalNotEqual"),
    alu.ShlOp: ("OpShiftLeftLogical",),
    alu.ShrOp: ("OpShiftRightLogical",),
    alu.MinOp: ("SMin", "NMin"),
    alu.MaxOp: ("SMax", "NMax"),
    alu.AbsOp: ("", "FAbs"),
    alu.SqrtOp: ("", "Sqrt"),
    alu.RoundOp: ("", "RoundEven"),
    alu.ExpOp: ("", "Exp"),
    alu.FmaOp: ("", "Fma"),
    "lt": ("OpSLessThan", "OpFOrdLessThan"),
    "le": ("OpSLessThanEqual", "OpFOrdLessThanEqual"),
    "eq": ("OpIEqual", "OpFOrdEqual", "OpLogicalEqual"),
    "ne": ("OpINotEqual", "OpFUnordNotEqual", "OpLogicalNotEqual"),
}
"""For integers, floats and conditions. A name without `Op` is from GLSL.std.450."""
DOTS = {"dot4": "OpSUDot", "signed_dot4": "OpSDot"}


def translate_kernel(function: vec.FunctionOp, gpu: Gpu) -> str:
    s, block = Shader(bool(gpu.f16_rte)), function.body.block
    with in_symbol(function.sym_name.data):
        void = s.scalar("void")
        s.body.append(f"%main = OpFunction {void} None {s.declare('kernel', f'OpTypeFunction {void}')}")
        s.start("%entry")
        check_launch(function, gpu)
        bind_arguments(s, block.args)
        translate(s, block)
    s.body.append("OpFunctionEnd")
    s.sections["head"] = [
        '%glsl = OpExtInstImport "GLSL.std.450"',
        "OpMemoryModel PhysicalStorageBuffer64 Vulkan",
        f'OpEntryPoint GLCompute %main "main" {" ".join(s.interface)}',
        f"OpExecutionMode %main LocalSize {gpu.lanes * function.subgroups.data} 1 1",
        "OpExecutionMode %main SignedZeroInfNanPreserve 32",
    ]
    if s.rounds_to_nearest and s.scalar_is_used("f16"):
        s.needs("RoundingModeRTE")
        s.sections["head"].append("OpExecutionMode %main RoundingModeRTE 16")
    return s.text()


def bind_arguments(s: Shader, arguments: Sequence[SSAValue]) -> None:
    types = [s.type(argument.type) for argument in arguments]
    struct = s.declare("Arguments", f"OpTypeStruct {' '.join(types)}", "Block")
    pushed = s.variable("arguments", "PushConstant", struct)
    for number, (argument, type) in enumerate(zip(arguments, types, strict=True)):
        s.once("decorations", f"OpMemberDecorate {struct} {number} Offset {ARGUMENT_BYTES * number}")
        pointer = s.let("OpAccessChain", s.pointer("PushConstant", type), pushed, s.constant(number))
        hint = argument.name_hint or ""
        s.names[argument] = f"%{hint if hint.isascii() and hint.isidentifier() else ''}_{number}_"
        s.do(s[argument], "= OpLoad", type, pointer)


def translate(s: Shader, block: Block) -> list[str]:
    """Gives the values that the block passes on."""
    for op in ops_of(block):
        if type(op) not in RULES:
            raise CompileError(f"{op.name} has no form in SPIR-V; legalise it first")
        if (name := RULES[type(op)](s, op)) is not None:
            s.names[op.results[0]] = name
    return [s[value] for value in block.last_op.operands] if block.last_op else []


def phis(s: Shader, values: Sequence[SSAValue], *sources: tuple[list[str], str]) -> list[str]:
    edges = (" ".join(f"{names[n]} {label}" for names, label in sources) for n in range(len(values)))
    return [f"  {s[value]} = OpPhi {s.type(value.type)} {edge}" for value, edge in zip(values, edges, strict=True)]


def join(s: Shader, op: Operation, after: str, *sources: tuple[list[str], str]) -> None:
    """Starts the block in which the sides of a branch meet, with the op's results."""
    s.start(after)
    s.names |= {result: s.fresh() for result in op.results}
    s.body += phis(s, op.results, *sources)


def for_loop(s: Shader, op: scf.ForOp) -> None:
    """Lavapipe runs an empty loop's body once with no lane active, and loops inside it then read at address 0.

    So a branch goes around such a loop.
    """
    is_fixed = all(isinstance(bound.owner, alu.ConstantOp) for bound in (op.lb, op.ub))
    if is_fixed or not any(isinstance(inner, scf.ForOp) for inner in op.body.walk()):
        return structured_loop(s, op)
    entered, after = map(s.fresh, ("entered", "after"))
    skipped = [s[value] for value in op.iter_args], s.label
    runs = s.let("OpSLessThan", s.scalar("bool"), s[op.lb], s[op.ub])
    s.do("OpSelectionMerge", after, "None")
    s.do("OpBranchConditional", runs, entered, after)
    s.start(entered)
    structured_loop(s, op)
    s.do("OpBranch", after)
    join(s, op, after, skipped, ([s[result] for result in op.results], s.label))


def structured_loop(s: Shader, op: scf.ForOp) -> None:
    head, body, again, after = map(s.fresh, ("loop", "body", "again", "after"))
    counter, *carried = arguments = op.body.block.args
    entry = [s[op.lb], *(s[value] for value in op.iter_args)], s.label
    s.names |= {argument: s.fresh() for argument in arguments}
    s.do("OpBranch", head)
    s.start(head)
    top, goes_on = len(s.body), s.let("OpSLessThan", s.scalar("bool"), s[counter], s[op.ub])
    s.do("OpLoopMerge", after, again, "DontUnroll")  # The schedule has decided that.
    s.do("OpBranchConditional", goes_on, body, after)
    s.start(body)
    passed = translate(s, op.body.block)
    s.do("OpBranch", again)
    s.start(again)
    following = s.let("OpIAdd", s.type(counter.type), s[counter], s[op.step])
    s.do("OpBranch", head)
    s.body[top:top] = phis(s, arguments, entry, ([following, *passed], again))
    s.start(after)
    s.names.update(zip(op.results, (s[value] for value in carried), strict=True))


def choice(s: Shader, op: scf.IfOp) -> None:
    *sides, after = map(s.fresh, ("then", "else", "after"))
    s.do("OpSelectionMerge", after, "None")
    s.do("OpBranchConditional", s[op.cond], *sides)
    sources = []
    for label, region in zip(sides, op.regions, strict=True):
        s.start(label)
        sources.append((translate(s, region.block if region.blocks else Block()), s.label))
        s.do("OpBranch", after)
    join(s, op, after, *sources)


def arithmetic(s: Shader, op: Any) -> str:
    operands = operands_of(op)
    kind, spellings = operands[0].type, ARITHMETIC[op.predicate.data if isinstance(op, alu.CompareOp) else type(op)]
    column = {"f32": 1, "bool": 2}.get(held_as(kind), 0)
    if alu.size_of(kind) in (1, 2) or column >= len(spellings):
        raise CompileError(f"{op.name} on {kind} has no form in SPIR-V")
    emit = s.let if spellings[column].startswith("Op") else s.extended
    result = emit(spellings[column], s.type(op.result.type), *map(s.names.__getitem__, operands))
    if column == 1 and isinstance(op, alu.AddOp | alu.SubOp | alu.MulOp | alu.FmaOp):  # Drivers would regroup them.
        s.once("decorations", f"OpDecorate {result} NoContraction")
    return result


def pack_f16(s: Shader, low: str, high: str) -> str:
    """A rounding mode governs conversions, but RADV cuts `PackHalf2x16` short whatever it is."""
    pair, u32 = s.let("OpCompositeConstruct", s.scalar("f32", 2), low, high), s.scalar("u32")
    if s.rounds_to_nearest:
        return s.let("OpBitcast", u32, s.let("OpFConvert", s.scalar("f16", 2), pair))
    return s.extended("PackHalf2x16", u32, pair)


def fma_f16(s: Shader, op: vec.FmaF16Op) -> str:
    pair = s.scalar("f16", 2)
    result = s.extended("Fma", pair, *(s.let("OpBitcast", pair, s[operand]) for operand in op.operands))
    s.once("decorations", f"OpDecorate {result} NoContraction")
    return s.let("OpBitcast", s.scalar("u32"), result)


def convert(s: Shader, op: alu.ConvertOp) -> str:
    old, new = (alu.size_of(value.type) * 8 for value in (op.x, op.result))
    from_float, to_float = alu.is_float(op.x.type), alu.is_float(op.result.type)
    x, type = s[op.x], s.type(op.result.type)
    if not (old and new):
        raise CompileError(f"{op.name} of a condition has no form in SPIR-V; use alu.select or alu.compare")
    if from_float and old == 16:
        x = s.let("OpCompositeExtract", s.scalar("f32"), s.extended("UnpackHalf2x16", s.scalar("f32", 2), x), 0)
    elif not from_float and old < 32 and (to_float or (old < new and op.signed.data)):
        x = s.let("OpBitFieldSExtract", s.scalar("u32"), x, s.constant(0), s.constant(old))
    if to_float:
        x = x if from_float else s.let("OpConvertSToF", s.scalar("f32"), x)
        return pack_f16(s, x, s.constant(0, "f32")) if new == 16 else x
    if from_float:
        x = s.let("OpConvertFToS", type, x)
    elif (old == 64) != (new == 64):
        x = s.let("OpSConvert" if op.signed.data else "OpUConvert", type, x)
    return s.let("OpBitwiseAnd", type, x, s.constant((1 << new) - 1)) if new < 32 else x


def system(s: Shader, op: vec.SystemOp) -> str | None:
    u32 = s.scalar("u32")
    match op.kind.data:
        case "subgroup":
            return s.built_in("SubgroupId")
        case "task":  # Many tasks are folded into two axes.
            earlier = s.let("OpIMul", u32, s.built_in("WorkgroupId", 1), s.built_in("NumWorkgroups", 0))
            return s.let("OpIAdd", u32, earlier, s.built_in("WorkgroupId", 0))
        case "barrier":
            s.do("OpControlBarrier", s.constant(WORKGROUP), s.constant(WORKGROUP), s.constant(SHARED_MEMORY_ORDER))
            return None
    raise CompileError(f"a GPU has no '{op.kind.data}'")


def shuffle(s: Shader, op: Any, instruction: str, lane: int) -> str:
    s.needs("GroupNonUniformShuffle")
    operands = s.constant(SUBGROUP), s[op.x], s.constant(lane)
    return s.let(f"OpGroupNonUniform{instruction}", s.type(op.result.type), *operands)


def dot(s: Shader, op: vec.DotOp) -> str:
    if op.kind.data not in DOTS:
        raise CompileError(f"a GPU has no '{op.kind.data}' dot product")
    s.needs("DotProduct", "DotProductInput4x8BitPacked")
    (total, codes, signed), u32 = (s[value] for value in op.arguments), s.scalar("u32")
    return s.let("OpIAdd", u32, total, s.let(DOTS[op.kind.data], u32, signed, codes, "PackedVectorFormat4x8Bit"))


RULES: dict[type[Operation], Callable[[Shader, Any], str | None]] = {
    **{kind: arithmetic for kind in (*ARITHMETIC, alu.CompareOp) if not isinstance(kind, str)},
    scf.ForOp: for_loop,
    scf.IfOp: choice,
    scf.YieldOp: lambda s, op: None,
    alu.ConstantOp: lambda s, op: s.constant(op.value.data, held_as(op.result.type)),
    alu.SelectOp: lambda s, op: s.let("OpSelect", s.type(op.result.type), *(s[value] for value in op.operands)),
    alu.ConvertOp: convert,
    alu.BitcastOp: lambda s, op: memory.recast(s, s[op.x], s.type(op.x.type), s.type(op.result.type)),
    vec.ReturnOp: lambda s, op: s.do("OpReturn"),
    vec.LocalOp: memory.local,
    vec.LoadOp: memory.load,
    vec.LoadWordsOp: memory.load_words,
    vec.StoreOp: memory.store,
    vec.PrefetchOp: lambda s, op: None,
    vec.SystemOp: system,
    vec.LanesOp: lambda s, op: s.built_in("SubgroupLocalInvocationId"),
    vec.SplatOp: lambda s, op: s[op.x],
    vec.SwapLanesOp: lambda s, op: shuffle(s, op, "ShuffleXor", op.distance.data),
    vec.FirstLaneOp: lambda s, op: s[op.x],
    vec.DotOp: dot,
    vec.PackF16Op: lambda s, op: pack_f16(s, s[op.low], s[op.high]),
    vec.FmaF16Op: fma_f16,
    vec.StoreWordsOp: memory.store_words,
    matrix.ZeroOp: lambda s, op: s.declare(
        f"{s.type(op.result.type)[1:]}_0", f"OpConstantNull {s.type(op.result.type)}"
    ),
    matrix.LoadOp: memory.load_tile,
    matrix.StoreOp: memory.store_tile,
    matrix.MulOp: lambda s, op: s.let("OpFMul", s.type(op.result.type), s[op.lhs], s[op.rhs]),
    matrix.FmaOp: lambda s, op: s.let(
        "OpCooperativeMatrixMulAddKHR", s.type(op.result.type), *(s[tile] for tile in op.operands)
    ),
}
