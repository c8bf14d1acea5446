"""Answers are drawn at random from what a constraint allows, and judged by pydantic."""

import json
from functools import reduce
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import BaseModel, ConfigDict, Field
from support.chat_tokenizers import CALLERS, EOS, chat_tokenizer, read_reply, tool

from vyrec.errors import InputError
from vyrec.text import call_formats
from vyrec.text.tools import Call


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class Place(Strict):
    name: Annotated[str, Field(max_length=5)]
    within: "Place | None" = None


class Trip(Strict):
    note: str
    days: Annotated[int, Field(ge=1, le=30)]
    by: Literal["rail", "séa", ""] = "rail"
    code: Annotated[str, Field(pattern="^[A-C]{2}$")] = "AA"
    guide: str | None = None
    stops: Annotated[list[Place], Field(max_length=2)]
    paid: bool = False


class Nothing(Strict):
    pass


FORMATS = {family: getattr(call_formats, f"{family.upper()}_CALLS") for family in CALLERS}
MODELS = {"book": Trip, "book_place": Place, "rest": Nothing}
TOOLS = [tool("book", Trip.model_json_schema()), tool("book_place", Place.model_json_schema()), tool("rest")]


def drawn(tokenizer, constraint, seed):
    """Markers, the end and whatever closes a value are favoured, so that answers are short."""
    chance, tokens = np.random.default_rng(seed), []
    bias = np.zeros(tokenizer.vocab_size, np.float32)
    bias[list(b'"]},')] = 4
    bias[256:] = bias[list(b"</")] = 6
    while len(tokens) < 4000:
        token = int(constraint.restrict(bias + chance.gumbel(size=len(bias))).argmax())
        constraint.accept(token)
        if token in tokenizer.end_ids:
            return tokenizer.decode(tokens)
        tokens.append(token)
    pytest.fail(f"No end to {tokenizer.decode(tokens)!r}")


def allows(tokenizer, constraint, text):
    for token in tokenizer.encode(text + EOS):
        if constraint.restrict(np.zeros(tokenizer.vocab_size, np.float32))[token] < 0:
            return False
        constraint.accept(token)
    return True


@pytest.mark.parametrize(("family", "prompt"), [("plain", "a"), ("v3", "a"), ("v3", "<think>\n"), ("v4", "</think>")])
def test_answers_follow_the_schema(tmp_path, family, prompt):
    tokenizer = chat_tokenizer(tmp_path, family)
    prompt = tokenizer.encode(prompt)
    for seed in range(8):
        text = drawn(tokenizer, tokenizer.constraint(prompt, schema=Trip.model_json_schema()), seed)
        Trip.model_validate_json(read_reply(tokenizer.reply_reader(prompt), text)[1])


@pytest.mark.parametrize("family", CALLERS)
@pytest.mark.parametrize(("required", "parallel"), [(True, True), (True, False), ("book", True)])
def test_required_calls_are_valid(tmp_path, family, required, parallel):
    tokenizer, names = chat_tokenizer(tmp_path, family), set()
    for seed in range(12):
        prompt = tokenizer.encode("<think>" if seed % 2 and family.startswith("v") else "a")
        constraint = tokenizer.constraint(prompt, tools=TOOLS, required=required, parallel=parallel)
        text = drawn(tokenizer, constraint, seed)
        _, content, calls = read_reply(tokenizer.reply_reader(prompt, TOOLS), text)
        assert not content.strip() and calls, text
        assert len(calls) == 1 or (parallel and required is True)
        for name, arguments in calls:
            MODELS[name].model_validate_json(arguments)
            names.add(name)
    assert len(names) > 1 if required is True else names == {"book"}


@pytest.mark.parametrize("family", CALLERS)
@pytest.mark.parametrize(("days", "valid"), [(30, True), (31, False)])
def test_calls_may_be_spelt_as_the_model_was_taught(tmp_path, family, days, valid):
    tokenizer = chat_tokenizer(tmp_path, family)
    trip = {"note": 'a </b> "c"\n', "days": days, "by": "séa", "guide": "Al", "stops": [{"name": "Rome"}]}
    made = [("book", trip), ("rest", {}), ("book_place", {"name": "a", "within": None}), ("rest", {})]
    # Raw text cannot be held to a length, so DSML must give such a string as JSON.
    made = made if family not in ("v32", "v4") else [*made[:2], made[0]]
    text = "".join(FORMATS[family].write([Call(f"functions.{name}:0", name, given) for name, given in made]))
    starts = [("a", ""), ("<think>", "hm</think>"), ("a", "<think>hm</think>\n\n")]
    for prompt, start in starts if family.startswith("v") else starts[:1]:
        constraint = tokenizer.constraint(tokenizer.encode(prompt), tools=TOOLS, required=True)
        assert allows(tokenizer, constraint, start + text) == valid


def test_a_schema_beside_tools_allows_either(tmp_path):
    tokenizer = chat_tokenizer(tmp_path, "granite")
    call = "<|tool_call|>" + json.dumps([{"name": "rest", "arguments": {}}])
    for text, valid in (("12", True), (call, True), ("Hello", False), ("", False)):
        assert allows(tokenizer, tokenizer.constraint([], schema={"type": "integer"}, tools=TOOLS), text) == valid
    assert tokenizer.constraint([], tools=TOOLS) is None


def test_many_patterns_are_fine_apart(tmp_path):
    tokenizer = chat_tokenizer(tmp_path, "plain")
    schema = {"properties": {f"k{n}": {"anyOf": [{"pattern": f"^a{n}$"}, {"type": "null"}]} for n in range(20)}}
    assert allows(tokenizer, tokenizer.constraint([], schema=schema), '{"k7": "a7"}')


def nested(depth):
    return reduce(lambda inner, _: {"type": "array", "items": inner}, range(depth), {})


def chained(length, link):
    parts = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": parts | {f"d{length}": {"type": "null"}}}


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        ([], "Give a JSON schema"),
        ({"type": "text"}, "cannot be enforced.*text"),
        ({"type": "array", "uniqueItems": True}, "cannot be enforced.*uniqueItems"),
        ({"type": "string", "pattern": "("}, "cannot be enforced.*unclosed group"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "cannot be enforced.*minimum"),
        ({"$ref": "other.json"}, "outside it"),
        ({"$ref": "#/$defs/missing"}, "cannot be enforced.*missing"),
        ({"$ref": "#"}, "no text fits it"),
        ({"const": float("nan")}, "not JSON"),
        ({"enum": ["a" * 300_000]}, "too large"),
        ({"properties": {str(n): {} for n in range(2000)}}, "too large: 2,002 objects"),
        ({"items": {"$id": "inner", "items": {"$ref": "#"}}}, "inner \\$id"),
        ({"allOf": [{"pattern": f"a{n}"} for n in range(13)]}, "over 12 patterns"),
        ({"type": "string", "allOf": [{"pattern": f"a{n}"} for n in range(12)]}, "too hard to combine"),
        (nested(70), "too deep"),
        (nested(5000), "too deep"),
        (chained(1000, lambda ref: {"properties": {"a": ref}}), "too deep: its 1,001"),
        (chained(40, lambda ref: {"anyOf": [ref, ref], "type": "null"}), "too large"),
    ],
)
def test_bad_schemas(tmp_path, schema, complaint):
    with pytest.raises(InputError, match=complaint):
        chat_tokenizer(tmp_path, "plain").constraint([], schema=schema)


@pytest.mark.parametrize(
    ("family", "tools", "required", "complaint"),
    [
        ("v4", [], True, "no tools"),
        ("v4", TOOLS, "fly", "'fly' is required"),
        ("v4", [tool("f", {"type": "string"})], True, "Arguments are an object"),
        ("v4", [tool("f", {"properties": {"a": {"type": "text"}}})], True, "schema of f cannot be enforced"),
        ("v4", [tool("f", {"anyOf": [{"required": ["a"]}]})], True, "anyOf at its top"),
        ("v4", [tool("f", {"properties": {'a"': {}}})], True, "cannot spell the parameter"),
        ("v3", [tool(f"f{n}", {"title": "a" * 200_000}) for n in range(6)], True, "too large to be enforced together"),
        ("plain", TOOLS, True, "no format for tool calls"),
    ],
)
def test_bad_demands(tmp_path, family, tools, required, complaint):
    with pytest.raises(InputError, match=complaint):
        chat_tokenizer(tmp_path, family).constraint([], tools=tools, required=required)
