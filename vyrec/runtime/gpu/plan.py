"""A program's dispatches, worked out so far in advance that recording them is little more than the calls."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from vyrec.runtime.gpu.memory import Place
from vyrec.runtime.manifest import Condition, Entry, Kernel, Operand
from vyrec.runtime.size_expressions import evaluate

FIXED, CACHE, FIRST_ARGUMENT = 0, 1, 2
"""Each word of a call is a base plus an offset. The bases are 0, the KV cache, the arguments and then the sizes."""


class Call(NamedTuple):
    number: int
    """Among the program's dispatches."""
    phase: int
    kernel: str
    expression: int
    condition: int
    first_word: int
    word_count: int
    reads: tuple[Operand, ...]
    writes: tuple[Operand, ...]
    weight_bytes: int
    """That one token reads."""


class Binding(NamedTuple):
    """What one set of sizes and addresses makes of a plan."""

    calls: list[Call]
    """Those that run."""
    tasks: list[int]
    """For each grid-size expression."""
    words: np.ndarray
    """The kernels' arguments, of 64 bits each."""


def sizes_taken(entry: Entry, kernels: Mapping[str, Kernel], conditions: Sequence[Condition]) -> list[set[str]]:
    """By the launches under each condition. The host's are taken to need any that a kernel does."""
    taken: dict[Condition, set[str]] = {condition: set() for condition in conditions}
    for launch in entry.launches:
        if not launch.on_host:
            taken[launch.condition].update(kernels[launch.kernel].sizes)
    every = set[str]().union(*taken.values())
    taken |= {launch.condition: every for launch in entry.launches if launch.on_host}
    return list(taken.values())


class Plan:
    def __init__(self, entry: Entry, kernels: Mapping[str, Kernel], regions: Mapping[str, Mapping[int, Place]]) -> None:
        self.regions, self._kernels = regions, kernels
        self._size_names = list(entry.bounds)
        own_launches = {number: launch for number, launch in enumerate(entry.launches) if not launch.on_host}
        launched = [kernels[launch.kernel] for launch in own_launches.values()]
        self.conditions = list(dict.fromkeys(launch.condition for launch in entry.launches))
        self._taken = sizes_taken(entry, kernels, self.conditions)
        self._expressions = list(dict.fromkeys(kernel.tasks for kernel in launched))
        self._calls: list[Call] = []
        words: list[tuple[int, int]] = []
        first_size = FIRST_ARGUMENT + len(entry.buffers)
        for (number, launch), kernel in zip(own_launches.items(), launched, strict=True):
            own = [
                *map(self._word, launch.operands),
                *((first_size + self._size_names.index(s), 0) for s in kernel.sizes),
            ]
            self._calls.append(
                Call(
                    number=number,
                    phase=launch.phase,
                    kernel=launch.kernel,
                    expression=self._expressions.index(kernel.tasks),
                    condition=self.conditions.index(launch.condition),
                    first_word=len(words),
                    word_count=len(own),
                    reads=launch.operands[: len(launch.operands) - launch.written],
                    writes=launch.operands[len(launch.operands) - launch.written :],
                    weight_bytes=entry.dispatches[number].weight_bytes,
                )
            )
            words += own
        bases, self._offsets = np.array(words, np.uint64).reshape(-1, 2).T
        self._bases = bases.astype(np.intp)

    def of_sharer(self, entry: Entry) -> "Plan":
        """The plan of a program that shares this one's regions."""
        return Plan(entry, self._kernels, self.regions)

    def taken_sizes(self, holds: Sequence[bool]) -> set[str]:
        """Those whose exact values a run needs, given which of the `conditions` hold."""
        return set[str]().union(*compress(self._taken, holds))

    def bind(self, sizes: Mapping[str, int], arguments: Sequence[int], cache: int = 0) -> Binding:
        """`arguments` and `cache` are addresses on the device."""
        holds = [condition.holds(sizes) for condition in self.conditions]
        tasks = [evaluate(expression, sizes) for expression in self._expressions]
        bases = np.array([0, cache, *arguments, *(sizes[name] for name in self._size_names)], np.uint64)
        calls = [call for call in self._calls if holds[call.condition] and tasks[call.expression] > 0]
        return Binding(calls, tasks, bases[self._bases] + self._offsets)

    def _word(self, operand: Operand) -> tuple[int, int]:
        if operand.region == "arguments":
            return FIRST_ARGUMENT + operand.start, operand.offset
        if operand.region == "cache":
            return CACHE, operand.start + operand.offset
        return FIXED, self.regions[operand.region][operand.start].address + operand.offset
