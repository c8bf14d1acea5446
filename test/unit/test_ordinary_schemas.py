"""Schemas as Pydantic, zod and agents' tools write them."""

import json
from enum import Enum
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import UUID4, BaseModel, Discriminator, Field, IPvAnyAddress, SecretStr, Tag, create_model
from support.chat_tokenizers import FORMATS, allows, chat_tokenizer, drawn, read_reply, tool

from vyrec.errors import InputError
from vyrec.text.answer_forms import AnswerForm
from vyrec.text.tools import Call

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
SET = {"type": "array", "uniqueItems": True}


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    return {family: chat_tokenizer(tmp_path_factory.mktemp(family), family) for family in ("granite", "v4", "qwen")}


class Colour(Enum):
    RED, BLUE = "r", "b"


class Leaf(BaseModel):
    kind: Literal["leaf"] = "leaf"


class Branch(BaseModel):
    kind: Literal["branch"] = "branch"
    on: Annotated["Branch | Leaf", Field(discriminator="kind")]


class Width(BaseModel):
    width: bool


class Height(BaseModel):
    height: bool


Size = Annotated[
    Annotated[Width, Tag("width")] | Annotated[Height, Tag("height")], Discriminator(lambda v: next(iter(v)))
]
TYPES = [set[str], frozenset[Colour] | None, Path, SecretStr, UUID4, IPvAnyAddress, Fraction, Branch, Size]
TYPES += [dict[Colour, set[bool]], dict[Literal["a", "b"], bool], dict[UUID, bool], dict[Path, bool]]
TYPES += [dict[Annotated[str, Field(max_length=2)], bool], dict[UUID4, bool]]
TYPES += [Annotated[dict[Colour, bool], Field(max_length=2)]]


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: str(kind)[:30])
def test_pydantic_takes_strict_answers_and_calls(tokenizers, kind):
    model = create_model("Answer", value=kind, __config__={"extra": "forbid"})
    schema = model.model_json_schema()
    for seed, tokenizer in enumerate(tokenizers.values()):
        answer = AnswerForm(tokenizer.syntax, schema)
        model.model_validate_json(read_reply(answer.reader([]), drawn(tokenizer, answer.constraint([]), seed))[1])
        call = AnswerForm(tokenizer.syntax, tools=[tool("f", schema, strict=True)], required="f")
        [(_, arguments)] = read_reply(call.reader([]), drawn(tokenizer, call.constraint([]), seed))[2]
        model.model_validate_json(arguments)


EITHER = {"type": "object", "properties": {"a": WHOLE, "b": WHOLE}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
PETS = [{"type": "object", "properties": {"is": {"const": name}}} for name in ("cat", "dog")]
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (EITHER, [{"a": 1}, {"b": 1}], [{}, {"a": 1, "b": 1}]),
        ({"oneOf": PETS}, [{"is": "cat"}, {"is": "dog"}], [{}]),
        ({"oneOf": [WHOLE, {"enum": ["a", True]}, {"const": "b"}]}, [1, True, "b"], ["c"]),
        (
            {"propertyNames": TEXT | {"pattern": "^x"}, "additionalProperties": WHOLE},
            [{"xy": 1}],
            [{"y": 1}, {"x": ""}],
        ),
        ({"propertyNames": {"enum": ["a"]}, "properties": {"a": WHOLE, "b": WHOLE}}, [{"a": 1}], [{"a": ""}, {"b": 1}]),
        ({"propertyNames": False}, [{}], [{"a": 1}]),
        ({"properties": {"a": {"anyOf": [{"not": {}}, TEXT]}, "b": {"not": {}}}}, [{"a": ""}], [{"a": 1}, {"b": 1}]),
        ({"prefixItems": [{"oneOf": [TEXT, WHOLE]}, {"$ref": "#/prefixItems/0/oneOf/1"}]}, [["", 1]], [["", ""]]),
        ({"pattern": ZOD_EMAIL}, ["a.b@c.de"], [".a@c.de", "a..b@c.de"]),
        ({"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, ["-1.5", ".5"], ["-.", "", "a"]),
        ({"pattern": r"^(?=.*[A-Z)])(?=.*(1|2)).{3}$"}, ["1aA", ")22"], ["1aa", "aaA", "1aaA"]),
        ({"format": "nanoid", "pattern": "^a+$"}, ["aa"], ["b"]),
        ({"type": ["integer", "null"], "format": "uint32", "minimum": 0.0}, [0, None], [-1]),
    ],
)
def test_strict_schemas_are_followed_exactly(tokenizers, schema, valid, invalid):
    tokenizer = tokenizers["granite"]
    form = AnswerForm(tokenizer.syntax, schema)
    assert [value for value in valid + invalid if allows(tokenizer, form.constraint([]), json.dumps(value))] == valid
    assert form.skipped == []


@pytest.mark.parametrize(
    ("keyword", "schema", "valid", "invalid"),
    [
        ("not", WHOLE | {"not": {"const": 1}}, 1, ""),
        ("if", WHOLE | {"if": {"minimum": 0}, "then": {"maximum": 5}}, 6, ""),
        ("contains", {"items": WHOLE, "contains": {"const": 1}, "minContains": 2}, [2], [""]),
        ("format", TEXT | {"format": "jwt", "maxLength": 1}, "a", "ab"),
        ("pattern", TEXT | {"pattern": r"(a)\1", "maxLength": 1}, "b", "aa"),
        ("pattern", TEXT | {"pattern": "^(?=a)b|c"}, "c", 1),
        ("oneOf", {"oneOf": [WHOLE, {"type": "number"}]}, 1, ""),
        ("oneOf", {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, 1, {}),
        ("propertyNames", {"type": "object", "propertyNames": {"pattern": "a", "maxLength": 1}}, {"bb": 1}, 1),
        ("patternProperties", {"type": "object", "propertyNames": {"pattern": r"\ba"}}, {"b": 1}, 1),
        ("minProperties", {"type": "object", "minProperties": 2}, {}, 1),
        ("minProperties", {"properties": dict.fromkeys("abc", WHOLE), "minProperties": 1}, {}, {"a": ""}),
        ("maxProperties", {"allOf": [{"properties": {"a": WHOLE}}, {"maxProperties": 2}]}, {"a": 1}, {"a": ""}),
        ("patternProperties", {"allOf": [{"patternProperties": {name: WHOLE}} for name in "ab"]}, {"a": ""}, {"b": ""}),
        ("maximum", {"type": "number", "minimum": 0, "maximum": 1.7976931348623157e308}, 1, -1),
        ("multipleOf", WHOLE | {"multipleOf": 10**9}, 1, ""),
        ("const", WHOLE | {"const": 1234567890123456789}, 1, ""),
        ("uniqueItems", SET | {"minItems": 2}, [1, 1], [1]),
        ("uniqueItems", {"anyOf": [SET, {"type": "array"}]}, [1, 1], 1),
        ("uniqueItems", {"anyOf": [SET, {"const": [1, 1]}]}, [1, 1], 1),
    ],
)
def test_what_cannot_be_enforced_is_skipped_or_else_refused(tokenizers, keyword, schema, valid, invalid):
    tokenizer, text = tokenizers["granite"], json.dumps(valid)
    form = AnswerForm(tokenizer.syntax, schema, strict=False)
    assert [note.partition(":")[0] for note in form.skipped] == [f"The schema is enforced without {keyword}"]
    assert allows(tokenizer, form.constraint([]), text) and read_reply(form.reader([]), text)[1] == text
    assert not allows(tokenizer, form.constraint([]), json.dumps(invalid))
    with pytest.raises(InputError, match="cannot be enforced"):
        AnswerForm(tokenizer.syntax, schema).constraint([])


def test_a_keyword_is_skipped_only_where_it_conflicts(tokenizers):
    few = {"type": "object", "maxProperties": 2}
    schema = {"properties": {"free": few, "named": few | {"properties": dict.fromkeys("abc", WHOLE)}}}
    form, three = AnswerForm((tokenizer := tokenizers["granite"]).syntax, schema, strict=False), dict.fromkeys("abc", 1)
    assert allows(tokenizer, form.constraint([]), json.dumps({"named": three}))
    assert not allows(tokenizer, form.constraint([]), json.dumps({"free": three}))


@pytest.mark.parametrize(("family", "skipped"), [("granite", 0), ("v4", 1), ("qwen", 1)])
def test_a_rule_for_all_arguments_is_skipped_where_each_is_written_apart(tokenizers, family, skipped):
    tokenizer = tokenizers[family]
    form = AnswerForm(tokenizer.syntax, tools=[tool("f", EITHER)], required=True)
    for value, is_valid in ((1, True), ("x", False)):
        text = "".join(FORMATS[family].write([Call(None, "f", {"a": value})]))
        assert allows(tokenizer, form.constraint([]), text) == is_valid
    assert len(form.skipped) == skipped


NESTED_SETS = {"properties": {'s"': SET | {"items": {"$ref": "#"}}, "list": {"items": SET}}}


@pytest.mark.parametrize(
    ("schema", "written", "read"),
    [
        (SET, '["a", "b", "a", "\\u0061", "a,]\\"", "a,]\\""]', '["a", "b", "a,]\\""]'),
        (SET, "[1, 1.0, true, 10e-1, 0.10, 0.1, null, [], [ ]]", "[1, true, 0.10, null, []]"),
        (SET, '[{"a": 1, "b": [2, 2]}, {"b": [2, 2], "a": 1}]', '[{"a": 1, "b": [2, 2]}]'),
        (SET, '["a", "a", "cut', '["a", "cut'),
        (SET, "[ ]", "[ ]"),
        (NESTED_SETS, '{"list": [[1, 1], [1]], "other": [1, 1]}', '{"list": [[1], [1]], "other": [1, 1]}'),
        (NESTED_SETS, '{"s\\"": [{"s\\"": [1, 1]}, {"s\\"": [1]}]}', '{"s\\"": [{"s\\"": [1]}]}'),
        ({"prefixItems": [{}, SET]}, "[[1, 1], [1, 1], [1, 1]]", "[[1, 1], [1], [1, 1]]"),
    ],
)
def test_a_set_loses_its_repeats(tokenizers, schema, written, read):
    form = AnswerForm(tokenizers["v4"].syntax, schema)
    reasoned = "<think>[1, 1]</think>" + written
    for pieces in (reasoned, [reasoned]):
        assert read_reply(form.reader([]), pieces)[:2] == ("[1, 1]", read)


VALUES = st.recursive(
    st.none() | st.text('a"\\,[]{}', max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a"]', max_size=1), inner, max_size=2),
    max_leaves=4,
)


@given(st.lists(VALUES, max_size=4))
def test_a_set_keeps_the_first_of_each_item(tokenizers, items):
    reader = AnswerForm(tokenizers["v4"].syntax, SET).reader([])
    content = read_reply(reader, json.dumps(items + items[::-1], indent=1))[1]
    assert json.loads(content) == [item for place, item in enumerate(items) if item not in items[:place]]


@pytest.mark.parametrize("family", ["granite", "v4", "qwen"])
def test_a_set_in_a_strict_call_loses_its_repeats(tokenizers, family):
    schema = {"properties": {"set": SET, "list": {"type": "array"}}}
    form = AnswerForm(tokenizers[family].syntax, tools=[tool("f", schema, strict=True)])
    text = "".join(FORMATS[family].write([Call(None, "f", {"set": [1, 2, 1], "list": [1, 1]})]))
    [(_, arguments)] = read_reply(form.reader([]), text)[2]
    assert json.loads(arguments) == {"set": [1, 2], "list": [1, 1]}


def test_unions_that_multiply_are_given_up(tokenizers):
    """The last 24 keys of a path decide which parts apply at its end."""
    parts = {f"d{n}": {"additionalProperties": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(24)} | {"d24": SET}
    schema = {"properties": {"a": {"anyOf": [{"$ref": "#"}, {"$ref": "#/$defs/d0"}]}, "b": {"$ref": "#"}}}
    [note] = AnswerForm(tokenizers["v4"].syntax, schema | {"$defs": parts}, strict=False).skipped
    assert "too many unions" in note
