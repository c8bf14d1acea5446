"""Answers are drawn at random from what a constraint allows, and judged by pydantic."""

import json
from functools import reduce
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field
from support.chat_tokenizers import CALLERS, FORMATS, allows, chat_tokenizer, drawn, read_reply, tool

from vyrec.errors import InputError
from vyrec.text.answer_forms import AnswerForm
from vyrec.text.tools import Call
from vyrec.text.unique_keys import KeyEndings, UniqueKeys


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


MODELS = {"book": Trip, "book_place": Place, "rest": Nothing}
TOOLS = [tool("book", Trip.model_json_schema()), tool("book_place", Place.model_json_schema()), tool("rest")]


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
    made = made if family not in ("v32", "v4", "v41") else [*made[:2], made[0]]
    text = "".join(FORMATS[family].write([Call(FORMATS[family].call_id(name, 0), name, given) for name, given in made]))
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


def spelt(family, *calls):
    return "".join(
        FORMATS[family].write([Call(FORMATS[family].call_id(name, 0), name, given) for name, given in calls])
    )


DAYS = {"type": "object", "properties": {"days": {"type": "integer", "maximum": 30}}, "required": ["days"]}
MIXED = [tool("stay", DAYS, strict=True), tool("note", {"properties": {"a": {"uniqueItems": True}}})]


@pytest.mark.parametrize("family", CALLERS)
def test_strict_tools_are_enforced_amid_free_text(tmp_path, family):
    tokenizer = chat_tokenizer(tmp_path, family)
    form = AnswerForm(tokenizer.syntax, tools=MIXED)
    good, bad = spelt(family, ("stay", {"days": 30}), ("note", {"é b": [1]})), spelt(family, ("stay", {"days": 31}))
    texts = dict.fromkeys(
        [
            "",
            "a < b\n\n<",
            good,
        ],
        True,
    )
    if family != "llama":  # Its calls are the whole answer, and Mistral's end it.
        texts[f"So: {good}" + f" and{good}!" * (family not in ("mistral", "mistral_v11"))] = True
    texts |= dict.fromkeys([bad, good + bad, spelt(family, ("stay", {})), spelt(family, ("fly", {}))], False)
    if family.startswith("v"):
        texts |= {f"<think>{bad}</think>{good}": True, f"<think>a</think>{bad}": False, f"<think>{bad}": False}
        texts[bad[bad.index(">") + 1 :]] = False
    if family == "granite":
        plain = {text.replace("<|tool_call|>", "<tool_call>"): valid for text, valid in texts.items()}
        texts |= plain | {"Write <tool_call> first.": True, "<tool_call>\n\n" + bad[bad.index("{") : -1]: False}
    assert {text: allows(tokenizer, form.constraint([]), text) for text in texts} == texts
    letter_by_letter = form.constraint([])
    with pytest.raises(InputError):
        for letter in bad:
            for token in tokenizer.encode(letter):
                letter_by_letter.accept(token)


@pytest.mark.parametrize("family", CALLERS)
def test_a_call_that_the_model_begins_ends_as_a_valid_one(tmp_path, family):
    tokenizer = chat_tokenizer(tmp_path, family)
    form = AnswerForm(tokenizer.syntax, tools=[tool("book", Trip.model_json_schema(), strict=True)])
    for seed in range(3):
        constraint, start = form.constraint([]), "<|python_tag|>" if family == "llama" else "So" + FORMATS[family].begin
        for token in tokenizer.encode(start):
            constraint.accept(token)
        calls = read_reply(form.reader([]), [start + drawn(tokenizer, constraint, seed)])[2]
        assert [Trip.model_validate_json(arguments) for _, arguments in calls]


BIG = 1234567890123456789
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"const": 2**53 + 2, "default": BIG}, 2**53 + 2, 2**53),
        ({"enum": [0.30000000000000004]}, 0.30000000000000004, 0.3),
        ({"type": "integer", "minimum": 0, "maximum": 2**63 - 1}, 2**63 - 1, 2**63),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 0.15}, 0.0001, 0),
        ({"allOf": [{"minimum": 1, "exclusiveMinimum": True}, {"maximum": 1.5}]}, 1.5, 1),
        ({"items": {"const": 1}, "additionalItems": {"const": 2}}, [1, 1], [1, 2]),
        ({"items": [{"const": 1}], "additionalItems": {"const": 2}}, [1, 2], [1, 1]),
        ({"const": 1}, 1, 2),
        ({"properties": {"a": {"type": "integer"}}}, {"a": 1, "b": "x"}, '{"\\u0061": "x"}'),
        ({"format": "date"}, '"2000-02-29"', '"2100-02-29"'),
        ({"format": "date-time", "pattern": "Z"}, '"2024-12-31T23:59:59Z"', '"2024-12-31T10:00:60Z"'),
    ],
)
def test_schemas_are_followed_exactly(tmp_path, schema, valid, invalid):
    tokenizer = chat_tokenizer(tmp_path, "v4")
    parameters = DRAFT_4 | {"properties": {"a": {"$ref": "#/definitions/a"}}, "definitions": {"a": schema}}
    for value, is_valid in ((valid, True), (invalid, False)):
        text = value if isinstance(value, str) else json.dumps(value)
        assert allows(tokenizer, tokenizer.constraint([], schema=DRAFT_4 | schema), text) == is_valid
        constraint = tokenizer.constraint([], tools=[tool("f", parameters, strict=True)])
        assert allows(tokenizer, constraint, spelt("v4", ("f", {"a": None})).replace("null", text)) == is_valid


@pytest.mark.parametrize(
    "schema",
    [
        {"const": BIG},
        {"const": {"a": [float(BIG)]}},
        {"enum": ["a", -BIG]},
        {"enum": [123456789.12345679]},
        {"minimum": BIG, "type": "integer"},
        {"maximum": 2**64 - 1, "minimum": 0, "type": "integer"},
        {"exclusiveMinimum": 2**53, "type": "integer"},
        {"exclusiveMaximum": 10**400},
        {"multipleOf": 10**9},
        {"multipleOf": 65519, "allOf": [{"multipleOf": 65521}]},
        {"minProperties": 2},
    ],
)
def test_a_keyword_that_would_be_altered_is_refused_by_name(tmp_path, schema):
    tokenizer = chat_tokenizer(tmp_path, "v4")
    deep = {"properties": {"a": {"items": {"$ref": "#x"}}}, "$defs": {"x": schema | {"$anchor": "x"}}}
    for demand in ({"schema": schema}, {"schema": deep}, {"tools": [tool("f", deep, strict=True)]}):
        with pytest.raises(InputError, match=f"cannot be enforced.* {next(iter(schema))}"):
            tokenizer.constraint([], **demand)


def test_a_bound_that_is_not_strict_may_err_on_the_safe_side(tmp_path):
    tokenizer = chat_tokenizer(tmp_path, "v31")
    tools = [tool("f", {"properties": {"a": {"type": "integer", "minimum": 0, "maximum": 2**64 - 1}}})]
    assert allows(tokenizer, tokenizer.constraint([], tools=tools, required=True), spelt("v31", ("f", {"a": BIG})))


def test_dsml_allows_other_parameters_only_under_other_names(tmp_path):
    tokenizer = chat_tokenizer(tmp_path, "v4")
    form = AnswerForm(tokenizer.syntax, tools=[tool("f", DAYS | {"additionalProperties": True}, strict=True)])
    text = spelt("v4", ("f", {"days": 1, "days2": "x"}))
    assert allows(tokenizer, form.constraint([]), text)
    assert not allows(tokenizer, form.constraint([]), text.replace("days2", "days"))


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
        ("v4", [tool("f", {"anyOf": [{"required": ["a"]}]}, strict=True)], True, "anyOf at its top"),
        ("v4", [tool("f", {"dependentRequired": {"a": ["b"]}}, strict=True)], True, "dependentRequired is unsupported"),
        ("v4", [tool("f", {"required": ["a"], "additionalProperties": False})], True, "no call can follow"),
        ("v4", [tool("f", strict="yes")], False, "true or false"),
        ("v4", [tool("f", {"properties": {'a"': {}}})], True, "cannot spell the parameter"),
        ("v3", [tool(f"f{n}", {"title": "a" * 200_000}) for n in range(6)], True, "too large to be enforced together"),
        ("plain", TOOLS, True, "no format for tool calls"),
    ],
)
def test_bad_demands(tmp_path, family, tools, required, complaint):
    with pytest.raises(InputError, match=complaint):
        chat_tokenizer(tmp_path, family).constraint([], tools=tools, required=required)


@pytest.mark.parametrize(("prompt", "lead"), [("a", ""), ("a", '<think>{"a</think>'), ("<think>", '"</think>\n')])
def test_an_open_object_repeats_no_key(tmp_path, prompt, lead):
    tokenizer = chat_tokenizer(tmp_path, "v3")
    texts = {
        '{"a": 1, "a": 2}': False,
        '{"é\\"": [{}, 1], "b": {"c": "}"}, "é\\"": 2}': False,
        '{"b": [{"": 1, "": 2}]}': False,
        '{"a": "a", "ab": {"a": ["a", "a"]}, "b": [{"a": 1}, {"a": 1}], "c": "\\", \\"a\\""}': True,
    }
    for text, is_allowed in texts.items():
        constraint = tokenizer.constraint(tokenizer.encode(prompt), schema={"type": "object"})
        assert allows(tokenizer, constraint, lead + text) == is_allowed, text


def test_a_long_token_repeats_no_key():
    tokens = [b'{"ab": 1', b', "a', b', "ab":', b'b":', b'c":', b', "c":']
    keys = UniqueKeys(KeyEndings(tokens), is_reasoning=False).after(0)
    assert (list(keys.repeating()), list(keys.after(1).repeating())) == ([2], [3])
