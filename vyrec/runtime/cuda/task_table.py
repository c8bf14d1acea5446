"""The table of dispatches that a persistent kernel walks, and each workgroup's queue. `abi.TaskRow` has the layout."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vyrec.runtime.abi import ARGUMENTS_AT, MOST_WAITS, ROW_BITS, ROW_BYTES, WORD, TaskRow
from vyrec.runtime.cuda.dependencies import Accesses, waits_of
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


@lru_cache(maxsize=64)
def scheduled(dispatches: tuple[Dispatch, ...], workgroups: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows without their arguments, and the queues. Neither changes when buffers move, as a growing cache does."""
    waits = waits_of([each.accesses for each in dispatches], MOST_WAITS)
    assignments = assign([each.work for each in dispatches], waits, workgroups, MOST_WAITS)
    counts = {each.number: len(each.workgroups) for each in assignments}
    heads = np.zeros((len(waits), ARGUMENTS_AT // 4), np.int32)
    queues = np.zeros((workgroups, len(waits) + 1), np.int32)
    for number, own, lists in reversed(assignments):
        words = ([counts[earlier] << ROW_BITS | earlier for earlier in each] or [0] for each in lists)
        filled = (word for each in words for word in (each * MOST_WAITS)[:MOST_WAITS])
        heads[number] = *TaskRow(dispatches[number].kernel, dispatches[number].work.tasks, len(own)), *filled
        queues[own, 0] += 1
        queues[own, queues[own, 0]] = np.arange(len(own)) << ROW_BITS | number
    return heads, queues[:, : queues[:, 0].max() + 1].copy()
