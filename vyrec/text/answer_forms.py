"""What a request allows its answers to be. One description makes both their constraints and their readers."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from vyrec.errors import InputError
from vyrec.text.call_formats import CallFormat
from vyrec.text.replies import ReplyReader, thinking_after
from vyrec.text.tools import Tools, checked_tools

if TYPE_CHECKING:
    from vyrec.text.constraints import Constraint, ConstraintCompiler


class AnswerSyntax:
    """How one model writes its answers. The parts are functions, since few requests need them all."""

    def __init__(
        self,
        prompt_end: Callable[[list[int]], str],
        calls: Callable[[], CallFormat],
        can_reason: Callable[[], bool],
        compiler: Callable[[], "ConstraintCompiler"],
    ) -> None:
        self.prompt_end, self.calls, self.can_reason = prompt_end, calls, can_reason
        self._make_compiler = compiler
        self._compiler: ConstraintCompiler | None = None
        self._lock = threading.Lock()

    def compiler(self) -> "ConstraintCompiler":
        with self._lock:
            if self._compiler is None:
                self._compiler = self._make_compiler()
            return self._compiler


class AnswerForm:
    """JSON that follows `schema`, calls of `tools`, or free text.

    `required` demands a call: of any tool, or of the one that it names.
    """

    def __init__(
        self,
        syntax: AnswerSyntax,
        schema: dict[str, Any] | None = None,
        tools: Tools | None = None,
        required: bool | str = False,
        parallel: bool = True,
    ) -> None:
        self._syntax, self._schema, self._required, self._parallel = syntax, schema, required, parallel
        self._functions = [tool["function"] for tool in checked_tools(tools)]
        self._calls = syntax.calls() if tools else None
        self._compiled: dict[bool | None, Constraint] = {}

    def reader(self, prompt_tokens: list[int]) -> ReplyReader:
        return ReplyReader(self._syntax.prompt_end(prompt_tokens), self._calls)

    def constraint(self, prompt_tokens: list[int]) -> "Constraint | None":
        """For one answer. None if that is free."""
        if self._schema is None and self._required is False:
            return None
        thinking = thinking_after(self._syntax.prompt_end(prompt_tokens))
        if not self._syntax.can_reason():
            thinking = bool(thinking)
        if thinking not in self._compiled:
            self._compiled[thinking] = self._compile(thinking)
        return self._compiled[thinking].copy()

    def _compile(self, thinking: bool | None) -> "Constraint":
        functions, required = self._functions, self._required
        if isinstance(required, str):
            if not (functions := [function for function in functions if function["name"] == required]):
                raise InputError(f"A call of {required!r:.60} is required, but no tool has that name. Declare it.")
        elif required and not functions:
            raise InputError("A tool call is required, but there are no tools. Declare some.")
        return self._syntax.compiler().compile(
            self._schema,
            functions,
            self._calls,
            required=bool(required),
            parallel=self._parallel and not isinstance(required, str),
            thinking=thinking,
        )
