"""An LLVM function as one lane runs it: a vector is a scalar, and a pointer knows its address space."""

from collections.abc import Callable
from functools import cached_property

from xdsl.dialects.builtin import i32
from xdsl.ir import Attribute, SSAValue

from vyrec.backends.gpu.workgroups import place_locals
from vyrec.backends.llvm.function import Function, Rules, symbol
from vyrec.dialects import alu, matrix, simt, vec
from vyrec.dialects.shortcuts import ops_inside
from vyrec.targets.cuda import CudaGpu

GLOBAL, SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
ALL_LANES = "i32", "-1"
NO_JUMP_TABLES = '"no-jump-tables"="true"'


class LaneFunction(Function):
    def __init__(self, op: vec.FunctionOp, gpu: CudaGpu, rules: Rules, globals: dict[str, str]) -> None:
        super().__init__(op, rules, globals)
        self.gpu, self.locals, self.lane = gpu, place_locals(op)[0], ""

    @cached_property
    def has_group_fma(self) -> bool:
        return any(isinstance(op, matrix.GroupFmaOp) for op in ops_inside(self.op))

    def text(self, name: str) -> str:
        """A helper stays a function of its own, so that the assembler takes one at a time."""
        block = self.op.body.block
        self.name_all(*block.args)
        self.lane = self.let(f"and i32 {self.register('tid.x')}, {self.gpu.lanes - 1}")
        self.translate(block)
        head = f"{symbol(name)}({self.typed(*block.args)}) convergent nounwind {NO_JUMP_TABLES}"
        if self.op.role.data == "helper":
            head = f"internal i64 {head} noinline"
        else:
            head = f'ptx_kernel void {head} "nvvm.maxntid"="{self.gpu.lanes * self.op.subgroups.data}"'
            # Even if it is 1, or else the assembler spills to make room for more workgroups.
            head += f' "nvvm.minctasm"="{max(self.op.occupancy.data, 1)}"'
        return "\n".join([f"define {head} {{", "entry:", *self.lines, "}"])

    def held_as(self, type: Attribute) -> Attribute:
        return alu.element_of(type)

    def spell(self, type: Attribute) -> str:
        if isinstance(type, matrix.Fragment):
            return "[8 x float]" if type.data.role == "sum" else "[4 x i32]"
        return GLOBAL if type == vec.pointer else super().spell(type)

    def register(self, name: str, type: str = "i32") -> str:
        return self.call(type, f"llvm.nvvm.read.ptx.sreg.{name}")

    def assembly(self, text: str, *addresses: str, result: str = "void") -> str | None:
        """For an instruction that LLVM cannot select on every architecture. No access moves across it."""
        constraints = "=r," * (result != "void") + "l," * len(addresses) + "~{memory}"
        call = f'call {result} asm sideeffect "{text};", "{constraints}"({", ".join(addresses)})'
        if result != "void":
            return self.let(call)
        self.do(call)
        return None

    def shared_from(self, start: str) -> str:
        self.globals["shared"] = f"@shared = external addrspace(3) global [0 x i8], align {matrix.SWIZZLE_PERIOD}"
        return self.let(f"getelementptr i8, {SHARED} @shared, i32 {start}")

    def moved(self, base: SSAValue, *distances: str) -> tuple[str, str]:
        """The type and the name of a pointer, so many bytes on. Each distance has its type before it."""
        type, name = SHARED if isinstance(base.owner, vec.LocalOp | simt.SharedOp) else GLOBAL, self.names[base]
        for distance in distances:
            name = self.let(f"getelementptr i8, {type} {name}, {distance}")
        return type, name

    def at(self, op: vec.AccessOp, apart: str = "i32 0", further: int = 0) -> tuple[str, str]:
        """The constant comes last, where it folds into the instruction."""
        return self.moved(op.base, apart, self.typed(op.offset), f"i64 {op.plus.data + further}")

    def per_lane(self, op: vec.AccessOp, data: Attribute, size: int) -> str:
        """The pointer of this lane's `size` bytes, with its type."""
        if (spread := getattr(op, "spread", None)) is not None:
            return " ".join(self.at(op, self.typed(spread)))
        return " ".join(self.at(op, f"i32 {self.let(f'mul i32 {self.lane}, {size}') if alu.lanes_of(data) else 0}"))

    def only_if(self, condition: str | None, act: Callable[[], str | None], result: Attribute = i32) -> str | None:
        """Where the condition fails, the result is zero."""
        if condition is None:
            return act()
        before, (inside, after) = self.label, self.labels("masked", "after")
        self.do(f"br i1 {condition}, label %{inside}, label %{after}")
        self.start(inside)
        value = act()
        self.do(f"br label %{after}")
        self.start(after)
        return value and self.let(f"phi {self.spell(result)} [{value}, %{inside}], [zeroinitializer, %{before}]")

    def joined(self, type: str, parts: list[str]) -> str:
        """An array or a vector of the parts."""
        whole, element = "poison", type[1:-1].split()[-1]
        insert, index = ("insertvalue", "") if type.startswith("[") else ("insertelement", "i32 ")
        for number, part in enumerate(parts):
            whole = self.let(f"{insert} {type} {whole}, {element} {part}, {index}{number}")
        return whole

    def as_f16_pair(self, word: str) -> tuple[str, str]:
        return "<2 x half>", self.let(f"bitcast i32 {word} to <2 x half>")
