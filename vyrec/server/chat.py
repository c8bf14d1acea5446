"""`/v1/chat/completions`"""

from uuid import uuid4

from vyrec.server.bodies import ChatBody
from vyrec.server.choices import Choice, Json, answer_for, constrain
from vyrec.server.failures import Refusal, blaming
from vyrec.server.jobs import Job, Update
from vyrec.text.generation import LanguageModel, fitting_prompt, tokenizer_of
from vyrec.text.logprobs import Score
from vyrec.text.replies import CallArguments, CallStart, Content, Delta, Reasoning, ReplyReader
from vyrec.text.tools import checked_tools


def chat_choices(model: LanguageModel, body: ChatBody) -> list[Choice]:
    check_together(body)
    tokenizer, choice = tokenizer_of(model), body.tool_choice
    with blaming("tools", tokenizer.folder):
        tools = offered_tools(body) or None
        tokenizer.reply_reader([], tools)  # It refuses tools if their calls could not be read.
    # It is OpenAI's newer name for the role. Most templates would drop the message, or write a role never trained on.
    messages = [each | {"role": "system"} if each.get("role") == "developer" else each for each in body.messages]
    with blaming("messages", tokenizer.folder):
        prompt = fitting_prompt(model, tokenizer.encode_chat(messages, thinking=body.thinks, tools=tools))
    choices: list[Choice] = []
    for number in range(body.n):
        answer = answer_for(model, body, prompt, number, body.max_completion_tokens or body.max_tokens, continues=False)
        with blaming("tools" if choice.required else "response_format"):
            constrain(answer, body, tools=tools, required=choice.required, parallel=body.parallel_tool_calls)
        job = Job(answer, body.top_logprobs if body.logprobs else None)
        choices.append(ChatChoice(job, tokenizer.reply_reader(prompt, tools), body.parallel_tool_calls))
    return choices


def offered_tools(body: ChatBody) -> list[Json]:
    """Those of which the model is told."""
    if body.tool_choice.type == "none":
        return []
    tools = {tool["function"]["name"]: tool for tool in checked_tools(body.tools)}
    if not (allowed := body.tool_choice.allowed_tools):
        return list(tools.values())
    names = {tool.function.name for tool in allowed.tools}
    if unknown := names - tools.keys():
        raise Refusal(
            f"tool_choice allows {min(unknown)!r:.60}, but no tool has that name.", "tool_choice", "invalid_value"
        )
    return [tool for name, tool in tools.items() if name in names]


def check_together(body: ChatBody) -> None:
    if body.top_logprobs and not body.logprobs:
        raise Refusal("top_logprobs needs logprobs to be true.", "top_logprobs", "invalid_value")
    if body.tool_choice.required and not body.tools:
        raise Refusal("tool_choice asks for a call, but there are no tools.", "tool_choice", "invalid_value")


class ChatChoice(Choice):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, job: Job, reader: ReplyReader, many_calls: bool) -> None:
        super().__init__(job)
        self._reader, self._many_calls = reader, many_calls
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
        deltas = self._reader.push(update.text) + (self._reader.finish() if update.finish_reason else [])
        chunks = [chunk(written) for delta in deltas if (written := self._add(delta))]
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
        logprobs = None if self.job.alternatives is None else {"content": self._scores, "refusal": None}
        return {"message": message, "logprobs": logprobs, "finish_reason": self._reason}

    def _add(self, delta: Delta) -> Json | None:
        match delta:
            case Content(text):
                self._content.append(text)
                return {"content": text}
            case Reasoning(text):
                self._reasoning.append(text)
                return {"reasoning_content": text}
            case CallStart(index, name) if self._many_calls or index == 0:
                self._calls.append((id := f"call_{uuid4().hex[:24]}", name, []))
                return {"tool_calls": [{"index": index, **call(id, name, "")}]}
            case CallArguments(index, text) if index < len(self._calls):
                self._calls[index][2].append(text)
                return {"tool_calls": [{"index": index, "function": {"arguments": text}}]}
        return None

    def _entry(self, score: Score) -> Json:
        likeliest = [self._token(*pair) for pair in score.likeliest.items()]
        return self._token(score.token, score.logprob) | {"top_logprobs": likeliest}

    def _token(self, token: int, logprob: float) -> Json:
        spelling = self.job.answer.tokenizer.token_bytes(token)
        return {"token": spelling.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(spelling)}


def chunk(delta: Json, reason: str | None = None) -> Json:
    return {"delta": delta, "logprobs": None, "finish_reason": reason}


def call(id: str, name: str, arguments: str) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
