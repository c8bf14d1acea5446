"""A model's text as its users see it: ids, chat prompts and the forms of answers."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vyrec.errors import InputError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.answer_forms import AnswerForm, AnswerSyntax
from vyrec.text.chats.chat import Chat, Messages, checked_chat
from vyrec.text.chats.formats import ChatFormats
from vyrec.text.chats.template import Template
from vyrec.text.codec import Codec
from vyrec.text.infill import Infill
from vyrec.text.replies import ReplyReader
from vyrec.text.sampling_defaults import SamplingDefaults, read_sampling_defaults
from vyrec.text.tools import Tools
from vyrec.text.vocabularies.gguf_metadata import read_gguf_vocabulary
from vyrec.text.vocabularies.hub_files import read_hub_vocabulary
from vyrec.text.vocabulary import Vocabulary, turn_ends

if TYPE_CHECKING:
    from vyrec.text.constraints import Constraint


class Tokenizer(Codec):
    def __init__(self, vocabulary: Vocabulary, sampling_defaults: SamplingDefaults | None = None) -> None:
        super().__init__(vocabulary)
        self._vocabulary = vocabulary
        self._formats = ChatFormats(vocabulary, self)
        self.syntax = AnswerSyntax(self, self._formats)
        self.sampling_defaults = sampling_defaults or SamplingDefaults()
        self.folder = vocabulary.path.parent
        """Where the files lie that its errors name."""

    def with_template(self, source: str, path: Path) -> "Tokenizer":
        """With the chat template `source`, from the file `path`, in place of the checkpoint's."""
        vocabulary = self._vocabulary
        Template(source, path, vocabulary.named_tokens)  # One that does not parse is refused now.
        written = {self.added_ids[text] for text in turn_ends(self.added_ids) if text in source}
        changed = replace(
            vocabulary, template=source, template_path=path, tool_template=None, end_ids=vocabulary.end_ids | written
        )
        return Tokenizer(changed, self.sampling_defaults)

    @cached_property
    def template_variables(self) -> set[str]:
        """Those of a chat's `variables` that its templates read."""
        vocabulary = self._vocabulary
        sources = filter(None, (vocabulary.template, vocabulary.tool_template))
        templates = (Template(source, vocabulary.template_path, vocabulary.named_tokens) for source in sources)
        return {name for template in templates for name in template.options}

    @cached_property
    def infill(self) -> Infill:
        """It raises if the model has no tokens for fill-in-the-middle."""
        return Infill(self._vocabulary, self)

    def encode_chat(self, messages: Messages, *, context: int | None = None, **options: Any) -> list[int]:
        """The ids from which the model answers `messages`. Only the chat format can write markup.

        The `options` are `tools`, `thinking`, `reasoning_effort`, `preserve_thinking`, `continue_final_message`,
        `schema` and `variables`.
        """
        return self.encode_checked(self.checked_chat(messages, **options), context)

    def render_chat(self, messages: Messages, **options: Any) -> str:
        """`messages` as the chat format writes them, up to where the answer begins."""
        chat = self.checked_chat(messages, **options)
        return self._formats.for_tools(chat.tools).render(chat)

    def checked_chat(self, messages: Messages, **options: Any) -> Chat:
        return checked_chat(messages, self._formats.for_tools(options.get("tools")).part_separator, **options)

    def encode_checked(self, chat: Chat, context: int | None = None) -> list[int]:
        chat_format = self._formats.for_tools(chat.tools)
        try:
            self.check_length(prompt := chat_format.render(chat), context)
            quoted, quoter = chat_format.render_quoted(chat, self._formats.markers, prompt)
        except RecursionError as error:
            raise InputError("The messages or tools nest too deeply. Flatten them.") from error
        return self.encode_quoted(quoted, quoter, context)

    def reply_reader(self, prompt_tokens: list[int], tools: Tools | None = None) -> ReplyReader:
        """Takes the answer to a prompt apart. Without `tools`, nothing in it is a call."""
        return AnswerForm(self.syntax, tools=tools).reader(prompt_tokens)

    def constraint(
        self,
        prompt_tokens: list[int],
        *,
        schema: dict[str, Any] | None = None,
        tools: Tools | None = None,
        required: bool | str = False,
        parallel: bool = True,
    ) -> "Constraint | None":
        """Keeps the answer to JSON that follows `schema`, or to calls of `tools`. None if the answer is free.

        `required` demands a call: of any tool, or of the one that it names.
        """
        form = AnswerForm(self.syntax, schema, tools, required, parallel)
        if schema is not None and form.enforced[None].sets:
            raise InputError("The schema cannot be enforced by tokens alone: it has uniqueItems. Use generate.")
        form.warn_of_skipped()
        return form.constraint(prompt_tokens)


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer | None:
    """The checkpoint's own tokenizer, or None if it has none."""
    vocabulary = (read_gguf_vocabulary if checkpoint.kind == "gguf" else read_hub_vocabulary)(checkpoint)
    return Tokenizer(vocabulary, read_sampling_defaults(checkpoint)) if vocabulary else None
