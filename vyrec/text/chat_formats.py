"""Chooses a checkpoint's formats for chats and for tool calls. Each is made when it is first needed."""

import re
from functools import cached_property

from vyrec.errors import InputError
from vyrec.text.call_formats import CallFormat, format_for
from vyrec.text.chat import ChatFormat
from vyrec.text.codec import Codec
from vyrec.text.deepseek_chat import CHATS
from vyrec.text.deepseek_passages import Passages
from vyrec.text.quoting import Markers
from vyrec.text.replies import END_THINK, THINK
from vyrec.text.template import Template
from vyrec.text.template_chat import TemplateChat
from vyrec.text.tools import Tools
from vyrec.text.vocabulary import Vocabulary

TAG = re.compile(r"<.+>|\[.+\]")


class ChatFormats:
    def __init__(self, vocabulary: Vocabulary, codec: Codec) -> None:
        self._vocabulary, self._codec = vocabulary, codec

    def known_calls(self) -> CallFormat:
        if not self._calls:
            raise InputError(
                f"{self._vocabulary.template_path}: this model has no format for tool calls that vyrec knows. "
                "Send no tools, or use a DeepSeek, Kimi-K2 or Granite 3 model."
            )
        return self._calls

    @cached_property
    def _calls(self) -> CallFormat | None:
        vocabulary = self._vocabulary
        template = vocabulary.tool_template or vocabulary.template
        if not template and vocabulary.family in CHATS:
            return CHATS[vocabulary.family].calls
        return format_for(template or "", self._codec.added_ids)

    @cached_property
    def can_reason(self) -> bool:
        return END_THINK in self._codec.added_ids or THINK in (self._vocabulary.template or "")

    @cached_property
    def markers(self) -> Markers:
        """Controls, and the ordinary added tokens that serve as tags in this model's chats."""
        vocabulary = self._vocabulary
        openings = self._calls.openings if self._calls else ()
        markup = " ".join([THINK, END_THINK, *openings, vocabulary.template or "", vocabulary.tool_template or ""])
        tags = {text for text in self._codec.added_ids if TAG.fullmatch(text) and text in markup}
        return Markers(self._codec.controls | tags)

    def for_tools(self, tools: Tools | None) -> ChatFormat:
        return self._tool_format if tools else self._chat_format

    @cached_property
    def _tool_format(self) -> ChatFormat:
        source = self._vocabulary.tool_template
        return self._from_template(source) if source else self._chat_format

    @cached_property
    def _chat_format(self) -> ChatFormat:
        vocabulary = self._vocabulary
        if vocabulary.template:
            return self._from_template(vocabulary.template)
        if vocabulary.family in CHATS:
            return CHATS[vocabulary.family](Passages(vocabulary))
        raise InputError(
            f"{vocabulary.template_path} has no chat template, so this model cannot answer messages. Have it "
            "continue raw text instead: pass --raw with --prompt, give generate() a string, or use /v1/completions."
        )

    def _from_template(self, source: str) -> ChatFormat:
        return TemplateChat(
            Template(source, self._vocabulary.template_path, self._vocabulary.named_tokens), self._calls
        )
