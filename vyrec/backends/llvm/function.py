"""Control flow and arithmetic in LLVM IR, which are the same for a CPU's vectors and for a GPU's lanes."""

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Attribute, Block, Operation, SSAValue

from vyrec.backends.llvm.builder import Builder, spell, suffix
from vyrec.dialects import alu, vec
from vyrec.dialects.shortcuts import item, operands_of, ops_of
from vyrec.errors import CompileError

Rules = dict[type[Operation], Callable[[Any, Any], str | None]]
"""For each kind of op, what translates it in a `Function` and gives the name of its result."""

BINARY = {
    alu.AddOp: ("add", "fadd"),
    alu.SubOp: ("sub", "fsub"),
    alu.MulOp: ("mul", "fmul"),
    alu.DivOp: ("udiv", "fdiv"),
    alu.ExactDivOp: ("udiv", "fdiv"),
    alu.RemOp: ("urem",),
    alu.AndOp: ("and",),
    alu.OrOp: ("or",),
    alu.XorOp: ("xor",),
    alu.ShlOp: ("shl",),
    alu.ShrOp: ("lshr",),
}
"""For integers, and for floats."""
PREDICATES = {
    "lt": ("icmp slt", "fcmp olt"),
    "le": ("icmp sle", "fcmp ole"),
    "eq": ("icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "fcmp une"),
    "gt": ("icmp sgt", "fcmp ogt"),
}
INTRINSICS: dict[type[Operation], str] = {
    alu.AbsOp: "fabs",
    alu.SqrtOp: "sqrt",
    alu.RoundOp: "roundeven",
    alu.FmaOp: "fma",
}


def symbol(name: str) -> str:
    escaped = re.sub(rb"\W", lambda found: b"\\%02X" % found[0][0], name.encode())
    return f'@"{escaped.decode()}"'


def literal(number: float, type: Attribute) -> str:
    element: Any = alu.element_of(type)
    if alu.is_float(type):
        with np.errstate(over="ignore"):
            text = "0x" + struct.pack(">d", np.dtype(f"f{element.bitwidth // 8}").type(number)).hex().upper()
    else:
        half = 1 << element.bitwidth - 1
        text = str((int(number) + half) % (2 * half) - half)
    return f"splat ({spell(element)} {text})" if alu.lanes_of(type) else text


class Function(Builder):
    def __init__(self, op: vec.FunctionOp, rules: Rules, globals: dict[str, str]) -> None:
        super().__init__(globals)
        self.op, self.rules, self.label = op, rules, "entry"

    def translate(self, block: Block) -> None:
        for op in ops_of(block):
            if type(op) not in self.rules:
                raise CompileError(f"@{self.op.sym_name.data}: {op.name} has no form in LLVM; legalise it first")
            if (name := self.rules[type(op)](self, op)) is not None and op.results:
                self.names[item(op.results, 0)] = name

    # Control

    def labels(self, *roles: str) -> list[str]:
        number = self.fresh()[2:]
        return [f"{role}{number}" for role in roles]

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def branch(self, block: Block) -> tuple[str, list[str]]:
        """Translate a block, and give the label where it ends and the values that it passes on."""
        self.translate(block)
        return self.label, [self.names[value] for value in block.last_op.operands] if block.last_op else []

    def merge(self, values: Sequence[SSAValue], *sources: tuple[str, list[str]]) -> list[str]:
        incoming = (", ".join(f"[{names[n]}, %{label}]" for label, names in sources) for n in range(len(values)))
        return [
            f"  {self.names[v]} = phi {self.spell(v.type)} {edges}" for v, edges in zip(values, incoming, strict=True)
        ]

    def name_all(self, *values: SSAValue) -> None:
        self.names |= {value: self.fresh() for value in values}

    def for_loop(self, op: scf.ForOp) -> None:
        body, after = self.labels("loop", "after")
        counter, initial = op.body.block.args[0], [self.names[value] for value in op.iter_args]
        before, end = self.label, self.names[op.ub]
        self.do(f"br i1 {self.let(f'icmp slt {self.typed(op.lb)}, {end}')}, label %{body}, label %{after}")
        self.start(body)
        self.name_all(*op.body.block.args, *op.results)
        top = len(self.lines)
        last, passed = self.branch(op.body.block)
        following = self.let(f"add nsw {self.typed(counter)}, {self.names[op.step]}")
        goes_on = self.let(f"icmp slt {self.spell(counter.type)} {following}, {end}")
        self.do(f"br i1 {goes_on}, label %{body}, label %{after}")
        edges = (before, [self.names[op.lb], *initial]), (last, [following, *passed])
        self.lines[top:top] = self.merge(op.body.block.args, *edges)
        self.start(after)
        self.lines += self.merge(op.results, (before, initial), (last, passed))

    def while_loop(self, op: scf.WhileOp) -> None:
        test, body, after = self.labels("test", "body", "after")
        entry = self.label, [self.names[value] for value in op.arguments]
        self.do(f"br label %{test}")
        self.start(test)
        self.name_all(*op.before_region.block.args)
        top = len(self.lines)
        _, (condition, *passed) = self.branch(op.before_region.block)
        self.do(f"br i1 {condition}, label %{body}, label %{after}")
        for values in (op.after_region.block.args, op.results):
            self.names.update(zip(values, passed, strict=True))
        self.start(body)
        again = self.branch(op.after_region.block)
        self.do(f"br label %{test}")
        self.lines[top:top] = self.merge(op.before_region.block.args, entry, again)
        self.start(after)

    def choice(self, op: scf.IfOp) -> None:
        *sides, after = self.labels("then", "else", "after")
        self.do(f"br {self.typed(op.cond)}, label %{sides[0]}, label %{sides[1]}")
        sources = []
        for label, region in zip(sides, op.regions, strict=True):
            self.start(label)
            sources.append(self.branch(region.block if region.blocks else Block()))
            self.do(f"br label %{after}")
        self.start(after)
        self.name_all(*op.results)
        self.lines += self.merge(op.results, *sources)

    # Arithmetic

    def binary(self, op: Any) -> str:
        return self.let(f"{BINARY[type(op)][alu.is_float(op.lhs.type)]} {self.typed(op.lhs)}, {self.names[op.rhs]}")

    def compare(self, op: Any, predicate: str) -> str:
        instruction = PREDICATES[predicate][alu.is_float(op.lhs.type)]
        return self.let(f"{instruction} {self.typed(op.lhs)}, {self.names[op.rhs]}")

    def extreme(self, op: Any) -> str:
        first = self.compare(op, "lt" if isinstance(op, alu.MinOp) else "gt")
        lanes = alu.lanes_of(self.held_as(op.lhs.type))
        return self.let(f"select {f'<{lanes} x i1>' if lanes else 'i1'} {first}, {self.typed(op.lhs, op.rhs)}")

    def intrinsic(self, op: Any) -> str:
        name = f"llvm.{INTRINSICS[type(op)]}.{suffix(self.held_as(op.result.type))}"
        return self.call(self.spell(op.result.type), name, *map(self.argument, operands_of(op)))

    def convert(self, op: alu.ConvertOp) -> str:
        old: Any = alu.element_of(op.x.type)
        new: Any = alu.element_of(op.result.type)
        if old == new:
            return self.names[op.x]
        grows = new.bitwidth > old.bitwidth
        instruction = {
            (False, False): ("sext" if op.signed.data else "zext") if grows else "trunc",
            (False, True): "sitofp",
            (True, False): "fptosi",
            (True, True): "fpext" if grows else "fptrunc",
        }[alu.is_float(old), alu.is_float(new)]
        return self.let(f"{instruction} {self.typed(op.x)} to {self.spell(op.result.type)}")


SHARED_RULES: Rules = {
    **dict.fromkeys(BINARY, Function.binary),
    **dict.fromkeys(INTRINSICS, Function.intrinsic),
    **dict.fromkeys((alu.MinOp, alu.MaxOp), Function.extreme),
    **dict.fromkeys((scf.YieldOp, scf.ConditionOp), lambda f, op: None),
    scf.ForOp: Function.for_loop,
    scf.WhileOp: Function.while_loop,
    scf.IfOp: Function.choice,
    alu.ConstantOp: lambda f, op: literal(op.value.data, f.held_as(op.result.type)),
    alu.CompareOp: lambda f, op: f.compare(op, op.predicate.data),
    alu.SelectOp: lambda f, op: f.let(f"select {f.typed(*op.operands)}"),
    alu.ConvertOp: Function.convert,
    alu.BitcastOp: lambda f, op: f.let(f"bitcast {f.typed(op.x)} to {f.spell(op.result.type)}"),
    vec.ReturnOp: lambda f, op: f.do(f"ret {f.typed(op.value)}"),
    vec.CallOp: lambda f, op: f.let(f"call i64 {symbol(op.callee.data)}({f.typed(*op.arguments)})"),
}
