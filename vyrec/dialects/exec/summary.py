"""What a kernel's ops say of themselves, kept as an attribute once tiling has replaced them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from xdsl.ir import Data, Operation, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from vyrec.dialects import nn
from vyrec.dialects.exec.kernel import FetchOp, FetchRowsOp, KernelOp, ReadOp, WriteOp
from vyrec.dialects.syntax import Op, parse_literal, print_literal
from vyrec.errors import CompileError

T = TypeVar("T")
SUMMARY, STREAMS = "summary", "streams"
"""Attributes that a kernel keeps when it becomes a function. `partition-weights` writes the second."""
DescribesItself = nn.NnOp | FetchOp | FetchRowsOp


@dataclass(frozen=True)
class KernelSummary:
    rows: str
    """The named size that counts its rows, or empty."""
    operations: int
    """For each of those."""
    kv_operations: int
    """For each KV row that one of them reads."""
    accesses: tuple[nn.Access, ...]
    """Of each buffer."""
    domains: tuple[nn.Domain, ...]
    """Of each buffer."""


@irdl_attr_definition
class Summary(Data[KernelSummary]):
    """`#exec.summary<rows = "tokens", operations = 64, kv_operations = 0, accesses = [...], domains = [...]>`

    Costs and sample inputs follow from it. It has no effect on the code.
    """

    name = "exec.summary"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> KernelSummary:
        start, values = parser.pos, list[Any]()
        with parser.in_angle_brackets():
            for field in fields(KernelSummary):
                if values:
                    parser.parse_punctuation(",")
                parser.parse_keyword(field.name)
                parser.parse_punctuation("=")
                values.append(parse_literal(parser))
        if list(map(type, values)) != [str, int, int, tuple, tuple]:
            parser.raise_error("a summary holds the name of a size, two integers and two lists", start)
        rows, operations, kv_operations, accesses, domains = values
        try:
            accesses, domains = (
                tuple(map(nn.Access.from_literal, accesses)),
                tuple(map(nn.Domain.from_literal, domains)),
            )
        except VerifyException as error:
            parser.raise_error(str(error), start)
        return KernelSummary(rows, operations, kv_operations, accesses, domains)

    def print_parameter(self, printer: Printer) -> None:
        def print_entry(name: str) -> None:
            value = getattr(self.data, name)
            printer.print_string(f"{name} = ")
            print_literal(printer, tuple(fact.as_literal() for fact in value) if isinstance(value, tuple) else value)

        with printer.in_angle_brackets():
            printer.print_list((field.name for field in fields(KernelSummary)), print_entry)


def summary_of(kernel: Operation) -> KernelSummary | None:
    """Of a kernel at any level. One that was written without `nn` ops may have none."""
    if isinstance(kernel, KernelOp) and (ops := kernel.ops) and all(isinstance(op, DescribesItself) for op in ops):
        return summarise(kernel)
    stated = kernel.attributes.get(SUMMARY)
    return stated.data if isinstance(stated, Summary) else None


def check_summary(summary: KernelSummary, name: str, buffers: int) -> None:
    if not len(summary.accesses) == len(summary.domains) == buffers:
        raise CompileError(f"@{name} has {buffers} buffers, but its `summary` lists others. Mend it, or delete it.")


def summarise(kernel: KernelOp) -> KernelSummary:
    root, block = kernel.root, kernel.body.block
    ops = [root, *(op for op in kernel.ops if op is not root)]
    work = [op for op in ops if isinstance(op, nn.NnOp)]
    accesses, domains = dict[SSAValue, nn.Access](), dict[SSAValue, nn.Domain]()
    for op in ops:
        assert isinstance(op, DescribesItself)
        for buffer, access in by_buffer(op, op.accesses(), nn.Access):
            accesses[buffer] = access if accesses.get(buffer, access) == access else nn.AllRows()
        for buffer, domain in by_buffer(op, op.domains(), nn.Domain):
            domains[buffer] = nn.narrowest([domains.get(buffer, domain), domain])
    writes = [op for op in block.ops if isinstance(op, WriteOp)]
    for write in writes:
        if isinstance(maker := write.value.owner, nn.NnOp) and write.value not in maker.in_place():
            accesses[write.buffer] = nn.SameRow(partly=maker.writes_rows_partly)
    counted = [root.x] if isinstance(root, nn.WritesCacheOp) else [write.value for write in writes]
    sizes = (nn.shape_of(value)[0] for value in (*counted, *(value for op in work for value in op.operands)))
    return KernelSummary(
        rows=next((size for size in sizes if isinstance(size, str)), ""),
        operations=sum(int(op.operations()) for op in work),
        kv_operations=sum(int(op.kv_operations()) for op in work),
        accesses=tuple(accesses.get(buffer, nn.AllRows()) for buffer in block.args),
        domains=tuple(domains.get(buffer, nn.Normal()) for buffer in block.args),
    )


def by_buffer(op: Op, facts: Mapping[str, T], kind: type[T]) -> Iterator[tuple[SSAValue, T]]:
    """An operand that another op of the kernel computes stands for itself."""
    operands = op.named_operands()
    for name, fact in facts.items():
        if name not in operands or not isinstance(fact, kind):
            raise CompileError(
                f"{op.name} describes '{name}' as {fact!r:.60}. "
                f"Give an nn.{kind.__name__} for any of {', '.join(operands)}."
            )
        if (value := operands[name]) is not None:
            yield value.owner.buffer if isinstance(value.owner, ReadOp) else value, fact
