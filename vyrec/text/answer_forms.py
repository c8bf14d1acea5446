"""What a request allows its answers to be. One description makes both their constraints and their readers."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from vyrec.errors import InputError
from vyrec.text.call_formats import CallFormat
from vyrec.text.replies import CallReader, ReplyReader, thinking_after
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

    `required` demands a call: of any tool, or of the one that it names. `strict` is that of `schema`.
    An empty list of `tools` is for a chat whose tools may not be called now.
    """

    def __init__(
        self,
        syntax: AnswerSyntax,
        schema: dict[str, Any] | None = None,
        tools: Tools | None = None,
        required: bool | str = False,
        parallel: bool = True,
        strict: bool = True,
    ) -> None:
        self._syntax, self._schema, self._strict = syntax, schema, strict
        self._required, self._parallel = bool(required), parallel and not isinstance(required, str)
        functions = [tool["function"] for tool in checked_tools(tools)]
        if isinstance(required, str):
            if not (functions := [function for function in functions if function["name"] == required]):
                raise InputError(f"A call of {required!r:.60} is required, but no tool has that name. Declare it.")
        elif required and not functions:
            raise InputError("A tool call is required, but there are no tools. Declare some.")
        self._functions = functions
        self._calls = syntax.calls() if functions else None
        self._call_reader: CallReader | None = self._calls
        if not functions:
            with suppress(InputError):  # A model with no format for calls has no tags to hide.
                self._call_reader = syntax.calls().without_tools() if tools is None else syntax.calls()
        self._compiled: dict[bool | None, Constraint] = {}

    def reader(self, prompt_tokens: list[int]) -> ReplyReader:
        return ReplyReader(
            self._syntax.prompt_end(prompt_tokens),
            self._call_reader,
            {function["name"]: function.get("parameters") for function in self._functions},
            parallel=self._parallel,
            is_json=self._schema is not None,
        )

    def constraint(self, prompt_tokens: list[int]) -> "Constraint | None":
        """For one answer. None if that is free."""
        if self._schema is None and not self._required and not any(each.get("strict") for each in self._functions):
            return None
        thinking = thinking_after(self._syntax.prompt_end(prompt_tokens))
        if not self._syntax.can_reason():
            thinking = bool(thinking)
        if thinking not in self._compiled:
            self._compiled[thinking] = self._syntax.compiler().compile(
                self._schema,
                self._functions,
                self._calls,
                required=self._required,
                parallel=self._parallel,
                thinking=thinking,
                strict=self._strict,
            )
        return self._compiled[thinking].copy()
