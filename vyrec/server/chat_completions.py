"""`/v1/chat/completions`"""

from vyrec.engine.requests import EngineRequest, Update
from vyrec.server.bodies import ChatBody
from vyrec.server.chat import chat_requests
from vyrec.server.choices import Choice
from vyrec.server.fields import Json
from vyrec.server.writers import logprob_entry
from vyrec.text.answer_messages import AnswerMessage
from vyrec.text.language_model import LanguageModel
from vyrec.text.replies import CallArguments, CallStart, Content, Delta, Reasoning


def chat_choices(model: LanguageModel, body: ChatBody) -> list[Choice]:
    return list(map(ChatChoice, chat_requests(model, body)))


class ChatChoice(Choice):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, request: EngineRequest) -> None:
        super().__init__(request)
        self._message = AnswerMessage(request.completion.tokenizer.syntax.call_id)
        self._scores: list[Json] = []
        self._scores_sent = 0
        self._reason: str | None = None

    def opening(self) -> list[Json]:
        return [chunk({"role": "assistant", "content": ""})]

    def push(self, update: Update) -> list[Json]:
        self._scores += (logprob_entry(self.request, score) for score in update.scores)
        chunks = [chunk(self._add(delta)) for delta in update.deltas]
        if reason := update.finish_reason:
            self._reason = "tool_calls" if self._message.calls and reason == "stop" else reason
            chunks.append(chunk({}, self._reason))
        if chunks and (unsent := self._scores[self._scores_sent :]):
            chunks[0]["logprobs"], self._scores_sent = {"content": unsent, "refusal": None}, len(self._scores)
        return chunks

    def whole(self) -> Json:
        logprobs = None if self.request.alternatives is None else {"content": self._scores, "refusal": None}
        return {
            "message": self._message.whole() | {"refusal": None},
            "logprobs": logprobs,
            "finish_reason": self._reason,
        }

    def _add(self, delta: Delta) -> Json:
        self._message.add(delta)
        match delta:
            case Content(text):
                return {"content": text}
            case Reasoning(text):
                return {"reasoning_content": text}
            case CallStart(index):
                return {"tool_calls": [{"index": index, **self._message.calls[index].whole()}]}
            case CallArguments(index, text):
                return {"tool_calls": [{"index": index, "function": {"arguments": text}}]}


def chunk(delta: Json, reason: str | None = None) -> Json:
    return {"delta": delta, "logprobs": None, "finish_reason": reason}
