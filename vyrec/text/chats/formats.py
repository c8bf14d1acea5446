"""Chooses a checkpoint's formats for chats and for tool calls. Each is made when it is first needed."""

import re
from functools import cached_property

from vyrec.errors import InputError
from vyrec.text.calls.detection import format_for
from vyrec.text.calls.format import CallFormat
from vyrec.text.chats.chat import ChatFormat
from vyrec.text.chats.deepseek import CHATS
from vyrec.text.chats.template import Template
from vyrec.text.chats.template_chat import TemplateChat
from vyrec.text.codec import Codec
from vyrec.text.quoting import Markers
from vyrec.text.replies import MISTRAL_TAGS, USUAL_TAGS, ThinkTags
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
                "Send no tools, or use a DeepSeek, GLM, Granite, Kimi, Llama 3, Mistral or Qwen model."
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
    def think_tags(self) -> ThinkTags:
        """Those that the template writes or, failing that, the vocabulary has."""
        known, template = (USUAL_TAGS, MISTRAL_TAGS), self._vocabulary.template or ""
        written = (tags for source in (template, self._codec.added_ids) for tags in known if tags.end in source)
        return next(written, USUAL_TAGS)

    @cached_property
    def can_reason(self) -> bool:
        tags = self.think_tags
        return tags.end in self._codec.added_ids or tags.begin in (self._vocabulary.template or "")

    @cached_property
    def answer_markers(self) -> set[str]:
        """The tags that a constrained answer writes as their tokens, and never letter by letter."""
        openings = self._calls.openings if self._calls else ()
        return {*self._codec.controls, *self.think_tags, *openings}

    @cached_property
    def markers(self) -> Markers:
        """Controls, and the ordinary added tokens that serve as tags in this model's chats."""
        vocabulary = self._vocabulary
        openings = self._calls.openings if self._calls else ()
        markup = " ".join([*self.think_tags, *openings, vocabulary.template or "", vocabulary.tool_template or ""])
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
            return CHATS[vocabulary.family](vocabulary)
        raise InputError(
            f"{vocabulary.template_path} has no chat template, so this model cannot answer messages. Have it "
            "continue raw text instead: pass --raw with --prompt, give generate() a string, or use /v1/completions."
        )

    def _from_template(self, source: str) -> ChatFormat:
        template = Template(source, self._vocabulary.template_path, self._vocabulary.named_tokens)
        return TemplateChat(template, self._calls, self.think_tags)
