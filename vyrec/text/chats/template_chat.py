"""The chat format of a checkpoint that has a template. The prompt is what the template writes, or there is none."""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from vyrec.errors import InputError
from vyrec.text.calls.format import CallFormat
from vyrec.text.chats.chat import Chat, Message
from vyrec.text.chats.past_calls import one_call_per_turn, with_own_ids, with_results_answered
from vyrec.text.chats.template import Template
from vyrec.text.chats.tool_listings import tool_listing
from vyrec.text.chats.typescript_tools import typescript_tools
from vyrec.text.efforts import EFFORTS, effort_name, nearest_effort
from vyrec.text.quoting import Markers, Quoter, unused_characters
from vyrec.text.replies import MISTRAL_TAGS, USUAL_TAGS, ThinkTags
from vyrec.text.tools import calls_of, to_json

PROBE = "vyrec_probe"
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
NO_MARKERS = Markers(())


class TemplateChat:
    """Where the template has no place for tools or past calls, they are put in the messages' text."""

    part_separator = ""

    def __init__(self, template: Template, calls: CallFormat | None = None, tags: ThinkTags = USUAL_TAGS) -> None:
        self._template, self._calls, self._tags = template, calls, tags

    def render(self, chat: Chat) -> str:
        prompt = self._prompt(self._adapted(chat, Quoter(NO_MARKERS, ())))
        if chat.tools and not any(tool["function"]["name"] in prompt for tool in chat.tools):
            raise self._refusal("leaves the tools out of this chat", "Start it with a system message, or send no tools")
        return prompt

    def render_quoted(self, chat: Chat, markers: Markers, prompt: str) -> tuple[str, Quoter]:
        arguments = [call.arguments for message in chat.messages for call in calls_of(message, "A message")]
        quoter = Quoter(markers, [prompt, chat.messages, chat.tools, arguments, chat.variables])
        if quoter.quote(data := [chat.messages, list(chat.tools), arguments, chat.variables]) == data:
            return prompt, quoter
        quoted = self._prompt(self._adapted(chat, quoter))
        if quoter.unquote(quoted) == prompt:
            return quoted, quoter
        # The template acts on the markers that it finds in messages. That is harmless if none of them gets through.
        if markers.pattern.findall(quoted) == markers.pattern.findall(prompt):
            return prompt, quoter
        raise self._refusal("would take markup that the messages spell out for its own", "Remove the markup")

    def _adapted(self, chat: Chat, quoter: Quoter) -> Chat:
        """`chat` in the form that the template expects, quoted."""
        messages = one_call_per_turn(chat.messages) if self._calls and self._calls.one_per_turn else chat.messages
        if (answered := with_results_answered(messages)) != messages and self._wants_results_answered:
            messages = answered
        messages = [self._with_known_fields(message) for message in with_own_ids(messages, self._calls)]
        variables = {
            name: quoter.quote(value) for name, value in chat.variables.items() if name in self._template.options
        }
        if chat.tools and "tools_ts_str" in self._template.variables:  # Kimi's own tokenizer gives it these.
            variables["tools_ts_str"] = quoter.quote(typescript_tools(chat.tools))
        effort = chat.effort and self._known_effort(effort_name(chat.effort))
        chat = replace(chat, messages=messages, effort=effort, variables=variables)
        form = self._form_of_calls(chat) if any(message.get("tool_calls") for message in messages) else (dict, "")
        messages = [self._quoted(message, *form, quoter) for message in messages]
        if not chat.tools or "tools" in self._template.variables:
            return replace(chat, messages=messages, tools=quoter.quote(list(chat.tools)))
        if not self._calls:
            cure = "Send no tools, or use a model that was trained for them"
            raise self._refusal("ignores tools, so this model cannot call them", cure)
        listing = quoter.join(tool_listing(self._calls, chat.tools))
        return replace(chat, messages=with_system_text(messages, listing), tools=())

    @cached_property
    def _wants_results_answered(self) -> bool:
        """Mistral's templates refuse a user's message that follows a tool's result."""
        question, call = {"role": "user", "content": PROBE}, {"id": "a" * 9, "function": {"name": PROBE}}
        calling = with_calls({"role": "assistant", "content": "", "tool_calls": [call]}, [{}], "")
        messages = [question, calling, {"role": "tool", "tool_call_id": call["id"], "content": PROBE}, question]
        return not self._takes(Chat(messages)) and self._takes(Chat(with_results_answered(messages)))

    def _takes(self, chat: Chat) -> bool:
        try:
            self._run(chat)
        except InputError:
            return False
        return True

    def _known_effort(self, effort: str) -> str:
        return nearest_effort(effort, self._efforts or EFFORTS)

    @cached_property
    def _efforts(self) -> list[str]:
        """Those that the template takes. Qwen3.8's refuses all but three."""
        question = {"role": "user", "content": PROBE}
        return [effort for effort in EFFORTS if self._takes(Chat([question], thinking=True, effort=effort))]

    def _with_known_fields(self, message: Message) -> Message:
        words = self._template.words
        if message["role"] == "developer" and "developer" not in words:  # DeepSeek's templates would drop the message.
            return message | {"role": "system"}
        if reasoning := message.get("reasoning_content"):
            return {field: reasoning for field in REASONING_FIELDS if field in words} | message
        return message

    def _form_of_calls(self, chat: Chat) -> tuple[type | None, str | None]:
        """The type in which the template takes past calls' arguments, and the content of a message that has only calls.

        The type is None if it has no place for calls, and the content is None if it has none for calls beside text.
        This very chat is tried, since a template may refuse any other.
        """
        arguments = {PROBE: 1}
        for silence, (given, sign) in itertools.product(("", None), ((to_json(arguments),) * 2, (arguments, PROBE))):
            messages = [with_calls(message, itertools.repeat(given), silence) for message in chat.messages]
            if silence is None:
                messages = [each | {"content": None} if "tool_calls" in each else each for each in messages]
            with suppress(InputError):
                if sign in self._run(replace(chat, messages=messages)):
                    return type(given), silence
        return (dict if "tool_calls" in self._template.words or not self._calls else None), ""

    def _quoted(self, message: Message, kind: type | None, silence: str | None, quoter: Quoter) -> Any:
        calls = calls_of(message, "A message")
        arguments: list[Any] = [call.arguments for call in calls]
        if kind is str:
            given = (entry["function"].get("arguments") for entry in message.get("tool_calls", ()))
            pairs = zip(given, arguments, strict=True)
            arguments = [text if text and isinstance(text, str) else to_json(value) for text, value in pairs]
        message = with_calls(message, arguments, silence)
        quoted = quoter.quote(message)
        if message["role"] == "assistant" and quoted["content"]:  # The model wrote these, and templates look for them.
            for tag in self._tags:
                quoted["content"] = quoted["content"].replace(quoter.quote(tag), tag)
        if calls and self._calls and (kind is None or (silence is None and quoted["content"])):
            del quoted["tool_calls"]
            quoted["content"] += quoter.join(self._calls.write(calls))
        return quoted

    def _prompt(self, chat: Chat) -> str:
        if not chat.continues:
            return self._with_new_turn(chat)
        *earlier, last = chat.messages
        if last["content"]:
            if prompt := self._through(chat, ["content"]):
                return prompt
            raise self._refusal("leaves the last message out", "Have the model write a new turn")
        reasoning = last.get("reasoning_content", "") if chat.thinking is not False else ""
        if reasoning and (prompt := self._through(chat, [field for field in REASONING_FIELDS if field in last])):
            return prompt
        prompt = self._with_new_turn(replace(chat, messages=earlier))
        if reasoning and not prompt.rstrip().endswith(self._tags.begin):
            raise self._refusal("has no place for reasoning to continue", "Turn thinking on, or continue the content")
        return prompt + str(reasoning)

    def _through(self, chat: Chat, fields: list[str]) -> str:
        """The prompt up to the end of the last message's `fields`, or "" if the template leaves those out."""
        *earlier, last = chat.messages
        mark = next(unused_characters([chat.messages, chat.tools, chat.variables]))
        marked = last | {field: f"{last[field]}{mark} " for field in fields}
        prompt, _, rest = self._run(replace(chat, messages=[*earlier, marked]), new_turn=False).rpartition(mark)
        return prompt if rest.startswith(" ") else prompt.rstrip()  # A template that trims would trim there too.

    def _with_new_turn(self, chat: Chat) -> str:
        prompt = self._run(chat)
        roles = [message["role"] for message in chat.messages]
        if roles[-1:] in (["user"], ["tool"]) or prompt != self._run(chat, new_turn=False):
            return prompt
        # The prompt may yet end as it does after a question or a result, as when system messages move to the start.
        spoken = [message for message in chat.messages if message["role"] != "system"]
        last = spoken[-1] if spoken and spoken[-1]["role"] == "tool" else {"role": "user"}
        with suppress(InputError):
            asked = self._run(replace(chat, messages=[*chat.messages, last | {"content": PROBE}]))
            if PROBE not in asked or prompt.rstrip().endswith(asked.rpartition(PROBE)[2].strip()):
                return prompt
        cure = "End the chat with a user's message, or with an assistant's that has \"prefix\": true"
        raise self._refusal("opens no turn for the answer after these messages", cure)

    def _run(self, chat: Chat, new_turn: bool = True) -> str:
        modes = {"thinking": chat.thinking, "enable_thinking": chat.thinking, "reasoning_effort": chat.effort}
        if chat.preserves_thinking is not None:
            modes |= {"preserve_thinking": chat.preserves_thinking, "clear_thinking": not chat.preserves_thinking}
        given = {name: value for name, value in {**modes, **chat.variables}.items() if value is not None}
        messages, tools = list(map(self._with_reasoning_inside, chat.messages)), chat.tools or None
        return self._template.run(chat.now, messages=messages, tools=tools, add_generation_prompt=new_turn, **given)

    def _with_reasoning_inside(self, message: Message) -> Message:
        """Mistral's templates take reasoning as a part of the content."""
        is_apart = self._tags != MISTRAL_TAGS or "reasoning_content" in self._template.words
        if is_apart or message["role"] != "assistant" or not (reasoning := message.get("reasoning_content")):
            return message
        return message | {"content": self._tags.begin + reasoning + self._tags.end + (message["content"] or "")}

    def _refusal(self, fault: str, cure: str) -> InputError:
        return InputError(f"{self._template.path}: the chat template {fault}. {cure}.")


def with_calls(message: Message, arguments: Iterable[Any], silence: str | None) -> Message:
    """`message` with these arguments in its calls, and `silence` as its content if it has only calls."""
    if not message.get("tool_calls"):
        fields = {key: value for key, value in message.items() if key != "tool_calls"}
        return fields | {"content": message["content"] or ""}
    entries = [
        {"type": "function", **entry, "function": entry["function"] | {"arguments": given}}
        for entry, given in zip(message["tool_calls"], arguments, strict=False)
    ]
    return message | {"content": message["content"] or silence, "tool_calls": entries}


def with_system_text(messages: list[Message], text: str) -> list[Message]:
    """`text` joins the last system message, since some templates keep only that."""
    for index, message in reversed(list(enumerate(messages))):
        if message["role"] == "system":
            return [*messages[:index], message | {"content": message["content"] + text}, *messages[index + 1 :]]
    return [{"role": "system", "content": text}, *messages]
