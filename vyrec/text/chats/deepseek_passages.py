"""The fixed passages in the prompts of DeepSeek V3.2, V4 and V4.1.

They are DeepSeek's text and differ between releases, so they come from the checkpoint: from its encoder, which is
parsed and never run, or from the template that a converter put in a GGUF file. V4.1's GGUF files have neither,
so its published passages are also here.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from vyrec.errors import CheckpointError, Error, InputError
from vyrec.formats.files import DOWNLOAD_AGAIN, read_text
from vyrec.text.calls.dsml import DSML
from vyrec.text.chats.template import Template
from vyrec.text.efforts import effort_name
from vyrec.text.replies import END_THINK, THINK
from vyrec.text.tools import to_json
from vyrec.text.vocabulary import Vocabulary

MAX_BYTES = 256 * 1024
FIELD = re.compile(r"\{\{|\}\}|\{[^{}]*\}")
SURROGATE = re.compile("[\ud800-\udfff]")
FIELDS = {
    "{{": "{",
    "}}": "}",
    "{dsml_token}": DSML,
    "{thinking_start_token}": THINK,
    "{thinking_end_token}": END_THINK,
    "{tc_block_name}": " calls",
    "{tool_call_tag_name}": " invoke",
    "{tool_parameter_tag_name}": " parameter",
}
PROBE = {"name": "vyrec_probe", "description": "A probe.", "parameters": {}}
LEVELS = {"minimal": "low", "low": "low", "medium": "high", "high": "high", "xhigh": "high", "max": "max"}
"""DeepSeek's level for each reasoning effort."""


@dataclass(frozen=True)
class Passage:
    """The text on either side of some schemas."""

    before: str
    after: str


# These are quoted from DeepSeek's deepseek-recipe 0.2.0 (https://github.com/deepseek-ai/deepseek-recipe; MIT licence,
# Copyright (c) 2026 DeepSeek). V4.1 was trained on them, so they are its prompt format and must match byte for byte.
V41_EFFORT = "Reasoning Effort: {budget} (range 1-100, the higher the value, the more thorough the reasoning)\n\n"
V41_BUDGETS = {"low": 50, "high": 75, "max": 100}
V41_SCHEMA = Passage("## Response Format:\n\nYou MUST strictly adhere to the following schema to reply:\n", "")
V41_TOOLS = Passage(
    "## Tools\n\nYou have access to a set of tools to help answer the user's question. "
    f'You can invoke tools by writing a "<{DSML} calls>" block like the following:\n\n'
    f'<{DSML} calls>\n<{DSML} invoke name="$TOOL_NAME">\n'
    f'<{DSML} parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</{DSML} parameter>\n...\n'
    f'</{DSML} invoke>\n<{DSML} invoke name="$TOOL_NAME2">\n...\n</{DSML} invoke>\n</{DSML} calls>\n\n'
    'String parameters should be specified as is and set `string="true"`. For all other types (numbers, booleans, '
    'arrays, objects), pass the value in JSON format and set `string="false"`.\n\n'
    f"If thinking_mode is enabled (triggered by {THINK}), you MUST output your complete reasoning inside "
    f"{THINK}...{END_THINK} BEFORE any tool calls or final response.\n\n"
    f"Otherwise, output directly after {END_THINK} with tool calls or final response.\n\n"
    "### Available Tool Schemas\n\n",
    "\n\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.\n",
)


class Passages:
    """Each is read when a chat first needs it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._folder = vocabulary.path.parent / "encoding"

    @cached_property
    def tools(self) -> Passage:
        tools = [{"type": "function", "function": PROBE}]
        if passage := self._in_encoder("{tool_schemas}") or self._in_template(tools=tools):
            return passage
        raise self._missing("tools", "send no tools")

    @cached_property
    def response_format(self) -> Passage | None:
        return self._in_encoder("{schema}") or self._in_template(response_format=PROBE)

    def effort(self, effort: str | int | None) -> str:
        """What opens a prompt in thinking mode. The first V4 releases have a passage only for the highest level."""
        level = LEVELS[effort_name(effort)] if effort else None
        if not (text := self._efforts.get(level, "")) and level == "max":
            raise self._missing("the reasoning effort max", "ask for high")
        return text

    @cached_property
    def _efforts(self) -> dict[str | None, str]:
        named = self._named
        table = named.get("REASONING_EFFORT_PROMPTS")
        if not isinstance(table, dict):
            table = {level: named.get(f"REASONING_EFFORT_{level.upper()}") for level in LEVELS.values()}
        if texts := {level: text for level, text in table.items() if isinstance(text, str)}:
            return texts | {None: texts.get(str(named.get("DEFAULT_REASONING_EFFORT")), "")}
        opening = partial(self._opening, thinking=True, enable_thinking=True)
        return {None: opening(), **{level: opening(reasoning_effort=level) for level in set(LEVELS.values())}}

    @cached_property
    def _named(self) -> dict[str, Any]:
        return {name.upper(): value for _, name, value in self._constants}

    def _in_encoder(self, place: str) -> Passage | None:
        for path, _, text in self._constants:
            if isinstance(text, str) and place in text:
                before, _, after = text.partition(place)
                return Passage(filled(before, path), filled(after, path))
        return None

    def _in_template(self, **variables: Any) -> Passage | None:
        before, found, after = self._opening(**variables).partition(to_json(PROBE))
        return Passage(before.lstrip(), after) if found else None

    def _opening(self, **variables: Any) -> str:
        """What the converter's template writes before the first turn."""
        source, path = self._vocabulary.converter_template, self._vocabulary.template_path
        try:
            template = Template(source or "", path, {"bos_token": ""})
            prompt = template.run(datetime.now(), messages=[{"role": "user", "content": "Hello"}], **variables)
        except Error:  # It is in llama.cpp's dialect of Jinja, and chats that need no passage do without it.
            return ""
        opening, found, _ = prompt.partition("<｜User｜>")
        return opening.removeprefix("<｜begin▁of▁sentence｜>") if found else ""

    @cached_property
    def _constants(self) -> list[tuple[Path, str, Any]]:
        paths = (path for path in sorted(self._folder.glob("*.py")) if not path.name.startswith("test"))
        return [(path, name, value) for path in paths for name, value in constants_in(path)]

    def _missing(self, subject: str, cure: str) -> InputError:
        return InputError(
            f"This model learns of {subject} from a passage in DeepSeek's encoder, which is not in {self._folder}. "
            f"Copy the `encoding` folder of the model's Hugging Face repository there, or {cure}."
        )


class V41Passages(Passages):
    """Its GGUF files come with neither an encoder nor a template, so the published passages stand in for them."""

    @cached_property
    def tools(self) -> Passage:
        return self._in_encoder("{tool_schemas}") or V41_TOOLS

    @cached_property
    def response_format(self) -> Passage | None:
        return self._in_encoder("{schema}") or V41_SCHEMA

    def effort(self, effort: str | int | None) -> str:
        text, own = self._named.get("REASONING_EFFORT_TEMPLATE"), self._named.get("REASONING_EFFORT_MAPPINGS")
        budgets = V41_BUDGETS | (own if isinstance(own, dict) else {})
        effort = effort or "high"
        budget = effort if isinstance(effort, int) else budgets.get(effort) or budgets[LEVELS[effort]]
        return (text if isinstance(text, str) else V41_EFFORT).replace("{budget}", str(budget))

    @cached_property
    def reasons_across_results(self) -> bool:
        """Since the -1017 update, the encoder looks into a user's turn: one with only results begins no round."""
        return "content_blocks" in (self._named.get("FIND_LAST_USER_INDEX") or ())


def constants_in(path: Path) -> Iterator[tuple[str, Any]]:
    """The strings, integers and dicts of them that a module assigns at its top, and the constants of its functions."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise CheckpointError(f"{path} is not a file of at most {MAX_BYTES:,} bytes. {DOWNLOAD_AGAIN}")
    try:
        module = ast.parse(read_text(path))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise CheckpointError(f"{path} is not valid Python: {error}. {DOWNLOAD_AGAIN}") from error
    known: dict[str, Any] = {}

    def value_of(node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(str(text)) if SURROGATE.search(text):
                raise CheckpointError(f"{path}: line {node.lineno} holds half a character. {DOWNLOAD_AGAIN}")
            case ast.Constant(str() | int() as constant):
                return constant
            case ast.Name(name):
                return known.get(name)
            case ast.Dict(keys, values):
                return {k.value: value_of(v) for k, v in zip(keys, values, strict=True) if isinstance(k, ast.Constant)}
        return None

    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                known[name] = value_of(value)
                yield name, known[name]
            case ast.FunctionDef(name):
                yield name, {node.value for node in ast.walk(statement) if isinstance(node, ast.Constant)}


def filled(text: str, path: Path) -> str:
    def fill(field: re.Match[str]) -> str:
        if field[0] not in FIELDS:
            raise CheckpointError(f"{path}: a passage has the unknown field {field[0]:.60}. {DOWNLOAD_AGAIN}")
        return FIELDS[field[0]]

    return FIELD.sub(fill, text)
