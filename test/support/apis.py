"""What the tests of the server's APIs share: a model that calls tools, and streams as they are sent."""

import json

from anthropic import Anthropic
from pydantic import AliasChoices

from support.serving import END, PATIENCE, ScriptedModel, byte_tokenizer

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Köln", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TEMPLATE = """\
{{ '[tools]' ~ tools | tojson if tools }}\
{% for m in messages %}\
{{ raise_exception('A system message must come first.') if m.role == 'system' and not loop.first }}\
[{{ m.role }}{{ ' ' ~ m.tool_call_id if m.tool_call_id }}]\
{{ '<think>' ~ m.reasoning_content ~ '</think>' if m.reasoning_content }}{{ m.content }}\
{% for c in m.tool_calls %}\
<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</tool_call>\
{% endfor %}{% endfor %}\
{% if add_generation_prompt %}[assistant]{{ '<think>' if thinking }}{% endif %}"""
"""It shows all that a chat holds, and is as strict about system messages as Qwen's."""


def calling_tokenizer(template=TEMPLATE):
    return byte_tokenizer(template, ["<tool_call>", "</tool_call>"])


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}</tool_call>"


def prompt_of(served):
    return served.model.tokenizer.decode(served.model.prompt)


class AgentModel(ScriptedModel):
    """It reasons where the prompt asks for that, says `first`, and `then` once it has a tool's result."""

    context = step_tokens = 1 << 18

    def acts(self, first, then):
        self.says(first, calling_tokenizer())
        self.turns = first, then

    def feed(self, feeds):
        for sequence, tokens in feeds.items():
            if len(tokens) > 1:
                prompt = self.tokenizer.decode([*sequence.tokens, *tokens])
                reasoning = "I must look.</think>" * prompt.endswith("<think>")
                self.script = self.tokenizer.encode(reasoning + self.turns["[tool " in prompt] + END)
        return super().feed(feeds)


def anthropic_client(port, **keys):
    return Anthropic(
        base_url=f"http://127.0.0.1:{port}", **keys or {"api_key": "none"}, max_retries=0, timeout=PATIENCE
    )


def events_in(response):
    """Of a stream whose events have names."""
    assert (response.status, response.headers.get_content_type()) == (200, "text/event-stream"), response.text
    *frames, rest = response.text.split("\n\n")
    events = [json.loads(frame.partition("\ndata: ")[2]) for frame in frames]
    assert [frame.partition("\n")[0] for frame in frames] == [f"event: {event['type']}" for event in events]
    assert rest == ""
    return events


def ignored_fields(body, theirs):
    """Those of an SDK's parameters that `body` neither takes nor refuses."""
    known = {*body.lacking, *body.labels}
    for name, field in body.model_fields.items():
        alias = field.validation_alias
        known |= set(alias.choices) if isinstance(alias, AliasChoices) else {alias or name}
    return theirs.__annotations__.keys() - known
