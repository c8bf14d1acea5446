"""Seeded, valid inputs for an `nn` program: a prefill, a decoded token, and a small batch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.syntax import Op
from vyrec.reference.meanings import sorted_slots
from vyrec.reference.numbers import Array, decode
from vyrec.tools.check.seeded_weights import random_blocks
from vyrec.tools.check.sequences import Reach, Sequences

STEPS = {"prefill": (73, 19), "decode": (1, 1), "batched decode": (3, 2)}
"""Tokens, and rows that want logits. The prefill crosses a page, and leaves a tail to every tile."""
LONG = "a long context"
LONGEST_PERIOD = 448
"""The prefill stays within one step of a model."""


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


def steps_reaching(reach: Reach, usual: dict[str, tuple[int, int]] = STEPS) -> dict[str, tuple[int, int]]:
    """Sparse layers need a prefill that ends a block of every size, and then a history with rows to drop."""
    if not reach.selective and reach.period == nn.PAGE:
        return usual
    prefill = min(reach.period, LONGEST_PERIOD) + STEPS["prefill"][0] - nn.PAGE
    later = {name: step for name, step in usual.items() if name != "prefill"}
    room = reach.longest - sum(tokens for tokens, _ in later.values())
    return {"prefill": (int(max(min(prefill, room), 1)), STEPS["prefill"][1]), **later, LONG: (5, 2)}


def calls_for(
    program: nn.ProgramOp,
    seed: int,
    steps: dict[str, tuple[int, int]] = STEPS,
    context: int = 0,
) -> list[Call]:
    """`context` is the module's, if it has one."""
    random, arguments = (
        np.random.default_rng(seed),
        dict(zip(program.inputs.data, program.body.block.args, strict=True)),
    )
    roles = {name: next(roles_of(argument), ("", None)) for name, argument in arguments.items()}
    lengths = {role: nn.shape_of(arguments[name])[0] for name, (role, _) in roles.items()}
    trails = {name: rows_in_trail(arguments[name]) for name, (role, _) in roles.items() if role == "slots"}
    sequences, calls, bounds, reach = Sequences(trails), [], program.largest, Reach.of(program, context)
    token_size = lengths.get("positions", lengths.get("places", 1))
    for step, (tokens, rows) in steps_reaching(reach, steps).items():
        wanted = {lengths.get("rows"): rows, token_size: tokens, "cache_rows": tokens + nn.PAGE}
        sizes = {size: min(wanted.get(size, tokens), most) for size, most in bounds.items()}
        (count,) = concrete((token_size,), sizes)
        if step == LONG:
            repeats = int(min(reach.selective + reach.period, reach.longest - count) // reach.period)
            if repeats < 1 or sequences.first.length < reach.period:
                break
            paging, slots = sequences.extend((sequences.repeated(reach.period, repeats), count))
        else:
            second = 0 if bounds.get(lengths.get("pages", ""), 0) < 4 else min(count // 3, 6)
            paging, slots = sequences.extend((sequences.first, count - second), (sequences.second, second))
        lists = {name: paging["pages"] for name, (role, _) in roles.items() if role == "pages"} | slots
        needed = {nn.shape_of(arguments[name])[0]: len(entries) for name, entries in lists.items()}
        if paging["positions"].max() >= reach.longest or any(n > bounds.get(size, size) for size, n in needed.items()):
            break  # The program's ranks, or its lists of pages and slots, cannot hold more.
        sizes |= {size: entries for size, entries in needed.items() if size in sizes}
        stored, inputs = {}, {}
        for name, argument in arguments.items():
            (role, op), format = roles[name], nn.format_of(argument)
            shape = concrete(nn.shape_of(argument), sizes)
            if format.is_integer:
                placed, others = slots.get(name, paging.get(role)), shapes_around(op, sizes)
                values = indices(role, shape, others, random) if placed is None else np.resize(placed, shape)
                inputs[name] = values.astype(np.uint32)
                stored[name] = inputs[name].ravel().view(np.uint8)
            else:
                is_matrix = len(shape) > 1 and role not in ("x", "query") and isinstance(nn.shape_of(argument)[0], int)
                deviation = shape[0] ** -0.5 if is_matrix else 1
                stored[name] = random_blocks(random, format, int(np.prod(shape)) // format.weights, deviation).ravel()
                inputs[name] = decode(format, stored[name]).reshape(shape).astype(np.float64)
        calls.append(Call(step, sizes, stored, inputs, sequences.pages))
    return calls
