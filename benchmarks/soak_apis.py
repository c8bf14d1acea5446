"""One request in the terms of each of the server's APIs, and what their replies say."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from serve_client import Json

TOOL = "look_up"
SCHEMA: Json = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


@dataclass
class Request:
    messages: list[Json]
    max_tokens: int
    system: str = "Be brief."
    stream: bool = False
    schema: bool = False
    tool_choice: str | None = None
    """`auto` or `required`, if `TOOL` is offered."""
    logprobs: bool = False
    options: Json = field(default_factory=dict)
    """Further fields, as the API spells them."""


class Call(NamedTuple):
    id: str
    name: str
    arguments: Json


@dataclass
class Reply:
    text: str
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    calls: list[Call] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    id: str = ""


class Mismatch(Exception):
    """The server did not do what it should."""


def expect(is_right: object, found: object) -> None:
    if not is_right:
        raise Mismatch(f"{found!r:.600}")


class Api(ABC):
    name: ClassVar[str]
    path: ClassVar[str]
    count_path: ClassVar[str] = "/tokenize"
    count_key: ClassVar[str] = "count"

    def body(self, request: Request) -> Json:
        return self.fields(request) | {"max_tokens": request.max_tokens, "stream": request.stream} | request.options

    @abstractmethod
    def fields(self, request: Request) -> Json:
        """Those that make the prompt and the form of the answer."""

    @abstractmethod
    def whole(self, reply: Json) -> Reply: ...

    @abstractmethod
    def streamed(self, events: list[Json]) -> Reply: ...

    def is_error(self, reply: Json) -> bool:
        error = reply["error"]
        return error.keys() == {"message", "type", "param", "code"} and error["type"] == "invalid_request_error"


class ChatApi(Api):
    @abstractmethod
    def tool_round(self, call: Call, result: str) -> list[Json]: ...


class Completions(Api):
    name, path = "completions", "/v1/completions"

    def body(self, request: Request) -> Json:
        return super().body(request) | {"stream_options": {"include_usage": True}} | logprobs_field(request, logprobs=2)

    def fields(self, request: Request) -> Json:
        prompt = "\n".join([request.system, *(message["content"] for message in request.messages)])
        return {"prompt": prompt} | response_format(request)

    def whole(self, reply: Json) -> Reply:
        return self.streamed([reply])

    def streamed(self, events: list[Json]) -> Reply:
        choices = [choice for event in events for choice in event["choices"]]
        expect(choices[-1]["finish_reason"], events)
        logprobs = [value for each in choices if each["logprobs"] for value in each["logprobs"]["token_logprobs"]]
        return Reply("".join(each["text"] for each in choices), *openai_usage(events[-1]), logprobs=logprobs)


class ChatCompletions(ChatApi):
    name, path = "chat", "/v1/chat/completions"

    def body(self, request: Request) -> Json:
        logprobs = logprobs_field(request, logprobs=True, top_logprobs=2)
        return super().body(request) | {"stream_options": {"include_usage": True}} | logprobs

    def fields(self, request: Request) -> Json:
        fields = {"messages": [{"role": "system", "content": request.system}, *request.messages]}
        tools = [{"type": "function", "function": {"name": TOOL, "parameters": SCHEMA, "strict": True}}]
        offer = {"tools": tools, "tool_choice": request.tool_choice, "parallel_tool_calls": False}
        return fields | response_format(request) | (offer if request.tool_choice else {})

    def tool_round(self, call: Call, result: str) -> list[Json]:
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        return [
            {"role": "assistant", "tool_calls": [{"id": call.id, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]

    def whole(self, reply: Json) -> Reply:
        (choice,) = reply["choices"]
        return self.streamed([reply | {"choices": [choice | {"delta": choice["message"]}]}])

    def streamed(self, events: list[Json]) -> Reply:
        choices = [choice for event in events for choice in event["choices"]]
        expect(choices[-1]["finish_reason"], events)
        reply = Reply("".join(each["delta"].get("content") or "" for each in choices), *openai_usage(events[-1]))
        reply.logprobs = [row["logprob"] for each in choices if each["logprobs"] for row in each["logprobs"]["content"]]
        if parts := [part for each in choices for part in each["delta"].get("tool_calls", ())]:
            arguments = json.loads("".join(part["function"]["arguments"] for part in parts))
            reply.calls = [Call(parts[0]["id"], parts[0]["function"]["name"], arguments)]
        return reply


class Responses(ChatApi):
    name, path = "responses", "/v1/responses"
    count_path, count_key = "/v1/responses/input_tokens", "input_tokens"

    def body(self, request: Request) -> Json:
        body = super().body(request) | logprobs_field(request, top_logprobs=2)
        body["max_output_tokens"] = body.pop("max_tokens")
        return body

    def fields(self, request: Request) -> Json:
        fields: Json = {"instructions": request.system, "input": request.messages}
        if request.schema:
            fields["text"] = {"format": {"type": "json_schema", "name": "place", "schema": SCHEMA, "strict": True}}
        if request.tool_choice:
            tools = [{"type": "function", "name": TOOL, "parameters": SCHEMA, "strict": True}]
            fields |= {"tools": tools, "tool_choice": request.tool_choice, "parallel_tool_calls": False}
        return fields

    def tool_round(self, call: Call, result: str) -> list[Json]:
        return [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": json.dumps(call.arguments)},
            {"type": "function_call_output", "call_id": call.id, "output": result},
        ]

    def whole(self, reply: Json) -> Reply:
        expect(reply["status"] in ("completed", "incomplete"), reply)
        usage, output = reply["usage"], reply["output"]
        parts = [part for item in output if item["type"] == "message" for part in item["content"]]
        calls = [item for item in output if item["type"] == "function_call"]
        return Reply(
            "".join(part["text"] for part in parts),
            usage["input_tokens"],
            usage["input_tokens_details"]["cached_tokens"],
            usage["output_tokens"],
            [Call(call["call_id"], call["name"], json.loads(call["arguments"])) for call in calls],
            [row["logprob"] for part in parts for row in part["logprobs"]],
            reply["id"],
        )

    def streamed(self, events: list[Json]) -> Reply:
        expect([event["sequence_number"] for event in events] == list(range(len(events))), events)
        reply = self.whole(events[-1]["response"])
        deltas = [event["delta"] for event in events if event["type"] == "response.output_text.delta"]
        expect("".join(deltas) == reply.text, (deltas, reply))
        return reply


class Messages(ChatApi):
    name, path = "messages", "/v1/messages"
    count_path, count_key = "/v1/messages/count_tokens", "input_tokens"

    def fields(self, request: Request) -> Json:
        fields: Json = {"system": request.system, "messages": request.messages}
        if request.schema:
            fields["output_config"] = {"format": {"type": "json_schema", "schema": SCHEMA}}
        if request.tool_choice:
            choice = {"type": "auto" if request.tool_choice == "auto" else "any", "disable_parallel_tool_use": True}
            fields |= {"tools": [{"name": TOOL, "input_schema": SCHEMA, "strict": True}], "tool_choice": choice}
        return fields

    def tool_round(self, call: Call, result: str) -> list[Json]:
        use = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        return [
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": result}]},
        ]

    def whole(self, reply: Json) -> Reply:
        expect(reply["stop_reason"], reply)
        usage, blocks = reply["usage"], reply["content"]
        return Reply(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            usage["input_tokens"] + usage["cache_read_input_tokens"],
            usage["cache_read_input_tokens"],
            usage["output_tokens"],
            [Call(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
        )

    def streamed(self, events: list[Json]) -> Reply:
        *_, ending, stop = events
        expect(stop["type"] == "message_stop", events)
        blocks: list[Json] = []
        for event in events:
            match event:
                case {"content_block": block}:
                    blocks.append(block)
                case {"delta": {"text": text}}:
                    blocks[event["index"]]["text"] += text
                case {"delta": {"partial_json": text}}:
                    blocks[event["index"]]["input"] = json.loads(text)
        return self.whole(ending["delta"] | {"content": blocks, "usage": ending["usage"]})

    def is_error(self, reply: Json) -> bool:
        error = reply["error"]
        kinds = ("invalid_request_error", "not_found_error", "request_too_large")
        return reply["type"] == "error" and error.keys() == {"type", "message"} and error["type"] in kinds


def logprobs_field(request: Request, **fields: object) -> Json:
    return fields if request.logprobs else {}


def response_format(request: Request) -> Json:
    format = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA, "strict": True}}
    return {"response_format": format} if request.schema else {}


def openai_usage(reply: Json) -> tuple[int, int, int]:
    usage = reply["usage"]
    return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], usage["completion_tokens"]


COMPLETIONS, CHAT, RESPONSES, MESSAGES = Completions(), ChatCompletions(), Responses(), Messages()
CHAT_APIS = (CHAT, RESPONSES, MESSAGES)
APIS = (COMPLETIONS, *CHAT_APIS)
