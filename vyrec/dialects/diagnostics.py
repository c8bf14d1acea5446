"""Errors that point at an op."""

from collections.abc import Iterator
from contextlib import contextmanager

from vyrec.dialects.locations import line_of, ops_at_fault, quote, symbol_around
from vyrec.errors import CompileError, Error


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
        if symbol := symbol_around(ops[0]):
            message += f"\n  in @{symbol}"
    if place is None:
        return Diagnostic(message)
    return Diagnostic(f"{place.filename.data}:{place.line.data}:{place.column.data}: {message}", place.line.data)


@contextmanager
def blaming_text() -> Iterator[None]:
    """Text may verify and still be what no pass would leave. A crash on one of its ops points at that line.

    One on IR that vyrec built is vyrec's own fault, and keeps its traceback.
    """
    try:
        yield
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        diagnostic = diagnose(error, f"this cannot be compiled ({cause}). Compare it with what --emit prints.")
        if diagnostic.line is None:
            raise
        raise diagnostic from error


@contextmanager
def in_symbol(name: str) -> Iterator[None]:
    """Puts the name of the kernel, function or program that is being compiled before an error's message."""
    try:
        yield
    except CompileError as error:
        raise CompileError(f"@{name}: {error}") from None
