"""The LLVM IR for each op on a CPU, where it differs from a GPU's."""

from collections.abc import Sequence

from xdsl.ir import Attribute

from vyrec.backends.cpu.llvm.amx import TILE_RULES
from vyrec.backends.cpu.llvm.builder import CpuBuilder
from vyrec.backends.cpu.llvm.intrinsics import BASELINES, WILL_NEED, dot_instruction, probe_call, system_call
from vyrec.backends.cpu.llvm.lookups import look_up
from vyrec.backends.cpu.llvm.transposing_loads import load_words
from vyrec.backends.llvm.builder import spell, suffix
from vyrec.backends.llvm.function import SHARED_RULES, Rules, symbol
from vyrec.dialects import alu, vec


class CpuFunction(CpuBuilder):
    def text(self, name: str, is_exported: bool) -> str:
        block = self.op.body.block
        self.names |= {argument: self.fresh() for argument in block.args}
        self.translate(block)
        linkage = "" if is_exported else "internal "
        features = f' "target-features"="{BASELINES[self.cpu.architecture]}"' if self.op.baseline.data else ""
        head = f"define {linkage}i64 {symbol(name)}({self.typed(*block.args)}) nounwind{features} {{"
        return "\n".join([head, "entry:", *self.allocas, *self.lines, "}"])

    def splat(self, op: vec.SplatOp) -> str:
        type, lanes = spell(op.result.type), alu.lanes_of(op.result.type)
        first = self.let(f"insertelement {type} poison, {self.typed(op.x)}, i32 0")
        return self.let(f"shufflevector {type} {first}, {type} poison, <{lanes} x i32> zeroinitializer")

    def swap_lanes(self, op: vec.SwapLanesOp) -> str:
        picks = [lane ^ op.distance.data for lane in range(alu.lanes_of(op.x.type))]
        return self.let(f"shufflevector {self.typed(op.x, op.x)}, <{len(picks)} x i32> {numbers(picks)}")

    def pin(self, op: vec.PinOp) -> str:
        """Assembly with no text. "x" is a vector register on both architectures, and "v" any of AVX-512's 32."""
        kind = "v" if self.cpu.lanes == 16 else "x"
        return self.let(f'call {spell(op.x.type)} asm sideeffect "", "={kind},0"({self.typed(op.x)})')

    def dot(self, op: vec.DotOp) -> str:
        name, result, *types = dot_instruction(self.cpu, op.kind.data, alu.lanes_of(op.result.type))
        casts = [(t, self.let(f"bitcast {self.typed(v)} to {t}")) for t, v in zip(types, op.arguments, strict=True)]
        value = (
            self.call(result, name, *casts)
            if "." in name
            else self.let(f"{name} {result} {casts[0][1]}, {casts[1][1]}")
        )
        return self.let(f"bitcast {result} {value} to {spell(op.result.type)}")

    def probe(self, op: vec.ProbeOp) -> str:
        result, callee, arguments, field = probe_call(self.cpu, op.kind.data, op.at.data)
        if not callee.startswith("asm "):
            return self.call(result, callee, *arguments)
        registers = self.let(f"call {result} {callee}({', '.join(map(' '.join, arguments))})")
        if field is None:
            return registers
        return self.let(f"zext i32 {self.let(f'extractvalue {result} {registers}, {field}')} to i64")

    def call_outside(self, op: vec.CallOp) -> str:
        return self.call("i64", symbol(op.callee.data)[1:], *map(self.argument, op.arguments))

    # Memory

    def masked(self, op: vec.LoadOp | vec.StoreOp, data: Attribute) -> tuple[str, tuple[str, str], tuple[str, str]]:
        """The end of a masked intrinsic's name, its address and its mask."""
        lanes, address = alu.lanes_of(data), self.address(op)
        mask = f"<{lanes} x i1>", "splat (i1 true)" if op.mask is None else self.names[op.mask]
        if op.spread is None:
            return f"{suffix(data)}.p0", ("ptr align 1", address), mask
        addresses = self.let(f"getelementptr i8, ptr {address}, {self.typed(op.spread)}")
        return f"{suffix(data)}.v{lanes}p0", (f"<{lanes} x ptr> align 1", addresses), mask

    def load(self, op: vec.LoadOp) -> str:
        type = spell(op.result.type)
        if op.mask is None and op.spread is None:
            return self.let(f"load {type}, ptr {self.address(op)}, align 1")
        ending, address, mask = self.masked(op, op.result.type)
        name = f"llvm.masked.{'load' if op.spread is None else 'gather'}.{ending}"
        return self.call(type, name, address, mask, (type, "zeroinitializer"))

    def store(self, op: vec.StoreOp) -> None:
        if op.mask is None and op.spread is None:
            self.do(f"store {self.typed(op.value)}, ptr {self.address(op)}, align 1")
            return
        ending, address, mask = self.masked(op, op.value.type)
        name = f"llvm.masked.{'store' if op.spread is None else 'scatter'}.{ending}"
        self.call("void", name, self.argument(op.value), address, mask)

    def prefetch(self, op: vec.PrefetchOp) -> None:
        read, keep_close, data = ("i32", "0"), ("i32", "3"), ("i32", "1")
        self.call("void", "llvm.prefetch.p0", ("ptr", self.address(op)), read, keep_close, data)
        if op.pinned.data:
            self.do('fence syncscope("singlethread") seq_cst')

    def fetch(self, op: vec.FetchOp) -> None:
        """The system takes only the start of a page, whose size differs among machines of one architecture."""
        address = self.let(f"ptrtoint ptr {self.address(op)} to i64")
        page = self.let(f"zext i32 {self.call('i32', 'getpagesize')} to i64")
        lead = self.let(f"urem i64 {address}, {page}")
        start = self.let(f"inttoptr i64 {self.let(f'sub i64 {address}, {lead}')} to ptr")
        size = self.let(f"add i64 {lead}, {op.size.data}")
        self.call("i32", "madvise", ("ptr", start), ("i64", size), ("i32", str(WILL_NEED)))

    def atomic(self, op: vec.AtomicOp) -> str:
        address, values = f"ptr {self.address(op)}", self.typed(*op.values)
        if op.kind.data == "load":
            return self.let(f"load atomic i64, {address} seq_cst, align 8")
        if op.kind.data == "compare_swap":
            return self.let(f"extractvalue {{i64, i1}} {self.let(f'cmpxchg {address}, {values} seq_cst seq_cst')}, 0")
        return self.let(f"atomicrmw {'xchg' if op.kind.data == 'swap' else 'add'} {address}, {values} seq_cst")

    def local(self, op: vec.LocalOp) -> str:
        self.allocas.append(f"  {(name := self.fresh())} = alloca [{op.size.data} x i8], align 64")
        return name

    def table(self, op: vec.TableOp) -> str:
        name, values = f"@table.{len(self.globals)}", op.values.data
        entries = ", ".join(f"i64 {value}" for value in values)
        self.globals[name] = f"{name} = private constant [{len(values)} x i64] [{entries}]"
        return name


def numbers(values: Sequence[int]) -> str:
    return f"<{', '.join(f'i32 {value}' for value in values)}>"


RULES: Rules = {
    **SHARED_RULES,
    **TILE_RULES,
    vec.LocalOp: CpuFunction.local,
    vec.TableOp: CpuFunction.table,
    vec.AddressOp: lambda f, op: f.let(f"inttoptr {f.typed(op.number)} to ptr"),
    vec.LoadOp: CpuFunction.load,
    vec.StoreOp: CpuFunction.store,
    vec.PrefetchOp: CpuFunction.prefetch,
    vec.LoadWordsOp: load_words,
    vec.FetchOp: CpuFunction.fetch,
    vec.AtomicOp: CpuFunction.atomic,
    vec.SystemOp: lambda f, op: f.call(*system_call(f.cpu, op.kind.data)),
    vec.ProbeOp: CpuFunction.probe,
    vec.LanesOp: lambda f, op: numbers(range(alu.lanes_of(op.result.type))),
    vec.SplatOp: CpuFunction.splat,
    vec.PinOp: CpuFunction.pin,
    vec.ShuffleOp: lambda f, op: f.let(
        f"shufflevector {f.typed(op.lhs, op.rhs)}, <{len(op.picks.data)} x i32> {numbers(op.picks.data)}"
    ),
    vec.SwapLanesOp: CpuFunction.swap_lanes,
    vec.FirstLaneOp: lambda f, op: f.let(f"extractelement {f.typed(op.x)}, i32 0"),
    vec.DotOp: CpuFunction.dot,
    vec.LookupOp: look_up,
}
RULES_APART: Rules = {**RULES, vec.CallOp: CpuFunction.call_outside}
