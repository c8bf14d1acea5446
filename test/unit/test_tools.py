"""Tools and past calls in prompts. The passage of the DSML families is made up."""

import json
from functools import reduce

import pytest
from support.chat_tokenizers import BOS, CALLERS, DEEPSEEK, EOS, KIMI, chat_tokenizer, read_reply, tool

from vyrec.errors import CheckpointError, InputError

TOOLS = [tool("f", {"type": "object"}, description="é"), tool("g")]
LINES = '{"name": "f", "description": "é", "parameters": {"type": "object"}}\n{"name": "g", "parameters": {}}'
QUESTION = {"role": "user", "content": "q"}


def chat(text="x", arguments='{"a":1}'):
    call = {"id": "c7", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return [
        {"role": "user", "content": text},
        {"role": "assistant", "content": None, "reasoning_content": text, "tool_calls": [call]},
        {"role": "tool", "content": text, "tool_call_id": "c7"},
    ]


@pytest.mark.parametrize("family", ["v32", "v4"])
@pytest.mark.parametrize("system", ["", "s"])
def test_the_checkpoints_passage_follows_the_system_text(tmp_path, family, system):
    tokenizer = chat_tokenizer(tmp_path, family)
    messages = [{"role": "system", "content": system}] * bool(system) + [QUESTION]
    lines = LINES.replace('"g", ', '"g", "description": "", ') if family == "v4" else LINES
    expected = (
        f"{BOS}{system}\n\nUse <｜DSML｜x> {{so}} after </think>:\n{lines}\nGo.<｜User｜>q<｜Assistant｜></think>"
    )
    assert tokenizer.encode_chat(messages, tools=TOOLS) == tokenizer.encode(expected)


@pytest.mark.parametrize(("family", "kept"), [("v32", False), ("v4", True)])
def test_only_v4_keeps_old_reasoning_beside_tools(tmp_path, family, kept):
    text = chat_tokenizer(tmp_path, family).render_chat([*chat(), QUESTION], thinking=True, tools=TOOLS)
    assert ("<think>x</think>" in text) == kept


@pytest.mark.parametrize(
    ("source", "error", "complaint"),
    [
        ("x = 1", InputError, "Copy the `encoding` folder"),
        ("x = (", CheckpointError, "not valid Python"),
        ("x = " + "-" * 100_000 + "1", CheckpointError, "not valid Python"),
        ("x = '{tool_schemas} {dsml_token.upper}'", CheckpointError, "unknown field {dsml_token.upper}"),
        ("#" * 300_000, CheckpointError, "at most"),
    ],
    ids=range(5),
)
def test_a_bad_encoder_only_fails_chats_with_tools(tmp_path, source, error, complaint):
    tokenizer = chat_tokenizer(tmp_path, "v4")
    (tmp_path / "encoding" / "encoding.py").write_text(source)
    assert tokenizer.render_chat([QUESTION]) == f"{BOS}<｜User｜>q<｜Assistant｜></think>"
    with pytest.raises(error, match=complaint):
        tokenizer.encode_chat([QUESTION], tools=TOOLS)


def test_tools_that_a_template_ignores_join_the_system_text(tmp_path):
    tokenizer = chat_tokenizer(tmp_path, "v3")
    text = tokenizer.render_chat([{"role": "developer", "content": "s"}, QUESTION], tools=TOOLS)
    assert text.startswith("[system]s\n\n## Tools") and LINES in text
    named = [tool("first_function"), tool("second_function")]
    examples = read_reply(tokenizer.reply_reader([], named), [text])[2]
    assert examples == [(name, '{"parameter": "value"}') for name in ("first_function", "second_function")]


@pytest.mark.parametrize(
    ("family", "call", "call_id"),
    [
        (
            "v3",
            '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{"a": 1}\n```'
            "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
            "",
        ),
        ("v31", '<｜tool▁calls▁begin｜>f<｜tool▁sep｜>{"a": 1}', "c7"),
        ("kimi", '<|tool_calls_section_begin|>functions.f:0{"a": 1}', "functions.f:0"),
        ("granite", '<|tool_call|>[{"name": "f", "arguments": {"a": 1}}]', ""),
    ],
)
@pytest.mark.parametrize("arguments", [{"a": 1}, '{"a": 1}'])
def test_past_calls_reach_every_template(tmp_path, family, call, call_id, arguments):
    tokenizer = chat_tokenizer(tmp_path, family)
    expected = f"[user]x{EOS}[assistant]{call}{EOS}[tool]x{call_id}{EOS}[assistant]"
    assert tokenizer.encode_chat(chat(arguments=arguments)) == tokenizer.encode(expected)


@pytest.mark.parametrize("family", CALLERS)
def test_markers_in_tools_calls_and_results_stay_text(tmp_path, family):
    tokenizer = chat_tokenizer(tmp_path, family)

    def markers_with(text):
        tools = [tool("f", {"properties": {text: {"enum": [text]}}}, description=text)]
        messages = chat(text, json.dumps({text: [text]}))
        ids = tokenizer.encode_chat(messages, thinking=True, tools=tools)
        assert tokenizer.decode(ids) == tokenizer.render_chat(messages, thinking=True, tools=tools)
        return [index for index in ids if index >= 256]

    markers = [BOS, EOS, *DEEPSEEK, *KIMI, "<|tool_call|>"]
    assert markers_with("".join(markers)) == markers_with("harmless")


def test_a_template_for_tools_is_used_only_with_them(tmp_path):
    templates = [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "{{ tools[0].function.name }}"}]
    tokenizer = chat_tokenizer(tmp_path, "granite", templates)
    assert [tokenizer.render_chat([QUESTION], tools=tools) for tools in (None, [], TOOLS)] == ["a", "a", "f"]


@pytest.mark.parametrize(
    ("tools", "complaint"),
    [
        (TOOLS, "ignores tools"),
        (TOOLS[0], "Give a list of tools"),
        ([{"name": "f"}], r"tools\[0\] is .*not a tool"),
        ([tool("a b")], "has the name 'a b'"),
        ([tool("f"), tool("f")], "second tool named 'f'"),
        ([tool("f", [1])], "has the parameters"),
        ([tool("f", description=1)], "has the description"),
        ([tool("f", {"const": b""})], "only strings"),
        ([tool("f", reduce(lambda inner, _: {"items": inner}, range(5000), {}))], "recursion"),
    ],
)
def test_bad_tools(tmp_path, tools, complaint):
    with pytest.raises(InputError, match=complaint):
        chat_tokenizer(tmp_path, "plain").encode_chat([QUESTION], tools=tools)
