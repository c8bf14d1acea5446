"""Where chat templates run. A template is a stranger's program: it reaches only data, and its work is bounded."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sized
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import wraps
from typing import Any, NoReturn

from jinja2 import Template, nodes
from jinja2.ext import Extension, do, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from vyrec.text.tools import to_json

BASE_SIZE, SIZE_PER_CHARACTER = 1 << 20, 16
BASE_STEPS, STEPS_PER_CHARACTER = 200_000, 4
BASE_SECONDS, SECONDS_PER_CHARACTER = 5.0, 1e-5
SIZE_PER_STEP = 2048
"""Making a value costs steps too, which bounds the memory that many values take together."""
MAX_BITS = 4096
MAX_WIDTH = 1024
PADDERS = ("center", "ljust", "rjust", "zfill", "expandtabs", "indent", "tojson", "batch", "slice", "to_bytes")
REPEATERS = ("indent", "tojson", "wordwrap", "urlize", "translate")
"""They may write an argument once for each character of their subject."""
LIST_CHANGERS = ("append", "extend", "insert", "pop", "remove", "clear", "reverse", "sort")
"""Kimi's templates in GGUF files keep a queue of calls."""
WIDE_FIELD = re.compile(r"%[-+ #0.]*(\*|\d{4})|\{[^{}]{0,80}:[^{}]{0,8}(\{|\d{4})")


@dataclass
class Budget:
    """Of one rendering. It grows with the messages, so that no honest template meets it."""

    size: int
    steps: int
    deadline: float
    """On the clock of the thread's own work, so that a busy machine fails no template."""
    given: dict[int, int] = field(default_factory=dict)
    """The sizes of the data's lists and dicts by their ids, so that they are measured once."""
    nested: dict[int, list[Any]] = field(default_factory=dict)
    """The lists that another value holds, by their ids. If they grew, that value would grow unmeasured."""


BUDGET: ContextVar[Budget] = ContextVar("budget")


def step(count: int = 1) -> None:
    budget = BUDGET.get()
    budget.steps -= count
    if budget.steps < 0:
        raise SecurityError("it takes too many steps")
    if time.thread_time() > budget.deadline:
        raise SecurityError("it takes too long")


def check_size(size: int) -> int:
    if size > (limit := BUDGET.get().size):
        raise SecurityError(f"it makes a value longer than {limit:,}")
    return size


def size_of(value: Any, *, is_data: bool = False) -> int:
    """As if written out: a list that holds another twice is twice as large."""
    if not isinstance(value, list | tuple | dict | MappingView):
        return len(value) if isinstance(value, str | bytes | range | set) else 1
    budget = BUDGET.get()
    if size := budget.given.get(id(value)):
        return size
    size = 1
    for item in [*value, *value.values()] if isinstance(value, dict) else value:  # type: ignore[union-attr]
        size = check_size(size + 1 + size_of(item, is_data=is_data))
        if isinstance(item, list):
            budget.nested[id(item)] = item
    if is_data:
        budget.given[id(value)] = size
    return size


def bounded(value: Any) -> Any:
    check_size(size_of(value))
    if isinstance(value, str | bytes | list | tuple):
        step(len(value) // SIZE_PER_STEP)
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
    size = check_size(sum(1 + size_of(argument) for argument in arguments))
    if name in (*PADDERS, "round") and any(isinstance(value, int) and abs(value) > MAX_WIDTH for value in arguments):
        raise SecurityError(f"it gives {name} a width over {MAX_WIDTH}")
    if name in REPEATERS:
        check_size(size_of(subject) * size // 16)  # The separators that honest templates give are shorter than this.
    match name, subject, arguments:
        case "format" | "format_map", str(), _:
            if WIDE_FIELD.search(subject):
                raise SecurityError("it formats too wide a field")
            if arguments and size > MAX_WIDTH:
                check_size((subject.count("{") + subject.count("%")) * max(map(size_of, arguments)))
        case "replace", str(), [str(old), str(new), *_]:
            check_size(subject.count(old) * len(new))
        case "replace", _, [_, new, *_]:
            check_size(size_of(subject) * size_of(new))
        case "join", Sized(), [Sized() as other, *_]:
            check_size(len(subject) * len(other))


def gathered(name: str, values: Iterable[Any]) -> list[Any]:
    """What is to be joined must have a length first."""
    return [bounded(list(value)) if name == "join" and isinstance(value, Iterator) else value for value in values]


class Variables(Namespace):
    """Written out, namespaces that hold each other could be of any size."""

    def __repr__(self) -> str:
        return "<namespace>"


class Bound(NodeTransformer):
    """Counts the turns of loops, and checks the values that a template builds."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = filtered(node.iter, "counted")
        return node

    def visit_Concat(self, node: nodes.Node) -> nodes.Node:
        return filtered(self.generic_visit(node), "bounded")

    visit_List = visit_Dict = visit_Concat

    def visit_Tuple(self, node: nodes.Tuple) -> nodes.Node:
        return self.visit_Concat(node) if node.ctx == "load" else node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        return self.visit_Concat(node) if isinstance(node.arg, nodes.Slice) else self.generic_visit(node)


def filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self, names: Mapping[str, Any]) -> None:
        # The optimiser would run a template's constant parts as it is compiled, outside any budget.
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=[do, loopcontrols, GenerationTag], optimized=False
        )
        self.filters["tojson"] = to_json
        self.filters = {name: checked_filter(name, function) for name, function in self.filters.items()}
        self.filters.update(counted=counted, bounded=bounded)
        del self.globals["lipsum"]
        self.globals.update(names, namespace=Variables)

    def load(self, tree: nodes.Template) -> Template:
        return self.from_string(Bound().visit(tree).set_environment(self))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return (isinstance(obj, list) and attr in LIST_CHANGERS) or super().is_safe_attribute(obj, attr, value)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        """Left undefined, it would count as false or be written as nothing, and give another prompt."""
        raise SecurityError(f"access to attribute {attribute!r} of a {type(obj).__name__} is unsafe")

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Jinja joins all output with this: a template's, a macro's and a `set` block's."""
        kept, size = [], 0
        for piece in pieces:
            check_size(size := size + len(piece))
            kept.append(piece)
        step(size // SIZE_PER_STEP)
        return "".join(kept)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps str.format.
        name = getattr(method, "__name__", "")
        arguments = gathered(name, args)
        given = [value for key, value in kwargs.items() if key not in ("_loop_vars", "_block_vars")]  # Jinja's own.
        subject = getattr(method, "__self__", None)
        check_call(name, subject, [*arguments, *given])
        changes = isinstance(subject, list) and name in LIST_CHANGERS
        if changes and id(subject) in BUDGET.get().nested:
            raise SecurityError(f"it is unsafe to {name} on a list that another list or dict holds")
        result = super().call(context, function, *arguments, **kwargs)
        if changes:
            bounded(subject)
        return bounded(result)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        match operator, left, right:
            case ("*", Sized() as items, int(count)) | ("*", int(count), Sized() as items):
                check_size(count * size_of(items))
            case "**", int(), int() if abs(left) > 1 and left.bit_length() * right > MAX_BITS:
                raise SecurityError("it makes too large a number")
            case "%", str(), _:
                check_call("format", left, list(right) if isinstance(right, tuple) else [right])
        return bounded(super().call_binop(context, operator, left, right))


def checked_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    subject = int(hasattr(function, "jinja_pass_arg"))  # Such a filter gets a context first.

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        arguments = gathered(name, args)
        check_call(name, arguments[subject], [*arguments[subject + 1 :], *kwargs.values()])
        return bounded(function(*arguments, **kwargs))

    return checked


def run(template: Template, data: Mapping[str, Any], now: datetime) -> str:
    characters = len(to_json(data))
    budget = Budget(
        BASE_SIZE + SIZE_PER_CHARACTER * characters,
        BASE_STEPS + STEPS_PER_CHARACTER * characters,
        time.thread_time() + BASE_SECONDS + SECONDS_PER_CHARACTER * characters,
    )
    outer = BUDGET.set(budget)
    try:
        size_of(data, is_data=True)
        return template.render(data, strftime_now=lambda pattern: now.strftime(pattern))
    finally:
        BUDGET.reset(outer)


class GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training. Here it only writes its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)
