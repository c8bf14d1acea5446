"""What `generate` shares with the server: token ids, a suffix, schemas, tools and log-probabilities."""

import json
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from pydantic import BaseModel
from support.chat_tokenizers import FORMATS, chat_tokenizer, tool
from support.serving import ScriptedModel, byte_tokenizer

import vyrec
from vyrec.engine.batch import generate_batch
from vyrec.engine.generation import generate
from vyrec.errors import ConfigError, Error, InputError
from vyrec.text.tools import Call

ASK = [{"role": "user", "content": "Hi"}]
RAIN = tool("rain", {"type": "object", "properties": {"town": {"enum": ["Oslo"]}}, "required": ["town"]})


class Tags(BaseModel):
    tags: set[str]


@dataclass
class Flag:
    on: bool


@pytest.fixture(scope="module")
def model(tiny):
    with vyrec.load(tiny) as model:
        yield model


def saying(script, tokenizer=None):
    (model := ScriptedModel()).says(script, tokenizer)
    return model


@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_token_ids_are_continued_as_their_text_is(model, kind):
    ids = model.tokenizer.encode("Hello")
    answer = model.generate(kind(ids), max_tokens=5, seed=1)
    assert (answer.text, answer.prompt_tokens) == (model.generate("Hello", max_tokens=5, seed=1).text, ids)


def test_logprobs_are_those_of_the_logits(model):
    answer = model.generate("Hello", max_tokens=3, seed=1, logprobs=2, prompt_logprobs=True, logit_bias={7: 100})
    assert answer.text == "'''"
    tokens = answer.prompt_tokens + answer.tokens
    logits = model.sequence().feed(tokens[:-1], all_logits=True)[:, : model.tokenizer.vocab_size].astype(float)
    expected = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    for found, token, row in zip(answer.prompt_logprobs + answer.logprobs, tokens[1:], expected, strict=True):
        assert (found.token, found.logprob) == (token, pytest.approx(row[token], abs=1e-5))
        assert found.likeliest == pytest.approx({best: row[best] for best in row.argsort()[-2:]}, abs=1e-5)
    (used := model.sequence()).feed(tokens)
    scored = model.generate("Hello", max_tokens=0, logprobs=2, prompt_logprobs=True, sequence=used)
    assert (scored.text, scored.prompt_logprobs) == ("", answer.prompt_logprobs)


def test_a_gap_is_filled_up_to_a_special_token():
    markers = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]
    model = saying("1<|file_sep|>2", byte_tokenizer(markers=markers))
    answer = generate(model, "x = ", suffix=";")
    assert (answer.text, answer.finish_reason) == ("1", "stop")
    assert model.tokenizer.decode(model.prompt) == "<|fim_prefix|>x = <|fim_suffix|>;<|fim_middle|>"


def test_stop_token_ids():
    assert generate(saying("abc"), "x", stop_token_ids=[ord("c")]).text == "ab"


@pytest.mark.parametrize(
    ("schema", "parsed"), [(Tags, Tags(tags={"a", "b"})), (Tags.model_json_schema(), {"tags": ["a", "b"]})]
)
def test_a_schema_parses_the_content(schema, parsed):
    answer = generate(saying('why</think>{"tags": ["a", "a", "b"]}'), ASK, thinking=True, schema=schema, strict=True)
    assert answer.parsed == parsed
    assert (answer.text, answer.message["reasoning_content"]) == ('why</think>{"tags": ["a", "b"]}', "why")


def test_a_schema_overrules_the_model():
    towards_the_end = dict.fromkeys(b" \n\t", -math.inf) | {ord("t"): 1}
    assert generate(saying("§"), "x", schema=Flag, temperature=0, logit_bias=towards_the_end).parsed == Flag(True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"schema": Tags, "max_tokens": 3}, "cut short"), ({"schema": Tags, "stop": "["}, "not fit"), ({}, "no schema")],
)
def test_what_cannot_be_parsed_says_why(options, message):
    with pytest.raises(Error, match=message):
        _ = generate(saying('{"tags": []}'), "x", **options).parsed


def test_a_keyword_that_cannot_be_enforced_warns_unless_strict():
    schema = {"type": "integer", "not": {"const": 1}}
    with pytest.warns(UserWarning, match="enforced without not"):
        assert generate(saying("12"), "x", schema=schema).parsed == 12
    with pytest.raises(InputError, match="cannot be enforced"):
        generate(saying("12"), "x", schema=schema, strict=True)


@pytest.mark.parametrize("choice", ["auto", "required", {"type": "function", "function": {"name": "rain"}}])
def test_calls_come_in_the_message_and_go_back_into_the_chat(tmp_path, choice):
    call = "".join(FORMATS["v4"].write([Call(None, "rain", {"town": "Oslo"})]))
    model = saying(f"hm</think>{call}", chat_tokenizer(tmp_path, "v4"))
    answer = generate(model, ASK, tools=[RAIN], tool_choice=choice, thinking=True)
    assert answer.text == "hm</think>" and '"rain"' in model.tokenizer.decode(answer.prompt_tokens)
    [made] = (message := answer.message)["tool_calls"]
    assert (made["function"]["name"], json.loads(made["function"]["arguments"])) == ("rain", {"town": "Oslo"})
    assert (message["content"], message["reasoning_content"], answer.message) == (None, "hm", message)
    result = {"role": "tool", "tool_call_id": made["id"], "content": "Dry"}
    assert call in model.tokenizer.decode(generate(model, [*ASK, message, result], tools=[RAIN]).prompt_tokens)
    unoffered = generate(model, ASK, tools=[RAIN], tool_choice="none", thinking=True)
    assert (unoffered.text, "tool_calls" in unoffered.message) == ("hm</think>", False)


def test_a_batchs_answers_can_be_pickled(tmp_path):
    call = "".join(FORMATS["v4"].write([Call(None, "rain", {"town": "Oslo"})]))
    model = saying(f"hm</think>{call}", chat_tokenizer(tmp_path, "v4"))
    answers = generate_batch(model, [ASK], tools=[RAIN], thinking=True, logprobs=2)
    answers += generate_batch(saying('{"on": true}'), ["x"], schema=Flag)
    called, flag = pickle.loads(pickle.dumps(answers))
    assert (called.message, called.logprobs, flag.parsed) == (answers[0].message, answers[0].logprobs, Flag(True))
    assert called.message["tool_calls"] and called.logprobs


@pytest.mark.parametrize(
    ("prompt", "options", "error", "message"),
    [
        ([], {}, InputError, "empty"),
        (b"a", {}, InputError, "Give a string, a list of token ids or"),
        ("a", {"progress": True}, ConfigError, "progress is True"),
        ("a", {"response_format": {}}, ConfigError, "Did you mean schema"),
        ([1, -1], {}, InputError, r"tokens\[1\] is -1"),
        ([1, 2.0], {}, InputError, r"tokens\[1\] is 2.0"),
        (np.ones((1, 2), int), {}, InputError, r"tokens\[0\] is \[1, 1\]"),
        ("a", {"tools": [RAIN]}, Error, "tool"),
        ("a", {"schema": "int"}, InputError, "as a dict, or a class"),
        ("a", {"schema": ScriptedModel}, InputError, "as a dict, or a class"),
        ("a", {"strict": "yes"}, ConfigError, "strict is 'yes'"),
        ("a", {"logprobs": -1}, ConfigError, "logprobs is -1"),
        ("a", {"logit_bias": {999: 1}}, InputError, "logit_bias.* is 999"),
        ("a", {"logit_bias": {1: math.nan}}, ConfigError, "logit_bias.* is nan"),
        ("a", {"logit_bias": dict.fromkeys(range(261), -math.inf)}, ConfigError, "rules out every token"),
        ("a", {"stop_token_ids": 5}, InputError, "stop_token_ids is 5"),
        (ASK, {"tool_choice": "rain"}, ConfigError, "tool_choice is 'rain'"),
        (ASK, {"tool_choice": "required"}, InputError, "no tools"),
        ([{"role": "assistant", "content": "{", "prefix": True}], {"schema": Tags}, InputError, "cannot begin"),
    ],
)
def test_refusals(prompt, options, error, message):
    with pytest.raises(error, match=message):
        generate(saying(""), prompt, **options)
