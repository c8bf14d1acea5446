"""What is particular to the calls and the reasoning of Qwen, GLM, Kimi, Llama 3, Mistral and DeepSeek V4.1."""

import json
import re
import shutil

import pytest
from support.chat_tokenizers import BOS, EOS, FAMILIES, FORMATS, allows, chat_tokenizer, read_reply, tool
from support.serving import ScriptedModel, asking, serving

from vyrec.errors import ConfigError, InputError
from vyrec.text.calls.detection import format_for
from vyrec.text.replies import Content, ReplyReader
from vyrec.text.tools import Call

NEW = ("v41", "hermes", "qwen", "glm", "llama", "mistral_v3", "mistral_v11", "mistral")
ASK = {"role": "user", "content": "q"}
TEXT, NULL = {"type": "string"}, {"type": "null"}


def taking(schema):
    return {"properties": {"a": schema}, "required": ["a"], "$defs": {"code": {"enum": ["1", "2"]}}}


def written(family, text):
    return "".join(FORMATS[family].write([Call(None, "f", {"a": text})]))


@pytest.fixture(scope="module", params=["qwen", "glm", "qwen as text", "glm as text"])
def xml(request, tmp_path_factory):
    """A format, and a tokenizer that has its tags as tokens or not."""
    family, _, as_text = request.param.partition(" ")
    template = {"qwen": "<tool_call><function=", "glm": "<tool_call><arg_key>"}[family]
    return family, chat_tokenizer(tmp_path_factory.mktemp(family), "plain" if as_text else family, template)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (TEXT, {text: text for text in ("5", "null", '"a"', "", " a\n\n", "{", "<tool_call></think>")}, []),
        ({"type": "integer", "maximum": 9}, {"5": 5, "-3": -3}, ["10", "a"]),
        ({"type": "boolean"}, {"true": True}, ["1"]),
        ({"type": ["string", "null"]}, {"null": None, "5": "5", "nullable": "nullable"}, []),
        ({"type": ["string", "integer"]}, {"5": 5, "1.5": "1.5", "5th": "5th"}, []),
        ({"anyOf": [TEXT, {"type": "integer", "minimum": 7}]}, {"7": 7, "a": "a"}, ["5"]),
        ({"anyOf": [TEXT, {"type": "array", "items": TEXT}]}, {'["a"]': ["a"], "a": "a"}, ["[1]"]),
        ({"$ref": "#/$defs/code"}, {"1": "1"}, ["3"]),
        ({"enum": ["a", 2, None]}, {"a": "a", "2": 2, "null": None}, ["b", "3"]),
        (TEXT | {"minLength": 1, "maxLength": 3}, {'"é"': '"é"', "a\nb": "a\nb"}, ["", "abcd"]),
        ({"anyOf": [TEXT | {"pattern": r"^\d{2}/[^x]$"}, NULL]}, {"12/a": "12/a", "null": None}, ["12/x", "١٢/a"]),
        (TEXT | {"maxLength": 50_000}, {"a": "a"}, []),
        (TEXT | {"pattern": "b"}, {"abc": "abc"}, ["ac"]),
        (TEXT | {"format": "date"}, {"2024-02-29": "2024-02-29"}, ["2023-02-29", "2024-04-31"]),
        (TEXT | {"format": "date-time"}, {"2024-01-02T03:04:05Z": "2024-01-02T03:04:05Z"}, ["2024-01-02"]),
        (TEXT | {"format": "uri"}, {"https://a.org/b?c": "https://a.org/b?c", '"ftp://a"': "ftp://a"}, ["a b"]),
        (TEXT | {"format": "ipv4"}, {'"1.2.3.4"': "1.2.3.4"}, ['"1.2.3"']),
        (
            {"type": "array"},
            {'["</parameter></function></arg_value><arg_key>"]': ["</parameter></function></arg_value><arg_key>"]},
            [],
        ),
        ({}, {"5": 5, "a": "a", '{"k": []}': {"k": []}}, []),
    ],
)
def test_raw_values_are_typed_and_held_by_their_schema(xml, schema, valid, invalid):
    (family, tokenizer), tools = xml, [tool("f", taking(schema))]
    constraint = tokenizer.constraint([], tools=tools, required="f")
    for text, value in valid.items():
        calls = read_reply(tokenizer.reply_reader([], tools), written(family, text))[2]
        assert [json.loads(arguments) for _, arguments in calls] == [{"a": value}]
        assert "<" in text or allows(tokenizer, constraint.copy(), written(family, text)), text
    assert not [text for text in invalid if allows(tokenizer, constraint.copy(), written(family, text))]


FUNCTIONS = {"f": {"properties": {"a": TEXT, "b": {"type": "boolean"}, "c": {"type": "str"}}}}
A = '{"a": "x"}'


@pytest.mark.parametrize(
    ("family", "text", "content", "arguments"),
    [
        ("qwen", "<function=f>\n<parameter=b>\nTrue\n</parameter>\n</function>", "", '{"b": true}'),
        ("qwen", "<function=f><parameter=c>x</parameter></function>", "", '{"c": "x"}'),
        ("qwen", "So:\n\n<tool_call><function=f><parameter=a>x</parameter></tool_call>", "So:", A),
        ("qwen", "<tool_call>\n<function=f>\n<parameter=a>\nx\n</function>\n</tool_call>", "", A),
        ("qwen", written("qwen", "<p>x</parameter>"), "", '{"a": "<p>x</parameter>"}'),
        ("qwen", '<tool_call>\n{"name": "f", "arguments": {"a": "x"}}\n</tool_call>', "", A),
        ("qwen", "<tool_call><function=f><parameter=a>x<parameter=b>true</parameter></function>", "", None),
        ("qwen", "<function=f><parameter=b>maybe</parameter></function>", "", None),
        ("qwen", "<parameter=a>x</parameter></function>", "<parameter=a>x</parameter></function>", None),
        ("glm", "\n<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>x</arg_value>\n</tool_call>\nOK", "OK", A),
        ("glm", "<tool_call>f" + "<arg_key>a</arg_key><arg_value>x</arg_value>" * 2 + "</tool_call>", "", None),
        ("hermes", '<tool_call>\nf(a="New York City", b=True)\n</tool_call>', "", None),
        ("hermes", '\n\n<tool_call>\n{"name": "f", "arguments": {"a": "x"}}', "", A),
        ("mistral", 'So:[TOOL_CALLS]f{"a": "x"}', "So:", A),
        ("mistral", '[TOOL_CALLS] [{"name": "f", "arguments": {"a": "x"}}]', "", A),
        ("mistral", "[TOOL_CALLS]I have no such tool.", "I have no such tool.", None),
        ("llama", ' {"name": "f", "parameters": {"a": "x"}}', "", A),
        ("llama", '{"type": "function", "name": "f", "parameters": "{\\"a\\": \\"x\\"}"}', "", A),
        ("llama", '<|python_tag|>f.call(a="x")', "", A),
        ("llama", "<|python_tag|>print(1)", "print(1)", None),
        ("llama", '{"name": "f", "parameters": {"a": x}}', "", None),
        ("llama", '{"name": "f", "parameters": {"a": "', "", None),
        ("llama", '{"name": "f', "", None),
        *(
            ("llama", text, text, None)
            for text in (' {"name": "Bob", "age": 3} is he.', '{"name": "f", "age": 3}', '{"name": "B', "{x}")
        ),
        ("llama", 'Say {"name": "f", "parameters": {}}', 'Say {"name": "f", "parameters": {}}', None),
    ],
)
def test_slips_and_prose(family, text, content, arguments):
    for pieces in (text, [text]):
        found = read_reply(ReplyReader("", FORMATS[family], FUNCTIONS), pieces)
        assert found == ("", content, [("f", arguments)] if arguments else [])


@pytest.mark.parametrize("family", ["hermes", "qwen", "glm", "llama"])
def test_a_chat_with_no_tools_gets_such_calls_as_text(tmp_path, family):
    text = written(family, "x")
    assert chat_tokenizer(tmp_path, family).reply_reader([]).push(text) == [Content(text)]


@pytest.mark.parametrize(
    ("template", "tokens", "family"),
    [
        ("", ["<tool_call>"], "hermes"),
        ("", ["<tool_call>", "<arg_key>"], "glm"),
        ("", ["<|python_tag|>"], "llama"),
        ("<｜tool▁calls▁begin｜>```json", ["<tool_call>"], "v3"),
        ("<｜DSML｜ calls>", [], "v41"),
        ("{{ m.tool_calls }}", ["<|python_tag|>"], None),
    ],
)
def test_the_template_decides_before_the_vocabulary(template, tokens, family):
    assert format_for(template, tokens) is FORMATS.get(family)


@pytest.fixture(scope="module")
def served():
    with serving(ScriptedModel()) as served:
        yield served


@pytest.mark.parametrize("family", NEW)
def test_calls_go_round_through_the_server(tmp_path, served, family):
    form, tokenizer = FORMATS[family], chat_tokenizer(tmp_path, family)
    tools, made = [tool("f", FUNCTIONS["f"])], [{"a": "7", "b": True}, {"a": "Köln"}]
    served.model.says("".join(form.write([Call(form.call_id("f", 0), "f", each) for each in made])), tokenizer)
    with served.client.chat.completions.stream(**asking(), tools=tools) as stream:
        choice = stream.until_done().current_completion_snapshot.choices[0]
    calls = choice.message.tool_calls
    assert (choice.finish_reason, [json.loads(call.function.arguments) for call in calls]) == ("tool_calls", made)
    assert all(re.fullmatch("[a-z0-9]{9}" if "mistral" in family else r"call_\w+", call.id) for call in calls)

    served.model.says("Done.", tokenizer)
    results = [{"role": "tool", "tool_call_id": call.id, "content": f"result {n}"} for n, call in enumerate(calls)]
    assert served.chat(tools=tools, messages=[ASK, choice.message, *results]).choices[0].message.content == "Done."
    order = "7.*result 0.*Köln.*result 1" if family == "llama" else "7.*Köln.*result 0.*result 1"
    assert re.search(order, tokenizer.decode(served.model.prompt), re.DOTALL)


def test_mistral_gets_ids_of_nine_characters(tmp_path):
    calls = [{"id": id, "function": {"name": "f"}} for id in ("abcDEF123", "call_long_one")]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": ""} for call in calls]
    prompt = chat_tokenizer(tmp_path, "mistral_v11").render_chat(
        [ASK, {"role": "assistant", "tool_calls": calls}, *results]
    )
    assert re.findall(r"abcDEF123|call\w+", prompt) == ["abcDEF123", "call00001"] * 2


ALTERNATION = """{% for m in messages if m.role != 'tool' and not m.tool_calls %}\
{{ raise_exception('Roles must alternate.') if m.role != loop.cycle('user', 'assistant') or not m.content }}\
{% endfor %}"""


@pytest.mark.parametrize(("rule", "between"), [(ALTERNATION, f"[assistant]OK.{EOS}"), ("", "")], ids=["strict", "lax"])
def test_a_user_may_speak_after_a_result_whatever_the_template(tmp_path, rule, between):
    calling = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f"}}]}
    messages = [ASK, calling, {"role": "tool", "tool_call_id": "c", "content": "r"}, ASK]
    prompt = chat_tokenizer(tmp_path, "mistral", rule + FAMILIES["mistral"][2]).render_chat(messages, tools=[tool("f")])
    assert prompt.endswith(f"[tool]rcall00000{EOS}{between}[user]q{EOS}[assistant]")


def test_mistral_reasons_between_its_own_tags(tmp_path):
    tokenizer = chat_tokenizer(tmp_path, "mistral")
    text = "[THINK]Or [TOOL_CALLS]f[ARGS]{}?[/THINK]1"
    reply = read_reply(tokenizer.reply_reader([], [tool("f")]), text)
    assert reply == ("Or [TOOL_CALLS]f[ARGS]{}?", "1", [])
    assert allows(tokenizer, tokenizer.constraint([], schema={"type": "integer"}), text)
    messages = [ASK, {"role": "assistant", "reasoning": "[/THINK]", "content": "a"}, ASK]
    assert "[THINK][/THINK][/THINK]a" in tokenizer.render_chat(messages)
    assert tokenizer.encode_chat(messages).count(*tokenizer.encode("[/THINK]")) == 1
    parts = [{"type": "thinking", "thinking": "[/THINK]"}, {"type": "text", "text": "a"}]
    assert tokenizer.encode_chat([ASK, {"role": "assistant", "content": parts}, ASK]) == tokenizer.encode_chat(messages)
    prefix = tokenizer.encode_chat([ASK, {"role": "assistant", "reasoning": "Hm", "prefix": True}])
    assert read_reply(tokenizer.reply_reader(prefix), "m[/THINK]a") == ("m", "a", [])
    assert tokenizer.syntax.reasoning_reader([]).push("[THINK]a[/THINK]b")[1] == Content("b")


def test_a_template_gets_the_nearest_effort_that_it_takes(tmp_path):
    template = "{{ reasoning_effort if reasoning_effort in ('low', 'medium', 'xhigh') else raise_exception('No.') }}"
    tokenizer = chat_tokenizer(tmp_path, "plain", template)
    given = {"minimal": "low", "medium": "medium", "high": "xhigh", "max": "xhigh", 40: "low"}
    assert {effort: tokenizer.render_chat([ASK], reasoning_effort=effort) for effort in given} == given


def test_the_server_passes_on_numeric_efforts_and_whether_reasoning_is_kept(tmp_path, served):
    served.model.says("a", tokenizer := chat_tokenizer(tmp_path, "v41"))
    messages = [ASK, {"role": "assistant", "reasoning": "why", "content": "a"}, ASK]
    served.chat(messages=messages, reasoning_effort=7, extra_body={"chat_template_kwargs": {"clear_thinking": False}})
    assert re.search("Effort: 7 .*<think>why", tokenizer.decode(served.model.prompt), re.DOTALL)
    template = "{{ preserve_thinking }} {{ clear_thinking }}"
    assert chat_tokenizer(tmp_path, "plain", template).render_chat([ASK], preserve_thinking=True) == "True False"


@pytest.mark.parametrize("effort", [0, 101, True, 1.5, "7"])
def test_other_efforts_are_refused(tmp_path, effort):
    with pytest.raises(ConfigError, match="a number from 1 to 100"):
        chat_tokenizer(tmp_path, "v41").render_chat([ASK], reasoning_effort=effort)


def test_v41_takes_its_passages_from_the_encoder_if_there_is_one(tmp_path):
    call = {"id": "1", "function": {"name": "os::ls"}}
    messages = [ASK, {"role": "assistant", "reasoning": "why", "tool_calls": [call]}, {"role": "tool", "content": "r"}]
    updated, plain = chat_tokenizer(tmp_path / "a", "v41"), chat_tokenizer(tmp_path / "b", "v41")
    shutil.rmtree(tmp_path / "b" / "encoding")
    (tmp_path / "a" / "encoding" / "encoding.py").write_text(
        'REASONING_EFFORT_TEMPLATE = "({budget})"\nREASONING_EFFORT_MAPPINGS = {"high": 50}\n'
        'TOOLS = "<{dsml_token}{tc_block_name}>{tool_schemas}"\ndef find_last_user_index(m): m["content_blocks"]'
    )
    opening = f"{BOS}<｜System｜>(50)<｜User｜>q<｜Assistant｜><think>why</think>\n\n<｜DSML｜ calls>"
    assert updated.render_chat(messages, thinking=True).startswith(opening)
    assert '<｜DSML｜ calls>{"name": "os::ls"' in updated.render_chat([ASK], tools=[tool("os::ls")])
    assert "why" not in plain.render_chat(messages, thinking=True)
    assert "### Available Tool Schemas" in plain.render_chat([ASK], tools=[tool("f")])
    with pytest.raises(InputError, match="namespace::name"):
        plain.render_chat([ASK], tools=[tool("ls", namespace="os")])


def test_kimi_is_told_of_tools_in_typescript(tmp_path):
    tokenizer = chat_tokenizer(tmp_path, "kimi", "{{ tools_ts_str or tools | tojson }}")
    properties = {
        "unit": {"enum": ["c", None], "default": "c"},
        "stops": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/Stop", "description": "One."}},
        "days": {"type": "integer", "minimum": 1, "maximum": 9, "description": f"How\nlong{EOS}"},
    }
    stop = {"type": "object", "properties": {"at": {"anyOf": [TEXT, NULL]}}, "additionalProperties": False}
    tools = [
        tool("go", {"properties": properties, "required": ["stops"], "$defs": {"Stop": stop}}, description="Go."),
        tool("now"),
    ]
    assert tokenizer.render_chat([ASK], tools=tools) == (
        "# Tools\n\n## functions\nnamespace functions {\n"
        "interface Stop {\n  at?: string | null,\n  [k: string]: never\n}\n// Go.\ntype go = (_: {\n"
        "  // minItems: 1\n  stops: Array<\n    // One.\n    Stop\n  >,\n"
        f"  // How\n  // long{EOS}\n  // maximum: 9, minimum: 1\n  days?: number,\n"
        '  // Default: "c"\n  unit?: "c" | None\n}) => any;\ntype now = (_: {}) => any;\n}\n'
    )
    assert tokenizer.encode(EOS)[0] not in tokenizer.encode_chat([ASK], tools=tools)
    tools = [tool("f", taking({"const": 1}))]
    assert json.loads(tokenizer.render_chat([ASK], tools=tools)) == tools
