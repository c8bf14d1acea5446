"""Answers are written out by hand, as each family's models write them."""

import itertools
import random
import re

import pytest
from support.chat_tokenizers import read_reply

from vyrec.text.call_formats import GRANITE_CALLS, KIMI_CALLS, V3_CALLS, V4_CALLS, V31_CALLS, V32_CALLS
from vyrec.text.replies import CallArguments, CallStart, Content, ReplyReader
from vyrec.text.tools import Call

ARGUMENTS = '{"s": "é\\"}]\\\\\\n```", "n": [1, {"k": null}]}'
CALLS = [("f", ARGUMENTS), ("g", "{}")]
BEGIN, END = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
CALL, SEP, DONE = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
INVOKES = (
    '\n<@invoke name="f">\n<@parameter name="s" string="true">é"}]\\\n```</@parameter>\n'
    '<@parameter name="n" string="false">[1, {"k": null}]</@parameter>\n</@invoke>\n<@invoke name="g">\n\n</@invoke>\n'
)


def dsml(text):
    return text.replace("@", "｜DSML｜")


BLOCKS = {
    "v3": (
        V3_CALLS,
        f"{BEGIN}{CALL}function{SEP}f\n```json\n{ARGUMENTS}\n```{DONE}\n"
        f"{CALL}function{SEP}g\n```json\n{{}}\n```{DONE}{END}",
    ),
    "v31": (V31_CALLS, f"{BEGIN}{CALL}f{SEP}{ARGUMENTS}{DONE}{CALL}g{SEP}{{}}{DONE}{END}"),
    "v32": (V32_CALLS, dsml(f"\n\n<@function_calls>{INVOKES}</@function_calls>")),
    "v4": (V4_CALLS, dsml(f"\n\n<@tool_calls>{INVOKES}</@tool_calls>")),
    "kimi": (
        KIMI_CALLS,
        f"<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{ARGUMENTS}"
        "<|tool_call_end|><|tool_call_begin|>functions.g:1<|tool_call_argument_begin|>{}<|tool_call_end|>"
        "<|tool_calls_section_end|>",
    ),
    "granite": (
        GRANITE_CALLS,
        f'<|tool_call|>[{{"name": "f", "arguments": {ARGUMENTS}}}, {{"name": "g", "arguments": {{}}}}]',
    ),
}
every_format = pytest.mark.parametrize(("calls", "block"), BLOCKS.values(), ids=BLOCKS)


def read(pieces, calls, prompt_end=""):
    return read_reply(ReplyReader(prompt_end, calls), pieces)


@every_format
def test_reasoning_content_and_calls(calls, block):
    assert read([f"why</think>So:{block}"], calls, "<think>\n") == ("why", "So:", CALLS)
    assert read([f"\n<think>why</think>{block}\nDone."], calls) == ("why", "Done.", CALLS)
    assert read([f"why{block}"], calls, "<think>") == ("why", "", CALLS)
    assert read(block, calls) == ("", "", CALLS)
    assert read([block], None) == ("", block, [])


@every_format
def test_calls_are_written_as_they_are_read(calls, block):
    made = [Call("functions.f:0", "f", {"s": 'é"}]\\\n```', "n": [1, {"k": None}]}), Call("functions.g:1", "g", {})]
    assert "".join(calls.write(made)) == block


@every_format
def test_any_cut_of_any_text_gives_the_same_reply(calls, block):
    chance = random.Random(0)
    for _ in range(200):
        parts = re.findall(r"<[^<>]*>|.", f"<think>a</think>b{block}c{block}", re.S)
        for _ in range(chance.randrange(6)):
            place = chance.randrange(len(parts))
            parts[place : place + chance.randrange(4)] = chance.choices(parts, k=chance.randrange(3))
        text = "".join(parts)[: chance.choice([None, chance.randrange(400)])]
        cuts = sorted(chance.choices(range(len(text) + 1), k=chance.choice([1, 10, 300])))
        pieces = [text[start:end] for start, end in itertools.pairwise([0, *cuts, None])]
        assert read(pieces, calls) == read([text], calls), pieces


@every_format
def test_an_answer_that_ends_anywhere_loses_no_words(calls, block):
    text = "<think>Ж</think>Ж" + re.sub(r"\b[fgsnké]\b(?<!\\n)", "Ж", block)
    for end in range(len(text)):
        reply = read([text[:end]], calls)
        assert str(reply).count("Ж") == text[:end].count("Ж"), text[:end]


@pytest.mark.parametrize(
    ("calls", "text"),
    [
        (V3_CALLS, "1 <"),
        (V3_CALLS, "<"),
        (V3_CALLS, f"a{BEGIN}I will call it.{END} b"),
        (V3_CALLS, f'{BEGIN}{CALL}function{SEP}f {{"a": 1}}{DONE}{END}'),
        (V31_CALLS, f"{BEGIN}{CALL}{SEP}{{}}{DONE}{END}"),
        (V31_CALLS, f"{BEGIN}{CALL}get_wea"),
        (V4_CALLS, "a\n\n<"),
        (V4_CALLS, dsml('a\n\n<@tool_calls>\n<@invoke nome="f">\n</@invoke>\n</@tool_calls>\n')),
        (GRANITE_CALLS, "Write <tool_call> first."),
        (GRANITE_CALLS, '<|tool_call|>[{"arguments": {"a": 1}}]'),
    ],
)
def test_what_makes_no_call_stays_text(calls, text):
    assert read(text, calls) == ("", text, [])
    assert read(f"{text}</think>b", calls, "<think>") == (text, "b", [])


@pytest.mark.parametrize(
    ("calls", "text", "content", "arguments"),
    [
        (V31_CALLS, f"{CALL}f{SEP}{{}} and so{DONE}", " and so", "{}"),
        (V31_CALLS, f"{BEGIN}{CALL}f{SEP}a=1{DONE}{END}", "", "a=1"),
        (V31_CALLS, f'{BEGIN}{CALL}f{SEP}{{"a": "\\', "", '{"a": "\\'),
        (V3_CALLS, f"{BEGIN}{CALL}function{SEP}f{DONE}{END}", "", "{}"),
        (V4_CALLS, dsml('<@invoke name="f">now</@invoke>'), "now", "{}"),
        (GRANITE_CALLS, '<tool_call>{"arguments": {"a": 1}, "name": "f"} ok', "ok", '{"a": 1}'),
        (GRANITE_CALLS, '<tool_call>[{"name": "f", "arguments": "{\\"a\\": 1}"}, {"b": 2}]', '{"b": 2}', '{"a": 1}'),
    ],
)
def test_malformed_calls(calls, text, content, arguments):
    assert read(text, calls) == ("", content, [("f", arguments)])


def test_text_and_arguments_are_passed_on_as_they_come():
    reader = ReplyReader("</think>", V4_CALLS)
    assert reader.push("a\n") == [Content("a")]
    assert reader.push(dsml('\n<@tool_calls>\n<@invoke name="f">')) == [CallStart(0, "f")]
    assert reader.push(dsml('\n<@parameter name="s" string="true">b<')) == [CallArguments(0, '{"s": "b')]
