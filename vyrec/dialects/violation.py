"""The error that a rule raises."""

from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException


class Violation(VerifyException):
    """`op` is well formed, but would crash or give wrong results."""

    def __init__(self, op: Operation, problem: str) -> None:
        super().__init__(f"{op.name}: {problem}")
        self.op, self.problem = op, problem


def name_of(buffer: SSAValue, otherwise: str = "a buffer") -> str:
    return f"%{buffer.name_hint}" if buffer.name_hint else otherwise
