"""The server against the types of OpenAI's own package, and on damaged requests."""

import json
import random
from copy import deepcopy

import pytest
from openai import BadRequestError
from openai.types import Completion, completion_create_params
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat import completion_create_params as chat_create_params
from support.apis import CITY, ignored_fields
from support.chat_tokenizers import CALLERS, ENCODER, chat_tokenizer
from support.serving import CHAT, TEXT, ScriptedModel, asking, byte_tokenizer, serving
from unit.test_server_replies import MARKERS, SCRIPTS, TOOLS

from vyrec.errors import CheckpointError, InputError
from vyrec.server.bodies import ChatBody, CompletionBody
from vyrec.server.chat_completions import chat_choices
from vyrec.server.completions import completion_choices
from vyrec.server.failures import Refusal
from vyrec.server.messages.api import Messages
from vyrec.server.messages.body import MessageBody
from vyrec.server.responses.api import Responses
from vyrec.server.responses.body import ResponseBody
from vyrec.server.settings import Settings

CASES = 10
HINTS = {"store", "service_tier", "verbosity", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}


@pytest.fixture(scope="module")
def served():
    with serving(ScriptedModel()) as served:
        yield served


def allowing(mode, *names):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


@pytest.mark.parametrize(
    ("body", "theirs"), [(ChatBody, chat_create_params), (CompletionBody, completion_create_params)]
)
def test_every_field_is_taken_or_refused_or_a_known_hint(body, theirs):
    assert ignored_fields(body, theirs.CompletionCreateParamsStreaming) <= HINTS


def test_replies_have_openais_types(served):
    """The client itself checks none."""
    served.model.says(f"<think>Hm</think>So{SCRIPTS['v3']}", byte_tokenizer(markers=MARKERS))
    chat = asking() | {"tools": TOOLS, "logprobs": True, "top_logprobs": 2}
    assert ChatCompletion.model_validate_json(served.fetch(CHAT, chat).text, strict=True).choices[0].message.tool_calls
    Completion.model_validate_json(served.fetch(TEXT, {"prompt": "a", "logprobs": 1}).text, strict=True)
    *events, last = served.fetch(CHAT, chat | {"stream": True, "stream_options": {"include_usage": True}}).text.split(
        "data: "
    )
    chunks = [ChatCompletionChunk.model_validate_json(event, strict=True) for event in events[1:]]
    assert chunks[-1].usage and last == "[DONE]\n\n"


def test_only_allowed_tools_are_offered(served):
    served.model.says(SCRIPTS["v3"], tokenizer := byte_tokenizer(markers=MARKERS))
    served.chat(tools=TOOLS, tool_choice=allowing("auto", "time"), max_tokens=1)
    assert '"time"' in (prompt := tokenizer.decode(served.model.prompt)) and "weather" not in prompt
    reply = served.chat(tools=TOOLS, tool_choice=allowing("required", "time"), parallel_tool_calls=False, seed=1)
    assert [call.function.name for call in reply.choices[0].message.tool_calls] == ["time"]
    with pytest.raises(BadRequestError, match="allows 'date', but no tool"):
        served.chat(tools=TOOLS, tool_choice=allowing("auto", "date"))


@pytest.mark.parametrize("said", [{"refusal": "No."}, {"content": [{"type": "refusal", "refusal": "No."}]}])
def test_a_past_refusal_is_the_assistants_text(served, said):
    served.model.says("Yes")
    served.chat(messages=[{"role": "assistant", "content": None} | said, *asking()["messages"]])
    assert "[assistant]No.[user]" in served.model.tokenizer.decode(served.model.prompt)


CALL = {"id": "c", "type": "function", "function": {"name": "time", "arguments": '{"city": "Rome"}'}}
SHARED = {"n": 1, "stop": ["a"], "seed": 1, "top_k": 2, "logit_bias": {"1": 1}, "max_tokens": 2}
FULL_CHAT = {
    "messages": [
        {"role": "developer", "content": [{"type": "text", "text": "a"}]},
        {"role": "user", "content": "b", "name": "c"},
        {"role": "assistant", "content": "d", "reasoning_content": "e", "tool_calls": [CALL]},
        {"role": "tool", "content": "f", "tool_call_id": "c"},
    ],
    "tools": TOOLS,
    "tool_choice": allowing("required", "time"),
}
FULL_TEXT = SHARED | {"prompt": [[1, 2], "a"], "echo": True, "logprobs": 1}
FULL_TEXT |= {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": CITY}}}
ODD = [
    None,
    True,
    -1,
    0,
    10**30,
    0.5,
    float("nan"),
    "",
    "é",
    "\0",
    "tool",
    '{"\\ud800": "\\udc00"}',
    [],
    [[]],
    [1],
    {},
    {"a": {}},
]


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def damaged(body, chance):
    holder, key = chance.choice(places := list(places_in(body := json.loads(json.dumps(body)))))
    if chance.random() < 0.15:
        del holder[key]
    else:
        holder[key] = deepcopy(chance.choice(ODD if chance.random() < 0.8 else [other[at] for other, at in places]))
    return json.dumps(body).encode()


@pytest.mark.parametrize("family", CALLERS)
def test_a_damaged_body_is_taken_or_gets_400(tmp_path, family):
    chance, model, refused = random.Random(family), ScriptedModel(), 0
    model.says("", chat_tokenizer(tmp_path, family))
    routes = [(ChatBody, chat_choices, FULL_CHAT)] * 3 + [(CompletionBody, completion_choices, FULL_TEXT)]
    for kind, prepare, body in routes * CASES:
        try:
            assert prepare(model, kind.parsed(damaged(body, chance)))
        except Refusal as refusal:
            assert refusal.status == 400
            refused += 1
    assert 0 < refused < 4 * CASES


TEXT_PART = {"type": "text", "text": "a"}
FUNCTION = {"type": "function", "name": "time", "description": "b", "parameters": CITY, "strict": True}
CUSTOM = {"type": "custom", "name": "run", "format": {"type": "grammar", "syntax": "regex", "definition": "a"}}
FULL_RESPONSE = {
    "instructions": "a",
    "input": [
        {
            "type": "additional_tools",
            "tools": [{"type": "namespace", "name": "n", "description": "c", "tools": [CUSTOM]}],
        },
        {"role": "user", "content": [TEXT_PART]},
        {"type": "reasoning", "summary": [TEXT_PART], "encrypted_content": "vyrec:YQ=="},
        {"type": "function_call", "call_id": "c", "name": "time", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "d", "namespace": "n", "name": "run", "input": "a"},
        {"type": "function_call_output", "call_id": "c", "output": [TEXT_PART, {"type": "input_image"}]},
    ],
    "tools": [FUNCTION, {"type": "web_search"}],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "custom", "name": "run"}]},
    "reasoning": {"effort": "low", "context": "all_turns"},
    "text": {"format": {"type": "json_schema", "name": "a", "schema": {"type": "object"}}},
    "logit_bias": [[1, False]],
}
DEFINED = {"name": "time", "input_schema": {"type": "object"}}
DOCUMENT = {"type": "document", "source": {"type": "content", "content": [TEXT_PART]}}
FULL_MESSAGE = {
    "max_tokens": 2,
    "system": [TEXT_PART],
    "messages": [
        {"role": "user", "content": [DOCUMENT]},
        {
            "role": "system",
            "content": [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": DEFINED}}],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "a"},
                {"type": "tool_use", "id": "c", "name": "time", "input": {}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [TEXT_PART, DOCUMENT]}]},
    ],
    "tools": [DEFINED],
    "tool_choice": {"type": "tool", "name": "time"},
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {"type": "object"}}},
}


@pytest.mark.parametrize("family", ["v4", "hermes"])
def test_a_damaged_response_or_message_is_taken_or_gets_400(tmp_path, family):
    chance, model = random.Random(family), ScriptedModel()
    model.says("", chat_tokenizer(tmp_path, family))
    routes = [
        (ResponseBody, Responses(model, Settings()), FULL_RESPONSE),
        (MessageBody, Messages(model, "a"), FULL_MESSAGE),
    ]
    for kind, api, body in routes:
        api.create(kind.parsed(json.dumps(body).encode()))
        refused = 0
        for _ in range(8 * CASES):
            try:
                api.create(kind.parsed(damaged(body, chance))).opening()
            except Refusal as refusal:
                assert refusal.status == 400
                refused += 1
        assert 0 < refused < 8 * CASES


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_a_damaged_encoder_gives_text_or_is_named(tmp_path):
    chance, path = random.Random(0), tmp_path / "encoding" / "encoder.py"
    path.parent.mkdir()
    odd = ["{", "}", '"', "\\", "\\d", "\\ud800", "\0", "\n", " ", "(" * 300, "{tool_schemas}", "\ufeff", "1if"]
    chat = {"messages": asking()["messages"], "tools": TOOLS}
    for _ in range(300):
        place = chance.randrange(len(ENCODER))
        path.write_text(ENCODER[:place] + chance.choice(odd) + ENCODER[place + chance.randrange(3) :])
        try:
            byte_tokenizer(None, family="deepseek_v4", folder=tmp_path).render_chat(**chat).encode()
        except InputError as error:
            assert "Copy the `encoding` folder" in str(error)
        except CheckpointError as error:
            assert str(path) in str(error)
