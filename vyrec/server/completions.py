"""`/v1/completions`"""

import codecs
from collections.abc import Iterable
from typing import Any

from vyrec.engine.requests import EngineRequest, Update
from vyrec.server.bodies import MOST_CHOICES, CompletionBody
from vyrec.server.choices import Choice
from vyrec.server.engine_requests import engine_requests
from vyrec.server.failures import Refusal, blaming
from vyrec.server.fields import Json
from vyrec.server.forms import text_form
from vyrec.text.language_model import LanguageModel, tokenizer_of
from vyrec.text.logprobs import Score
from vyrec.text.prompts import Prompt, checked_prompt
from vyrec.text.replies import Content, Reasoning, text_in
from vyrec.text.tokenizer import Tokenizer

COLUMNS = ("tokens", "token_logprobs", "top_logprobs", "text_offset")


def completion_choices(model: LanguageModel, body: CompletionBody) -> list[Choice]:
    if body.best_of not in (None, body.n):
        raise Refusal("best_of is not supported. Ask for n choices with logprobs.", "best_of", "unsupported_parameter")
    if body.suffix and body.echo:
        raise Refusal("echo cannot go with suffix. Leave one of them out.", "echo", "invalid_value")
    tokenizer, choices = tokenizer_of(model), list[Choice]()
    form = text_form(tokenizer, body)
    if body.suffix:
        with blaming("suffix", tokenizer.folder):
            _ = tokenizer.infill  # It raises for a model that has no such tokens.
    for given in prompts_of(body.prompt, body.n):
        with blaming("prompt"):
            prompt = prompt_of(model, body, given)
        text = given if isinstance(given, str) else tokenizer.decode(prompt.tokens)
        for request in engine_requests(model, body, prompt, form):
            request.scores_prompt = body.echo and body.alternatives is not None
            choices.append(TextChoice(request, text, body.echo))
    return choices


def prompt_of(model: LanguageModel, body: CompletionBody, given: str | list[int]) -> Prompt:
    if isinstance(given, str) and not (body.add_special_tokens or body.suffix):
        (tokenizer := tokenizer_of(model)).check_length(given, model.context)
        given = tokenizer.encode(given)
    return checked_prompt(model, given, suffix=body.suffix)


def prompts_of(given: Any, choices: int) -> list[str | list[int]]:
    def is_one(prompt: Any) -> bool:
        return isinstance(prompt, str) or isinstance(prompt, list) and all(type(token) is int for token in prompt)

    prompts = [given] if is_one(given) else given
    if not isinstance(prompts, list) or not all(map(is_one, prompts)):
        cure = "Give a string, a list of token ids, or a list of those."
        raise Refusal.quoting(f"prompt is {given!r:.60}. {cure}", "prompt")
    if (count := len(prompts) * choices) > MOST_CHOICES:
        raise Refusal(
            f"prompt and n make {count:,} choices, but {MOST_CHOICES} is the limit.", "prompt", "invalid_value"
        )
    return prompts


class TextChoice(Choice):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, request: EngineRequest, prompt: str, echo: bool) -> None:
        super().__init__(request)
        self._echo = prompt if echo else None
        self._chunks: list[Json] = []
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")
        self._offset = len(prompt)
        if echo:
            self._offset = -added_length(request.completion.tokenizer, request.completion.prompt, prompt)

    def push(self, update: Update) -> list[Json]:
        text, rows = text_in(update.deltas, Reasoning, Content), []
        if self._echo is not None:
            text, self._echo = self._echo + text, None
            rows = [
                self._row(self.request.completion.prompt[0]),
                *(self._row(s.token, s) for s in self.request.prompt_scores),
            ]
        rows += (self._row(score.token, score) for score in update.scores)
        if not (text or rows or update.finish_reason):
            return []
        self._chunks.append({"text": text, "rows": rows, "finish_reason": update.finish_reason})
        return [self._joined(self._chunks[-1:])]

    def whole(self) -> Json:
        return self._joined(self._chunks)

    def _joined(self, chunks: list[Json]) -> Json:
        logprobs = (
            None if self.request.alternatives is None else columns(row for chunk in chunks for row in chunk["rows"])
        )
        text = "".join(chunk["text"] for chunk in chunks)
        return {"text": text, "logprobs": logprobs, "finish_reason": chunks[-1]["finish_reason"]}

    def _row(self, token: int, score: Score | None = None) -> tuple[Any, ...]:
        """A value for each of `COLUMNS`. The first token of a prompt has no score."""
        offset = max(self._offset, 0)
        self._offset += len(self._characters.decode(self.request.completion.tokenizer.token_bytes(token)))
        if score is None:
            return self._text(token), None, None, offset
        likeliest = {self._text(other): value for other, value in (score.likeliest | {token: score.logprob}).items()}
        return self._text(token), score.logprob, likeliest, offset

    def _text(self, token: int) -> str:
        return self.request.completion.tokenizer.token_bytes(token).decode(errors="backslashreplace")


def added_length(tokenizer: Tokenizer, tokens: list[int], text: str) -> int:
    """How many characters `tokens` have before `text`: a BOS, and the space that SentencePiece puts first."""
    spelt = b"".join(map(tokenizer.token_bytes, tokens)).decode(errors="replace")
    if spelt.endswith(text):
        return len(spelt) - len(text)
    first = tokenizer.decode(tokens[:1])
    return len(first) if tokens[0] == tokenizer.automatic_bos and not text.startswith(first) else 0


def columns(rows: Iterable[tuple[Any, ...]]) -> Json:
    table = list(rows)
    return {name: [row[place] for row in table] for place, name in enumerate(COLUMNS)}
