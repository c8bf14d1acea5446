"""Plans the forward passes of a check, so that they cross every size at which the code takes another path."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from vyrec.dialects import exec, nn
from vyrec.dialects.exec.sizes import UNBOUNDED, dispatches_of, divided
from vyrec.reference.numbers import Array
from vyrec.runtime.abi import EXPANDED_PAGES, LONGEST_PAGES, QUERIES_A_KEY
from vyrec.tools.check.sequences import Reach

LONG = "a long context"
TAIL, FEWEST_OUTPUTS = 9, 19
"""The prefill leaves a tail to every tile."""
LONGEST_PERIOD = 448
"""The prefill stays within one step of a model."""
MOST_PREFILL_CHUNKS = 20
"""A placement may allow only small steps."""
BEYOND = 1.25
"""A KV context goes so far past a threshold that what lies beyond it carries weight."""
ACROSS_TILES, ACROSS_SPLITS = 131, 18 * nn.PAGE
"""Tokens that pass the tallest tile of attention, and positions that pass the KV splits of any batch."""
CHEAP_CONTEXT = 1 << 14
"""A context up to this is also checked at its very end."""


class Segment(NamedTuple):
    """New tokens of one sequence: of the "first" or the "second", or else of a new one with that many positions."""

    kv_context: str | int
    tokens: int


class Form(NamedTuple):
    """A form of attention that runs from so many `tokens` on, if a `size` of the KV contexts is `least` or more.

    It is right for any step of up to `most_pages`, so a check just claims that size, and saves a costly step.
    """

    tokens: int
    size: str
    least: int
    most_pages: int

    def sizes(self, entries: int) -> dict[str, int]:
        """Of a step whose block tables have so many entries."""
        return {self.size: self.least} | ({EXPANDED_PAGES: entries} if self.size == QUERIES_A_KEY else {})


def forms_of(program: exec.ProgramOp) -> set[Form]:
    most_pages = {LONGEST_PAGES: UNBOUNDED, QUERIES_A_KEY: program.largest.get(EXPANDED_PAGES, 0)}
    conditions = {op.when.data for op in dispatches_of(program)}
    return {
        Form(when[0][1], size, least, most_pages[size])
        for when in conditions
        for size, least, _ in when
        if size in most_pages and least > 1
    }


class Step(NamedTuple):
    name: str
    segments: list[Segment]
    outputs: int
    form: Form | None = None

    @property
    def tokens(self) -> int:
        return sum(segment.tokens for segment in self.segments)

    def rows(self, random: np.random.Generator) -> Array:
        """The tokens that want logits. The last layer computes no others, so each sequence's last is among them."""
        ends = np.cumsum([segment.tokens for segment in self.segments if segment.tokens]) - 1
        others = random.permutation(np.setdiff1d(np.arange(self.tokens), ends))
        return np.sort(np.concatenate([ends, others[: max(self.outputs - len(ends), 0)]]))


@dataclass
class Paths:
    """The values after which the code takes another path."""

    dispatched_tokens: set[int] = field(default_factory=set)
    dispatched_pages: set[int] = field(default_factory=set)
    """These two decide which kernels run, and the others what happens inside them."""
    tokens: set[int] = field(default_factory=set)
    outputs: set[int] = field(default_factory=set)
    positions: set[int] = field(default_factory=set)
    forms: set[Form] = field(default_factory=set)


@dataclass(frozen=True)
class Planner:
    paths: Paths
    reach: Reach
    most_tokens: int
    """In a step."""
    most_pages: int
    """In its block tables. 0 if the program has no KV cache."""
    affordable: int = UNBOUNDED
    """Tokens in a step. The reference's time grows with them."""

    @property
    def longest(self) -> int:
        """Of a sequence."""
        return int(min(self.reach.longest, (self.most_pages or UNBOUNDED) * nn.PAGE))

    @property
    def is_batched(self) -> bool:
        return self.most_pages >= 4 and self.longest >= 8

    @property
    def first_length(self) -> int:
        """It fills two pages and ends a block of every size. Long contexts are made of those."""
        return max(min(max(self.reach.period, 2 * nn.PAGE) + 3, LONGEST_PERIOD + 3, self.longest - 4), 1)

    def crossed(self, thresholds: set[int]) -> int:
        """The largest that a step can pass."""
        return max((each for each in thresholds if each < min(self.most_tokens, self.affordable)), default=0)

    def skipped(self, steps: list[Step]) -> int | None:
        """The first threshold of tokens that was too costly."""
        thresholds, most = self.paths.tokens | self.paths.dispatched_tokens, max(step.tokens for step in steps)
        return min((each for each in thresholds if max(most, self.affordable) <= each < self.most_tokens), default=None)

    def steps(self) -> list[Step]:
        prefill, three = self.prefill(), min(self.most_tokens, 3)
        batch = [Segment("first", three - 1), Segment("second", 1)] if self.is_batched else [Segment("first", three)]
        decoding = [Step("decode", [Segment("first", 1)], 1), Step("batched decode", batch, 2)]
        prefills, length = [prefill], prefill.segments[0].tokens
        while self.most_pages and length < self.first_length and len(prefills) < MOST_PREFILL_CHUNKS:
            chunk = min(self.most_tokens, self.first_length - length)
            prefills.append(Step("prefill", [Segment("first", chunk)], 1))
            length += chunk
        return [*prefills, *decoding, *self.dispatch_classes(length), *self.other_forms(length)]

    def prefill(self) -> Step:
        first = self.first_length
        outputs = max(FEWEST_OUTPUTS, self.crossed(self.paths.outputs) + 3)
        tokens = min(
            max(first + 6, 2 * nn.PAGE + TAIL, self.crossed(self.paths.tokens) + TAIL, outputs), self.most_tokens
        )
        room = max(self.longest - 4, 1)
        if not self.is_batched:
            return Step("prefill", [Segment("first", min(tokens, room) if self.most_pages else tokens)], outputs)
        second = min(tokens // 3, 6)
        first = min(first, tokens - second)
        segments, left = [Segment("first", first), Segment("second", second)], tokens - first - second
        while left > 0 and sum(pages_of(each.tokens) for each in segments) + pages_of(first) <= self.most_pages:
            segments.append(Segment(0, min(left, first)))
            left -= first
        return Step("prefill", segments, outputs)

    def kv_lengths(self, room: int) -> list[int]:
        """A length past each threshold, in whole blocks, the longest first."""
        period, pages = self.reach.period, {each * nn.PAGE for each in self.paths.dispatched_pages}
        wanted = [each * BEYOND for each in self.paths.positions | pages if 2 * nn.PAGE <= each < self.longest - period]
        wanted += [self.reach.selective + 1] * bool(self.reach.selective)
        wanted += [self.longest] * (self.longest <= CHEAP_CONTEXT)
        lengths = {min(math.ceil(each / period), room // period) * period for each in wanted}
        return sorted((length for length in lengths if length > 0), reverse=True)

    def dispatch_classes(self, prefilled: int) -> Iterator[Step]:
        """Each set of kernels runs at its limit of tokens and of pages, and past every threshold of positions."""
        period, name = self.reach.period, LONG
        can_repeat = self.most_pages and prefilled >= period
        for counts, pages in product(
            divided(self.most_tokens, self.paths.dispatched_tokens),
            divided(self.most_pages or 1, self.paths.dispatched_pages),
        ):
            is_last = counts[-1] == self.most_tokens
            tokens = max(counts[0], min(TAIL - 1, counts[-1])) if is_last else counts[-1]
            tokens = min(tokens, max(self.affordable, counts[0]), self.longest if self.most_pages else UNBOUNDED)
            outputs = 2 if is_last else tokens
            room = min(self.longest, pages[-1] * nn.PAGE) - tokens
            if tokens > self.affordable:
                continue
            if pages[-1] < self.most_pages:
                kv_context = max(room, 0) // period * period if can_repeat else 0
                yield Step(f"a step of {tokens} tokens at {kv_context:,}", [Segment(kv_context, tokens)], outputs)
            elif can_repeat and (lengths := self.kv_lengths(room)):
                yield from (Step(name, segments, outputs) for segments in self.distributed(tokens, lengths))
                name = f"{LONG}, with many tokens"
            elif not is_last:
                yield Step(f"a step of {tokens} tokens", [Segment(0, tokens)], outputs)

    def other_forms(self, prefilled: int) -> Iterator[Step]:
        """Two tokens follow a context that reaches every KV split, beside a new sequence."""
        period = self.reach.period
        for form in sorted(self.paths.forms):
            tokens = form.tokens if form.size == LONGEST_PAGES else min(ACROSS_TILES, self.most_tokens)
            fresh = min(tokens - 2, self.longest)
            room = min(self.longest - 2, (form.most_pages - pages_of(fresh) - 1) * nn.PAGE, ACROSS_SPLITS)
            if room >= 0:
                segments = [Segment(room // period * period * (prefilled >= period), 2), Segment(0, fresh)]
                yield Step(f"a step of {fresh + 2} tokens with {form.size} = {form.least}", segments, 2, form)

    def distributed(self, tokens: int, lengths: list[int]) -> Iterator[list[Segment]]:
        """A token costs the reference as much as its context is long, so the spare ones start a sequence."""
        lengths = lengths.copy()
        while lengths:
            segments, left, pages = list[Segment](), tokens, self.most_pages - pages_of(tokens)
            while lengths and left and (not segments or self.is_batched and pages_of(lengths[0] + 1) <= pages):
                count = 1 if segments or self.reach.block == 1 else min(left, self.reach.block + 1)
                segments.append(Segment(length := lengths.pop(0), count))
                left, pages = left - count, pages - pages_of(length + count)
            if self.is_batched:
                yield [*segments, Segment(0, left)]
            else:
                yield [Segment(segments[0].kv_context, tokens)]


def pages_of(positions: int) -> int:
    return -(-positions // nn.PAGE)
