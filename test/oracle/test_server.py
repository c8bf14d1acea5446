"""The `openai` client against trained models."""

import json
from typing import Literal

import pytest
from openai import BadRequestError
from pydantic import BaseModel
from support.serving import asking, serving

import vyrec

SMOLLM2, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"The {name} in a city.", "parameters": PARAMETERS}}
    for name in ("time", "weather")
]


@pytest.fixture(scope="module", params=[SMOLLM2, GRANITE], ids=["smollm2", "granite"])
def served(request):
    with vyrec.load(request.param, weights="q8_0", context=1024) as model, serving(model, name=request.param) as served:
        yield served


def test_an_answer_and_a_second_turn(served):
    messages = asking("What is the capital of France? Be brief.")["messages"]
    first = served.chat(messages=messages, temperature=0, max_tokens=40)
    assert ("Paris" in first.choices[0].message.content, first.choices[0].finish_reason) == (True, "stop")

    messages += [first.choices[0].message, {"role": "user", "content": "What is the capital of Italy?"}]
    options = {"temperature": 0, "max_tokens": 16, "stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = served.chat(messages=messages, **options)
    assert "Rome" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert last.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens


def test_an_answer_follows_its_schema(served):
    class Capital(BaseModel):
        city: str
        continent: Literal["Africa", "Asia", "Europe"]

    question = asking("Give the capital of France, and its continent, as JSON.")
    reply = served.client.chat.completions.parse(**question, response_format=Capital, temperature=0, max_tokens=60)
    assert reply.choices[0].message.parsed == Capital(city="Paris", continent="Europe")


@pytest.mark.parametrize("demand", ["required", {"type": "function", "function": {"name": "weather"}}])
def test_a_forced_call_and_its_result(served, demand):
    messages, options = asking("What is the weather in Oslo?")["messages"], {"tools": TOOLS, "temperature": 0}
    if served.client.models.list().data[0].id == SMOLLM2:
        with pytest.raises(BadRequestError, match="no format for tool calls"):
            served.chat(messages=messages, tool_choice=demand, **options)
        return
    choice = served.chat(messages=messages, tool_choice=demand, max_tokens=60, **options).choices[0]
    (call,) = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Oslo"})
    assert choice.finish_reason == "tool_calls"

    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17}'}]
    assert "17" in served.chat(messages=messages, max_tokens=40, **options).choices[0].message.content


@pytest.mark.parametrize("strict", [False, True])
def test_a_call_of_the_models_own_choice(served, strict):
    tools = [tool | {"function": tool["function"] | {"strict": strict}} for tool in TOOLS]
    if served.client.models.list().data[0].id == SMOLLM2:
        with pytest.raises(BadRequestError, match="no format for tool calls"):
            served.chat("What is the weather in Oslo?", tools=tools)
        return
    choice = served.chat("What is the weather in Oslo?", tools=tools, temperature=0, max_tokens=60).choices[0]
    (call,) = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Oslo"})
    assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")
