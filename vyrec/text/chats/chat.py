"""A chat to be answered, checked and in one shape for every chat format."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from vyrec.errors import ConfigError, InputError
from vyrec.text.efforts import EFFORT_CHOICES, is_effort
from vyrec.text.quoting import Markers, Quoter
from vyrec.text.tools import Tools, checked_tools

Messages = Sequence[Mapping[str, Any]]
Message = dict[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool")
PREFIX_FLAGS = ("prefix", "partial")  # DeepSeek's and Moonshot's.
BLANK_LINE = "\n\n"
EXAMPLE = '{"role": "user", "content": "Hello"}'


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    """Plain JSON data. Each `content` is a string, or None where the assistant said nothing."""
    tools: Tools = ()
    thinking: bool | None = None
    """None leaves the mode to the chat format."""
    effort: str | int | None = None
    continues: bool = False
    """Whether the answer goes on from the last message, in place of a new turn."""
    schema: Mapping[str, Any] | None = None
    """Of the answer, for formats that show it to the model."""
    preserves_thinking: bool | None = None
    """Whether the reasoning of earlier turns stays in the prompt. None leaves that to the chat format."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    """What else a template is given."""
    now: datetime = field(default_factory=datetime.now)
    """A template may be run more than once, and must see one time."""


class ChatFormat(Protocol):
    part_separator: str
    """Joins the text parts of a message."""

    def render(self, chat: Chat) -> str:
        """The prompt, up to where the answer begins."""

    def render_quoted(self, chat: Chat, markers: Markers, prompt: str) -> tuple[str, Quoter]:
        """`prompt` with those `markers` quoted that the chat spells out, and the quoter that did it."""


def checked_chat(
    messages: Messages,
    part_separator: str,
    *,
    tools: Tools | None = None,
    thinking: bool | None = None,
    reasoning_effort: str | int | None = None,
    preserve_thinking: bool | None = None,
    continue_final_message: bool = False,
    schema: Mapping[str, Any] | None = None,
    variables: Mapping[str, Any] | None = None,
) -> Chat:
    """It holds copies as plain JSON data, so that a template can reach no other object."""
    if not isinstance(messages, list | tuple) or not messages:
        raise InputError(f"A chat is a list of one or more messages such as {EXAMPLE}, not {messages!r:.60}.")
    for name, switch in (("thinking", thinking), ("preserve_thinking", preserve_thinking)):
        if not isinstance(switch, bool | None):
            raise ConfigError(f"{name} is {switch!r:.60}, but must be True, False or None.")
    if reasoning_effort is not None and not is_effort(reasoning_effort):
        raise ConfigError(f"reasoning_effort is {reasoning_effort!r:.60}. Use {EFFORT_CHOICES}.")
    if not isinstance(continue_final_message, bool):
        raise ConfigError(f"continue_final_message is {continue_final_message!r:.60}, but must be True or False.")
    if thinking is None and reasoning_effort:
        thinking = reasoning_effort != "none"
    effort = reasoning_effort if thinking and reasoning_effort != "none" else None
    checked = [checked_message(message, f"messages[{n}]", part_separator) for n, message in enumerate(messages)]
    continues = has_prefix(checked, continue_final_message)
    if not isinstance(variables, Mapping | None):
        raise ConfigError(f"variables is {variables!r:.60}, but must be a dict for the chat template.")
    given = plain_data(variables or {}, "variables")
    return Chat(checked, checked_tools(tools), thinking, effort, continues, schema, preserve_thinking, given)


def joined(texts: Iterable[str]) -> str:
    return BLANK_LINE.join(filter(None, texts))


def plain_data(fields: Mapping[str, Any], place: str) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps({key: value for key, value in fields.items() if value is not None})))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{place}: {error}. Use only strings, numbers, lists and dicts in it.") from error


def checked_message(message: Mapping[str, Any], place: str, part_separator: str) -> Message:
    if not isinstance(message, Mapping):
        raise InputError(f"{place} is {message!r:.60}, not a message such as {EXAMPLE}.")
    plain = plain_data(message, place)
    if plain.get("role") not in ROLES:
        raise InputError(f"{place} has the role {plain.get('role')!r:.60}. Use one of {', '.join(ROLES)}.")
    if "function_call" in plain:
        raise InputError(f"{place} has the deprecated function_call. Give it in tool_calls.")
    if plain["role"] == "assistant" and isinstance(plain.get("content"), list):
        plain = with_thinking_apart(plain, place)
    if reasoning := reasoning_of(plain, place):
        plain["reasoning_content"] = reasoning
    content = plain.get("content", plain.get("refusal"))
    if content is None and plain["role"] == "assistant" and (reasoning or plain.get("tool_calls")):
        return plain | {"content": None}
    parts = content if isinstance(content, list) else [content]
    return plain | {"content": part_separator.join(text_of(part, place) for part in parts)}


def with_thinking_apart(message: Message, place: str) -> Message:
    """Mistral's API gives reasoning as parts of the content."""
    parts, thoughts = [], list[Any]()
    for part in message["content"]:
        match part:
            case {"type": "thinking", "thinking": thought}:
                thoughts += thought if isinstance(thought, list) else [thought]
            case _:
                parts.append(part)
    reasoning = "".join(text_of(thought, place) for thought in thoughts)
    return ({"reasoning_content": reasoning} if reasoning else {}) | message | {"content": parts}


def text_of(part: Any, place: str) -> str:
    match part:
        case str(text) | {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
    raise InputError(f"{place} has the content {part!r:.60}. Give a string, or a list of text parts.")


def reasoning_of(message: Message, place: str) -> str:
    """DeepSeek's API calls it `reasoning_content`, and vLLM and OpenRouter `reasoning`."""
    texts = set()
    for key in ("reasoning_content", "reasoning"):
        if not isinstance(text := message.get(key, ""), str):
            raise InputError(f"{place} has the {key} {text!r:.60}. Give a string.")
        texts.add(text)
    if len(texts - {""}) > 1:
        raise InputError(f"{place} has a reasoning_content and a reasoning that differ. Give one of them.")
    return max(texts)


def has_prefix(messages: list[Message], is_demanded: bool) -> bool:
    """Whether the last message is the start of the answer."""
    last = len(messages) - 1
    for index, message in enumerate(messages):
        for flag in PREFIX_FLAGS:
            if not isinstance(value := message.get(flag, False), bool):
                raise InputError(f"messages[{index}] has the {flag} {value!r:.60}. Give true or false.")
            if value and index != last:
                raise InputError(f"messages[{index}] has {flag}, but only the last message can be continued.")
            is_demanded |= value
    if is_demanded and (messages[last]["role"] != "assistant" or messages[last].get("tool_calls")):
        raise InputError(
            f"messages[{last}] is to be continued, but only an assistant's message without tool_calls can be."
        )
    return is_demanded
