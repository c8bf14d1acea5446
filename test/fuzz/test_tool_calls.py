"""Drawn calls come back from every format as they were written, however the text is cut."""

import json
from itertools import pairwise
from random import Random

import pytest
from support.chat_tokenizers import FORMATS, read_reply
from support.mutations import CASES

from vyrec.text.calls.detection import SIGNS
from vyrec.text.replies import ReplyReader
from vyrec.text.tools import Call

PIECES = [*"a \n\t\r\"'\\/{}[]<>=:;,&é深😀", "\\n", "\\u0041", "null", "true", "12", "```", "&amp;", "</b>", "\u2028"]
NAMES = ("f", "get_time", "a-b", "mcp__x__y", "a.b", "F9")
KEYS = ("a", "name", "arguments", "parameters", "id", "file-path", "two words", "é")
TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def draw_value(draw, depth=0):
    match draw.randrange(7 if depth < 2 else 5):
        case 0 | 1 | 2:
            return "".join(draw.choices(PIECES, k=draw.randrange(7)))
        case 3:
            return draw.choice([0, -7, 2**64, 0.5, -1e-9, 1e300])
        case 4:
            return draw.choice([True, False, None])
        case 5:
            return [draw_value(draw, depth + 1) for _ in range(draw.randrange(3))]
    return draw_object(draw, depth + 1)


def draw_object(draw, depth=0):
    return {key: draw_value(draw, depth) for key in draw.sample(KEYS, draw.randrange(4))}


def test_every_format_is_drawn():
    assert {*map(id, FORMATS.values())} == {*map(id, SIGNS.values())}


@pytest.mark.parametrize("family", FORMATS)
def test_drawn_calls_are_read_as_written(family):
    form = FORMATS[family]
    for seed in range(2 * CASES):
        draw = Random(seed)
        made = {name: draw_object(draw) for name in draw.sample(NAMES, draw.randint(1, 3))}
        schemas = {
            name: {"properties": {key: {"type": TYPES.get(type(value), "null")} for key, value in given.items()}}
            for name, given in made.items()
        }
        calls = [Call(form.call_id(name, number), name, given) for number, (name, given) in enumerate(made.items())]
        text = "".join(form.write(calls))
        cuts = sorted(draw.choices(range(len(text) + 1), k=draw.choice([0, 3, 50])))
        pieces = [text[start:end] for start, end in pairwise([0, *cuts, None])]
        reasoning, content, found = read_reply(ReplyReader("", form, schemas), pieces)
        assert (reasoning, content) == ("", ""), text
        assert [(name, json.loads(given)) for name, given in found] == list(made.items()), text
