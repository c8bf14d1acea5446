"""Writes an answer as Anthropic's message."""

from collections.abc import Iterator
from uuid import uuid4

from vyrec.engine.requests import EngineRequest
from vyrec.server.blocks import Block, BlockWriter
from vyrec.server.failures import Refusal
from vyrec.server.fields import Json
from vyrec.text.tools import arguments_of

SIGNATURE = "unsigned"
"""Nothing checks it, but clients leave thinking that has none out of later requests."""
DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


class MessageWriter(BlockWriter):
    def __init__(self, request: EngineRequest, streams: bool, name: str, max_tokens: int) -> None:
        super().__init__(request, streams)
        self._max_tokens = max_tokens
        self._head = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": name}

    def opening(self) -> list[Json]:
        """The prefix cache has not been searched yet. The closing corrects the counts."""
        usage = {"input_tokens": len(self.request.completion.prompt), "output_tokens": 0}
        message: Json = self._head | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return [{"type": "message_start", "message": message}]

    def opened(self, block: Block) -> Iterator[Json]:
        yield {"type": "content_block_start", "index": block.index, "content_block": content_of(block)}

    def extended(self, block: Block, text: str) -> Iterator[Json]:
        kind, field = DELTAS[block.kind]
        yield delta(block, {"type": kind, field: text})

    def closed(self, block: Block) -> Iterator[Json]:
        if block.kind == "reasoning":
            yield delta(block, {"type": "signature_delta", "signature": SIGNATURE})
        yield {"type": "content_block_stop", "index": block.index}

    def closing(self) -> list[Json]:
        return [{"type": "message_delta", "delta": self._stop(), "usage": self._usage()}, {"type": "message_stop"}]

    def failure(self, refusal: Refusal) -> list[Json]:
        return [refusal.for_anthropic()]

    def keep_alive(self) -> str:
        return self.framed({"type": "ping"})

    def whole(self) -> Json:
        return self._head | {"content": list(map(content_of, self.blocks)), **self._stop(), "usage": self._usage()}

    def _stop(self) -> Json:
        completion, found = self.request.completion, None
        if self.finish_reason == "length":
            reason = "max_tokens" if len(completion.tokens) >= self._max_tokens else "model_context_window_exceeded"
        elif self.has("call"):
            reason = "tool_use"
        else:
            reason = "stop_sequence" if (found := completion.stops.found) else "end_turn"
        return {"stop_reason": reason, "stop_sequence": found}

    def _usage(self) -> Json:
        """Anthropic's three counts of input add up to the prompt."""
        prompt, cached, generated = self.usage()
        return {
            "input_tokens": prompt - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": generated,
            "output_tokens_details": {"thinking_tokens": self.reasoning_tokens},
        }


def content_of(block: Block) -> Json:
    match block.kind:
        case "reasoning":
            return {"type": "thinking", "thinking": block.text, "signature": "" if block.is_open else SIGNATURE}
        case "text":
            return {"type": "text", "text": block.text}
        case "call":
            return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments_of(block.text)}


def delta(block: Block, change: Json) -> Json:
    return {"type": "content_block_delta", "index": block.index, "delta": change}
