"""Tells a model of its tools where its chat template has no place for them."""

from collections.abc import Iterator

from vyrec.text.calls.format import CallFormat
from vyrec.text.calls.marked import V31_CALLS
from vyrec.text.quoting import Markup
from vyrec.text.tools import Call, Tools, to_json

# The model was trained on this wording. DeepSeek-V3.1's model card specifies it, and no file of the checkpoint has it.
V31_HEAD = "## Tools\nYou have access to the following tools:\n\n"
V31_TOOL = "### {name}\nDescription: {description}\n\nParameters: {parameters}\n\n"
V31_TAIL = (
    "IMPORTANT: ALWAYS adhere to this exact format for tool use:\n"
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tool_call_name<｜tool▁sep｜>tool_call_arguments<｜tool▁call▁end｜>"
    "{additional_tool_calls}<｜tool▁calls▁end｜>\n\n"
    "Where:\n"
    "- `tool_call_name` must be an exact match to one of the available tools\n"
    "- `tool_call_arguments` must be valid JSON that strictly follows the tool's Parameters Schema\n"
    "- For multiple tool calls, chain them directly without separators or spaces"
)


def tool_listing(calls: CallFormat, tools: Tools) -> Iterator[str]:
    """What follows the system text."""
    yield "\n\n"
    yield from v31_listing(tools) if calls is V31_CALLS else listing_by_example(calls, tools)


def v31_listing(tools: Tools) -> Iterator[str]:
    yield V31_HEAD
    for function in (tool["function"] for tool in tools):
        description, parameters = function.get("description") or "", to_json(function.get("parameters") or {})
        yield V31_TOOL.format(name=function["name"], description=description, parameters=parameters)
    yield Markup(V31_TAIL)


def listing_by_example(calls: CallFormat, tools: Tools) -> Iterator[str]:
    """For models whose publishers specify no listing."""
    yield "## Tools\n\nThese functions are at your service. Each line describes one, with a JSON schema:\n\n"
    yield from (to_json(tool["function"]) + "\n" for tool in tools)
    yield "\nTo call one or more, end your answer in exactly this form, with arguments that fit the schema:\n\n"
    names = ("first_function", "second_function")
    examples = [Call(calls.call_id(name, n), name, {"parameter": "value"}) for n, name in enumerate(names)]
    yield Markup("".join(calls.write(examples)))
