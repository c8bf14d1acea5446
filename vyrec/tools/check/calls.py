"""Seeded, valid inputs for an `nn` program, in each planned step."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.rules.sizes import UNBOUNDED
from vyrec.dialects.syntax import Op
from vyrec.reference.meanings import sorted_slots
from vyrec.reference.numbers import Array, decode
from vyrec.tools.check.paths import Thresholds
from vyrec.tools.check.seeded_weights import random_blocks
from vyrec.tools.check.sequences import History, Reach, Sequences
from vyrec.tools.check.steps import LONG, Paths, Planner, Segment, Step


@dataclass(frozen=True)
class Call:
    name: str
    sizes: dict[str, int]
    stored: dict[str, Array]
    """The bytes of each input."""
    inputs: dict[str, Array]
    """And their values."""
    cache_pages: int
    tokens: int
    positions: int
    """Of its longest sequence, or 0 without a KV cache."""


def roles_of(value: SSAValue) -> Iterator[tuple[str, Op]]:
    """The ops that read a value, through views too, each with its name for it."""
    for op in (use.operation for use in value.uses):
        if isinstance(op, nn.ViewOp | nn.ConvertOp):
            yield from roles_of(op.result)
        elif isinstance(op, Op):
            yield from ((name, op) for name, operand in op.named_operands().items() if operand is value)


def concrete(shape: nn.Shape, sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple(sizes.get(size, 1) if isinstance(size, str) else size for size in shape)


def random_experts(random: np.random.Generator, shape: nn.Shape, experts: int) -> Array:
    """Distinct for each token, as a router's are."""
    return np.argsort(random.random((shape[0], max(experts, shape[1]))))[:, : shape[1]] % experts


def indices(role: str, shape: nn.Shape, others: dict[str, nn.Shape], random: np.random.Generator) -> Array:
    """Indices that are in range for an operand, given the shapes of the op's other operands and results by name."""
    if role == "tokens" and "table" in others:
        last = others["table"][0] - 1
        return np.resize([*random.integers(0, last + 1, max(shape[0] - 1, 1)), last], shape)
    if role == "rows" and "x" in others:
        return np.sort(np.resize(random.permutation(others["x"][0]), shape))
    if role == "table" and (scores := others.get("logits") or others.get("router")):
        return random_experts(random, shape, scores[1] if "logits" in others else scores[0])
    if role == "experts" and (stack := others.get("weight") or others.get("runs")):
        return random_experts(random, shape, stack[0])
    if role in ("order", "runs") and others.keys() >= {"order", "runs"}:
        slots, count = others["order"], others["runs"][0]
        experts = random_experts(np.random.default_rng(slots), slots, count)  # The same for both roles.
        return sorted_slots(experts, count)["result" if role == "order" else role]
    return np.zeros(shape, np.uint32)


def shapes_around(op: Op | None, sizes: dict[str, int]) -> dict[str, nn.Shape]:
    if op is None:
        return {}
    named = op.named_operands() | {name: getattr(op, name) for name, _ in op.get_irdl_definition().results}
    return {name: concrete(nn.shape_of(value), sizes) for name, value in named.items() if isinstance(value, SSAValue)}


def rows_in_trail(slots: SSAValue) -> int:
    """How many of these slots a page holds."""
    writes = (op for _, op in roles_of(slots) if isinstance(op, nn.TrailWriteOp))
    return min((nn.shape_of(op.cache)[2] for op in writes), default=nn.PAGE)


class Inputs:
    """What a program's inputs are for, as the ops that read them tell."""

    def __init__(self, program: nn.ProgramOp, context: int = 0) -> None:
        """`context` is the module's, if it has one."""
        self.bounds, reach = program.largest, Reach.of(program, context)
        self.arguments = dict(zip(program.inputs.data, program.body.block.args, strict=True))
        self.roles = {name: next(roles_of(argument), ("", None)) for name, argument in self.arguments.items()}
        self.lengths = {role: nn.shape_of(self.arguments[name])[0] for name, (role, _) in self.roles.items()}
        self.token_size = self.lengths.get("positions", self.lengths.get("places"))
        self.reach = replace(reach, longest=min(reach.longest, context or math.inf))

    def named(self, role: str) -> list[str]:
        return [name for name, (own, _) in self.roles.items() if own == role]

    def most(self, size: int | str) -> int:
        return self.bounds.get(size, 1) if isinstance(size, str) else size

    def planner(self, thresholds: Thresholds, predicates: Mapping[str, set[int]], affordable: int) -> Planner:
        rows, pages, slots = (self.lengths.get(role) for role in ("rows", "pages", "slots"))
        of_tokens = [size for size in self.bounds if size not in (rows, pages, slots, "cache_rows")]
        paths = Paths(
            dispatched_tokens={edge for size in (*of_tokens, rows) for edge in predicates.get(str(size), ())},
            dispatched_pages=set(predicates.get(str(pages), ())),
            tokens={edge for size in of_tokens for edge in (*thresholds.sizes[size], *predicates.get(size, ()))},
            outputs={*thresholds.sizes[str(rows)], *predicates.get(str(rows), ())},
            positions={edge for name in self.named("positions") for edge in thresholds.inputs[name]},
        )
        paths.positions |= {edge * nn.PAGE for edge in thresholds.sizes[str(pages)]}
        most_tokens = self.most(self.token_size) if self.token_size else max(map(self.most, of_tokens), default=1)
        most_pages = self.most(pages) if pages else self.most(slots) // nn.PAGE if slots else 0
        return Planner(paths, self.reach, most_tokens, most_pages, affordable)

    def short_steps(self) -> list[Step]:
        """Enough for the reference alone, which has no paths: a few tokens, or all blocks and one long history."""
        if not self.reach.selective and self.reach.period == nn.PAGE:
            return [Step("prefill", [Segment("first", min(3, self.most(self.token_size or 3)))], 3)]
        planner = self.planner(Thresholds(), {}, UNBOUNDED)
        return [step for step in planner.steps() if step.name in ("prefill", LONG)]

    def calls(self, steps: Sequence[Step], seed: int) -> list[Call]:
        """For those of `steps` that fit the program's context, and its lists of pages and slots."""
        random, calls = np.random.default_rng(seed), []
        sequences = Sequences({name: rows_in_trail(self.arguments[name]) for name in self.named("slots")})
        for step in steps:
            rows = step.rows(random)
            wanted = {self.lengths.get("rows"): len(rows), "cache_rows": step.tokens + nn.PAGE}
            sizes = {size: min(wanted.get(size, step.tokens), most) for size, most in self.bounds.items()}
            paging, slots = sequences.extend(*(self.history(sequences, *segment) for segment in self.fitted(step)))
            lists = dict.fromkeys(self.named("pages"), paging["pages"]) | slots
            needed = {nn.shape_of(self.arguments[name])[0]: len(entries) for name, entries in lists.items()}
            is_too_long = bool(lists) and paging["positions"].max() >= self.reach.longest
            if not (is_too_long or any(count > self.most(size) for size, count in needed.items())):
                sizes |= {size: entries for size, entries in needed.items() if size in sizes}
                paging |= {"rows": rows} if isinstance(self.token_size, str) else {}
                placed = {name: paging.get(role) for name, (role, _) in self.roles.items()} | slots
                positions = int(paging["positions"].max()) + 1 if lists else 0
                stored, inputs = self.filled(sizes, placed, random)
                calls.append(Call(step.name, sizes, stored, inputs, sequences.pages, step.tokens, positions))
        return calls

    def fitted(self, step: Step) -> list[Segment]:
        """A program for a fixed number of tokens takes just so many."""
        if isinstance(self.token_size, int) and step.tokens != self.token_size:
            return [Segment(step.segments[0].history, self.token_size)]
        return step.segments

    def history(self, sequences: Sequences, history: str | int, tokens: int) -> tuple[History, int]:
        if isinstance(history, str):
            return getattr(sequences, history), tokens
        return sequences.repeated(self.reach.period, history), tokens

    def filled(
        self, sizes: dict[str, int], placed: Mapping[str, Array | None], random: np.random.Generator
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """The bytes of each input, and their values."""
        stored, inputs = {}, {}
        for name, argument in self.arguments.items():
            (role, op), format = self.roles[name], nn.format_of(argument)
            shape = concrete(nn.shape_of(argument), sizes)
            if format.is_integer:
                given, others = placed[name], shapes_around(op, sizes)
                values = indices(role, shape, others, random) if given is None else np.resize(given, shape)
                inputs[name] = values.astype(np.uint32)
                stored[name] = inputs[name].ravel().view(np.uint8)
            else:
                is_matrix = len(shape) > 1 and role not in ("x", "query") and isinstance(nn.shape_of(argument)[0], int)
                deviation = shape[0] ** -0.5 if is_matrix else 1
                stored[name] = random_blocks(random, format, int(np.prod(shape)) // format.weights, deviation).ravel()
                inputs[name] = decode(format, stored[name]).reshape(shape).astype(np.float64)
        return stored, inputs
