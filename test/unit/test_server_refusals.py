"""Bad requests, full queues, clients that go away and models that fail."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai import APIError, AuthenticationError, InternalServerError, RateLimitError
from support.serving import CHAT, TEXT, ScriptedModel, asking, byte_tokenizer, client_for, error_of, serving, wait_until

from vyrec.errors import DeviceError, InputError

LIMIT = 300_000
TOOL = {"type": "function", "function": {"name": "add"}}
NAN = float("nan")


@pytest.fixture(scope="module")
def server():
    with serving(ScriptedModel(), parallel=1, queue=1, max_body=LIMIT) as served:
        yield served


@pytest.fixture
def served(server):
    """Whatever a test does, the next request gets its answer."""
    server.model.says("Fine.")
    yield server
    server.model.says("Fine.")
    assert server.chat().choices[0].message.content == "Fine."


def schema(definition):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": definition}}}


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


CHAT_FAULTS = [
    ({"messages": None}, "messages", "is missing"),
    ({"messages": []}, "messages", "at least 1"),
    ({"messages": ["Hi"]}, "messages[0]", "'Hi'"),
    ({"messages": [{"role": "king", "content": "Hi"}]}, "messages", "'king'"),
    ({"messages": [{"role": [], "content": "Hi"}]}, "messages", "role"),
    ({"messages": [{"role": "assistant", "tool_calls": [1]}]}, "messages", "tool call 1"),
    (asking(None), "messages", "content None"),
    (asking([{"type": "image_url", "image_url": {"url": "a.png"}}]), "messages", "image_url"),
    (asking("a" * 5000), "messages", "5,007 tokens, but the context holds 4,096"),
    (asking("a" * (LIMIT - 100)), "messages", "the context holds"),
    ({"temperature": "hot"}, "temperature", "'hot'"),
    ({"temperature": 2.5}, "temperature", "less than or equal to 2"),
    ({"temperature": NAN}, "temperature", "nan"),
    ({"temperature": 10**400}, "temperature", "1000"),
    ({"top_p": float("inf")}, "top_p", "inf"),
    ({"audio": {"voice": "a"}}, "audio", "not supported"),
    ({"functions": [{"name": "add"}]}, "functions", "not supported"),
    ({"modalities": ["audio"]}, "modalities[0]", "'text'"),
    ({"max_tokens": 0}, "max_tokens", "greater than or equal to 1"),
    ({"max_tokens": True}, "max_tokens", "integer"),
    ({"n": 10**30}, "n", "128"),
    ({"stop": ""}, "stop[0]", "at least 1"),
    ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
    ({"logit_bias": {"261": 1}}, "logit_bias", "ids end at 260"),
    ({"logit_bias": {"-1": 1}}, "logit_bias.-1", "'-1'"),
    ({"logit_bias": {"1": NAN}}, "logit_bias.1", "nan"),
    ({"tools": [{"type": "custom"}]}, "tools", "tools[0]"),
    ({"tools": [TOOL | {"a": NAN}]}, "tools", "float"),
    ({"tools": [TOOL]}, "tools", "no format for tool calls"),
    ({"tool_choice": "required"}, "tool_choice", "no tools"),
    ({"tool_choice": "always"}, "tool_choice.type", "'always'"),
    ({"response_format": {"type": "json_schema"}}, "response_format", "go together"),
    ({"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos", "cannot go with"),
    (schema({"type": "colour"}), "response_format", "colour"),
    (schema({"maximum": NAN}), "response_format", "schema"),
    (schema({"$ref": "#/nowhere"}), "response_format", "nowhere"),
    (schema(nested(150)), "response_format", "schema"),
]
TEXT_FAULTS = [
    ({"prompt": None}, "prompt", "is missing"),
    ({"prompt": ""}, "prompt", "empty"),
    ({"prompt": []}, "prompt", "empty"),
    ({"prompt": [1, 261]}, "prompt", "is 261, outside the vocabulary"),
    ({"prompt": [[1], [-1]]}, "prompt", "is -1, outside the vocabulary"),
    ({"prompt": [10**40]}, "prompt", "outside the vocabulary"),
    ({"prompt": [1.5]}, "prompt", "list of token ids"),
    ({"prompt": [1] * 4097}, "prompt", "4,097 tokens"),
    ({"prompt": ["a"] * 65, "n": 2}, "prompt", "130 choices"),
    ({"best_of": 3}, "best_of", "not supported"),
    ({"suffix": "end"}, "suffix", "fill-in-the-middle"),
    ({"suffix": "end", "echo": True}, "echo", "cannot go with suffix"),
    ({"logprobs": 21}, "logprobs", "20"),
]


@pytest.mark.parametrize(
    ("path", "fields", "param", "cause"),
    [(CHAT, asking() | fields, *rest) for fields, *rest in CHAT_FAULTS]
    + [(TEXT, {"prompt": "Hi"} | fields, *rest) for fields, *rest in TEXT_FAULTS],
)
def test_a_bad_field_is_named(served, path, fields, param, cause):
    error = error_of(served.fetch(path, fields | {"stream": True}), 400)
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert cause in error["message"]
    assert len(error["message"]) < 400


def test_a_long_prompt_has_the_code_that_clients_look_for(served):
    assert error_of(served.fetch(CHAT, asking("a" * 5000)), 400)["code"] == "context_length_exceeded"


BODIES = {
    "EOF": b"",
    "trailing comma": b'{"prompt": "a",}',
    "object": b"[]",
    "unicode": b'{"prompt": "\xff"}',
    "hex escape": b'{"prompt": "\\ud800"}',
    "surrogate": b'{"prompt": "a", "\\udc00": 1}',
    "recursion limit": b'{"prompt": ' + b"[" * 100_000,
    "out of range": b'{"prompt": "a", "seed": ' + b"9" * 5000 + b"}",
}


@pytest.mark.parametrize("cause", BODIES)
def test_a_body_that_is_no_json_object(served, cause):
    error = error_of(served.fetch(TEXT, BODIES[cause]), 400)
    assert error["code"] == "invalid_json"
    assert cause in error["message"]


@pytest.mark.parametrize("extreme", [{"seed": -(10**50)}, {"top_k": 10**50}, {"temperature": 1e-320}, {"top_p": 0}])
def test_extreme_values_that_make_sense_are_served(served, extreme):
    assert served.chat(extra_body=extreme).choices[0].message.content == "Fine."


@pytest.mark.parametrize("sent", [bytes, lambda body: iter([body[:1000], body[1000:]])], ids=["whole", "chunked"])
def test_the_limit_of_a_body(served, sent):
    body = json.dumps(asking()).encode()
    assert served.fetch(CHAT, sent(body.ljust(LIMIT))).status == 200
    for size in (LIMIT + 1, 20 * LIMIT):
        assert "300,000 bytes" in error_of(served.fetch(CHAT, sent(body.ljust(size))), 413)["message"]


def test_a_body_that_never_ends(served, monkeypatch):
    monkeypatch.setattr("vyrec.server.app.PATIENCE_SECONDS", 0.01)
    error_of(served.fetch(CHAT, b"{", headers={"Content-Length": "100"}), 408)
    monkeypatch.undo()


def test_unknown_routes_and_methods(served):
    assert "'/v1/embeddings'" in error_of(served.fetch("/v1/embeddings", {}), 404)["message"]
    response = served.fetch(CHAT)
    assert ("GET" in error_of(response, 405)["message"], response.headers["allow"]) == (True, "POST")


def test_a_full_queue_disturbs_no_one(served):
    with ThreadPoolExecutor() as pool, served.model.paused():
        accepted = [pool.submit(served.chat), pool.submit(served.chat)]
        wait_until(lambda: served.metric("requests_running") == served.metric("requests_waiting") == 1)
        for stream in (False, True):
            with pytest.raises(RateLimitError, match="queue is full") as refusal:
                served.chat(stream=stream)
            assert (refusal.value.code, refusal.value.response.headers["retry-after"]) == ("queue_full", "1")
        error_of(served.fetch(CHAT, b"{"), 400)
        assert served.fetch("/health").status == 200
    assert [reply.result().choices[0].message.content for reply in accepted] == ["Fine."] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_goes_away_frees_its_place_within_a_step(served, stream):
    with served.model.paused() as gate:
        running = served.send(CHAT, asking() | {"stream": stream})
        gate.release(2)
        wait_until(lambda: served.model.steps == 3)
        waiting = served.send(CHAT, asking() | {"stream": stream})
        wait_until(lambda: served.metric("requests_waiting") == 1)
        waiting.close()
        wait_until(lambda: served.metric("requests_waiting") == 0)
        running.close()
        wait_until(lambda: served.engine._engine.running[0].is_cancelled)
        gate.release()
        wait_until(lambda: served.metric("requests_running") == 0)
    assert served.model.steps == 3


def test_a_silent_stream_is_kept_alive(served, monkeypatch):
    monkeypatch.setattr("vyrec.server.exchange.KEEP_ALIVE_SECONDS", 0.005)
    with served.model.paused():
        response = served.send(CHAT, asking() | {"stream": True}).getresponse()
        assert b": waiting\n" in iter(response.readline, b"")
    assert response.read().endswith(b"data: [DONE]\n\n")


def test_a_failure_of_the_model_reaches_the_client(served):
    served.model.step_error = DeviceError("The GPU has gone.")
    with pytest.raises(InternalServerError, match="GPU has gone"):
        served.chat()
    with pytest.raises(APIError, match="GPU has gone"):
        list(served.chat(stream=True))
    served.model.step_error = KeyError("private")
    assert "private" not in error_of(served.fetch(CHAT, asking()), 500)["message"]
    served.model.step_error = InputError("No token fits.")
    assert error_of(served.fetch(CHAT, asking()), 400)["message"] == "No token fits."


def test_a_request_that_cannot_start_is_logged_and_counted(served, monkeypatch, caplog):
    errors = served.metric("answers_total", reason="error")
    with monkeypatch.context() as patched:
        patched.setattr(served.model, "sequence", lambda: {}["no sequence"])
        assert "log has the cause" in error_of(served.fetch(CHAT, asking()), 500)["message"]
    assert "no sequence" in caplog.text
    assert served.metric("answers_total", reason="error") == errors + 1


def test_the_key_guards_every_route_but_health():
    with serving(ScriptedModel(), api_key="secret") as served:
        routes = [(CHAT, asking()), (TEXT, {"prompt": "Hi"}), ("/v1/models",), ("/v1/models/vyrec",), ("/metrics",)]
        for route in routes:
            assert served.fetch(*route, headers={"Authorization": "bearer secret"}).status == 200
        for route in [*routes, ("/nowhere",), ("/health/../metrics",)]:
            for given in (None, "secret", "Bearer secre", "Bearer é", "Basic secret"):
                response = served.fetch(*route, headers=given and {"Authorization": given})
                assert error_of(response, 401)["code"] == "invalid_api_key"
        assert served.fetch("/health").status == 200
        assert served.chat().choices[0].finish_reason == "stop"
        with pytest.raises(AuthenticationError):
            client_for(served.port, "wrong").models.list()


@pytest.mark.parametrize(
    ("tokenizer", "tools", "param", "cause"),
    [
        ({"template": None}, [], "messages", "tokenizer.json has no chat template"),
        ({"template": "{% if %}"}, [], "messages", "tokenizer.json: line 1"),
        ({"template": "{{ 1 / 0 }}"}, [], "messages", "tokenizer.json: the chat template failed"),
        ({"template": "{{ raise_exception('No.') }}"}, [], "messages", "refuses these messages: No."),
        ({"template": "{{ tools }}"}, [TOOL], "tools", "no format for tool calls"),
        ({"template": None, "family": "deepseek_v32"}, [TOOL], "messages", "is not in encoding."),
    ],
)
def test_a_refusal_keeps_the_checkpoints_folder_to_itself(served, tmp_path, tokenizer, tools, param, cause):
    served.model.says("Fine.", byte_tokenizer(**tokenizer, folder=tmp_path))
    error = error_of(served.fetch(CHAT, asking() | {"tools": tools}), 400)
    assert error["param"] == param
    assert cause in error["message"]
    assert tmp_path.name not in error["message"]


@pytest.mark.parametrize("number", ["0.12345678901234567890", "1.00000000000000001", "1e-400", "1e-" + "9" * 30])
@pytest.mark.parametrize("param", ["response_format", "tools"])
def test_a_number_in_a_schema_is_not_rounded(served, param, number):
    definition = {"properties": {"a": {"enum": ["NUMBER"]}}}
    tools = {"tools": [{"type": "function", "function": {"name": "add", "parameters": definition}}]}
    body = json.dumps(asking() | (tools if param == "tools" else schema(definition)))
    response = served.fetch(CHAT, body.replace('"NUMBER"', number))
    assert response.status == 400 and f"{param} has the number {number}, which would be rounded" in response.text


def test_a_double_may_be_written_with_all_its_digits(served):
    body = json.dumps(asking() | schema({"enum": [0.1, 2.5]}) | {"temperature": 0.5})
    body = body.replace("0.1", "0.10000000000000001").replace("2.5", "2.50").replace("0.5", "0." + "3" * 30)
    assert served.fetch(CHAT, body).status == 200
