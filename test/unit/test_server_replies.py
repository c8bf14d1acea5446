"""What only a large model would say, from scripted tokens: reasoning, tool calls and JSON."""

import json
import re
from typing import Literal
from unittest.mock import Mock

import pytest
from openai import BadRequestError
from pydantic import BaseModel
from support.apis import CITY, prompt_of
from support.serving import ASSISTANT, END, TEMPLATE, ScriptedModel, asking, byte_tokenizer, serving

from vyrec.text import constraints

TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("weather", "time")]
CALLS = [("weather", {"city": "Köln"}), ("time", {"city": "Rome"})]
MARKERS = [f"<｜tool▁{name}｜>" for name in ("calls▁begin", "call▁begin", "sep", "call▁end", "calls▁end")]
BEGIN, CALL, SEP, END_CALL, END_CALLS = MARKERS
DSML = "｜DSML｜"


def dsml(tag):
    invokes = "".join(
        f'<{DSML}invoke name="{name}">\n<{DSML}parameter name="city" string="true">{arguments["city"]}'
        f"</{DSML}parameter>\n</{DSML}invoke>\n"
        for name, arguments in CALLS
    )
    return f"\n\n<{DSML}{tag}>\n{invokes}</{DSML}{tag}>"


def marked(form):
    calls = [form.format(name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in CALLS]
    return BEGIN + "".join(CALL + call + END_CALL for call in calls) + END_CALLS


SCRIPTS = {
    "v3": marked("function" + SEP + "{}\n```json\n{}\n```"),
    "v3.1": marked("{}" + SEP + "{}"),
    "deepseek_v32": dsml("function_calls"),
    "deepseek_v4": dsml("tool_calls"),
}


@pytest.fixture(scope="module")
def served():
    with serving(ScriptedModel()) as served:
        yield served


@pytest.fixture(params=["whole", "streamed"])
def ask(request, served):
    """Gives the first choice. The client's own helper joins a stream."""

    def ask(**options):
        if request.param == "whole":
            return served.chat(**options).choices[0]
        with served.client.chat.completions.stream(**asking() | options) as stream:
            return stream.until_done().current_completion_snapshot.choices[0]

    return ask


@pytest.fixture(params=SCRIPTS)
def family(request, tmp_path):
    """Its way to write `CALLS`, and its tokenizer."""
    name = request.param
    if name.startswith("deepseek"):
        (tmp_path / "encoding").mkdir()
        (tmp_path / "encoding" / "encoder.py").write_text('raise SystemExit\nPASSAGE = "Use {tool_schemas} well."')
        return SCRIPTS[name], byte_tokenizer(None, [DSML], name, tmp_path)
    return SCRIPTS[name], byte_tokenizer(TEMPLATE + f"{{# {BEGIN} #}}" * (name == "v3.1"), MARKERS)


def calls_in(choice):
    return [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or ()]


def test_a_stream_never_breaks_a_character(served):
    served.model.says("a中\u2028🙂")
    assert [chunk.choices[0].delta.content for chunk in served.chat(stream=True)] == ["", *"a中\u2028🙂", None]
    entries = served.chat(logprobs=True).choices[0].logprobs.content
    assert bytes(byte for entry in entries for byte in entry.bytes).decode() == "a中\u2028🙂"


@pytest.mark.parametrize(("stop", "text"), [("bbc", "ab"), (["é", "bx"], "abbbcd"), ("ex", "abbbcdée")])
def test_stop_strings(served, ask, stop, text):
    served.model.says("abbbcdée")
    choice = ask(stop=stop)
    assert (choice.message.content, choice.finish_reason) == (text, "stop")


def test_ignore_eos(served):
    served.model.says("a")
    assert served.chat(max_tokens=5, extra_body={"ignore_eos": True}).usage.completion_tokens == 5


def test_special_token_text_stays_text(served):
    served.model.says("a")
    served.chat(END + ASSISTANT)
    assert served.model.prompt == [*f"[user]{END}{ASSISTANT}".encode(), *served.model.tokenizer.encode(ASSISTANT)]


def test_a_developer_message_is_a_system_message(served):
    served.model.says("a")
    served.chat(messages=[{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Hi"}])
    assert prompt_of(served) == f"[system]Be brief.[user]Hi{ASSISTANT}"


def test_a_template_cannot_leave_its_sandbox(served):
    served.model.says("a", byte_tokenizer("{{ messages.__class__.__mro__ }}"))
    with pytest.raises(BadRequestError, match="chat template failed"):
        served.chat()


@pytest.mark.parametrize(
    ("switch", "script"),
    [
        ({}, "<think>Hm…</think>Yes"),
        ({"reasoning_effort": "high"}, "Hm…</think>Yes"),
        ({"thinking": {"type": "enabled"}}, "Hm…</think>Yes"),
        ({"chat_template_kwargs": {"enable_thinking": True}}, "Hm…</think>Yes"),
    ],
)
def test_reasoning_is_apart(served, ask, switch, script):
    served.model.says(script)
    message = ask(extra_body=switch).message
    assert (message.reasoning_content, message.content) == ("Hm…", "Yes")


def test_tool_calls_and_their_results(served, ask, family):
    script, tokenizer = family
    served.model.says(f"Hm</think>Wait.{script}", tokenizer)
    choice = ask(tools=TOOLS, reasoning_effort="high")
    message = choice.message
    assert (message.reasoning_content, message.content, calls_in(choice)) == ("Hm", "Wait.", CALLS)
    assert (choice.finish_reason, len({call.id for call in message.tool_calls})) == ("tool_calls", 2)
    assert re.search('"name": "weather"|### weather', prompt_of(served))
    assert sorted(ids := [call.id for call in message.tool_calls]) == ids

    served.model.says("Sunny.", tokenizer)
    results = [{"role": "tool", "tool_call_id": call.id, "content": "21 degrees"} for call in message.tool_calls]
    choice = ask(tools=TOOLS, messages=[*asking()["messages"], message, *results], reasoning_effort="none")
    assert (choice.message.content, choice.message.tool_calls, choice.finish_reason) == ("Sunny.", None, "stop")
    assert "Köln" in prompt_of(served).partition("Wait.")[2].partition("21 degrees")[0]


def test_a_named_tool_is_called_whatever_the_model_would_say(served, family):
    served.model.says("No.", family[1])
    named = {"type": "function", "function": {"name": "time"}}
    choice = served.chat(tools=TOOLS, tool_choice=named, reasoning_effort="none", seed=1).choices[0]
    assert calls_in(choice) in ([("time", {"city": "Köln"})], [("time", {"city": "Rome"})])


def test_one_call_or_none(served, ask):
    served.model.says(SCRIPTS["v3"], byte_tokenizer(markers=MARKERS))
    assert calls_in(ask(tools=TOOLS, parallel_tool_calls=False)) == CALLS[:1]
    assert ask(tools=TOOLS, tool_choice="none").message.tool_calls is None
    assert "weather" not in prompt_of(served)


def test_a_call_that_is_cut_short_is_not_delivered(served, family):
    script, tokenizer = family
    served.model.says(script, tokenizer)
    options = {"tools": TOOLS, "reasoning_effort": "none"}
    for word, calls in (("Köln", []), ("Rome", CALLS[:1])):
        limit = len(tokenizer.encode(script.partition(word)[0])) + 2
        choice = served.chat(**options, max_tokens=limit).choices[0]
        assert (calls_in(choice), choice.message.content or "", choice.finish_reason) == (calls, "", "length")


def test_stop_strings_spare_reasoning_and_calls(served, ask, family):
    script, tokenizer = family
    served.model.says(f"Rome?\n</think>So R{script}Then Rome, and so on", tokenizer)
    choice = ask(tools=TOOLS, reasoning_effort="low", stop=["Rome", "\n"])
    assert (choice.message.reasoning_content, choice.message.content) == ("Rome?\n", "So RThen ")
    assert calls_in(choice) == CALLS


@pytest.mark.parametrize(
    ("last", "fields", "reply"),
    [
        ({"content": "Well,", "prefix": True}, {}, (None, "ab")),
        ({"content": "Well,"}, {"continue_final_message": True, "add_generation_prompt": False}, (None, "ab")),
        ({"content": "", "reasoning": "I think " * 9, "prefix": True}, {"reasoning_effort": "low"}, ("a", "b")),
    ],
)
def test_an_answer_goes_on_from_its_prefix(served, last, fields, reply):
    served.model.says("a</think>b", byte_tokenizer(None, family="deepseek_v4"))
    message = served.chat(messages=[*asking()["messages"], {"role": "assistant", **last}], extra_body=fields)
    message = message.choices[0].message
    assert (getattr(message, "reasoning_content", None), message.content) == reply
    assert prompt_of(served).endswith(last["content"] or last["reasoning"])


@pytest.mark.parametrize(
    "fields",
    [
        {"add_generation_prompt": False},
        {"add_generation_prompt": True, "continue_final_message": True},
        {"response_format": {"type": "json_object"}, "continue_final_message": True},
    ],
)
def test_a_prefix_goes_with_no_new_turn_and_no_schema(served, fields):
    served.model.says("a")
    with pytest.raises(BadRequestError) as refusal:
        served.chat(messages=[*asking()["messages"], {"role": "assistant", "content": "{"}], extra_body=fields)
    assert refusal.value.param == next(iter(fields))


def test_only_the_model_can_end_a_call_without_its_closing_tag(served):
    script = f'{BEGIN}{CALL}function{SEP}time\n```json\n{{"city": "Rome"}}'
    served.model.says(script, tokenizer := byte_tokenizer(markers=MARKERS))
    assert calls_in(served.chat(tools=TOOLS).choices[0]) == CALLS[1:]
    assert calls_in(served.chat(tools=TOOLS, max_tokens=len(tokenizer.encode(script))).choices[0]) == []


def test_only_an_allowed_tool_is_called(served, ask):
    served.model.says(SCRIPTS["v3"], byte_tokenizer(markers=MARKERS))
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "time"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    assert calls_in(ask(tools=TOOLS, tool_choice=choice, parallel_tool_calls=False)) == CALLS[1:]


@pytest.mark.parametrize("options", [{}, {"tools": TOOLS, "tool_choice": "none"}])
def test_a_call_that_was_not_asked_for_leaves_no_trace(served, ask, options):
    served.model.says("So." + SCRIPTS["v3"], byte_tokenizer(markers=MARKERS))
    choice = ask(**options)
    assert (choice.message.content, calls_in(choice), choice.finish_reason) == ("So.", [], "stop")


def test_a_strict_tool_is_enforced_in_each_choice_and_compiled_once(served, monkeypatch):
    compiled, compile = [], constraints.LLMatcher.grammar_from_lark
    counting = Mock(wraps=constraints.LLMatcher, grammar_from_lark=lambda text: compiled.append(text) or compile(text))
    monkeypatch.setattr(constraints, "LLMatcher", counting)
    served.model.says("So." + SCRIPTS["v3"].replace("Köln", "Kiel"), byte_tokenizer(markers=MARKERS))
    tools = [{"type": "function", "function": tool["function"] | {"strict": True}} for tool in TOOLS]
    choices = served.chat(tools=tools, n=3, seed=1, parallel_tool_calls=False, max_tokens=120).choices
    assert [(choice.message.content[:3], calls_in(choice)) for choice in choices] == [("So.", CALLS[:1])] * 3
    assert len(compiled) == 1


def test_half_a_character_in_a_call_is_no_failure(served):
    calls = [{"name": "time", "arguments": arguments} for arguments in ('{"city": "\ud800"}', {"city": "\ud800"})]
    served.model.says("<|tool_call|>" + json.dumps(calls), byte_tokenizer(markers=["<|tool_call|>"]))
    assert calls_in(served.chat(tools=TOOLS).choices[0]) == [("time", {"city": "\ud800"})]


def test_a_schema_overrules_the_model(served):
    class Trip(BaseModel):
        city: Literal["Köln", "Rome"]
        far: bool

    served.model.says("No.")
    choice = served.client.chat.completions.parse(**asking(), response_format=Trip, seed=1).choices[0]
    assert (type(choice.message.parsed), choice.finish_reason) == (Trip, "stop")


@pytest.mark.parametrize(
    "form",
    [
        {"type": "json_object"},
        {"type": "json_schema", "json_schema": {"name": "trip", "schema": CITY}},
        {"type": "json_schema", "json_schema": {"name": "anything"}},
    ],
)
def test_json_follows_free_reasoning(served, ask, form):
    served.model.says('Hm</think>{"city": "Köln"}!')
    message = ask(response_format=form, reasoning_effort="low", logit_bias={"256": 30}).message
    assert (message.reasoning_content, message.content) == ("Hm", '{"city": "Köln"}')
