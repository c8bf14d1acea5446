"""Builds a chat's messages and tools from the items or blocks of another API."""

from itertools import dropwhile, groupby, takewhile
from typing import Any

from vyrec.server.failures import Refusal
from vyrec.server.fields import Json
from vyrec.server.log import log_once
from vyrec.text.chats.chat import joined


def in_turns(messages: list[Json]) -> list[Json]:
    """As any template takes them: at most one system message, which comes first, and no role twice in a row but `tool`.

    A later system message is the user's. Moved to the front, it would cost the prefix cache all that came before it.
    """

    def is_system(message: Json) -> bool:
        return message["role"] in ("system", "developer")

    system = joined(message["content"] for message in takewhile(is_system, messages))
    turns = [{"role": "system", "content": system}] if system else []
    for role, run in groupby(dropwhile(is_system, messages), lambda each: "user" if is_system(each) else each["role"]):
        said = list(run)
        turns += said if role == "tool" else [merged(role, said)]
    check_results(turns)
    return turns


def check_results(turns: list[Json]) -> None:
    """A client that sends a result without its call has lost the conversation. Both APIs refuse that."""
    calls = set[str]()
    for turn in turns:
        calls.update(call["id"] for call in turn.get("tool_calls", ()))
        if turn["role"] == "tool" and (id := turn["tool_call_id"]) not in calls:
            message = f"A tool's result is for the call {id!r:.60}, which does not come before it. Send that call too."
            raise Refusal(message, "messages", "invalid_value")


def merged(role: str, run: list[Json]) -> Json:
    message: Json = {"role": role, "content": joined(each.get("content", "") for each in run)}
    if reasoning := joined(each.get("reasoning_content", "") for each in run):
        message["reasoning_content"] = reasoning
    if calls := [call for each in run for call in each.get("tool_calls", ())]:
        message["tool_calls"] = calls
    return message


def past_reasoning(text: str) -> Json:
    return {"role": "assistant", "reasoning_content": text}


def past_call(id: str, name: str, arguments: str | Json) -> Json:
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def call_result(id: str, text: str) -> Json:
    return {"role": "tool", "tool_call_id": id, "content": text}


def left_out(kind: str) -> str:
    """For what a tool has returned. A refusal would end an agent's session, since each later request has it too."""
    log_once(f"In the result of a tool, a part of the type {kind!r:.60} is replaced by a note.")
    return f"[A part of the type {kind:.60} was left out: this model reads only text.]"


def function_tool(name: str, description: str | None, parameters: Json | None, strict: bool) -> Json:
    """Templates print a tool as it is, so it has no field that says nothing."""
    fields: dict[str, Any] = {
        "name": name,
        "description": description,
        "parameters": parameters,
        "strict": strict or None,
    }
    return {"type": "function", "function": {key: value for key, value in fields.items() if value is not None}}
