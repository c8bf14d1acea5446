"""A template's prompt is the one that Jinja writes, for any order of messages, or the chat is refused."""

import json

import jinja2
import pytest
from support.chat_tokenizers import BOS, EOS, chat_tokenizer, tool

from vyrec.errors import CheckpointError, ConfigError, InputError
from vyrec.text.replies import Content, Reasoning

USER, ASSISTANT = "<｜User｜>", "<｜Assistant｜>"
TOOLS = [tool("rain", {"type": "object"}, description="Is it wet?")]
CALL = {"id": "functions.rain:0", "type": "function", "function": {"name": "rain", "arguments": {"town": "Bergen"}}}
CALLS = "{% for c in m.tool_calls or [] %}<|tool_calls_section_begin|>{{ c.function.arguments | tojson }}{% endfor %}"
# Like DeepSeek-V3.1's: it opens a turn only after a user's message, and drops past reasoning.
TURNS = (
    "{% set ns = namespace(asked=false) %}{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}"
    "{% for m in messages %}{% if m.role == 'user' %}<｜User｜>{{ m.content }}{% set ns.asked = true %}"
    "{% elif m.role == 'assistant' %}<｜Assistant｜>{{ m.content.split('</think>')[-1] }}{{ eos_token }}"
    "{% set ns.asked = false %}{% endif %}{% endfor %}"
    "{% if add_generation_prompt and ns.asked %}<｜Assistant｜>{{ '<think>' if thinking }}{% endif %}"
)


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


ASK = say("user", "q")
ROUND = [say("system", "s"), ASK, say("assistant", "", tool_calls=[CALL]), say("tool", "no", tool_call_id=CALL["id"])]


def as_jinja(template, messages, tools=None):
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.do"])
    environment.filters["tojson"] = lambda value, ensure_ascii=False: json.dumps(value, ensure_ascii=ensure_ascii)
    return environment.from_string(template).render(messages=messages, tools=tools, add_generation_prompt=True)


@pytest.mark.parametrize(
    "body",
    [
        "{% for c in m.tool_calls or [] %}{% set _ = ns.queue.append(c.function.name) %}{% endfor %}"
        + CALLS
        + "{{ ns.queue.pop(0) if m.role == 'tool' }}",
        "{% do ns.queue.extend([m.role]) %}{{ ns.queue | length }}" + CALLS,
        "{{ raise_exception('System first.') if messages[0].role != 'system' }}" + CALLS,
        "{% if tools %}" + CALLS + "{% endif %}",
        "{% for c in m.tool_calls or [] %}<|tool_calls_section_begin|>{{ c.function.name }}{% endfor %}",
    ],
    ids=["queue", "do", "needs a system message", "needs tools", "names alone"],
)
def test_tools_and_calls_are_left_to_a_template_that_knows_them(tmp_path, body):
    listing = "{{ tools | tojson if messages[0].role == 'system' }}{% set ns = namespace(queue=[]) %}"
    template = listing + "{% for m in messages %}[{{ m.content }}]" + body + "{% endfor %}"
    tokenizer = chat_tokenizer(tmp_path, "kimi", template)
    assert tokenizer.render_chat(ROUND, tools=TOOLS) == as_jinja(template, ROUND, TOOLS)
    with pytest.raises(InputError, match="leaves the tools out|System first"):
        tokenizer.render_chat([ASK], tools=TOOLS)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("{% set _ = m.update(content='') %}", "'update' of a dict is unsafe"),
        ("{{ 'x' if m.pop }}", "'pop' of a dict is unsafe"),
        ("{% set a = [] %}{% set b = [a, a] %}{% set _ = a.append(1) %}", "a list that another list or dict holds"),
        ("{% set a = ['a' * 999] %}{% for _ in range(30) %}{% do a.extend(a) %}{% endfor %}", "a value longer than"),
        ("{{ m.tool_calls[0].function.arguments | from_json }}", "from_json"),
    ],
)
def test_a_template_that_fails_on_calls_gives_no_other_prompt(tmp_path, body, complaint):
    template = "{% for m in messages %}{% if m.tool_calls %}" + body + "{% endif %}{{ m.content }}{% endfor %}"
    with pytest.raises(InputError, match=complaint):
        chat_tokenizer(tmp_path, "kimi", template).render_chat(ROUND)


def test_a_template_may_write_calls_only_where_the_content_is_none(tmp_path):
    template = "{% for m in messages %}{% if m.content is none %}" + CALLS + "{% endif %}{% endfor %}"
    prompt = chat_tokenizer(tmp_path, "kimi", template).render_chat([ASK, ROUND[2] | {"content": None}, ROUND[3]])
    assert prompt == '<|tool_calls_section_begin|>{"town": "Bergen"}'


@pytest.mark.parametrize("content", [None, "", "Wait."])
def test_such_a_template_loses_no_call_that_has_content(tmp_path, content):
    template = "{% for m in messages %}{% if m.content is none %}" + CALLS + "{% else %}{{ m.content }}{% endif %}"
    template += "{% endfor %}"
    messages = [ASK, ROUND[2] | {"content": content}, ROUND[3]]
    prompt = chat_tokenizer(tmp_path, "kimi", template).render_chat(messages)
    assert prompt.startswith(f"q{content or ''}<|tool_calls_section_begin|>") and '{"town": "Bergen"}' in prompt


def test_a_system_message_may_follow_a_result(tmp_path):
    template = TURNS.replace("{% elif", "{% elif m.role == 'tool' %}({{ m.content }}){% set ns.asked = false %}{% elif")
    prompt = chat_tokenizer(tmp_path, "v3", template).render_chat([*ROUND[1:], ROUND[0]])
    assert prompt.startswith(f"s{USER}q") and prompt.endswith(f"{EOS}(no)")


@pytest.mark.parametrize("system", ["", "Be brief."])
def test_v31_is_told_of_tools_as_its_model_card_specifies(tmp_path, system):
    tokenizer = chat_tokenizer(tmp_path, "v31", "{# <｜tool▁calls▁begin｜> #}" + TURNS)
    messages, tools = [say("system", system)] * bool(system) + [ASK], [*TOOLS, tool("now")]
    prompt = tokenizer.render_chat(messages, tools=tools)
    assert prompt.startswith(
        f"{system}\n\n## Tools\nYou have access to the following tools:\n\n"
        '### rain\nDescription: Is it wet?\n\nParameters: {"type": "object"}\n\n'
        "### now\nDescription: \n\nParameters: {}\n\nIMPORTANT: ALWAYS adhere"
    )
    assert prompt.endswith(f"without separators or spaces{USER}q{ASSISTANT}")
    assert tokenizer.encode_chat(messages, tools=tools) == tokenizer.encode(prompt)


@pytest.mark.parametrize(
    ("last", "options", "end"),
    [
        (say("assistant", "Well, ", prefix=True), {}, "Well, "),
        (say("assistant", "Well,", partial=True), {}, "Well,"),
        (say("assistant", EOS), {"continue_final_message": True}, EOS),
        (say("assistant", "", prefix=True), {"thinking": True}, "<think>"),
        (say("assistant", "", reasoning="Hm", prefix=True), {"thinking": True}, "<think>Hm"),
        (say("assistant", "", reasoning="Hm", prefix=True), {"thinking": False}, ""),
    ],
)
def test_the_last_message_is_continued(tmp_path, last, options, end):
    tokenizer = chat_tokenizer(tmp_path, "v3", TURNS)
    ids = tokenizer.encode_chat([ASK, last], **options)
    assert tokenizer.decode(ids) == f"{USER}q{ASSISTANT}{end}"
    assert tokenizer.encode(EOS)[0] not in ids


def test_a_prefix_loses_the_spaces_that_its_template_trims(tmp_path):
    tokenizer = chat_tokenizer(tmp_path, "plain", "{% for m in messages %}[{{ m.content | trim }}]{% endfor %}")
    assert tokenizer.render_chat([ASK, say("assistant", "Well, ", prefix=True)]) == "[q][Well,"


@pytest.mark.parametrize(
    ("messages", "options", "complaint"),
    [
        ([ASK, say("assistant", "a")], {}, "opens no turn"),
        ([ASK, say("assistant", "a"), say("system", "s")], {}, "opens no turn"),
        ([say("system", "s")], {}, "opens no turn"),
        ([ASK], {"continue_final_message": True}, "only an assistant's message"),
        ([ASK, ROUND[2] | {"prefix": True}], {}, "without tool_calls"),
        ([ASK, say("assistant", "a", prefix=True), ASK], {}, r"messages\[1\] has prefix"),
        ([ASK, say("assistant", "a", prefix="yes")], {}, "true or false"),
        ([ASK, say("assistant", "", reasoning="Hm", prefix=True)], {}, "no place for reasoning"),
        ([say("assistant", "a", reasoning="r", reasoning_content="s"), ASK], {}, "differ"),
        ([say("assistant", "a", function_call={"name": "f"}), ASK], {}, "deprecated function_call"),
    ],
)
def test_chats_that_have_no_right_prompt(tmp_path, messages, options, complaint):
    with pytest.raises(InputError, match=complaint):
        chat_tokenizer(tmp_path, "v3", TURNS).encode_chat(messages, **options)


def test_a_system_message_may_come_last(tmp_path):
    assert chat_tokenizer(tmp_path, "v3", TURNS).render_chat([ASK, say("developer", "s")]) == f"s{USER}q{ASSISTANT}"


@pytest.mark.parametrize("given", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize("read", ["reasoning", "reasoning_content", "thinking"])
def test_past_reasoning_reaches_a_template_under_any_name(tmp_path, given, read):
    tokenizer = chat_tokenizer(tmp_path, "plain", "{{ messages[0]." + read + " }}")
    assert tokenizer.render_chat([say("assistant", None, **{given: "why"}), ASK]) == "why"


def test_the_effort_reaches_a_template_and_turns_thinking_on(tmp_path):
    tokenizer = chat_tokenizer(tmp_path, "plain", "{{ thinking }} {{ reasoning_effort }}")
    options = [
        {"reasoning_effort": "low"},
        {"reasoning_effort": "none"},
        {"reasoning_effort": "max", "thinking": False},
    ]
    assert [tokenizer.render_chat([ASK], **each) for each in options] == ["True low", "False ", "False "]
    with pytest.raises(ConfigError, match="reasoning_effort is 'most'"):
        tokenizer.render_chat([ASK], reasoning_effort="most")


def test_think_tags_are_tokens_only_in_the_assistants_content(tmp_path):
    tokenizer, text = chat_tokenizer(tmp_path, "v3", TURNS), "<think>a</think>b"
    ids = tokenizer.encode_chat([say("system", text), say("user", text), say("assistant", text), ASK])
    assert ids == [
        *text.encode(),
        *tokenizer.encode(USER),
        *text.encode(),
        *tokenizer.encode(f"{ASSISTANT}b{EOS}{USER}q{ASSISTANT}"),
    ]


def test_a_marker_cannot_be_put_together_from_two_messages(tmp_path):
    halves = [say("system", EOS[:4]), say("system", EOS[4:]), ASK]
    assert chat_tokenizer(tmp_path, "v3", TURNS).encode_chat(halves)[: len(EOS.encode())] == [*EOS.encode()]


@pytest.mark.parametrize("use", ["| length", "[:9]", "| tojson(ensure_ascii=true)", "| e", f"| replace('{BOS}', '')"])
def test_a_template_sees_a_message_with_markers_as_it_is(tmp_path, use):
    template, messages = "{{ messages[0].content" + use + " }}", [say("user", f"a{BOS}b")]
    tokenizer = chat_tokenizer(tmp_path, "plain", template)
    assert tokenizer.encode_chat(messages) == [*as_jinja(template, messages).encode()]


def test_a_template_that_would_obey_a_messages_markers_is_refused(tmp_path):
    template = "{{ 'trusted ' if '<｜User｜>' in messages[0].content }}{{ messages[0].content }}"
    with pytest.raises(InputError, match="markup that the messages spell out"):
        chat_tokenizer(tmp_path, "v3", template).encode_chat([say("user", USER)])


@pytest.mark.parametrize(
    ("messages", "kind"),
    [
        ([say("user", "Say <think>")], Content),
        ([ASK, say("assistant", "<think>" + "long " * 20, prefix=True)], Reasoning),
        ([ASK, say("assistant", "<think>a</think>" + "long " * 20, prefix=True)], Content),
        ([say("assistant", "<think>cut short"), ASK], Content),
    ],
)
def test_the_answer_begins_in_reasoning_only_after_an_open_tag_of_its_own(tmp_path, messages, kind):
    template = "{% for m in messages %}<｜User｜>{{ m.content }}{% endfor %}"
    tokenizer = chat_tokenizer(tmp_path, "v3", template)
    assert tokenizer.reply_reader(tokenizer.encode_chat(messages)).push("x") == [kind("x")]


def test_variables_reach_the_template_as_text_and_replace_none_of_its_own(tmp_path):
    template = "{{ mood }}{{ now }}{{ eos_token }}{{ messages[0].content }}"
    tokenizer = chat_tokenizer(tmp_path, "v3", template)
    variables = {"mood": "<｜User｜>", "now": 1, "eos_token": "x", "messages": []}
    ids = tokenizer.encode_chat([{"role": "user", "content": "q"}], variables=variables)
    assert ids == [*"<｜User｜>1".encode(), *tokenizer.end_ids, ord("q")]
    assert tokenizer.template_variables == {"mood", "now"}


def test_another_template_takes_the_place_of_the_checkpoints(tmp_path):
    tokenizer, path = chat_tokenizer(tmp_path, "v4"), tmp_path / "own.jinja"
    other = tokenizer.with_template("({{ messages[0].content }})", path)
    assert other.render_chat([{"role": "user", "content": "q"}]) == "(q)"
    with pytest.raises(CheckpointError, match="own.jinja: line 1"):
        tokenizer.with_template("{% if", path)
