"""The passage that introduces tools to DeepSeek V3.2 and V4. It is DeepSeek's text, so it comes from the checkpoint."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

from vyrec.errors import CheckpointError, InputError
from vyrec.formats.files import DOWNLOAD_AGAIN, read_text
from vyrec.text.call_formats import DSML
from vyrec.text.chat import ChatTemplate
from vyrec.text.replies import END_THINK, THINK
from vyrec.text.tools import PROBE_TOOL, to_json
from vyrec.text.vocabulary import Vocabulary

MAX_BYTES = 256 * 1024
SCHEMAS = "{tool_schemas}"
FIELD = re.compile(r"\{\{|\}\}|\{[^{}]*\}")
SURROGATE = re.compile("[\ud800-\udfff]")
FIELDS = {
    "{{": "{",
    "}}": "}",
    "{dsml_token}": DSML,
    "{thinking_start_token}": THINK,
    "{thinking_end_token}": END_THINK,
}


@dataclass(frozen=True)
class Passage:
    """The text on either side of the tools' schemas."""

    before: str
    after: str


def read_passage(vocabulary: Vocabulary) -> Passage:
    folder = vocabulary.path.parent / "encoding"
    for path in sorted(folder.glob("*.py")):
        if not path.name.startswith("test") and (passage := passage_in_encoder(path)):
            return passage
    if passage := passage_in_template(vocabulary):
        return passage
    raise InputError(
        f"This model learns of tools from a passage in DeepSeek's encoder, which is not in {folder}. Copy the "
        "`encoding` folder of the model's Hugging Face repository there, or send no tools."
    )


def passage_in_encoder(path: Path) -> Passage | None:
    """The string constant that has a place for the schemas. The file is parsed, and never run."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise CheckpointError(f"{path} is not a file of at most {MAX_BYTES:,} bytes. {DOWNLOAD_AGAIN}")
    try:
        module = ast.parse(read_text(path))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise CheckpointError(f"{path} is not valid Python: {error}. {DOWNLOAD_AGAIN}") from error

    def fill(field: re.Match[str]) -> str:
        if field[0] not in FIELDS:
            raise CheckpointError(
                f"{path}: its passage on tools has the unknown field {field[0]:.60}. {DOWNLOAD_AGAIN}"
            )
        return FIELDS[field[0]]

    for statement in module.body:
        match statement:
            case ast.Assign(value=ast.Constant(str(text))) | ast.AnnAssign(value=ast.Constant(str(text))):
                before, found, after = text.partition(SCHEMAS)
                if found and SURROGATE.search(text):
                    raise CheckpointError(f"{path}: its passage on tools holds half a character. {DOWNLOAD_AGAIN}")
                if found:
                    return Passage(FIELD.sub(fill, before), FIELD.sub(fill, after))
    return None


def passage_in_template(vocabulary: Vocabulary) -> Passage | None:
    """What the template that a converter put in a GGUF file writes around one tool."""
    if not vocabulary.converter_template:
        return None
    # Filters are looked up when a branch runs, and those of llama.cpp's dialect are in branches for past calls.
    template = ChatTemplate(vocabulary.converter_template, vocabulary.template_path, {"bos_token": ""})
    prompt = template.try_render([{"role": "user", "content": "Hello"}], [PROBE_TOOL])
    before, found, after = prompt.partition("<｜User｜>")[0].partition(to_json(PROBE_TOOL["function"]))
    return Passage(before.lstrip(), after) if found else None
