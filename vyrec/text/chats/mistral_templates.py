"""Mistral's chat format, for checkpoints that only name its version: in tekken.json, or as a GGUF file's template."""

import re

NAME = re.compile(r"mistral-v(\d{1,3})(-tekken)?")

TEMPLATE = """{{ bos_token }}
{%- set system = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | select | join('\n\n') %}
{%- set ns = namespace(questions=[]) %}
{%- for message in messages %}{% if message.role == 'user' %}{% do ns.questions.append(loop.index0) %}{% endif %}
{%- endfor %}
{%- for message in messages %}
  {%- if message.role == 'system' %}@SYSTEM
  {%- elif message.role == 'user' %}@TOOLS@QUESTION
  {%- elif message.role == 'assistant' %}
    {%- if message.content %}{{ gap ~ message.content.rstrip(' ') }}{% endif %}@CALLS{{ eos_token }}
  {%- else %}@RESULT
  {%- endif %}
{%- endfor %}"""
TOOLS = (
    "{% if tools and loop.index0 == ns.questions[@WHICH] %}[AVAILABLE_TOOLS]{{ gap }}[{% for tool in tools %}"
    "{{ {'type': 'function', 'function': {'name': tool.function.name, 'description': tool.function.description or '',"
    " 'parameters': tool.function.parameters or {} } } | tojson }}{{ ', ' if not loop.last }}{% endfor %}]"
    "[/AVAILABLE_TOOLS]{% endif %}"
)
QUESTION = "{{ system ~ '\n\n' if system and loop.index0 == ns.questions[@WHICH] }}{{ message.content }}"
LISTED_CALLS = (
    "{% if message.tool_calls %}[TOOL_CALLS]{{ gap }}[{% for call in message.tool_calls %}"
    "{{ {'name': call.function.name, 'arguments': call.function.arguments, 'id': call.id} | tojson }}"
    "{{ ', ' if not loop.last }}{% endfor %}]{% endif %}"
)
NAMED_CALLS = (
    "{% for call in message.tool_calls %}[TOOL_CALLS]{{ call.function.name }}@ID"
    "[ARGS]{{ call.function.arguments | tojson }}{% endfor %}"
)


def mistral_template(name: str) -> str | None:
    """For a name such as `mistral-v7-tekken`. SentencePiece's versions have a space after each marker."""
    if not (found := NAME.fullmatch(name)):
        return None
    version, system, tools = int(found[1]), "", TOOLS.replace("@WHICH", "0" if int(found[1]) >= 13 else "-1")
    question, calls = "[INST]{{ gap }}{{ message.content }}[/INST]", LISTED_CALLS
    result = "{{ gap ~ message.tool_call_id }}[TOOL_CONTENT]{{ gap ~ message.content }}"
    if version >= 7:
        system = "[SYSTEM_PROMPT]{{ gap ~ message.content }}[/SYSTEM_PROMPT]"
    else:
        question = "[INST]{{ gap }}" + QUESTION.replace("@WHICH", "-1") + "[/INST]"
        result = "{{ gap ~ {'content': message.content, 'call_id': message.tool_call_id} | tojson }}"
    if version >= 11:
        calls = NAMED_CALLS.replace("@ID", "[CALL_ID]{{ call.id }}" * (version < 13))
    result = "[TOOL_RESULTS]" + (result if version < 13 else "{{ message.content }}") + "[/TOOL_RESULTS]"
    if version == 1:  # Its markers are text, and it knows no tools.
        question, tools, calls = "{{ ' ' }}[INST] " + QUESTION.replace("@WHICH", "0") + " [/INST]", "", ""
        result = "{{ raise_exception('This model has no tools.') }}"
    parts = {"SYSTEM": system, "TOOLS": tools, "QUESTION": question, "CALLS": calls, "RESULT": result}
    gap = "" if found[2] else " "
    return f"{{% set gap = '{gap}' %}}" + re.sub("@([A-Z]+)", lambda part: parts[part[1]], TEMPLATE)
