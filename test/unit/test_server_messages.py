"""`/v1/messages`, through the `anthropic` package and against its types."""

import json
import sys
from typing import Literal

import anthropic
import pytest
from anthropic.types import ErrorResponse, Message, ModelInfo, RawMessageStreamEvent, message_create_params
from pydantic import BaseModel, TypeAdapter
from support.apis import (
    CITY,
    MESSAGES,
    AgentModel,
    anthropic_client,
    call,
    calling_tokenizer,
    events_in,
    ignored_fields,
    prompt_of,
)
from support.serving import ScriptedModel, serving

from vyrec.errors import DeviceError
from vyrec.server.messages.body import MessageBody

WEATHER = {"name": "weather", "description": "In a city.", "input_schema": CITY, "cache_control": {"type": "ephemeral"}}
TIME = {"type": "custom", "name": "time", "input_schema": CITY}
HI = {"role": "user", "content": "Hi"}
ASKING = {"model": "any", "max_tokens": 500, "messages": [HI]}
THINKING = {"type": "enabled", "budget_tokens": 1024}


@pytest.fixture(scope="module")
def server():
    with serving(ScriptedModel(), name="tiny") as served, anthropic_client(served.port) as served.anthropic:
        yield served


@pytest.fixture
def served(server):
    server.says = lambda script: server.model.says(script, calling_tokenizer())
    server.says("Fine.")
    return server


@pytest.fixture(params=["whole", "streamed"])
def ask(request, served):
    def ask(**options):
        if request.param == "whole":
            return served.anthropic.messages.create(**ASKING | options)
        with served.anthropic.messages.stream(**ASKING | options) as stream:
            return stream.get_final_message()

    return ask


def text(words):
    return {"type": "text", "text": words}


def error_in(response, status, kind):
    body = json.loads(response.text)
    assert (response.status, body["type"], body["error"]["type"]) == (status, "error", kind), body
    return body["error"]["message"]


def test_an_answer_and_its_usage(served, ask):
    ask(system="Be brief.")
    reply = ask(system="Be brief.")
    assert prompt_of(served) == "[system]Be brief.[user]Hi[assistant]"
    assert ([block.text for block in reply.content], reply.stop_reason, reply.model) == (["Fine."], "end_turn", "tiny")
    assert (reply.usage.input_tokens, reply.usage.cache_read_input_tokens, reply.usage.output_tokens) == (1, 35, 5)


def test_a_round_of_calls_with_thinking(served, ask):
    calls = call("weather", city="Köln") + call("time", city="Rome")
    served.says(f"Hm</think>Wait.{calls}")
    options = {"tools": [WEATHER, TIME], "thinking": THINKING}
    reply = ask(**options)
    thought, said, first, second = reply.content
    assert (thought.thinking, bool(thought.signature), said.text, reply.stop_reason) == (
        "Hm",
        True,
        "Wait.",
        "tool_use",
    )
    assert [(each.name, each.input) for each in (first, second)] == [
        ("weather", {"city": "Köln"}),
        ("time", {"city": "Rome"}),
    ]
    assert reply.usage.output_tokens_details.thinking_tokens == 2
    listed = json.loads(prompt_of(served).removeprefix("[tools]").partition("[user]")[0])
    assert listed[0]["function"] == {"name": "weather", "description": "In a city.", "parameters": CITY}

    served.says("So</think>Sunny.")
    results = [
        text("And?"),
        {"type": "tool_result", "tool_use_id": first.id, "content": "21"},
        {"type": "tool_result", "tool_use_id": second.id, "content": [text("late")], "is_error": True},
    ]
    messages = [HI, {"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    assert ask(messages=messages, **options).content[1].text == "Sunny."
    expected = f"[user]Hi[assistant]<think>Hm</think>Wait.{calls}[tool {first.id}]21[tool {second.id}]Error: late"
    assert prompt_of(served).endswith(f"{expected}[user]And?[assistant]<think>")
    counted = served.anthropic.messages.count_tokens(model="any", messages=messages, **options)
    assert counted.input_tokens == len(served.model.prompt)


@pytest.mark.parametrize("stream", [False, True])
def test_the_tool_runner_completes_a_round(stream):
    @anthropic.beta_tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return f"21 degrees in {city}"

    with serving(AgentModel()) as served, anthropic_client(served.port) as client:
        served.model.acts(call("weather", city="Oslo"), "Warm.")
        runner = client.beta.messages.tool_runner(**ASKING, tools=[weather], stream=stream, max_iterations=3)
        assert runner.until_done().content[0].text == "Warm."
        assert prompt_of(served).endswith("]21 degrees in Oslo[assistant]")


def test_every_event_has_anthropics_type_and_place(served):
    served.says(f"H</think>W{call('time', city='Rome')}")
    body = ASKING | {"tools": [TIME], "thinking": {"type": "adaptive"}}
    Message.model_validate_json(served.fetch(MESSAGES, body).text, strict=True)
    checker = TypeAdapter(RawMessageStreamEvent)
    events = [
        checker.validate_python(each, strict=True)
        for each in events_in(served.fetch(MESSAGES, body | {"stream": True}))
    ]
    assert [event.type for event in (events[0], *events[-2:])] == ["message_start", "message_delta", "message_stop"]
    assert [(each.index, each.delta.type if hasattr(each, "delta") else each.type) for each in events[1:-2]] == [
        (index, kind)
        for index, deltas in enumerate([["thinking_delta", "signature_delta"], ["text_delta"], ["input_json_delta"]])
        for kind in ("content_block_start", *deltas, "content_block_stop")
    ]
    assert events[-5].content_block.input == {}


@pytest.mark.parametrize(
    ("options", "said", "reason", "found"),
    [
        ({"max_tokens": 2}, ["Fi"], "max_tokens", None),
        ({"max_tokens": 0}, [], "max_tokens", None),
        ({"stop_sequences": [".", "ne"]}, ["Fi"], "stop_sequence", "ne"),
        ({"messages": [HI | {"content": "a" * 4077}]}, ["Fi"], "model_context_window_exceeded", None),
    ],
)
def test_why_an_answer_ends(ask, options, said, reason, found):
    reply = ask(**options)
    assert ([block.text for block in reply.content], reply.stop_reason, reply.stop_sequence) == (said, reason, found)


def test_a_last_message_of_the_assistant_is_continued(served, ask):
    assert ask(messages=[HI, {"role": "assistant", "content": "Well,"}]).content[0].text == "Fine."
    assert prompt_of(served) == "[user]Hi[assistant]Well,"


def test_thinking_is_off_unless_it_is_asked_for(served, ask):
    served.model.says("Fine.", calling_tokenizer("{{ enable_thinking }} {{ reasoning_effort }}."))
    for options, prompt in [({}, "False ."), ({"thinking": THINKING}, "True low.")]:
        ask(output_config={"effort": "low"}, **options)
        assert prompt_of(served) == prompt


def test_tool_choices(served, ask):
    options = {"tools": [WEATHER, TIME], "extra_body": {"seed": 1}}
    assert ask(tool_choice={"type": "tool", "name": "time"}, **options).content[-1].name == "time"
    assert ask(tool_choice={"type": "any", "disable_parallel_tool_use": True}, **options).stop_reason == "tool_use"
    served.says(call("weather", city="Köln") + call("time", city="Rome"))
    reply = ask(tool_choice={"type": "auto", "disable_parallel_tool_use": True}, **options)
    assert [block.name for block in reply.content] == ["weather"]
    assert ask(tool_choice={"type": "none"}, **options).stop_reason == "end_turn"


def test_a_number_beyond_a_double_leaves_the_reply_valid_json(served):
    served.says(call("time", city=[1.5, -1.5]).replace("1.5", "1e999"))
    reply = json.loads(served.fetch(MESSAGES, ASKING | {"tools": [TIME]}).text)
    assert reply["content"][0]["input"] == {"city": [sys.float_info.max, -sys.float_info.max]}


def test_a_schema_overrules_the_model(served):
    class Trip(BaseModel):
        city: Literal["Köln", "Rome"]

    reply = served.anthropic.messages.parse(**ASKING, output_format=Trip, extra_body={"seed": 1})
    assert type(reply.parsed_output) is Trip


def test_what_claude_code_sends(served):
    found = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": TIME}}
    lost = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "weather"}}
    result = [{"type": "tool_reference", "tool_name": "time"}, {"type": "image", "source": {}}]
    document = {"type": "document", "title": "T", "source": {"type": "text", "media_type": "text/plain", "data": "D"}}
    use = {"type": "tool_use", "id": "a", "name": "find", "input": {}}
    messages = [
        {"role": "user", "content": [document, text("Hi")]},
        {"role": "system", "content": [text("It is May."), found, lost]},
        {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": result}]},
    ]
    system = [text("x-anthropic-billing-header: cc_version=1.a;"), text("A."), text("B.")]
    body = ASKING | {"messages": messages, "system": system, "tools": [WEATHER], "context_management": {"edits": []}}
    assert served.fetch(f"{MESSAGES}?beta=true", body).status == 200
    tools, _, chat = prompt_of(served).removeprefix("[tools]").partition("[system]")
    assert [tool["function"]["name"] for tool in json.loads(tools)] == ["time"]
    assert chat == (
        f"A.\n\nB.[user]T\n\nD\n\nHi\n\nIt is May.[assistant]{call('find')}[tool a]The tool time can be called.\n\n"
        "[A part of the type image was left out: this model reads only text.][assistant]"
    )


def test_a_prompt_beyond_the_context_is_counted_but_not_answered(served):
    messages = [HI | {"content": "a" * 5000}]
    assert served.anthropic.messages.count_tokens(model="any", messages=messages).input_tokens == 5017
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: .* 5,017 tokens"):
        served.anthropic.messages.create(**ASKING | {"messages": messages})


FAULTS = [
    ({"max_tokens": None}, "max_tokens is missing"),
    ({"messages": [HI | {"content": [{"type": "tool_result", "tool_use_id": "c"}]}]}, "the call 'c'"),
    ({"messages": []}, "messages is []"),
    ({"messages": [{"role": "tool", "content": "a"}]}, "messages[0].role is 'tool'"),
    ({"messages": [HI | {"content": [{"type": "image"}]}]}, "messages[0].content[0] has the type 'image'"),
    ({"messages": [HI | {"content": [{"type": "tool_use"}]}]}, "messages[0].content[0] has the type 'tool_use'"),
    ({"messages": [HI | {"content": [{"type": "tool_result"}]}]}, "messages[0].content[0].tool_use_id is missing"),
    ({"messages": [HI | {"content": [{"type": "document", "source": {"type": "url"}}]}]}, "source.type is 'url'"),
    ({"system": [{"type": "text"}]}, "system[0].text is missing"),
    ({"stop_sequences": [""]}, "stop_sequences[0]"),
    ({"tools": [{"name": "a"}]}, "tools[0].input_schema is missing"),
    ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0] has the type 'web_search_20250305'"),
    ({"tools": [TIME], "tool_choice": {"type": "tool"}}, "needs a name"),
    ({"mcp_servers": [{"name": "a"}]}, "mcp_servers is not supported"),
]


@pytest.mark.parametrize(("fields", "cause"), FAULTS)
def test_a_bad_field_is_named(served, fields, cause):
    response = served.fetch(MESSAGES, ASKING | {"stream": True} | fields)
    assert cause in error_in(response, 400, "invalid_request_error")
    ErrorResponse.model_validate_json(response.text, strict=True)


def test_every_field_is_taken_or_refused_or_a_known_hint():
    hints = {
        "cache_control",
        "diagnostics",
        "inference_geo",
        "service_tier",
        "speed",
        "user_profile_id",
        "workspace_id",
    }
    assert ignored_fields(MessageBody, message_create_params.MessageCreateParamsStreaming) <= hints


def test_every_error_has_anthropics_shape(served):
    error_in(served.fetch(MESSAGES, b"{"), 400, "invalid_request_error")
    error_in(served.fetch(f"{MESSAGES}/batches", {}), 404, "not_found_error")
    error_in(served.fetch(MESSAGES, b"", headers={"Content-Length": str(1 << 30)}), 413, "request_too_large")
    error_in(served.fetch(MESSAGES, ASKING, headers={"Origin": "null"}), 403, "permission_error")
    served.model.step_error = DeviceError("The GPU has gone.")
    assert error_in(served.fetch(MESSAGES, ASKING), 500, "api_error") == "The GPU has gone."
    with pytest.raises(anthropic.APIStatusError, match="GPU has gone"):
        list(served.anthropic.messages.create(**ASKING, stream=True))


def test_the_key_may_come_in_either_header():
    with serving(ScriptedModel(), api_key="secret") as served:
        for keys in ({"api_key": "secret"}, {"auth_token": "secret"}):
            with anthropic_client(served.port, **keys) as client:
                assert client.messages.create(**ASKING).stop_reason == "end_turn"
        for path in (MESSAGES, f"{MESSAGES}/count_tokens"):
            for headers in ({}, {"x-api-key": "secre"}, {"x-api-key": ""}):
                error_in(served.fetch(path, ASKING, headers=headers), 401, "authentication_error")


def test_the_list_of_models(served):
    (card,) = served.anthropic.models.list()
    assert (ModelInfo.model_validate(card.to_dict()).id, card.max_input_tokens) == ("tiny", 4096)
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        served.anthropic.models.retrieve("other")


def test_a_silent_stream_is_pinged(served, monkeypatch):
    monkeypatch.setattr("vyrec.server.exchange.KEEP_ALIVE_SECONDS", 0.005)
    with served.model.paused():
        response = served.send(MESSAGES, ASKING | {"stream": True}).getresponse()
        assert b"event: ping\n" in iter(response.readline, b"")
    assert response.read().endswith(b'{"type":"message_stop"}\n\n')
