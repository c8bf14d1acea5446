"""The tools that a chat declares and the calls that it holds, in OpenAI's shapes."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vyrec.errors import InputError

Tools = Sequence[Mapping[str, Any]]

TOOL_EXAMPLE = '{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}'
CALL_EXAMPLE = '{"function": {"name": "add", "arguments": {"a": 1}}}'
NAME = re.compile(r"(?=.{1,128}\Z)[\w.-]+(::[\w.-]+)?")
FIELDS = (("description", str, "a string"), ("parameters", dict, "a JSON schema"), ("strict", bool, "true or false"))
SMALL_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*+"|(?<![\d.])(?P<digits>\d[\d.]*+)e-0(?P<power>\d)')
"""In JSON text. It matches strings too, so as to pass over them."""


@dataclass(frozen=True)
class Call:
    id: Any
    name: str
    arguments: dict[str, Any]


def to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def to_serde_json(value: Any) -> str:
    """As DeepSeek's encoder for V4 writes it, in Rust: 1e-05 is 0.00001, and 1e-07 is 1e-7."""

    def respelled(found: re.Match[str]) -> str:
        if not (digits := found["digits"]):
            return found[0]
        return "0.0000" + digits.replace(".", "") if found["power"] == "5" else f"{digits}e-{found['power']}"

    return SMALL_NUMBER.sub(respelled, to_json(value))


def checked_tools(tools: Tools | None) -> list[dict[str, Any]]:
    """A copy of `tools` as plain JSON data."""
    if not isinstance(tools, list | tuple | None):
        raise InputError(f"tools is {tools!r:.60}. Give a list of tools such as {TOOL_EXAMPLE}.")
    try:
        plain = json.loads(json.dumps(tools or [], allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"tools: {error}. Use only strings, numbers, lists and dicts in a tool.") from error
    names = set()
    for index, tool in enumerate(plain):
        if (name := checked_name(tool, f"tools[{index}]")) in names:
            raise InputError(f"tools[{index}] is the second tool named {name!r}. Give each a name of its own.")
        names.add(name)
    return list(plain)


def checked_name(tool: Any, place: str) -> str:
    match tool:
        case {"type": "function", "function": {"name": str(name)} as function}:
            if not NAME.fullmatch(name):
                raise InputError(f"{place} has the name {name!r:.60}. Use 1 to 128 letters, digits, '_', '-' and '.'.")
            for key, kind, cure in FIELDS:
                if not isinstance(function.get(key), kind | None):
                    raise InputError(f"{place} has the {key} {function[key]!r:.60}. Give {cure}.")
            return name
    raise InputError(f"{place} is {tool!r:.80}, not a tool such as {TOOL_EXAMPLE}.")


def calls_of(message: Mapping[str, Any], place: str) -> tuple[Call, ...]:
    calls = message.get("tool_calls", [])
    if not isinstance(calls, list):
        raise InputError(f"{place} has the tool_calls {calls!r:.60}. Give a list of calls such as {CALL_EXAMPLE}.")
    return tuple(call_of(call, place) for call in calls)


def call_of(call: Any, place: str) -> Call:
    match call:
        case {"function": {"name": str(name)} as function} if isinstance(function.get("arguments"), dict | str | None):
            return Call(call.get("id"), name, arguments_of(function.get("arguments")))
    raise InputError(f"{place} has the tool call {call!r:.80}. Give one such as {CALL_EXAMPLE}.")


def arguments_of(given: dict[str, Any] | str | None) -> dict[str, Any]:
    """Text that is no JSON object, as a model may have written it, becomes one argument."""
    if not given or not isinstance(given, str):
        return given or {}
    try:
        decoded = json.loads(given, parse_float=nearest_double)
    except (ValueError, RecursionError):
        decoded = None
    return decoded if isinstance(decoded, dict) else {"arguments": given}


def nearest_double(text: str) -> float:
    """`float` makes 1e999 infinite, which JSON could not write again."""
    return max(-sys.float_info.max, min(float(text), sys.float_info.max))
