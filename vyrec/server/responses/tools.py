"""The tools of a response, as a chat's functions. Models know no other kind, and no namespaces."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pydantic import Field

from vyrec.server.bodies import MOST_TOOLS
from vyrec.server.fields import Item, Json, item_of
from vyrec.server.log import log_once
from vyrec.server.turns import function_tool
from vyrec.text.chats.chat import joined
from vyrec.text.tools import arguments_of

DEFAULT_NAMESPACE = "functions"
INPUT = "input"
"""The one argument of a custom tool."""
OPTIONAL_TOOLS = ("web_search", "tool_search")
"""How the types begin that Codex offers unasked. Beside the client's own tools, the model can do without them."""


class Target(NamedTuple):
    """What the client calls a function."""

    name: str
    namespace: str | None = None
    is_custom: bool = False

    @property
    def function_name(self) -> str:
        if self.namespace in (None, "", DEFAULT_NAMESPACE):
            return self.name
        return f"{str(self.namespace).removesuffix('__')}__{self.name}"


class Tool(Item):
    name: str
    description: str | None = None

    @abstractmethod
    def functions(self, namespace: str | None, place: str) -> Iterator[tuple[Target, Json]]:
        """Each with the name that the client has for it."""


class Function(Tool):
    parameters: Json | None = None
    strict: bool = False

    def functions(self, namespace: str | None, place: str) -> Iterator[tuple[Target, Json]]:
        target = Target(self.name, namespace)
        yield target, function_tool(target.function_name, self.description, self.parameters, self.strict)


class InputFormat(Item):
    type: Literal["text", "grammar"] = "text"
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


class Custom(Tool):
    format: InputFormat = InputFormat()

    def functions(self, namespace: str | None, place: str) -> Iterator[tuple[Target, Json]]:
        target, meaning = Target(self.name, namespace, is_custom=True), "The tool's whole input, as plain text."
        if self.format.type == "grammar":
            log_once(f"The grammar of the tool {self.name!r:.60} is shown to the model, but not enforced.")
            meaning = joined([f"{meaning} It must follow this {self.format.syntax} grammar:", self.format.definition])
        properties = {INPUT: {"type": "string", "description": meaning}}
        parameters = {"type": "object", "properties": properties, "required": [INPUT], "additionalProperties": False}
        yield target, function_tool(target.function_name, self.description, parameters, strict=False)


CALLABLE: dict[str, type[Tool]] = {"function": Function, "custom": Custom}


class Namespace(Tool):
    tools: list[Json] = Field(max_length=MOST_TOOLS)

    def functions(self, namespace: str | None, place: str) -> Iterator[tuple[Target, Json]]:
        """Its description comes once, before that of its first tool."""
        for n, given in enumerate(self.tools):
            tool = item_of(CALLABLE, given, own_place := f"{place}.tools[{n}]")
            if n == 0 and self.description:
                tool = tool.model_copy(update={"description": joined([self.description, tool.description or ""])})
            yield from tool.functions(self.name, own_place)


def functions_of(tools: list[Json], place: str) -> Iterator[tuple[Target, Json]]:
    has_own = not all(map(is_optional, tools))
    for n, given in enumerate(tools):
        if has_own and is_optional(given):
            log_once(f"The tool {given['type']!r:.60} is left out, since this server cannot run it.")
        else:
            tool = item_of(CALLABLE | {"namespace": Namespace}, given, own_place := f"{place}[{n}]")
            yield from tool.functions(None, own_place)


def is_optional(tool: Json) -> bool:
    return isinstance(kind := tool.get("type"), str) and kind.startswith(OPTIONAL_TOOLS)


def custom_input(arguments: str) -> str:
    """A model may have given the argument another name."""
    given = arguments_of(arguments)
    match [given[INPUT]] if INPUT in given else list(given.values()):
        case [str(text)]:
            return text
    return arguments
