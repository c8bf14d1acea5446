"""Prompts are written out by hand, with [B]OS, [E]OS, [U]ser and [A]ssistant for the markers, and @ for ｜DSML｜."""

import json
from pathlib import Path

import pytest
from support.chat_tokenizers import chat_tokenizer, tool

from vyrec.errors import ConfigError, InputError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.tokenizer import load_tokenizer
from vyrec.text.vocabularies.byte_level import DEEPSEEK_V3, byte_level_bpe, spell
from vyrec.text.vocabularies.gguf_metadata import WORD_RULES

MARKERS = {
    "[B]": "<｜begin▁of▁sentence｜>",
    "[E]": "<｜end▁of▁sentence｜>",
    "[U]": "<｜User｜>",
    "[A]": "<｜Assistant｜>",
    "<think>": "<think>",
    "</think>": "</think>",
    "@": "｜DSML｜",
}
TOKENS = [*(spell(bytes([byte])) for byte in range(256)), *MARKERS.values()]
BOS, EOS, USER, ASSISTANT, THINK, END_THINK, DSML = range(256, 263)


def spelled(prompt):
    for short, marker in MARKERS.items():
        prompt = prompt.replace(short, marker)
    return prompt


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(name, arguments):
    return {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}


def gguf_tokenizer(architecture, template=None):
    keys = {
        "model": "gpt2",
        "pre": "joyai-llm",
        "tokens": TOKENS,
        "merges": [],
        "token_type": [1] * 256 + [3] * 2 + [4] * 5,
    }
    keys |= {"bos_token_id": BOS, "eos_token_id": EOS, "add_bos_token": True}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    metadata |= {"general.architecture": architecture, "tokenizer.chat_template": template}
    return load_tokenizer(Checkpoint("gguf", Path("m.gguf"), metadata, {}))


def save_tokenizer(folder):
    added = [(token, index < 2) for index, token in enumerate(MARKERS.values())]
    ids = {token: index for index, token in enumerate(TOKENS)}
    byte_level_bpe(ids, [], DEEPSEEK_V3, added).save(str(folder / "tokenizer.json"))


V32, V4 = gguf_tokenizer("deepseek32"), gguf_tokenizer("deepseek4")
both = pytest.mark.parametrize("tokenizer", [V32, V4], ids=["v32", "v4"])
TALK = [say("system", "s"), say("user", "q"), say("assistant", "a", reasoning_content="r"), say("user", "p")]


@both
@pytest.mark.parametrize(
    ("messages", "plain", "thinking"),
    [
        (TALK, "s[U]q[A]</think>a[E][U]p[A]</think>", "s[U]q[A]</think>a[E][U]p[A]<think>"),
        (TALK[:1], "s[A]</think>", "s[A]<think>"),
        ([TALK[1], TALK[0]], "s[U]q[A]</think>", "s[U]q[A]<think>"),
        ([TALK[1], TALK[0], *TALK[2:]], "s[U]q[A]</think>a[E][U]p[A]</think>", "s[U]q[A]</think>a[E][U]p[A]<think>"),
        (TALK[2:], "[A]</think>a[E][U]p[A]</think>", "[A]</think>a[E][U]p[A]<think>"),
        ([TALK[1], TALK[2] | {"prefix": True}], "[U]q[A]</think>a", "[U]q[A]<think>r</think>a"),
        ([TALK[1], say("assistant", "", reasoning="r", prefix=True)], "[U]q[A]</think>", "[U]q[A]<think>r"),
    ],
)
def test_modes(tokenizer, messages, plain, thinking):
    for mode, expected in ((None, plain), (False, plain), (True, thinking)):
        assert tokenizer.render_chat(messages, thinking=mode) == spelled(f"[B]{expected}")
        assert tokenizer.encode_chat(messages, thinking=mode) == tokenizer.encode(spelled(f"[B]{expected}"))


@pytest.mark.parametrize(
    ("tokenizer", "roles", "thinking", "expected"),
    [
        (V4, ("user", "user"), True, "[U]a\n\nb[A]<think>"),
        (V32, ("user", "user"), True, "[U]a[A]</think>[U]b[A]<think>"),
        (V4, ("developer", "user"), True, "[U]a\n\nb[A]<think>"),
        (V32, ("developer", "user"), True, "[U]\n\n# The user's message is: a[A]</think>[U]b[A]<think>"),
        (V4, ("system", "system"), False, "a\n\nb[A]</think>"),
        (V32, ("system", "system"), False, "ab[A]</think>"),
        (V4, ("user", "assistant"), True, "[U]a[A]</think>b[E][A]<think>"),
        (V32, ("user", "assistant"), True, "[U]a[A]<think></think>b[E][A]<think>"),
        (V4, ("assistant", "system"), False, "b[A]</think>a[E][A]</think>"),
        (V32, ("assistant", "system"), False, "[A]</think>a[E]b[A]</think>"),
        (V32, ("system", "developer"), True, "a[U]\n\n# The user's message is: b[A]<think>"),
    ],
)
def test_neighbours(tokenizer, roles, thinking, expected):
    assert tokenizer.render_chat(list(map(say, roles, "ab")), thinking=thinking) == spelled(f"[B]{expected}")


@pytest.mark.parametrize("write", [dict, json.dumps])
def test_tool_calls_and_results(write):
    calls = [call("f", write({"s": 'é"\n', "n": [1, "é"]})), call("g", write({}))]
    messages = [
        say("user", "q"),
        say("assistant", None, reasoning_content="r", tool_calls=calls),
        say("tool", "G", tool_call_id="g"),
        say("tool", "F", tool_call_id="f"),
    ]
    invokes = (
        '\n<@invoke name="f">\n<@parameter name="s" string="true">é"\n</@parameter>\n'
        '<@parameter name="n" string="false">[1, "é"]</@parameter>\n</@invoke>\n<@invoke name="g">\n\n</@invoke>\n'
    )
    v32 = (
        f"\n\n<@function_calls>{invokes}</@function_calls>[E]"
        "\n\n<function_results>\n<result>G</result>\n<result>F</result>\n</function_results>\n\n"
    )
    invokes = invokes.replace('"g">\n\n', '"g">\n')
    v4 = f"\n\n<@tool_calls>{invokes}</@tool_calls>[E][U]<tool_result>F</tool_result>\n\n<tool_result>G</tool_result>"
    for tokenizer, more, expected in (
        (V32, [], f"<think>r</think>{v32}<think>"),
        (V32, [say("assistant", "a"), say("user", "p")], f"</think>{v32}</think>a[E][U]p[A]<think>"),
        (V4, [], f"</think>{v4}[A]<think>"),
        (V4, [say("user", "p")], f"</think>{v4}\n\np[A]<think>"),
    ):
        assert tokenizer.render_chat(messages + more, thinking=True) == spelled(f"[B][U]q[A]{expected}")


def test_arguments_that_are_no_object_are_kept_as_text():
    text = V4.render_chat([say("assistant", "", tool_calls=[call("f", '{"a": ')])])
    assert spelled('<@parameter name="arguments" string="true">{"a": </@parameter>') in text


@both
def test_markers_in_messages_stay_text(tokenizer):
    text = "".join(MARKERS.values())
    halves = [say("system", text[:5]), say("system", text[5:])]
    system = text if tokenizer is V32 else f"{text[:5]}\n\n{text[5:]}"
    expected = [BOS, *system.encode(), USER, *text.encode(), ASSISTANT, END_THINK]
    assert tokenizer.encode_chat([*halves, say("user", text)]) == expected

    def markers_with(value):
        message = say("assistant", "", reasoning_content=value, tool_calls=[call(value, json.dumps({value: value}))])
        return [i for i in tokenizer.encode_chat([message, say("tool", value)], thinking=True) if i >= BOS]

    assert markers_with(text) == markers_with("harmless")


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (say("tool", "a"), "1 tool results in a row after 0 tool calls"),
        (say("assistant", "", tool_calls=[{"name": "f"}]), r"messages\[0\] has the tool call"),
        (say("assistant", "", tool_calls=[call("f", [1])]), "has the tool call"),
        (say("assistant", "", tool_calls="f"), "Give a list of calls"),
        (say("assistant", "", reasoning_content=1), "reasoning_content 1"),
        (say("system", "", tools=[{}]), "has tools"),
    ],
)
def test_bad_messages(message, complaint):
    with pytest.raises(InputError, match=complaint):
        V32.encode_chat([message])


@pytest.mark.parametrize(("model_type", "expected"), [("deepseek_v32", V32), ("deepseek_v4", V4)])
def test_hub_folders_agree_with_gguf(tmp_path, model_type, expected):
    save_tokenizer(tmp_path)
    tokenizer = load_tokenizer(Checkpoint("hub", tmp_path / "config.json", {"model_type": model_type}, {}))
    messages = [*TALK, say("user", "12345 中文")]
    assert tokenizer.encode_chat(messages) == expected.encode_chat(messages)


@pytest.mark.parametrize("pre", ["deepseek-v3", "joyai-llm"])
def test_words_are_cut_as_deepseek_cuts_them(pre):
    words = ["It", "'s", " ", "123", "45", "中文かな", "ok", ".py", " ", " für", " ?!\n", "x"]
    backend = byte_level_bpe({}, [], WORD_RULES[pre], [])
    assert [word for word, _ in backend.pre_tokenizer.pre_tokenize_str("".join(words))] == [
        spell(word.encode()) for word in words
    ]


def test_a_template_wins_unless_it_is_the_converters():
    assert gguf_tokenizer("deepseek32", "own").render_chat(TALK) == "own"
    assert gguf_tokenizer("deepseek4", spelled("{{ '@' | from_json }}")).render_chat(TALK) == V4.render_chat(TALK)
    with pytest.raises(InputError, match="no chat template"):
        gguf_tokenizer("deepseek2").render_chat(TALK)


def test_the_mode_reaches_templates():
    tokenizer = gguf_tokenizer("llama", "{{ thinking | default('-') }} {{ enable_thinking | default('-') }}")
    assert [tokenizer.render_chat(TALK, thinking=mode) for mode in (None, True, False)] == [
        "- -",
        "True True",
        "False False",
    ]
    with pytest.raises(ConfigError, match="thinking is 'no'"):
        tokenizer.encode_chat(TALK, thinking="no")


EFFORTS = {
    "table": 'HIGH = "H"\nREASONING_EFFORT_PROMPTS: dict = {"low": "", "high": HIGH, "max": ("M" "!")}',
    "default": 'REASONING_EFFORT_PROMPTS = {"low": "", "high": "H", "max": "M!"}\nDEFAULT_REASONING_EFFORT = "high"',
    "highest only": 'REASONING_EFFORT_MAX = "M!"',
}


@pytest.mark.parametrize(
    ("source", "expected"),
    [("table", ",,,H,H,H,M!"), ("default", "H,,,H,H,H,M!"), ("highest only", ",,,,,,M!"), ("gguf", ",,,H,H,H,M!")],
)
def test_an_effort_opens_v4s_prompt_with_the_checkpoints_passage(tmp_path, source, expected):
    if source == "gguf":
        template = "{# @ #}{{ bos_token }}{{ {'high': 'H', 'max': 'M!'}.get(reasoning_effort, '') if thinking }}[U]"
        tokenizer = gguf_tokenizer("deepseek4", spelled(template))
    else:
        tokenizer = chat_tokenizer(tmp_path, "v4")
        (tmp_path / "encoding" / "encoding.py").write_text(EFFORTS[source])
    efforts = (None, "minimal", "low", "medium", "high", "xhigh", "max")
    prompts = [tokenizer.render_chat(TALK[:2], thinking=True, reasoning_effort=effort) for effort in efforts]
    assert prompts == [spelled(f"[B]{passage}s[U]q[A]<think>") for passage in expected.split(",")]
    assert tokenizer.render_chat(TALK[:2], thinking=False, reasoning_effort="max") == spelled("[B]s[U]q[A]</think>")


def test_the_highest_effort_is_refused_without_its_passage():
    with pytest.raises(InputError, match="reasoning effort max.*Copy the `encoding` folder"):
        V4.render_chat(TALK, reasoning_effort="max")


@pytest.mark.parametrize("family", ["v32", "v4"])
def test_a_schema_is_shown_in_the_checkpoints_passage(tmp_path, family):
    tokenizer = chat_tokenizer(tmp_path, family)
    (tmp_path / "encoding" / "encoding.py").write_text('form: str = "Reply as {schema}."')
    prompt = tokenizer.render_chat(TALK[:2], schema={"const": "é"})
    assert prompt == spelled('[B]s\n\nReply as {"const": "é"}.[U]q[A]</think>')


def test_a_gguf_files_passages_come_from_its_template():
    template = (
        "{# @ #}{{ bos_token }}{% if tools %}Use {{ tools[0].function | tojson }}.{% endif %}"
        "{% if response_format %}Reply as {{ response_format | tojson }}.{% endif %}[U]"
        "{% if messages[0].tool_calls %}{{ '' | from_json }}{% endif %}"
    )
    prompt = gguf_tokenizer("deepseek32", spelled(template)).render_chat(TALK[1:2], tools=[tool("f")], schema={})
    assert prompt == spelled('[B]\n\nUse {"name": "f", "parameters": {}}.\n\nReply as {}.[U]q[A]</think>')
