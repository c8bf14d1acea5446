"""What a request allows its answers to be. One description makes both their constraints and their readers."""

import threading
import warnings
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from vyrec.errors import InputError
from vyrec.text.chats.formats import ChatFormats
from vyrec.text.codec import Codec
from vyrec.text.replies import CallReader, ReplyReader, thinking_after
from vyrec.text.schemas.limits import checked_schema, place_of
from vyrec.text.schemas.parameters import arguments_schema
from vyrec.text.tools import Tools, checked_tools

if TYPE_CHECKING:
    from vyrec.text.constraints import Constraint, ConstraintCompiler
    from vyrec.text.schemas.exact import ExactSchema

PROMPT_TAIL = 32  # Tokens: enough for `</think>` and line breaks, a byte at a time.


class AnswerSyntax:
    """How one model writes its answers."""

    def __init__(self, codec: Codec, formats: ChatFormats) -> None:
        self._codec, self.formats = codec, formats
        self._compiler: ConstraintCompiler | None = None
        self._lock = threading.Lock()

    def prompt_end(self, prompt_tokens: list[int]) -> str:
        """Text from which `thinking_after` tells whether the answer begins in its reasoning."""
        codec, tags = self._codec, self.formats.think_tags
        if not codec.added_ids.keys() >= set(tags):
            return codec.decode(prompt_tokens[-PROMPT_TAIL:])
        # Tags that a message spells out are other tokens. A prefix may go on long after the tag that opened it.
        added = (codec.added_texts.get(token, "") for token in reversed(prompt_tokens))
        last = next((text for text in added if text in tags or text in codec.controls), "")
        return last if last in tags else ""

    def reasoning_reader(self, prompt_tokens: list[int], keeps_tags: bool = False) -> ReplyReader:
        """It sets only the reasoning apart."""
        return ReplyReader(self.prompt_end(prompt_tokens), keeps_tags=keeps_tags, tags=self.formats.think_tags)

    def call_id(self, index: int) -> str:
        """A new id for the call that has this place in its answer."""
        return self.formats.known_calls().new_id(index)

    def compiler(self) -> "ConstraintCompiler":
        from vyrec.text.constraints import ConstraintCompiler  # Only constrained answers need llguidance.

        with self._lock:
            if self._compiler is None:
                codec, names, tags = self._codec, self.formats.answer_markers, self.formats.think_tags
                tokens = [codec.token_bytes(token) for token in range(codec.vocab_size)]
                markers = {text: index for text, index in codec.added_ids.items() if text in names}
                self._compiler = ConstraintCompiler(tokens, markers, codec.end_ids, codec.encode_plain, tags)
            return self._compiler


class AnswerForm:
    """JSON that follows `schema`, calls of `tools`, or free text.

    `required` demands a call: of any tool, or of the one that it names. Unless `schema` is `strict`, its
    keywords that cannot be enforced are skipped; each tool says so for itself.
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
        self._calls = syntax.formats.known_calls() if functions else None
        self._call_reader: CallReader | None = self._calls
        if not functions:
            with suppress(InputError):  # A model with no format for calls has no tags to hide.
                calls = syntax.formats.known_calls()
                self._call_reader = calls.without_tools() if tools is None else calls
        self._compiled: dict[bool | None, Constraint] = {}

    @property
    def skipped(self) -> list[str]:
        """A sentence for each keyword that is not enforced."""
        return [note for exact in self.enforced.values() for note in exact.skipped]

    def warn_of_skipped(self) -> None:
        for note in self.skipped:
            warnings.warn(note, stacklevel=1)

    @cached_property
    def enforced(self) -> dict[str | None, "ExactSchema"]:
        """The schemas of functions by their names, and the answer's own under None.

        In an answer that is free, only the calls of strict functions are held to their schemas.
        """
        is_free = self._schema is None and not self._required
        functions = [function for function in self._functions if function.get("strict") or not is_free]
        if is_free and not functions:
            return {}
        from vyrec.text.schemas.exact import exact_schema  # Only constrained answers need llguidance.

        enforced: dict[str | None, ExactSchema] = {}
        for function in functions:
            name, strict = function["name"], bool(function.get("strict"))
            apart = self._syntax.formats.known_calls().arguments_apart
            enforced[name] = exact_schema(arguments_schema(function), place_of(name), strict, apart=apart)
        if self._schema is not None:
            enforced[None] = exact_schema(checked_schema(self._schema, place_of(None)), place_of(None), self._strict)
        return enforced

    def reader(self, prompt_tokens: list[int], keeps_tags: bool = False) -> ReplyReader:
        return ReplyReader(
            self._syntax.prompt_end(prompt_tokens),
            self._call_reader,
            {each["name"]: self._schema_of(each["name"], each.get("parameters")) for each in self._functions},
            sets={name: exact.sets for name, exact in self.enforced.items() if exact.sets},
            parallel=self._parallel,
            is_json=self._schema is not None,
            keeps_tags=keeps_tags,
            tags=self._syntax.formats.think_tags,
        )

    def constraint(self, prompt_tokens: list[int]) -> "Constraint | None":
        """For one answer. None if that is free."""
        if not self.enforced:
            return None
        thinking = thinking_after(self._syntax.prompt_end(prompt_tokens), self._syntax.formats.think_tags)
        if not self._syntax.formats.can_reason:
            thinking = bool(thinking)
        if thinking not in self._compiled:
            self._compiled[thinking] = self._syntax.compiler().compile(
                self._schema_of(None, None),
                {each["name"]: self._schema_of(each["name"], {"type": "object"}) for each in self._functions},
                self._calls,
                required=self._required,
                parallel=self._parallel,
                thinking=thinking,
            )
        return self._compiled[thinking].copy()

    def _schema_of(self, name: str | None, otherwise: Any) -> Any:
        return self.enforced[name].schema if name in self.enforced else otherwise
