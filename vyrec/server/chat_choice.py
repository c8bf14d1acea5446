"""Writes one completion to a chat as OpenAI does."""

from collections.abc import Callable

from vyrec.engine.requests import EngineRequest, Update
from vyrec.server.choices import Choice, Json
from vyrec.text.logprobs import Score
from vyrec.text.replies import CallArguments, CallStart, Content, Delta, Reasoning


class ChatChoice(Choice):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, request: EngineRequest, call_id: Callable[[int], str]) -> None:
        super().__init__(request)
        self._call_id = call_id
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[tuple[str, str, list[str]]] = []
        """The id, the name and the pieces of the arguments."""
        self._scores: list[Json] = []
        self._scores_sent = 0
        self._reason: str | None = None

    def opening(self) -> list[Json]:
        return [chunk({"role": "assistant", "content": ""})]

    def push(self, update: Update) -> list[Json]:
        self._scores += map(self._entry, update.scores)
        chunks = [chunk(self._add(delta)) for delta in update.deltas]
        if update.finish_reason:
            self._reason = "tool_calls" if self._calls and update.finish_reason == "stop" else update.finish_reason
            chunks.append(chunk({}, self._reason))
        if chunks and (unsent := self._scores[self._scores_sent :]):
            chunks[0]["logprobs"], self._scores_sent = {"content": unsent, "refusal": None}, len(self._scores)
        return chunks

    def whole(self) -> Json:
        message: Json = {"role": "assistant", "content": "".join(self._content), "refusal": None}
        if self._reasoning:
            message["reasoning_content"] = "".join(self._reasoning)
        if self._calls:
            message["tool_calls"] = [call(id, name, "".join(pieces)) for id, name, pieces in self._calls]
            message["content"] = message["content"] or None
        logprobs = None if self.request.alternatives is None else {"content": self._scores, "refusal": None}
        return {"message": message, "logprobs": logprobs, "finish_reason": self._reason}

    def _add(self, delta: Delta) -> Json:
        match delta:
            case Content(text):
                self._content.append(text)
                return {"content": text}
            case Reasoning(text):
                self._reasoning.append(text)
                return {"reasoning_content": text}
            case CallStart(index, name):
                self._calls.append((id := self._call_id(index), name, []))
                return {"tool_calls": [{"index": index, **call(id, name, "")}]}
            case CallArguments(index, text):
                self._calls[index][2].append(text)
                return {"tool_calls": [{"index": index, "function": {"arguments": text}}]}

    def _entry(self, score: Score) -> Json:
        likeliest = [self._token(*pair) for pair in score.likeliest.items()]
        return self._token(score.token, score.logprob) | {"top_logprobs": likeliest}

    def _token(self, token: int, logprob: float) -> Json:
        spelling = self.request.completion.tokenizer.token_bytes(token)
        return {"token": spelling.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(spelling)}


def chunk(delta: Json, reason: str | None = None) -> Json:
    return {"delta": delta, "logprobs": None, "finish_reason": reason}


def call(id: str, name: str, arguments: str) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
