"""Seeded, valid inputs for an `nn` program: a prefill, a decoded token, and a small batch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.syntax import Op
from vyrec.driver.check.seeded_weights import random_blocks
from vyrec.reference.meanings import sorted_slots
from vyrec.reference.numbers import Array, decode

STEPS = {"prefill": (73, 19), "decode": (1, 1), "batched decode": (3, 2)}
"""Tokens, and rows that want logits. The prefill crosses a page, and leaves a tail to every tile."""


@dataclass(frozen=True)
class Call:
    name: str
    sizes: dict[str, int]
    stored: dict[str, Array]
    """The bytes of each input."""
    inputs: dict[str, Array]
    """And their values."""
    cache_pages: int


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


class Sequences:
    """Two sequences that grow from call to call, in pages that are out of order."""

    def __init__(self, random: np.random.Generator) -> None:
        self.lengths, self.tables, self.pages = [0, 0], [list[int](), list[int]()], 0
        self.random = random

    def extend(self, tokens: int, alone: bool) -> dict[str, Array]:
        second = 0 if alone else min(tokens // 3, 6)
        positions, tables, pages = list[int](), list[int](), list[int]()
        for number, count in enumerate((tokens - second, second)):
            if count:
                positions += range(self.lengths[number], self.lengths[number] + count)
                self.lengths[number] += count
                fresh = -(-self.lengths[number] // nn.PAGE) - len(self.tables[number])
                self.tables[number] += range(self.pages, self.pages + fresh)[::-1]
                self.pages += fresh
                tables += [len(pages)] * count
                pages += self.tables[number]
        return {"positions": np.array(positions), "tables": np.array(tables), "pages": np.array(pages)}


def indices(role: str, shape: nn.Shape, others: dict[str, nn.Shape], random: np.random.Generator) -> Array:
    """Indices that are in range for an operand, given the shapes of the op's other operands and results by name."""
    if role == "tokens" and "table" in others:
        last = others["table"][0] - 1
        return np.resize([*random.integers(0, last + 1, max(shape[0] - 1, 1)), last], shape)
    if role == "rows" and "x" in others:
        return np.sort(np.resize(random.permutation(others["x"][0]), shape))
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


def calls_for(program: nn.ProgramOp, seed: int, steps: dict[str, tuple[int, int]] = STEPS) -> list[Call]:
    random, arguments = (
        np.random.default_rng(seed),
        dict(zip(program.inputs.data, program.body.block.args, strict=True)),
    )
    roles = {name: next(roles_of(argument), ("", None)) for name, argument in arguments.items()}
    lengths = {role: nn.shape_of(arguments[name])[0] for name, (role, _) in roles.items()}
    sequences, calls, bounds = Sequences(random), [], program.largest
    for step, (tokens, rows) in steps.items():
        wanted = {lengths.get("rows"): rows, lengths.get("positions"): tokens, "cache_rows": tokens + nn.PAGE}
        sizes = {size: min(wanted.get(size, tokens), most) for size, most in bounds.items()}
        count, entries = concrete((lengths.get("positions", 1),), sizes)[0], lengths.get("pages", "")
        paging = sequences.extend(count, alone=bounds.get(entries, 0) < 4)
        if entries in sizes:
            sizes[entries] = min(len(paging["pages"]), bounds[entries])
        if entries and len(paging["pages"]) > concrete((entries,), sizes)[0]:
            break  # The program's table of pages cannot hold more.
        stored, inputs = {}, {}
        for name, argument in arguments.items():
            (role, op), format = roles[name], nn.format_of(argument)
            shape = concrete(nn.shape_of(argument), sizes)
            if format.is_integer:
                others = shapes_around(op, sizes)
                values = np.resize(paging[role], shape) if role in paging else indices(role, shape, others, random)
                inputs[name] = values.astype(np.uint32)
                stored[name] = inputs[name].ravel().view(np.uint8)
            else:
                is_matrix = len(shape) > 1 and role not in ("x", "query") and isinstance(nn.shape_of(argument)[0], int)
                deviation = shape[0] ** -0.5 if is_matrix else 1
                stored[name] = random_blocks(random, format, int(np.prod(shape)) // format.weights, deviation).ravel()
                inputs[name] = decode(format, stored[name]).reshape(shape).astype(np.float64)
        calls.append(Call(step, sizes, stored, inputs, sequences.pages))
    return calls
