"""Mutated requests get an answer or a refusal in their API's shape, and never a 500."""

import json
from collections import Counter
from random import Random

import pytest
from support.apis import CITY, MESSAGES, RESPONSES, call, calling_tokenizer
from support.mutations import CASES, mutated_bytes, mutated_value
from support.serving import CHAT, TEXT, ScriptedModel, error_of, serving

from vyrec.text.schemas.parts import children

HI = {"role": "user", "content": "Hi"}
WORDS = {"type": "text", "text": "Hi"}
FUNCTION = {"name": "time", "description": "In a city.", "parameters": CITY, "strict": True}
OPTIONS = {"seed": 1, "top_k": 3, "logit_bias": {"65": 1}, "chat_template_kwargs": {"enable_thinking": True}}

CHAT_BODY = {
    "messages": [
        {"role": "developer", "content": [WORDS]},
        HI,
        {
            "role": "assistant",
            "reasoning_content": "Hm",
            "tool_calls": [{"id": "a", "type": "function", "function": {"name": "time", "arguments": '{"b": 1}'}}],
        },
        {"role": "tool", "tool_call_id": "a", "content": "noon"},
    ],
    "tools": [{"type": "function", "function": FUNCTION}],
}
RESPONSE_BODY = {
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}], "encrypted_content": "vyrec:SG0="},
        {"type": "function_call", "call_id": "a", "name": "time", "arguments": '{"city": "Rome"}'},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image"}, WORDS]},
        {"type": "custom_tool_call", "call_id": "b", "namespace": "files", "name": "patch", "input": "+a"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Done."},
        {"type": "additional_tools", "tools": [{"type": "function", "name": "date"}]},
    ],
    "tools": [
        {"type": "function", **FUNCTION},
        {"type": "web_search"},
        {
            "type": "namespace",
            "name": "files",
            "tools": [{"type": "custom", "name": "patch", "format": {"type": "grammar", "definition": "start: /.+/"}}],
        },
    ],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "time"}]},
    "reasoning": {"effort": "low", "context": "all_turns"},
    "text": {"format": {"type": "json_schema", "name": "trip", "schema": CITY, "strict": True}},
    "include": ["reasoning.encrypted_content", "message.output_text.logprobs"],
    "metadata": {"a": "b"},
}
DOCUMENT = {"type": "document", "title": "T", "source": {"type": "content", "content": [WORDS]}}
TOOL = {"name": "time", "input_schema": CITY}
MESSAGE_BODY = {
    "system": [WORDS],
    "messages": [
        {"role": "user", "content": [DOCUMENT, {"type": "search_result", "title": "T", "source": "S", "content": "C"}]},
        {
            "role": "system",
            "content": [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": TOOL}}],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm"},
                {"type": "tool_use", "id": "a", "name": "time", "input": {"city": "Rome"}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image"}, WORDS]}],
        },
    ],
    "tools": [TOOL | {"name": "date"}],
    "tool_choice": {"type": "tool", "name": "time", "disable_parallel_tool_use": True},
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": CITY}},
    "stop_sequences": ["x"],
}
BODIES = {
    CHAT: CHAT_BODY | OPTIONS | {"n": 2, "logprobs": True, "response_format": {"type": "json_object"}},
    TEXT: {"prompt": ["Hi", [1, 2]], "stop": ["x"], "json_schema": json.dumps(CITY), "stop_token_ids": [1]},
    RESPONSES: RESPONSE_BODY | OPTIONS,
    f"{RESPONSES}/input_tokens": RESPONSE_BODY,
    MESSAGES: MESSAGE_BODY | OPTIONS | {"max_tokens": 99},
    f"{MESSAGES}/count_tokens": MESSAGE_BODY,
    "/tokenize": CHAT_BODY | {"with_pieces": True},
}


@pytest.fixture(scope="module")
def served():
    with serving(ScriptedModel(), max_tokens=72, quiet=True) as served:
        served.model.says(f"H</think>{call('time', city='Rome')}", calling_tokenizer())
        yield served


def values_in(value):
    return [value, *(inner for child in children(value) for inner in values_in(child))]


def spliced(draw, body):
    """One of its values also stands in the place of another. That gets past the checks of types more often."""
    values = values_in(body := json.loads(json.dumps(body)))
    holder = draw.choice([value for value in values if children(value)])
    place = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    alike = [value for value in values if type(value) is type(holder[place])]
    holder[place] = json.loads(json.dumps(draw.choice(alike)))
    return body


def mutated_request(draw, body):
    body = body | {"stream": draw.random() < 0.5}
    for _ in range(draw.randint(1, 2)):
        body = draw.choice([mutated_value, spliced])(draw, body)
    content = json.dumps(body).encode()
    return mutated_bytes(draw, content) if draw.random() < 0.1 else content


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON: {text}"))


@pytest.mark.parametrize("path", BODIES)
def test_a_mutated_request_is_answered_or_refused(served, path):
    assert served.fetch(path, BODIES[path]).status == 200
    statuses = Counter()
    for seed in range(CASES):
        response = served.fetch(path, content := mutated_request(Random(seed), BODIES[path]))
        statuses[response.status] += 1
        assert response.status in (200, 400, 404), (seed, content, response.text)
        if response.headers.get_content_type() == "text/event-stream":
            events = [strict_json(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]
            assert events and not any("error" in event for event in events), (seed, content, events)
        elif response.status == 200:
            assert "error" not in {name for name, value in strict_json(response.text).items() if value}
        elif path.startswith(MESSAGES):
            assert strict_json(response.text)["error"].keys() == {"type", "message"}
        else:
            assert error_of(response, response.status)["message"]
    assert statuses[200] and statuses[400]


def with_each_value_replaced(value, new):
    for place in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for inner in (new, *with_each_value_replaced(value[place], new)):
            (changed := value.copy())[place] = inner
            yield changed


@pytest.mark.parametrize("path", [f"{RESPONSES}/input_tokens", f"{MESSAGES}/count_tokens"])
@pytest.mark.parametrize("new", [None, [{}], 1], ids=str)
def test_any_one_value_may_have_the_wrong_type(served, path, new):
    """Drawn mutations seldom reach a given field deep in the body."""
    statuses = {
        json.dumps(body): served.fetch(path, body).status for body in with_each_value_replaced(BODIES[path], new)
    }
    assert [body for body, status in statuses.items() if status not in (200, 400)] == []
    assert 400 in statuses.values()
