"""A checkpoint's Jinja template: what it asks of its data, and what it writes."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateSyntaxError, nodes

from vyrec.errors import CheckpointError, InputError
from vyrec.text.chats.sandbox import Sandbox, run

USE_RAW_TEXT = "or continue raw text (--raw, /v1/completions)."
OWN_VARIABLES = {"messages", "tools", "add_generation_prompt", "tools_ts_str"}


class Template:
    def __init__(self, source: str, path: Path, named_tokens: Mapping[str, str]) -> None:
        self.path = path
        sandbox = Sandbox({**named_tokens, "raise_exception": self._refuse})
        try:
            tree = sandbox.parse(source)
            self.variables = {name.name for name in tree.find_all(nodes.Name) if name.ctx == "load"}
            self.options = self.variables - OWN_VARIABLES - sandbox.globals.keys()
            """The variables that a chat may set."""
            self.words = {field.attr for field in tree.find_all(nodes.Getattr)}
            """The fields that it reads and the values that it compares, among its other constants."""
            self.words |= {constant.value for constant in tree.find_all(nodes.Const)}
            self._compiled = sandbox.load(tree)
        except TemplateSyntaxError as error:
            raise CheckpointError(
                f"{path}: line {error.lineno} of the chat template is invalid: {error.message} "
                f"Correct the template, {USE_RAW_TEXT}"
            ) from error
        except (RecursionError, SyntaxError) as error:
            raise CheckpointError(f"{path}: the chat template nests too deeply. Correct it, {USE_RAW_TEXT}") from error

    def run(self, now: datetime, /, **variables: Any) -> str:
        """Variables that are not given are as transformers sets them."""
        data = {"add_generation_prompt": True, "tools": None, "documents": None} | variables
        try:
            return run(self._compiled, data, now)
        except InputError:
            raise
        except Exception as error:  # A template can fail in any way that Python can.
            raise InputError(
                f"{self.path}: the chat template failed on these messages: {error}. "
                f"Check that they have the fields it expects, {USE_RAW_TEXT}"
            ) from error

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(f"{self.path}: the chat template refuses these messages: {reason}")
