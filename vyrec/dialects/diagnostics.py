"""Errors that point at an op."""

from vyrec.dialects.origins import line_of, ops_at_fault, quote
from vyrec.errors import CompileError


class Diagnostic(CompileError):
    """`line` is in the IR text that was parsed, or None for IR that was built."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def diagnose(error: BaseException, message: str, *, show_op: bool = False) -> Diagnostic:
    """`message` after the place of the op that caused `error`. Without a place, or with `show_op`, it is quoted."""
    ops = list(ops_at_fault(error))
    place = next(filter(None, map(line_of, ops)), None)
    if ops and (show_op or place is None):
        message += f"\n  at {quote(ops[0])}"
    if place is None:
        return Diagnostic(message)
    return Diagnostic(f"{place.filename.data}:{place.line.data}:{place.column.data}: {message}", place.line.data)
