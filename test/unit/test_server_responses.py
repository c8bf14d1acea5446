"""`/v1/responses`, through the `openai` package and against its types."""

import json
from typing import Literal

import pytest
from openai import APIError, BadRequestError, NotFoundError
from openai.types.responses import Response, ResponseStreamEvent, response_create_params
from pydantic import BaseModel, TypeAdapter
from support.apis import CITY, RESPONSES, call, calling_tokenizer, events_in, ignored_fields, prompt_of
from support.serving import ScriptedModel, error_of, serving

from vyrec.errors import DeviceError
from vyrec.server.responses.body import ResponseBody

WEATHER = {"type": "function", "name": "weather", "description": "In a city.", "parameters": CITY}
TIME = {"type": "function", "name": "time", "parameters": CITY, "strict": False}
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}
FILES = {"type": "namespace", "name": "files", "description": "On the disk.", "tools": [TIME, PATCH]}
HI = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module")
def server():
    with serving(ScriptedModel(), name="tiny") as served:
        yield served


@pytest.fixture
def served(server):
    server.says = lambda script: server.model.says(script, calling_tokenizer())
    server.says("Fine.")
    return server


@pytest.fixture(params=["whole", "streamed"])
def ask(request, served):
    def ask(input="Hi", **options):
        if request.param == "whole":
            return served.client.responses.create(model="any", input=input, **options)
        with served.client.responses.stream(model="any", input=input, **options) as stream:
            return list(stream)[-1].response

    return ask


def chat_in(served):
    return "[" + prompt_of(served).partition("}}][")[2]


def test_an_answer_and_its_usage(served, ask):
    ask("Count me", instructions="Be brief.")
    reply = ask("Count me", instructions="Be brief.", metadata={"a": "b"})
    assert prompt_of(served) == "[system]Be brief.[user]Count me[assistant]"
    assert (reply.output_text, reply.status, reply.model, reply.metadata) == ("Fine.", "completed", "tiny", {"a": "b"})
    usage = reply.usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens) == (42, 41, 5)
    assert served.client.responses.input_tokens.count(input="Count me", instructions="Be brief.").input_tokens == 42


def test_a_round_of_calls_with_reasoning(served, ask):
    served.says(f"Hm</think>Wait.{call('weather', city='Köln')}\n{call('time', city='Rome')}")
    options = {"tools": [WEATHER, TIME], "reasoning": {"effort": "high"}}
    reply = ask(**options)
    thought, said, first, second = reply.output
    assert (thought.content[0].text, said.content[0].text) == ("Hm", "Wait.")
    assert reply.usage.output_tokens_details.reasoning_tokens == 2
    calls = [(each.name, json.loads(each.arguments)) for each in (first, second)]
    assert calls == [("weather", {"city": "Köln"}), ("time", {"city": "Rome"})]
    listed = json.loads(prompt_of(served).removeprefix("[tools]").partition("[user]")[0])
    assert listed[0]["function"] == {"name": "weather", "description": "In a city.", "parameters": CITY}

    served.says("So</think>Sunny.")
    results = [
        {"type": "function_call_output", "call_id": first.call_id, "output": "21"},
        {"type": "function_call_output", "call_id": second.call_id, "output": [{"type": "input_text", "text": "noon"}]},
    ]
    expected = f"[user]Hi[assistant]<think>Hm</think>Wait.{call('weather', city='Köln')}{call('time', city='Rome')}"
    expected += f"[tool {first.call_id}]21[tool {second.call_id}]noon[assistant]<think>"
    references = [{"id": thought.id}, *({"type": "item_reference", "id": each.id} for each in reply.output[1:])]
    for history in (
        {"input": [HI, *reply.output, *results]},
        {"input": results, "previous_response_id": reply.id},
        {"input": [HI, *references, *results]},
    ):
        assert ask(**history, **options).output_text == "Sunny."
        assert chat_in(served) == expected


def test_every_event_has_openais_type_and_place(served):
    served.says(f"H</think>W{call('weather', city='Rome')}{call('files__patch', input='+a')}")
    body = {"input": "Hi", "tools": [WEATHER, FILES], "reasoning": {"effort": "low"}, "top_logprobs": 1}
    Response.model_validate_json(served.fetch(RESPONSES, body).text, strict=True)
    events, checker = events_in(served.fetch(RESPONSES, body | {"stream": True})), TypeAdapter(ResponseStreamEvent)
    assert [checker.validate_python(event, strict=True).sequence_number for event in events] == list(range(len(events)))
    part, whole = "content_part.added {0}.delta {0}.done content_part.done", "{0}.delta {0}.done"
    items = [part.format("reasoning_text"), part.format("output_text")]
    items += [whole.format("function_call_arguments"), whole.format("custom_tool_call_input")]
    names = " ".join(f"output_item.added {item} output_item.done" for item in items)
    assert [event["type"] for event in events] == [
        f"response.{name}" for name in f"created in_progress {names} completed".split()
    ]
    output = events[-1]["response"]["output"]
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == output
    deltas = [(event["item_id"], event["output_index"], event["delta"]) for event in events if "delta" in event]
    assert deltas == [(output[n]["id"], n, text) for n, text in enumerate(["H", "W", '{"city": "Rome"}', "+a"])]
    added = [event["item"] for event in events if event["type"] == "response.output_item.added"]
    assert [item[key] for item, key in zip(added, ["content", "content", "arguments", "input"], strict=True)] == [
        [],
        [],
        "",
        "",
    ]


@pytest.mark.parametrize("argument", ["input", "patch"])
def test_a_custom_tool_in_a_namespace(served, ask, argument):
    served.says(call("files__patch", **{argument: '+"a"\n'}))
    tools = [{"type": "additional_tools", "role": "developer", "tools": [FILES]}]
    (made,) = ask([*tools, HI]).output
    assert (made.type, made.namespace, made.name, made.input) == ("custom_tool_call", "files", "patch", '+"a"\n')
    assert "start: /.+/" in prompt_of(served) and prompt_of(served).count("On the disk.") == 1
    image = {"type": "input_image", "image_url": "data:,"}
    ask([*tools, HI, made, {"type": "custom_tool_call_output", "call_id": made.call_id, "output": [image]}])
    past = call("files__patch", input='+"a"\n')
    assert f"{past}[tool {made.call_id}][A part of the type input_image was left out" in prompt_of(served)


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "time"},
        {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "time"}]},
    ],
)
def test_a_demanded_call_overrules_the_model(served, ask, choice):
    reply = ask(tools=[WEATHER, FILES], tool_choice=choice, parallel_tool_calls=False, extra_body={"seed": 1})
    assert (reply.output[-1].name, reply.output[-1].namespace) == ("time", "files")
    assert reply.tool_choice.to_dict() == choice


def test_blank_text_before_a_call_is_no_message(served, ask):
    served.says(f"<think>Hm</think>\n\n{call('time', city='Rome')}")
    assert [item.type for item in ask(tools=[TIME]).output] == ["reasoning", "function_call"]
    for script in ("", " \n", " \n a b"):
        served.says(script)
        assert [item.content[0].text for item in ask().output] == [script]


def test_system_texts_join_at_the_start_and_are_the_users_later(served, ask):
    parts = [{"type": "input_text", "text": text} for text in "bc"]
    roles = [("developer", parts), ("user", "d"), ("user", "e"), ("assistant", "f"), ("developer", "g"), ("user", "h")]
    ask([{"role": role, "content": content} for role, content in roles], instructions="a")
    assert prompt_of(served) == "[system]a\n\nb\n\nc[user]d\n\ne[assistant]f[user]g\n\nh[assistant]"


def test_reasoning_comes_back_from_its_encrypted_content_alone(served, ask):
    served.says("<think>Köln?</think>Yes")
    thought, said = ask(include=["reasoning.encrypted_content"], store=False).output
    for content, shown in ((thought.encrypted_content, "<think>Köln?</think>"), ("gAAAA", ""), ("vyrec:/w==", "")):
        ask([HI, {"type": "reasoning", "summary": [], "encrypted_content": content}, said, HI])
        assert f"[assistant]{shown}Yes[user]" in prompt_of(served)


def test_an_answer_that_is_cut_is_incomplete(served, ask):
    reply = ask(max_output_tokens=2)
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (reply.output_text, reply.output[0].status) == ("Fi", "incomplete")


def test_a_schema_overrules_the_model(served):
    class Trip(BaseModel):
        city: Literal["Köln", "Rome"]

    reply = served.client.responses.parse(model="any", input="Hi", text_format=Trip, extra_body={"seed": 1})
    assert type(reply.output_parsed) is Trip
    assert Response.model_validate(reply.to_dict(warnings=False)).text.format.name == "Trip"


def test_logprobs_are_those_of_the_text(served, ask):
    served.says("<think>Hm</think>Yes")
    entries = ask(include=["message.output_text.logprobs"], top_logprobs=2).output[1].content[0].logprobs
    assert [(entry.token, len(entry.top_logprobs)) for entry in entries] == [("Y", 2), ("e", 2), ("s", 2)]


def test_stored_responses(served, ask):
    responses = served.client.responses
    first = ask("a", instructions="Only now.")
    second = ask("b", previous_response_id=first.id)
    assert responses.retrieve(first.id).output_text == "Fine."
    responses.delete(first.id)
    ask("c", previous_response_id=second.id)
    assert prompt_of(served) == "[user]a[assistant]Fine.[user]b[assistant]Fine.[user]c[assistant]"
    for gone in (first, ask(store=False)):
        with pytest.raises(NotFoundError):
            responses.retrieve(gone.id)
        with pytest.raises(NotFoundError):
            ask([{"id": gone.output[0].id}])
        with pytest.raises(BadRequestError) as refusal:
            ask(previous_response_id=gone.id)
        assert refusal.value.code == "previous_response_not_found"


def test_the_store_forgets_what_was_used_least_recently():
    with serving(ScriptedModel(), max_stored=10_000, max_body=5000) as served:

        def create(**body):
            return served.fetch(RESPONSES, {"input": "a" * 3000} | body)

        def kept(*replies):
            return [served.fetch(f"{RESPONSES}/{reply['id']}").status == 200 for reply in replies]

        first, second = (json.loads(create().text) for _ in range(2))
        assert kept(second, first) == [True, True]
        third = json.loads(create().text)
        assert kept(first, second, third) == [True, False, True]
        error_of(create(input=[{"id": third["output"][0]["id"]}] * 50), 413)


def test_web_search_is_left_out_only_beside_the_clients_tools(served, ask):
    assert ask(tools=[TIME, {"type": "web_search"}]).output_text == "Fine."
    assert '"time"' in prompt_of(served) and "web_search" not in prompt_of(served)
    with pytest.raises(BadRequestError, match="'web_search', which is not supported"):
        ask(tools=[{"type": "web_search"}])


FAULTS = [
    ({"input": None}, "input", "is missing"),
    ({"input": 1}, "input", "is 1"),
    ({"input": "a" * 5000}, "input", "the context holds"),
    ({"input": [{"role": "king", "content": "a"}]}, "input[0].role", "'king'"),
    ({"input": [{"type": []}]}, "input[0].type", "not supported"),
    ({"input": [{"type": "function_call", "name": "a", "arguments": ""}]}, "input[0].call_id", "is missing"),
    ({"input": [HI | {"content": [{"type": "input_image"}]}]}, "input[0].content[0].type", "'input_image'"),
    ({"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]}, "input", "the call 'c'"),
    ({"max_output_tokens": 0}, "max_output_tokens", "equal to 1"),
    ({"background": True}, "background", "not supported"),
    ({"conversation": "conv_1"}, "conversation", "not supported"),
    ({"tools": [TIME, {"type": "file_search"}]}, "tools[1].type", "'file_search'"),
    ({"tools": [TIME, TIME]}, "tools", "second tool"),
    ({"tools": [{"type": "function", "function": {"name": "a"}}]}, "tools[0].name", "is missing"),
    ({"tools": [TIME], "tool_choice": {"type": "web_search"}}, "tool_choice.type", "'web_search'"),
    ({"tools": [TIME], "tool_choice": {"type": "function", "name": "date"}}, "tools", "'date'"),
    ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "is missing"),
    ({"text": {"format": {"type": "json_schema", "schema": {"type": "colour"}}}}, "text.format", "colour"),
]


@pytest.mark.parametrize(("fields", "param", "cause"), FAULTS)
def test_a_bad_field_is_named(served, fields, param, cause):
    error = error_of(served.fetch(RESPONSES, {"input": "Hi", "stream": True} | fields), 400)
    assert error["param"] == param and cause in error["message"]


def test_every_field_is_taken_or_refused_or_a_known_hint():
    hints = {"access_programs", "background_options", "context_management", "image", "max_tool_calls", "service_tier"}
    hints |= {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "storage_routing"}
    hints |= {"stream_options", "truncation"}
    assert ignored_fields(ResponseBody, response_create_params.ResponseCreateParamsStreaming) <= hints


def test_a_failure_ends_the_stream(served):
    served.model.step_error = DeviceError("The GPU has gone.")
    *_, error, failed = events_in(served.fetch(RESPONSES, {"input": "Hi", "stream": True}))
    error, failed = map(TypeAdapter(ResponseStreamEvent).validate_python, (error, failed))
    assert (error.message, failed.response.error.message) == ("The GPU has gone.",) * 2
    assert (failed.type, failed.response.status) == ("response.failed", "failed")
    with pytest.raises(APIError, match="GPU has gone"):
        list(served.client.responses.create(model="any", input="Hi", stream=True))


def test_a_silent_stream_has_events_that_the_client_takes(served, monkeypatch):
    monkeypatch.setattr("vyrec.server.exchange.KEEP_ALIVE_SECONDS", 0.005)
    with served.model.paused() as gate, served.client.responses.stream(model="any", input="Hi") as stream:
        gate.release(2)
        assert any(event.type == "response.output_text.delta" for event in stream)
        assert any(event.type == "response.in_progress" for event in stream)
        gate.release(9)
        assert stream.get_final_response().output_text == "Fine."


def test_a_client_that_asks_for_a_websocket_is_sent_to_http(served):
    error_of(served.fetch(RESPONSES, headers={"Connection": "Upgrade", "Upgrade": "websocket"}), 426)
    error_of(served.fetch(RESPONSES), 405)
