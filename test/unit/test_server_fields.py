"""The fields of llama.cpp and vLLM, those that nobody knows, and the routes for tokens."""

import json
from dataclasses import replace

import pytest
from support.apis import CITY, prompt_of
from support.serving import ASSISTANT, CHAT, END, TEXT, ScriptedModel, asking, byte_tokenizer, error_of, serving

from vyrec.server import log, tokens
from vyrec.server.bodies import ChatBody
from vyrec.server.chat import chat_requests
from vyrec.text.tokenizer import Tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of text completions.
FIM = ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"]
BOS = 256


@pytest.fixture(scope="module")
def server():
    with serving(ScriptedModel()) as served:
        yield served


@pytest.fixture
def served(server):
    server.model.says("Fine.")
    return server


@pytest.fixture
def with_bos(served):
    served.model.says("Fine.", Tokenizer(replace(byte_tokenizer()._vocabulary, automatic_bos=BOS)))


def said(served, **fields):
    return served.chat(extra_body=fields).choices[0].message.content


def reply_to(served, path, **body):
    response = served.fetch(path, body)
    assert response.status == 200, response.text
    return json.loads(response.text)


def test_features_that_are_switched_off_are_neither_refused_nor_logged(served, logged):
    off = {"mirostat": 0, "typical_p": 1.0, "dry_multiplier": 0.0, "grammar": "", "lora": [], "min_tokens": 0}
    off |= {
        "echo": False,
        "max_tokens": -1,
        "stop_token_ids": [],
        "logit_bias": [],
        "prompt_logprobs": None,
        "user": "a",
    }
    assert (said(served, **off), logged.notes()) == ("Fine.", [])


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"mirostat": 2}, "mirostat"),
        ({"grammar": 'root ::= "a"'}, "grammar"),
        ({"min_tokens": 3}, "min_tokens"),
        ({"prompt_logprobs": 0}, "prompt_logprobs"),
        ({"cache_salt": "a"}, "cache_salt"),
        ({"chat_template": "a"}, "chat_template"),
        ({"structured_outputs": {"regex": "a"}}, "structured_outputs.regex"),
    ],
)
def test_a_feature_that_vyrec_lacks_is_refused(served, fields, param):
    error = error_of(served.fetch(CHAT, asking() | fields), 400)
    assert (error["param"], error["code"]) == (param, "unsupported_parameter")


def test_an_unknown_field_or_a_hint_is_logged_once(served, logged):
    fields = {"temprature": 0, "verbosity": "low", "stream_options": {"usage": True}, "a\n\x1b[2J" + "b" * 999: 1}
    assert [said(served, **fields) for _ in range(2)] == ["Fine."] * 2
    assert logged.notes() == [
        "The field 'temprature' is ignored. Did you mean temperature?",
        "The field 'verbosity' is ignored.",
        f"The field 'a\\n\\x1b[2J{'b' * 54}' is ignored.",
        "The field 'stream_options.usage' is ignored.",
    ]


def test_only_so_many_notes_are_remembered(served, logged, monkeypatch):
    monkeypatch.setattr(log, "MOST_NOTES", 3)
    said(served, **dict.fromkeys("abcdef", 1))
    assert (len(log.noted), len(logged.notes())) == (3, 4) and "No more are logged" in logged.notes()[-1]


def test_limits_and_stops_under_other_names(served):
    assert said(served, n_predict=2) == said(served, stop_token_ids=[ord("n")]) == "Fi"
    assert said(served, max_tokens=-1, max_completion_tokens=1) == "F"
    assert len(served.chat(extra_body={"n_cmpl": 2}).choices) == 2
    assert len(served.chat(extra_body={"n_probs": 3}).choices[0].logprobs.content[0].top_logprobs) == 3
    served.model.says("a" * 20)
    assert served.complete(max_tokens=-1).choices[0].text == "a" * 20
    assert "ids end at 260" in error_of(served.fetch(CHAT, asking() | {"stop_token_ids": [261]}), 400)["message"]


def test_sampling_as_llama_cpp_spells_it(served):
    def sampling(**fields):
        (request,) = chat_requests(served.model, ChatBody.parsed(json.dumps(asking() | fields).encode()))
        return request.completion.sampler._options

    assert (sampling(repeat_penalty=1.5).repetition_penalty, sampling(seed=-1).seed) == (1.5, None)
    assert said(served, logit_bias=[[ord("F"), False], [ord("z"), 40]], max_tokens=2) == "zz"
    for bias in ([["Hello", 1]], [[token, False] for token in range(261)]):
        assert error_of(served.fetch(CHAT, asking() | {"logit_bias": bias}), 400)["param"] == "logit_bias"


def test_a_prompt_can_be_computed_anew(served):
    replies = [served.chat(extra_body={"cache_prompt": reuses}) for reuses in (True, True, False)]
    assert [reply.usage.prompt_tokens_details.cached_tokens for reply in replies[1:]] == [8, 0]


@pytest.mark.parametrize(
    "fields",
    [
        {"json_schema": CITY},
        {"guided_json": json.dumps(CITY)},
        {"structured_outputs": {"json": CITY}},
        {"response_format": {"type": "json_object", "schema": CITY}},
        {"response_format": {"type": "json_schema", "schema": CITY}, "json_schema": CITY},
    ],
)
def test_a_schema_under_other_names(served, fields):
    served.model.says('{"city": "Kiel"}')
    texts = said(served, seed=1, **fields), served.complete(max_tokens=99, seed=1, extra_body=fields).choices[0].text
    assert [json.loads(text) for text in texts] == [{"city": "Köln"}] * 2


def test_two_schemas_are_refused(served):
    assert (
        error_of(served.fetch(CHAT, asking() | {"json_schema": CITY, "guided_json": {}}), 400)["param"] == "guided_json"
    )


def test_variables_reach_the_template_or_are_logged(served, logged):
    served.model.says("Fine.", byte_tokenizer("{{ mood }} {{ documents[0].text }} {{ clear_thinking }}."))
    said(served, chat_template_kwargs={"mood": "glad", "other": 1, "drop_thinking": True}, documents=[{"text": "D"}])
    assert prompt_of(served) == "glad D True."
    assert logged.notes() == ["The variable 'other' is ignored, since the chat template does not read it."]


def test_a_suffix_has_the_gap_filled(served):
    served.model.says("1", byte_tokenizer(markers=FIM))
    assert served.complete("x = ", suffix="\nprint(x)").choices[0].text == "1"
    assert prompt_of(served) == "{}x = {}\nprint(x){}".format(*FIM)
    assert error_of(served.fetch(TEXT, {"prompt": [1], "suffix": "a"}), 400)["param"] == "prompt"


def test_a_text_may_go_without_its_bos(served, with_bos):
    for adds, prompt in ((True, [BOS, 97]), (False, [97])):
        served.complete("a", extra_body={"add_special_tokens": adds})
        assert served.model.prompt == prompt


def test_tokenize_as_vllm_does(served, with_bos):
    reply = reply_to(served, "/tokenize", model="any", prompt=f"a {ASSISTANT}", return_token_strs=True)
    assert reply == {
        "count": 4,
        "max_model_len": 4096,
        "tokens": [BOS, 97, 32, 257],
        "token_strs": [END, "a", "Ġ", ASSISTANT],
    }
    assert reply_to(served, "/tokenize", prompt="", add_special_tokens=False)["tokens"] == []
    chat = asking() | {"chat_template_kwargs": {"thinking": True}}
    reply_to(served, CHAT, **chat)
    assert reply_to(served, "/tokenize", **chat)["tokens"] == served.model.prompt


def test_tokenize_as_llama_cpp_does(served, with_bos):
    assert reply_to(served, "/tokenize", content="a")["tokens"] == [97]
    assert reply_to(served, "/tokenize", content=END, add_special=True, parse_special=False)["tokens"] == [
        BOS,
        *END.encode(),
    ]
    pieces = [{"id": 97, "piece": "a"}, {"id": 195, "piece": [195]}, {"id": 169, "piece": [169]}]
    assert reply_to(served, "/tokenize", content="aé", with_pieces=True)["tokens"] == pieces


def test_detokenize_gives_the_text_back(served):
    text = f"中 🙂\n{END}" * 600
    ids = reply_to(served, "/tokenize", prompt=text)["tokens"]
    assert len(ids) > served.model.context
    assert reply_to(served, "/detokenize", tokens=ids) == {"prompt": text, "content": text}


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/tokenize", {}, "Give one of"),
        ("/tokenize", {"prompt": "a", "content": "b"}, "Give one of"),
        ("/tokenize", {"prompt": ["a"]}, "valid string"),
        ("/tokenize", {"prompt": "a" * 300_000}, "more than 8,192 tokens"),
        ("/tokenize", asking("a" * 300_000), "more than 8,192 tokens"),
        ("/tokenize", asking() | {"chat_template": "a"}, "not supported"),
        ("/detokenize", {"tokens": [1, 261]}, "tokens[1] is 261"),
        ("/detokenize", {"tokens": [-1]}, "tokens[0] is -1"),
        ("/detokenize", {"tokens": [1] * 8193}, "more than 8,192 tokens"),
    ],
)
def test_a_bad_request_for_tokens(served, monkeypatch, path, body, cause):
    monkeypatch.setattr(tokens, "MOST_TOKENS", 1)
    assert cause in error_of(served.fetch(path, body), 400)["message"]


def test_a_keyword_that_cannot_be_enforced_is_skipped_and_logged_unless_strict(served, logged):
    served.model.says('{"a": 1}')
    definition = {"type": "object", "dependentSchemas": {"a": {"required": ["b"]}}, "not": {"required": ["c"]}}

    def asked(**strict):
        form = {"type": "json_schema", "json_schema": {"name": "a", "schema": definition, **strict}}
        return served.fetch(CHAT, asking() | {"response_format": form})

    assert [asked().status, asked(strict=False).status, asked(strict=True).status] == [200, 200, 400]
    assert sorted("dependentSchemas" in note for note in logged.notes()) == [False, True]
