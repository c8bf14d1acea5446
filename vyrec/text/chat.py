"""Chat messages, and the Jinja templates that write them as a prompt."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Protocol

from jinja2 import TemplateSyntaxError

from vyrec.errors import CheckpointError, InputError
from vyrec.text.call_formats import CallFormat
from vyrec.text.quoting import Markup, Quoter, any_of
from vyrec.text.replies import END_THINK as END_THINK
from vyrec.text.replies import THINK as THINK
from vyrec.text.replies import Content, Reasoning, ReplyReader
from vyrec.text.sandbox import Sandbox, run
from vyrec.text.tools import PROBE_TOOL, Call, Tools, calls_of
from vyrec.text.tools import to_json as to_json

Messages = Sequence[Mapping[str, Any]]

ROLES = ("system", "developer", "user", "assistant", "tool")
EXAMPLE = '{"role": "user", "content": "Hello"}'
QUESTION = {"role": "user", "content": "Hello"}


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
    silent = "" if plain.get("tool_calls") or plain.get("reasoning_content") else None
    content = plain.get("content", plain.get("refusal", silent))
    parts = content if isinstance(content, list) else [content]
    return plain | {"content": "".join(text_of(part, place) for part in parts)}


def text_of(part: Any, place: str) -> str:
    match part:
        case str(text) | {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
    raise InputError(f"{place} has the content {part!r:.60}. Give a string, or a list of text parts.")


def message_of(answer: str, prompt_end: str) -> dict[str, str]:
    """The assistant's message, with its reasoning set apart. The prompt or the answer may have opened that."""
    reader = ReplyReader(prompt_end)
    deltas = reader.push(answer) + reader.finish()
    message = {"role": "assistant", "content": "".join(d.text for d in deltas if isinstance(d, Content))}
    if reader.has_reasoning:
        message["reasoning_content"] = "".join(d.text for d in deltas if isinstance(d, Reasoning))
    return message


class ChatFormat(Protocol):
    """Writes checked messages and tools as a prompt. A `thinking` of None leaves the mode to the format."""

    def render(self, messages: list[dict[str, Any]], thinking: bool | None = None, tools: Tools = ()) -> str: ...

    def render_quoted(
        self, messages: list[dict[str, Any]], controls: list[str], thinking: bool | None, tools: Tools = ()
    ) -> tuple[str, Quoter]:
        """The prompt with those `controls` broken that the messages spell out, and the quoter that broke them."""


class ChatTemplate:
    """A checkpoint's template. Where it leaves tools or past calls out, they are put in the messages' text."""

    def __init__(
        self, source: str, path: Path, named_tokens: Mapping[str, str], calls: CallFormat | None = None
    ) -> None:
        self._path = path
        self._calls = calls
        self._knows_developers = "developer" in source
        try:
            self._template = Sandbox({**named_tokens, "raise_exception": self._refuse}).load(source)
        except TemplateSyntaxError as error:
            raise CheckpointError(
                f"{path}: line {error.lineno} of the chat template is invalid: {error.message} "
                "Correct the template, or continue raw text (--raw, /v1/completions)."
            ) from error
        except (RecursionError, SyntaxError) as error:
            raise CheckpointError(
                f"{path}: the chat template nests too deeply. "
                "Correct it, or continue raw text (--raw, /v1/completions)."
            ) from error

    def render(self, messages: list[dict[str, Any]], thinking: bool | None = None, tools: Tools = ()) -> str:
        return self.render_quoted(messages, [], thinking, tools)[0]

    def render_quoted(
        self, messages: list[dict[str, Any]], controls: list[str], thinking: bool | None, tools: Tools = ()
    ) -> tuple[str, Quoter]:
        messages = self._with_own_ids(messages)
        if not self._knows_developers:  # DeepSeek's templates would drop the message without a word.
            messages = [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]
        calls = [calls_of(message, f"messages[{index}]") for index, message in enumerate(messages)]
        quoter = Quoter(any_of(controls), [messages, tools, [call.arguments for made in calls for call in made]])
        quoted = [self._quote(message, made, quoter) for message, made in zip(messages, calls, strict=True)]
        if tools and not self._lists_tools:
            quoted, tools = with_system_text(quoted, quoter.join(self._declare(tools))), ()
        return self._run(quoted, thinking, quoter.quote(list(tools))), quoter

    def try_render(self, messages: list[dict[str, Any]], tools: Tools = ()) -> str:
        """The prompt, or "" if the template fails."""
        try:
            return self._run(messages, None, tools)
        except InputError:
            return ""

    def _run(self, messages: list[dict[str, Any]], thinking: bool | None, tools: Tools) -> str:
        mode = {} if thinking is None else {"thinking": thinking, "enable_thinking": thinking}
        data = {"messages": messages, "add_generation_prompt": True, "tools": tools or None, "documents": None}
        try:
            return run(self._template, mode | data)
        except InputError:
            raise
        except Exception as error:  # A template can fail in any way that Python can.
            raise InputError(
                f"{self._path}: the chat template failed on these messages: {error}. "
                "Check that they have the fields it expects, or continue raw text (--raw, /v1/completions)."
            ) from error

    def _quote(self, message: dict[str, Any], calls: Sequence[Call], quoter: Quoter) -> Any:
        """The message with its calls in the form that the template expects."""
        if not calls:
            return quoter.quote({key: value for key, value in message.items() if key != "tool_calls"})
        if self._arguments_type is None and self._calls:
            content = quoter.join([message["content"], *self._calls.write(calls)])
            return self._quote(message | {"tool_calls": []}, (), quoter) | {"content": content}
        entries = []
        for entry, call in zip(message["tool_calls"], calls, strict=True):
            arguments = entry["function"].get("arguments")
            if self._arguments_type is not str:
                arguments = call.arguments
            elif not arguments or not isinstance(arguments, str):
                arguments = to_json(call.arguments)
            entries.append({"type": "function", **entry, "function": entry["function"] | {"arguments": arguments}})
        return quoter.quote(message | {"tool_calls": entries})

    def _with_own_ids(self, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Kimi reads a function's name from the call's id, so a client's ids give way to the model's."""
        if not self._calls or not self._calls.call_id("", 0):
            return messages
        numbers, ids, renamed = itertools.count(), {}, []
        for index, message in enumerate(messages):
            if calls := calls_of(message, f"messages[{index}]"):
                own = [self._calls.call_id(call.name, next(numbers)) for call in calls]
                ids.update({str(call.id): new for call, new in zip(calls, own, strict=True)})
                entries = [entry | {"id": new} for entry, new in zip(message["tool_calls"], own, strict=True)]
                message = message | {"tool_calls": entries}
            elif "tool_call_id" in message:
                message = message | {"tool_call_id": ids.get(str(message["tool_call_id"]), message["tool_call_id"])}
            renamed.append(message)
        return renamed

    def _declare(self, tools: Tools) -> Iterator[str]:
        if not self._calls:
            raise InputError(
                f"{self._path}: the chat template ignores tools, so this model cannot call them. "
                "Send no tools, or use a model that was trained for them."
            )
        yield "## Tools\n\nThese functions are at your service. Each line describes one, with a JSON schema:\n\n"
        yield from (to_json(tool["function"]) + "\n" for tool in tools)
        yield "\nTo call one or more, end your answer in exactly this form, with arguments that fit the schema:\n\n"
        names = ("first_function", "second_function")
        examples = [Call(self._calls.call_id(name, n), name, {"parameter": "value"}) for n, name in enumerate(names)]
        yield Markup("".join(self._calls.write(examples)))

    @cached_property
    def _lists_tools(self) -> bool:
        with_tools = self.try_render([QUESTION], [PROBE_TOOL])
        return not with_tools or "vyrec_probe" in with_tools  # If it fails, let it say why on the real messages.

    @cached_property
    def _arguments_type(self) -> type | None:
        """What the template wants a past call's arguments as: `str` or `dict`. None if it leaves calls out."""
        arguments = {"vyrec_key": 1}
        for given, sign in ((to_json(arguments), to_json(arguments)), (arguments, "vyrec_key")):
            call = {"id": "123456789", "type": "function", "function": {"name": "vyrec_probe", "arguments": given}}
            answer = {"role": "assistant", "content": "", "tool_calls": [call]}
            result = {"role": "tool", "content": "1", "tool_call_id": call["id"]}
            if sign in self.try_render([QUESTION, answer, result]):
                return type(given)
        return None

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(f"{self._path}: the chat template refuses these messages: {reason}")


def with_system_text(messages: list[dict[str, Any]], text: str) -> list[dict[str, Any]]:
    """`text` joins the last system message, since some templates keep only that."""
    for index, message in reversed(list(enumerate(messages))):
        if message["role"] == "system":
            return [*messages[:index], message | {"content": f"{message['content']}\n\n{text}"}, *messages[index + 1 :]]
    return [{"role": "system", "content": text}, *messages]
