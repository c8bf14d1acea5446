"""Seeded, valid inputs for an `nn` program, in each planned step."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.reference.numbers import Array, decode
from vyrec.tools.check.paths import Thresholds
from vyrec.tools.check.samples import concrete, distribution, indices
from vyrec.tools.check.sequences import KvContext, Reach, Sequences
from vyrec.tools.check.steps import LONG, Paths, Planner, Segment, Step
from vyrec.tools.random_values import random_blocks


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


def domains_of(value: SSAValue) -> Iterator[nn.Domain]:
    """Those that the ops which read a value state for it, through views too."""
    for op in (use.operation for use in value.uses):
        if isinstance(op, nn.ViewOp | nn.ConvertOp):
            yield from domains_of(op.result)
        elif isinstance(op, nn.NnOp):
            operands = op.named_operands()
            yield from (domain for name, domain in op.domains().items() if operands.get(name) is value)


def slots_in_page(slots: SSAValue) -> int:
    """How many of these slots a page holds."""
    return min(
        (each.rows for each in domains_of(slots) if isinstance(each, nn.SlotMapping) and each.rows), default=nn.PAGE
    )


class Inputs:
    """What a program's inputs are for, as the ops that read them tell."""

    def __init__(self, program: nn.ProgramOp, context: int = 0) -> None:
        """`context` is the module's, if it has one."""
        self.bounds, reach = program.largest, Reach.of(program, context)
        self.arguments = dict(zip(program.inputs.data, program.body.block.args, strict=True))
        self.domains = {name: nn.narrowest(domains_of(argument)) for name, argument in self.arguments.items()}
        self.token_size = self.length(self.named(nn.Positions) or self.named(nn.SlotIndex))
        self.reach = replace(reach, longest=min(reach.longest, context or math.inf))

    def named(self, kind: type[nn.Domain]) -> list[str]:
        return [name for name, domain in self.domains.items() if isinstance(domain, kind)]

    @property
    def output_rows(self) -> list[str]:
        """The inputs that list some of a step's tokens, as those that want logits."""
        stated = self.domains.items()
        lists = [
            name for name, each in stated if isinstance(each, nn.Index) and each.rising and each.below in self.bounds
        ]
        return [name for name in lists if len(nn.shape_of(self.arguments[name])) == 1]

    @property
    def state_pages(self) -> int:
        """Of one recurrent state."""
        stated = (each for name in self.named(nn.StatePages) for each in domains_of(self.arguments[name]))
        return max((each.count for each in stated if isinstance(each, nn.StatePages)), default=0)

    def length(self, names: list[str]) -> Any:
        """The first size of these inputs, or None if there are none."""
        return nn.shape_of(self.arguments[names[-1]])[0] if names else None

    def most(self, size: int | str) -> int:
        return self.bounds.get(size, 1) if isinstance(size, str) else size

    def planner(self, thresholds: Thresholds, predicates: Mapping[str, set[int]], affordable: int) -> Planner:
        rows, pages, slots = map(self.length, (self.output_rows, self.named(nn.BlockTable), self.named(nn.SlotMapping)))
        states = map(self.length, (self.named(nn.SegmentStarts), self.named(nn.StatePages)))
        others = {rows, pages, slots, *states, "cache_rows"}
        of_tokens = [size for size in self.bounds if size not in others]
        paths = Paths(
            dispatched_tokens={edge for size in (*of_tokens, rows) for edge in predicates.get(str(size), ())},
            dispatched_pages=set(predicates.get(str(pages), ())),
            tokens={edge for size in of_tokens for edge in (*thresholds.sizes[size], *predicates.get(size, ()))},
            outputs={*thresholds.sizes[str(rows)], *predicates.get(str(rows), ())},
            positions={edge for name in self.named(nn.Positions) for edge in thresholds.inputs[name]},
        )
        paths.positions |= {edge * nn.PAGE for edge in thresholds.sizes[str(pages)]}
        most_tokens = self.most(self.token_size) if self.token_size else max(map(self.most, of_tokens), default=1)
        most_pages = self.most(pages) if pages else self.most(slots) // nn.PAGE if slots else 0
        most_pages = most_pages or (UNBOUNDED if self.state_pages else 0)
        return Planner(paths, self.reach, most_tokens, most_pages, affordable)

    def short_steps(self) -> list[Step]:
        """Enough for the reference alone, which has no paths: a few tokens, or all blocks and one long context."""
        if not self.reach.selective and self.reach.period == nn.PAGE:
            return [Step("prefill", [Segment("first", min(3, self.most(self.token_size or 3)))], 3)]
        planner = self.planner(Thresholds(), {}, UNBOUNDED)
        return [step for step in planner.steps() if step.name in ("prefill", LONG)]

    def calls(self, steps: Sequence[Step], seed: int) -> list[Call]:
        """For those of `steps` that fit the program's context, and its lists of pages and slots."""
        random, calls = np.random.default_rng(seed), []
        page_slots = {name: slots_in_page(self.arguments[name]) for name in self.named(nn.SlotMapping)}
        sequences = Sequences(page_slots, self.state_pages)
        for step in steps:
            rows = step.rows(random)
            wanted = {self.length(self.output_rows): len(rows), "cache_rows": step.tokens + nn.PAGE}
            sizes = {size: min(wanted.get(size, step.tokens), most) for size, most in self.bounds.items()}
            paging, slots = sequences.extend(*(self.kv_context(sequences, *segment) for segment in self.fitted(step)))
            lists = dict.fromkeys(self.named(nn.BlockTable), paging[nn.BlockTable]) | slots
            for kind in paging.keys() & {nn.SegmentStarts, nn.StatePages}:
                lists |= dict.fromkeys(self.named(kind), paging[kind])
            needed = {nn.shape_of(self.arguments[name])[0]: len(entries) for name, entries in lists.items()}
            is_too_long = bool(lists) and paging[nn.Positions].max() >= self.reach.longest
            if not (is_too_long or any(count > self.most(size) for size, count in needed.items())):
                sizes |= {size: entries for size, entries in needed.items() if size in sizes}
                sizes |= step.form.sizes(len(paging[nn.BlockTable])) if step.form else {}
                placed = {name: paging.get(type(domain)) for name, domain in self.domains.items()} | slots
                placed |= dict.fromkeys(self.output_rows, rows) if isinstance(self.token_size, str) else {}
                positions = int(paging[nn.Positions].max()) + 1 if lists else 0
                stored, inputs = self.filled(sizes, placed, random)
                calls.append(Call(step.name, sizes, stored, inputs, sequences.pages, step.tokens, positions))
        return calls

    def fitted(self, step: Step) -> list[Segment]:
        """A program for a fixed number of tokens takes just so many."""
        if isinstance(self.token_size, int) and step.tokens != self.token_size:
            return [Segment(step.segments[0].kv_context, self.token_size)]
        return step.segments

    def kv_context(self, sequences: Sequences, kv_context: str | int, tokens: int) -> tuple[KvContext, int]:
        if isinstance(kv_context, str):
            return getattr(sequences, kv_context), tokens
        return sequences.repeated(self.reach.period, kv_context), tokens

    def filled(
        self, sizes: dict[str, int], placed: Mapping[str, Array | None], random: np.random.Generator
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """The bytes of each input, and their values."""
        stored, inputs = {}, {}
        for name, argument in self.arguments.items():
            domain, format = self.domains[name], nn.format_of(argument)
            shape = concrete(nn.shape_of(argument), sizes)
            if format.is_integer:
                given = placed[name]
                values = indices(domain, shape, sizes, random) if given is None else np.resize(given, shape)
                inputs[name] = values.astype(np.uint32)
                stored[name] = inputs[name].ravel().view(np.uint8)
            else:
                blocks = math.prod(shape) // format.weights
                stored[name] = random_blocks(random, format, blocks, *distribution(domain)).ravel()
                inputs[name] = decode(format, stored[name]).reshape(shape).astype(np.float64)
        return stored, inputs
