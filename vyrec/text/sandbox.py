"""Where chat templates run. A template is a stranger's program: it reaches only data, and its work is bounded."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from typing import Any

from jinja2 import Template, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError
from jinja2.visitor import NodeTransformer

from vyrec.text.tools import to_json

BASE_SIZE, SIZE_PER_CHARACTER = 1 << 20, 16
BASE_STEPS, STEPS_PER_CHARACTER = 200_000, 4
MAX_BITS = 4096
MAX_WIDTH = 1024
PADDERS = ("center", "ljust", "rjust", "zfill", "expandtabs", "indent", "tojson", "batch", "slice", "to_bytes")
WIDE_FIELD = re.compile(r"%[-+ #0.]*(\*|\d{4})|\{[^{}]{0,80}:[^{}]{0,8}(\{|\d{4})")


@dataclass
class Budget:
    """Of one rendering. It grows with the messages, so that no honest template meets it."""

    size: int
    steps: int


BUDGET: ContextVar[Budget] = ContextVar("budget")


def step() -> None:
    budget = BUDGET.get()
    budget.steps -= 1
    if budget.steps < 0:
        raise SecurityError("it takes too many steps")


def check_size(size: int) -> None:
    if size > (limit := BUDGET.get().size):
        raise SecurityError(f"it makes a value longer than {limit:,}")


def bounded(value: Any) -> Any:
    if isinstance(value, Sized):
        check_size(len(value))
    elif isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise SecurityError("it makes too large a number")
    return value


def counted(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        step()
        yield item


def check_call(name: str, subject: Any, arguments: list[Any]) -> None:
    """Refuses the methods and filters that would make a huge value in one go."""
    step()
    if name in PADDERS and any(isinstance(value, int) and value > MAX_WIDTH for value in arguments):
        raise SecurityError(f"it gives {name} a width over {MAX_WIDTH}")
    if name in ("format", "format_map") and isinstance(subject, str) and WIDE_FIELD.search(subject):
        raise SecurityError("it formats too wide a field")
    match name, subject, arguments:
        case "replace", str(), [str(old), str(new), *_]:
            check_size(subject.count(old) * len(new))
        case "join", Sized(), [Sized() as other, *_]:
            if isinstance(subject, str) or isinstance(other, str):
                check_size(len(subject) * len(other))


class Bound(NodeTransformer):
    """Counts the turns of loops, and checks what `~` joins and a `set` block gathers."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = filtered(node.iter, "counted")
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return filtered(self.generic_visit(node), "bounded")


def filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self, names: Mapping[str, Any]) -> None:
        # The optimiser would run a template's constant parts as it is compiled, outside any budget.
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, GenerationTag], optimized=False
        )
        self.filters["tojson"] = to_json
        self.filters = {name: checked_filter(name, function) for name, function in self.filters.items()}
        self.filters.update(counted=counted, bounded=bounded)
        del self.globals["lipsum"]
        self.globals.update(names, strftime_now=format_now)

    def load(self, source: str) -> Template:
        return self.from_string(Bound().visit(self.parse(source)).set_environment(self))

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Jinja joins all output with this: a template's, a macro's and a `set` block's."""
        kept, size = [], 0
        for piece in pieces:
            check_size(size := size + len(piece))
            kept.append(piece)
        return "".join(kept)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps str.format.
        check_call(getattr(method, "__name__", ""), getattr(method, "__self__", None), [*args, *kwargs.values()])
        return bounded(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        match operator, left, right:
            case ("*", Sized() as items, int(count)) | ("*", int(count), Sized() as items):
                check_size(count * len(items if isinstance(items, str) else repr(items)))
            case "**", int(), int() if abs(left) > 1 and left.bit_length() * right > MAX_BITS:
                raise SecurityError("it makes too large a number")
            case "%", str(), _:
                check_call("format", left, [])
        return bounded(super().call_binop(context, operator, left, right))


def checked_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    subject = int(hasattr(function, "jinja_pass_arg"))  # Such a filter gets a context first.

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check_call(name, args[subject], [*args[subject + 1 :], *kwargs.values()])
        return bounded(function(*args, **kwargs))

    return checked


def run(template: Template, data: Mapping[str, Any]) -> str:
    characters = len(to_json(data))
    budget = Budget(BASE_SIZE + SIZE_PER_CHARACTER * characters, BASE_STEPS + STEPS_PER_CHARACTER * characters)
    outer = BUDGET.set(budget)
    try:
        return template.render(data)
    finally:
        BUDGET.reset(outer)


class GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it only writes its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def format_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
