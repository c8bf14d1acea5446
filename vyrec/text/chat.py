"""Chat messages, and the Jinja templates that write them as a prompt."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn, Protocol

from jinja2 import TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from vyrec.errors import CheckpointError, InputError
from vyrec.text.quoting import Quoter, any_of

Messages = Sequence[Mapping[str, Any]]

ROLES = ("system", "developer", "user", "assistant", "tool")
EXAMPLE = '{"role": "user", "content": "Hello"}'
THINK, END_THINK = "<think>", "</think>"


def checked_messages(messages: Messages) -> list[dict[str, Any]]:
    """A copy of `messages` as plain JSON data, so that a template can reach no other object."""
    if not isinstance(messages, list | tuple) or not messages:
        raise InputError(f"A chat is a list of one or more messages such as {EXAMPLE}, not {messages!r:.60}.")
    return [checked_message(message, f"messages[{index}]") for index, message in enumerate(messages)]


def checked_message(message: Mapping[str, Any], place: str) -> dict[str, Any]:
    if not isinstance(message, Mapping):
        raise InputError(f"{place} is {message!r:.60}, not a message such as {EXAMPLE}.")
    try:
        plain = json.loads(json.dumps({key: value for key, value in message.items() if value is not None}))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{place}: {error}. Use only strings, numbers, lists and dicts in a message.") from error
    if plain.get("role") not in ROLES:
        raise InputError(f"{place} has the role {plain.get('role')!r:.60}. Use one of {', '.join(ROLES)}.")
    content = plain.get("content", "" if plain.get("tool_calls") or plain.get("reasoning_content") else None)
    parts = content if isinstance(content, list) else [content]
    return plain | {"content": "".join(text_of(part, place) for part in parts)}


def text_of(part: Any, place: str) -> str:
    match part:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
    raise InputError(f"{place} has the content {part!r:.60}. Give a string, or a list of text parts.")


def message_of(answer: str, prompt_end: str) -> dict[str, str]:
    """The assistant's message, with its reasoning set apart. The prompt or the answer may have opened that."""
    prompt_end = prompt_end.rstrip()
    if not prompt_end.endswith(THINK):
        if prompt_end.endswith(END_THINK) or not answer.lstrip().startswith(THINK):
            return {"role": "assistant", "content": answer}
        answer = answer.partition(THINK)[2]
    reasoning, _, content = answer.partition(END_THINK)
    return {"role": "assistant", "content": content, "reasoning_content": reasoning}


class ChatFormat(Protocol):
    """Writes checked messages as a prompt. A `thinking` of None leaves the mode to the format."""

    def render(self, messages: list[dict[str, Any]], thinking: bool | None = None) -> str: ...

    def render_quoted(
        self, messages: list[dict[str, Any]], controls: list[str], thinking: bool | None
    ) -> tuple[str, Quoter]:
        """The prompt with those `controls` broken that the messages spell out, and the quoter that broke them."""


class ChatTemplate:
    """A checkpoint's template. It is a stranger's program, so it runs in Jinja's sandbox."""

    def __init__(self, source: str, path: Path, named_tokens: Mapping[str, str]) -> None:
        self._path = path
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, GenerationTag]
        )
        sandbox.filters["tojson"] = to_json
        sandbox.globals.update(named_tokens, raise_exception=self._refuse, strftime_now=format_now)
        try:
            self._template = sandbox.from_string(source)
        except TemplateSyntaxError as error:
            raise CheckpointError(
                f"{path}: line {error.lineno} of the chat template is invalid: {error.message} "
                "Correct the template, or continue raw text (--raw)."
            ) from error

    def render(self, messages: list[dict[str, Any]], thinking: bool | None = None) -> str:
        mode = {} if thinking is None else {"thinking": thinking, "enable_thinking": thinking}
        try:
            return self._template.render(
                mode, messages=messages, add_generation_prompt=True, tools=None, documents=None
            )
        except InputError:
            raise
        except Exception as error:  # A template can fail in any way that Python can.
            raise InputError(
                f"{self._path}: the chat template failed on these messages: {error}. "
                "Check that they have the fields it expects, or continue raw text (--raw)."
            ) from error

    def render_quoted(
        self, messages: list[dict[str, Any]], controls: list[str], thinking: bool | None
    ) -> tuple[str, Quoter]:
        quoter = Quoter(any_of(controls), messages)
        return self.render(quoter.quote(messages), thinking), quoter

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(f"{self._path}: the chat template refuses these messages: {reason}")


class GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it only writes its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def format_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
