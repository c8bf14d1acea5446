"""Answers are written out by hand, as each family's models write them."""

import itertools
import json
import random
import re
from functools import partial

import pytest
from support.chat_tokenizers import chat_tokenizer, read_reply, tool

from vyrec.text.answer_forms import AnswerForm
from vyrec.text.calls.dsml import V4_CALLS, V32_CALLS, V41_CALLS
from vyrec.text.calls.json_calls import (
    GRANITE_CALLS,
    HERMES_CALLS,
    LLAMA_CALLS,
    MISTRAL_CALLS,
    MISTRAL_V3_CALLS,
    MISTRAL_V11_CALLS,
)
from vyrec.text.calls.marked import KIMI_CALLS, V3_CALLS, V31_CALLS
from vyrec.text.calls.xml_calls import GLM_CALLS, QWEN_CALLS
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
    "v41": (V41_CALLS, dsml(f"\n\n<@calls>{INVOKES}</@calls>".replace("@", "@ "))),
    "hermes": (
        HERMES_CALLS,
        f'<tool_call>\n{{"name": "f", "arguments": {ARGUMENTS}}}\n</tool_call>\n'
        '<tool_call>\n{"name": "g", "arguments": {}}\n</tool_call>',
    ),
    "qwen": (
        QWEN_CALLS,
        '<tool_call>\n<function=f>\n<parameter=s>\né"}]\\\n```\n</parameter>\n<parameter=n>\n[1, {"k": null}]\n'
        "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=g>\n</function>\n</tool_call>",
    ),
    "glm": (
        GLM_CALLS,
        '<tool_call>f<arg_key>s</arg_key><arg_value>é"}]\\\n```</arg_value><arg_key>n</arg_key>'
        '<arg_value>[1, {"k": null}]</arg_value></tool_call><tool_call>g</tool_call>',
    ),
    "llama": (
        LLAMA_CALLS,
        f'<|python_tag|>{{"name": "f", "parameters": {ARGUMENTS}}}; {{"name": "g", "parameters": {{}}}}',
    ),
    "mistral": (MISTRAL_CALLS, f"[TOOL_CALLS]f[ARGS]{ARGUMENTS}[TOOL_CALLS]g[ARGS]{{}}"),
    "mistral_v11": (
        MISTRAL_V11_CALLS,
        f"[TOOL_CALLS]f[CALL_ID]call00000[ARGS]{ARGUMENTS}[TOOL_CALLS]g[CALL_ID]call00001[ARGS]{{}}",
    ),
    "mistral_v3": (
        MISTRAL_V3_CALLS,
        f'[TOOL_CALLS][{{"name": "f", "arguments": {ARGUMENTS}, "id": "call00000"}}, '
        '{"name": "g", "arguments": {}, "id": "call00001"}]',
    ),
}
every_format = pytest.mark.parametrize(("calls", "block"), BLOCKS.values(), ids=BLOCKS)


FUNCTIONS = {"f": {"properties": {"s": {"type": "string"}, "n": {"type": ["array", "integer"]}}}, "g": None}
TAG = re.compile(r"<[^<>]*>|\[[A-Z_]+\]")
PIECE_OF_TAG = re.compile(r"[｜▁|]|DSML|tool_|invoke|parameter|think|arg_|ARGS|CALL")
CUT_TAGS = ("So:<", "So:<t", "So:<to", "So:[", "So:[T", "So:[TO")


def read(pieces, calls, prompt_end="", cut=False):
    reader = ReplyReader(prompt_end, calls, FUNCTIONS)
    reader.finish = partial(reader.finish, cut=cut)
    return read_reply(reader, pieces)


@every_format
def test_reasoning_content_and_calls(calls, block):
    assert read([f"why</think>So:{block}"], calls, "<think>\n") == ("why", "So:", CALLS)
    assert read([f"\n<think>why</think>{block}\nDone."], calls) == ("why", "Done.", CALLS)
    assert read([f"why{block}"], calls, "<think>") == ("why", "", CALLS)
    assert read(block, calls) == ("", "", CALLS)
    assert read([block], None) == ("", block, [])


@every_format
def test_calls_are_written_as_they_are_read(calls, block):
    made = [
        Call(calls.call_id("f", 0), "f", {"s": 'é"}]\\\n```', "n": [1, {"k": None}]}),
        Call(calls.call_id("g", 1), "g", {}),
    ]
    block = block.removeprefix("<|python_tag|>")
    assert "".join(calls.write(made)) == (block.replace('"g">\n\n', '"g">\n') if calls is V4_CALLS else block)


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
@pytest.mark.parametrize("cut", [False, True])
def test_an_answer_that_ends_anywhere_has_only_whole_calls(calls, block, cut):
    counts = []
    for end in range(len(block) + 1):
        _, content, found = read([f"So:{block[:end]}"], calls, cut=cut)
        assert content.replace("\n", "") in ("So:", *CUT_TAGS) and found == CALLS[: len(found)], block[:end]
        counts.append(len(found))
    assert set(counts) == {0, 1, 2} and (counts == sorted(counts) or not cut)


def damaged(block):
    """With each of its tags left out, doubled, cut short, unmarked or put in any other's place."""
    tags = list(TAG.finditer(block))
    for tag in tags:
        others = {other[0] for other in tags if not re.search('name="|function=|parameter=', other[0])}
        stumps = [tag[0][:end] for end in range(9, len(tag[0]))]
        for new in ("", tag[0] * 2, tag[0].replace("｜DSML｜", ""), *stumps, *others, *(tag[0] + o for o in others)):
            if tag.start() > 2 or new.startswith(tag[0]):
                yield block[: tag.start()] + new + block[tag.end() :]


@every_format
def test_damaged_tags_give_the_right_calls_or_none(calls, block):
    for text in damaged(block):
        _, content, found = read([text], calls)
        if calls in (QWEN_CALLS, GLM_CALLS):  # A whole value may hold tags.
            found = [(name, re.sub(r"(\\n)?<[^<>]*>(\\n)?", "", arguments)) for name, arguments in found]
        assert not PIECE_OF_TAG.search(content) and found in ([], CALLS[:1], CALLS[1:], CALLS), text


@pytest.mark.parametrize(("calls", "block"), [BLOCKS[family] for family in ("v3", "v31", "v4", "kimi")])
@pytest.mark.parametrize("stray", ["New York", "parameter", ">", "</", "3"])
def test_a_stray_word_between_tags_is_no_content(calls, block, stray):
    for tag in list(TAG.finditer(block))[1:]:
        text = block[: tag.start()] + stray + block[tag.start() :]
        assert read([text], calls)[1] == "", text


@pytest.mark.parametrize(
    ("calls", "text"),
    [
        (V31_CALLS, f'{BEGIN}{CALL}f{SEP}{{"n": {END}3}}{DONE}{END}'),
        (V4_CALLS, dsml("<@tool_calls>\n</@tool_calls>>")),
        (V4_CALLS, dsml("<@tool_calls>\n</@tool_calls\n>")),
    ],
)
def test_what_is_left_after_the_end_of_a_broken_block_is_no_content(calls, text):
    assert read(text + " Done.", calls) == ("", "Done.", [])


@every_format
def test_a_lost_character_loses_no_argument(calls, block):
    for place in range(TAG.search(block).end(), len(block)):
        _, content, found = read([text := block[:place] + block[place + 1 :]], calls)
        assert not re.search("｜DSML｜|tool[▁_]call", content + str(found)), text
        for name, arguments in found:
            assert len(json.loads(arguments)) == {"f": 2, "g": 0}[name], text


@every_format
def test_reasoning_may_quote_any_part_of_a_call(calls, block):
    for end in range(len(block) + 1):
        thought = f"I could write {block[:end]}"
        assert read([f"{thought}</think>No."], calls, "<think>") == (thought, "No.", [])
    assert read([f"{block}</think>{block}"], calls, "<think>") == (block, "", CALLS)


@every_format
def test_reasoning_that_is_never_closed_calls_only_with_its_last_words(calls, block):
    assert read([f"a{block} Or not."], calls, "<think>") == ("aOr not.", "", [])
    assert read([f"a{block}"], calls, "<think>", cut=True) == ("a", "", [])


@every_format
@pytest.mark.parametrize("text", ["<", "a < b", "a\n\n<", "1 </", "<b>a</b> <to", "a｜b", " \n", "DSML", "<invoke> {}"])
def test_prose_that_is_like_a_tag_is_kept(calls, block, text):
    assert read(text, calls) == read(text, calls, cut=True) == ("", text, [])


@pytest.mark.parametrize(
    ("calls", "text", "content"),
    [
        (None, "a</think>b<think>", "ab"),
        (V3_CALLS, f"a{DONE}{END}b<｜tool▁outputs▁begin｜>c", "abc"),
        (V3_CALLS, f"a {BEGIN}I will call it.{END} b", "a I will call it.b"),
        (V4_CALLS, dsml("a </@parameter>\n</@invoke>\n</@tool_calls> b"), "a b"),
        (V4_CALLS, dsml("Calls begin with <@tool_calls> in V4."), "Calls begin with in V4."),
        (V4_CALLS, dsml("The @ token is rare."), "The token is rare."),
        (GRANITE_CALLS, "Write <tool_call> first.", "Write <tool_call> first."),
        (GRANITE_CALLS, "a <|tool_call|> b", "a b"),
    ],
)
def test_stray_tags_go_and_the_prose_stays(calls, text, content):
    assert read(text, calls, "</think>") == ("", content, [])


def test_reasoning_that_was_not_asked_for_is_apart():
    assert read("<think>a</think>b", V4_CALLS, "</think>") == ("a", "b", [])


def invoke(body):
    return dsml(f'<@tool_calls>\n<@invoke name="f">\n{body}\n</@invoke>\n</@tool_calls>')


DIGITS = '{"n": [12345678901234567890123, 0.12345678901234567890, 1e999, 1.0]}'
S, N = '<@parameter name="s" string="true">', '<@parameter name="n" string="false">'


@pytest.mark.parametrize(
    ("calls", "text", "arguments"),
    [
        (V4_CALLS, invoke('{"s": "a"}'), '{"s": "a"}'),
        (V4_CALLS, invoke('```json\n{"s": "a"}\n```'), '{"s": "a"}'),
        (V4_CALLS, invoke('<parameter name="s">a</@parameter>'), '{"s": "a"}'),
        (
            V4_CALLS,
            invoke('<@parameter name="s">5</@parameter><@parameter name="n">5</@parameter>'),
            '{"s": "5", "n": 5}',
        ),
        (V4_CALLS, invoke(f"{S}a</parameter>"), '{"s": "a"}'),
        (V4_CALLS, invoke('<@parameter name="s" string="false">5" disk</@parameter>'), '{"s": "5\\" disk"}'),
        (V4_CALLS, invoke(f"{S} <b></think></parameter> </@parameter>"), '{"s": " <b></think></parameter> "}'),
        (V4_CALLS, invoke(f"{N}{DIGITS[6:-1]}</@parameter>"), DIGITS),
        (V4_CALLS, invoke(f"{N}{'9' * 5000}</@parameter>"), f'{{"n": {"9" * 5000}}}'),
        (V4_CALLS, dsml(f'<@ invoke name="f">{S}a</@parameter></@tool_calls>'), '{"s": "a"}'),
        (V4_CALLS, dsml(f'<@invoke name="f">{S}a</@parameter>'), None),
        (V4_CALLS, dsml('<@invoke name="f" s="a"></@invoke>'), None),
        (V4_CALLS, dsml('<@invoke name="h"></@invoke>'), None),
        (V4_CALLS, invoke("now"), None),
        (V4_CALLS, invoke(f"{S}a</@parameter>{S}b</@parameter>"), None),
        (V4_CALLS, invoke(f'{S}a</@parameter>{{"n": 1}}'), None),
        (V4_CALLS, invoke(f'{S}a</parameter>\n<parameter name="n">1</@parameter>'), None),
        (V4_CALLS, invoke(f'{N}1, "s": 2</@parameter>'), None),
        (V4_CALLS, invoke(f"{N}NaN</@parameter>"), None),
        (V4_CALLS, invoke(f"{N}</@parameter>"), None),
        (V4_CALLS, invoke('<@parameter name="other">5</@parameter>'), None),
        (V31_CALLS, f"{CALL}f{SEP}{DIGITS}{DONE}", DIGITS),
        (V31_CALLS, f'{BEGIN}f{SEP}{{"s": "a\nb"}}{END}', '{"s": "a\\nb"}'),
        (V31_CALLS, f'{CALL}f{SEP}{{"s": "{DONE}"}}{DONE}', f'{{"s": "{DONE}"}}'),
        (V31_CALLS, f'{CALL}f{SEP}{{"s": "a"}}, "n": 1}}{DONE}', None),
        (V31_CALLS, f'{CALL}f{SEP}{{"n": [{{"k": 1, "k": 2}}]}}{DONE}', None),
        (V31_CALLS, f"{CALL}f{SEP}[1]{DONE}", None),
        (V3_CALLS, f'{CALL}function{SEP}f\n```{DONE}json\n{{"n": 1}}\n```{DONE}', None),
        (V4_CALLS, invoke(f'{S}a</@parameter><invokeparameter name="n">1</@parameter>'), None),
        (V31_CALLS, f"{CALL}f{SEP}a=1{DONE}", None),
        (V31_CALLS, f'{CALL}f{SEP}{{"n": {"[" * 5000}{"]" * 5000}}}{DONE}', None),
        (V3_CALLS, f"{BEGIN}{CALL}function{SEP}f{DONE}{END}", "{}"),
        (V3_CALLS, f'{BEGIN}{CALL}function{SEP}f {{"n": 1}}{DONE}{END}', '{"n": 1}'),
        (KIMI_CALLS, '<|tool_call_begin|> f <|tool_call_argument_begin|> {"n": 1} <|tool_call_end|>', '{"n": 1}'),
        (GRANITE_CALLS, f'<tool_call>{{"arguments": {DIGITS}, "name": "f"}}\n</tool_call>', DIGITS),
        (GRANITE_CALLS, '<tool_call>[{"name": "f", "arguments": "{\\"n\\": 1}"}, {"b": 2}]', '{"n": 1}'),
        (GRANITE_CALLS, '<|tool_call|>[{"name": "f", "arguments": {"n": 1}]', '{"n": 1}'),
        (GRANITE_CALLS, '<|tool_call|>[{"name": "f", "arguments": {"n": 1}}, "s": "a"}}]', None),
        (GRANITE_CALLS, '<|tool_call|>[{"name": "f", "n": 1}]', None),
        (GRANITE_CALLS, '<|tool_call|>[{"name": "f", "name": "g", "arguments": {}}]', None),
    ],
    ids=lambda value: value[:60] if isinstance(value, str) else "",
)
def test_a_slip_is_repaired_only_if_it_has_one_meaning(calls, text, arguments):
    assert read([text], calls) == ("", "", [("f", arguments)] if arguments else [])


def test_text_is_passed_on_as_it_comes_and_a_call_once_it_is_whole():
    reader = ReplyReader("</think>", V4_CALLS)
    assert reader.push("a\n") == [Content("a")]
    assert reader.push(dsml(f'\n<@tool_calls>\n<@invoke name="f">\n{S}b</@parameter>\n')) == []
    assert reader.push(dsml('</@invoke>\n<@invoke name="g">')) == [CallStart(0, "f"), CallArguments(0, '{"s": "b"}')]


def test_json_that_quotes_tags_is_untouched(tmp_path):
    text = json.dumps({"s": "</think><tool_call>[{}]<|tool_call|>"})
    form = AnswerForm(chat_tokenizer(tmp_path, "granite").syntax, {}, [tool("f")])
    assert read_reply(form.reader([]), f"<think>a</think>{text}") == ("a", text, [])


def test_a_chat_with_no_tools_may_ask_for_plain_tags(tmp_path):
    text = '<tool_call>{"name": "f"}</tool_call>'
    assert read_reply(chat_tokenizer(tmp_path, "granite").reply_reader([]), text) == ("", text, [])
