"""The table of dispatches that a persistent kernel walks, and each workgroup's queue. `abi.TaskRow` has the layout."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from vyrec.runtime.abi import ARGUMENTS_AT, MOST_WAITS, ROW_BITS, ROW_BYTES, WORD, TaskRow
from vyrec.runtime.cuda.dependencies import Accesses, Waits, waits_of
from vyrec.runtime.cuda.list_scheduling import Work, assign
from vyrec.runtime.gpu.plan import Binding, Call


class TaskKernel(NamedTuple):
    number: int
    """By which the persistent kernel knows it."""
    slots: int
    """How many of its tasks a workgroup runs at once."""
    early_inputs: tuple[int, ...]


class Dispatch(NamedTuple):
    kernel: int
    work: Work
    accesses: Accesses


def task_table(
    binding: Binding, calls: Sequence[Call], kernels: Mapping[str, TaskKernel], workgroups: int
) -> tuple[np.ndarray, np.ndarray]:
    def dispatch(call: Call) -> Dispatch:
        kernel, operands = kernels[call.kernel], call.reads + call.writes
        work = Work(call.phase, binding.tasks[call.expression], kernel.slots, call.weight_bytes)
        early_reads = tuple(operands[number] for number in kernel.early_inputs)
        return Dispatch(kernel.number, work, Accesses(call.reads, call.writes, early_reads))

    heads, queues = scheduled(tuple(map(dispatch, calls)), workgroups)
    table = np.zeros((len(calls), ROW_BYTES // WORD), np.uint64)
    table[:, : ARGUMENTS_AT // WORD] = heads.view(np.uint64)
    for arguments, call in zip(table[:, ARGUMENTS_AT // WORD :], calls, strict=True):
        arguments[: call.word_count] = binding.words[call.first_word : call.first_word + call.word_count]
    return table, queues


@lru_cache(maxsize=16)
def known_waits(dispatches: tuple[Accesses, ...]) -> list[Waits]:
    """Most counts of tokens have the same."""
    return waits_of(dispatches, MOST_WAITS)


@lru_cache(maxsize=64)
def scheduled(dispatches: tuple[Dispatch, ...], workgroups: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows without their arguments, and the queues. Neither changes when buffers move, as a growing cache does."""
    kernels, works, accesses = zip(*dispatches, strict=True)
    assignments = assign(works, known_waits(accesses), workgroups, MOST_WAITS)
    words = {number: len(own) << ROW_BITS | number for number, own, _ in assignments}
    heads, entries = list[list[int]](), np.full((workgroups, len(works)), -1, np.int32)
    firsts = np.arange(workgroups) << ROW_BITS
    for place, (number, own, _) in enumerate(reversed(assignments)):
        entries[own, place] = firsts[: len(own)] | number
    for number, own, lists in sorted(assignments, key=attrgetter("number")):
        late, early = (([*map(words.__getitem__, each)] or [0]) * MOST_WAITS for each in lists)
        heads.append(
            [*TaskRow(kernels[number], works[number].tasks, len(own)), *late[:MOST_WAITS], *early[:MOST_WAITS]]
        )
    lengths = (entries >= 0).sum(1)
    queues = np.zeros((workgroups, lengths.max() + 1), np.int32)
    queues[:, 0] = lengths
    queues[:, 1:][np.arange(lengths.max()) < lengths[:, None]] = entries[entries >= 0]
    return np.array(heads, np.int32), queues
