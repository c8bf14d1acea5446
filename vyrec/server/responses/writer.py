"""Writes an answer as OpenAI's response."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from uuid import uuid4

from vyrec.engine.requests import EngineRequest, Update
from vyrec.server.blocks import Block, BlockWriter
from vyrec.server.failures import Refusal
from vyrec.server.fields import Json
from vyrec.server.responses.items import encoded
from vyrec.server.responses.tools import Target, custom_input
from vyrec.server.writers import logprob_entry

ERROR_CODES: dict[int, str] = {
    HTTPStatus.BAD_REQUEST: "invalid_prompt",
    HTTPStatus.TOO_MANY_REQUESTS: "rate_limit_exceeded",
}
ITEMS = {
    "reasoning": ("rs", "reasoning_text", "text"),
    "message": ("msg", "output_text", "text"),
    "function_call": ("fc", "function_call_arguments", "arguments"),
    "custom_tool_call": ("ctc", "custom_tool_call_input", "input"),
}
"""For each type: how its ids begin, what its events call its text, and the field that has the text when it is done."""


class ResponseWriter(BlockWriter):
    def __init__(
        self,
        request: EngineRequest,
        streams: bool,
        head: Json,
        targets: Mapping[str, Target],
        encodes_reasoning: bool,
        keep: Callable[[Json], None] | None,
    ) -> None:
        """`keep` gets the finished response before the client does."""
        super().__init__(request, streams)
        self._head = {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": int(time.time()), **head}
        self._targets, self._encodes_reasoning, self._keep = targets, encodes_reasoning, keep
        self._numbers = itertools.count()
        self._unplaced: list[Json] = []
        """The scores of tokens whose text has not come yet."""
        self._scores = defaultdict[int, list[Json]](list)

    def opening(self) -> list[Json]:
        return [self._about("created", "in_progress"), self._about("in_progress", "in_progress")]

    def push(self, index: int, update: Update) -> list[Json]:
        tags = self.request.completion.tokenizer.syntax.formats.think_tags
        entries = (logprob_entry(self.request, score) for score in update.scores)
        self._unplaced += (entry for entry in entries if entry["token"] not in tags)
        return super().push(index, update)

    def opened(self, block: Block) -> Iterator[Json]:
        item: Json = self._item(block) | ({} if block.kind == "call" else {"content": []})
        yield {"type": "response.output_item.added", "output_index": block.index, "item": item}
        if block.kind != "call":
            yield self._event(block, "content_part.added", part=self._part(block))

    def extended(self, block: Block, text: str) -> Iterator[Json]:
        scores, self._unplaced = self._unplaced, []
        more = {"logprobs": scores} if block.kind == "text" else {}
        self._scores[block.index] += more.get("logprobs", ())
        # A call's arguments come in one piece.
        delta = self._text(block) if block.kind == "call" else text
        yield self._event(block, f"{ITEMS[self._type(block)][1]}.delta", delta=delta, **more)

    def closed(self, block: Block) -> Iterator[Json]:
        _, name, field = ITEMS[self._type(block)]
        done: Json = {field: self._text(block)}
        if block.kind == "text":
            done["logprobs"] = self._scores[block.index]
        elif block.kind == "call":
            done["name"] = self._targets[block.name].name
        yield self._event(block, f"{name}.done", **done)
        if block.kind != "call":
            yield self._event(block, "content_part.done", part=self._part(block))
        yield {"type": "response.output_item.done", "output_index": block.index, "item": self._item(block)}

    def closing(self) -> list[Json]:
        response = self.whole()
        return [{"type": f"response.{response['status']}", "response": response}]

    def failure(self, refusal: Refusal) -> list[Json]:
        """Clients wait for the second event. The `openai` package raises only for one that has the field `error`."""
        error = {"code": ERROR_CODES.get(refusal.status, "server_error"), "message": str(refusal)}
        flat = {"type": "error", "code": refusal.code, "message": str(refusal), "param": refusal.param}
        return [
            flat | refusal.for_openai(),
            {"type": "response.failed", "response": self._response("failed") | {"error": error}},
        ]

    def keep_alive(self) -> str:
        """Codex gives up on a stream that has only comments."""
        return self.framed(self._about("in_progress", "in_progress"))

    def whole(self) -> Json:
        prompt, cached, generated = self.usage()
        usage = {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": generated,
            "output_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
            "total_tokens": prompt + generated,
        }
        if self.finish_reason == "length":
            response = self._response("incomplete") | {"incomplete_details": {"reason": "max_output_tokens"}}
        else:
            response = self._response("completed") | {"completed_at": int(time.time())}
        response["usage"] = usage
        if self._keep:
            self._keep(response)
        return response

    def framed(self, event: Json) -> str:
        return super().framed(event | {"sequence_number": next(self._numbers)})

    def _about(self, name: str, status: str) -> Json:
        return {"type": f"response.{name}", "response": self._response(status)}

    def _response(self, status: str) -> Json:
        output = list(map(self._item, self.blocks))
        return self._head | {
            "status": status,
            "output": output,
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }

    def _event(self, block: Block, name: str, /, **fields: object) -> Json:
        place = {"item_id": self._id(block), "output_index": block.index}
        return {"type": f"response.{name}", **place, **({} if block.kind == "call" else {"content_index": 0}), **fields}

    def _type(self, block: Block) -> str:
        if block.kind == "call":
            return "custom_tool_call" if self._targets[block.name].is_custom else "function_call"
        return "message" if block.kind == "text" else "reasoning"

    def _id(self, block: Block) -> str:
        return f"{ITEMS[self._type(block)][0]}_{block.id}"

    def _text(self, block: Block) -> str:
        return custom_input(block.text) if self._type(block) == "custom_tool_call" else block.text

    def _part(self, block: Block) -> Json:
        if block.kind == "reasoning":
            return {"type": "reasoning_text", "text": block.text}
        return {
            "type": "output_text",
            "text": block.text,
            "annotations": [],
            "logprobs": self._scores[block.index].copy(),
        }

    def _item(self, block: Block) -> Json:
        status = "in_progress" if block.is_open else "incomplete" if block.is_cut else "completed"
        item: Json = {"id": self._id(block), "type": (kind := self._type(block)), "status": status}
        if block.kind == "call":
            target = self._targets[block.name]
            item |= {"call_id": block.call_id, "name": target.name, ITEMS[kind][2]: self._text(block)}
            return item | ({"namespace": target.namespace} if target.namespace else {})
        item["content"] = [self._part(block)]
        if block.kind == "text":
            return item | {"role": "assistant"}
        if self._encodes_reasoning and not block.is_open:
            item["encrypted_content"] = encoded(block.text)
        return item | {"summary": []}
