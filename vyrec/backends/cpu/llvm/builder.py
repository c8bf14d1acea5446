"""An LLVM function for a CPU, as it grows."""

from vyrec.backends.llvm.function import Function, Rules
from vyrec.dialects import vec
from vyrec.targets import Cpu


class CpuBuilder(Function):
    def __init__(self, op: vec.FunctionOp, cpu: Cpu, rules: Rules, globals: dict[str, str]) -> None:
        super().__init__(op, rules, globals)
        self.cpu, self.allocas = cpu, list[str]()

    def address(self, op: vec.AccessOp) -> str:
        address = self.let(f"getelementptr i8, {self.typed(op.base, op.offset)}")
        return self.let(f"getelementptr i8, ptr {address}, i64 {op.plus.data}") if op.plus.data else address
