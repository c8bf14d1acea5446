"""Pipeline parallelism: each rank's stage of a step or a second program."""

import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vyrec.errors import Error
from vyrec.runtime.device import Executable, SharesMemory
from vyrec.runtime.manifest import STEP, Entry, Manifest
from vyrec.runtime.ranks.ring import Ring


class MicroBatch(NamedTuple):
    program: str
    inputs: list[np.ndarray]
    sizes: dict[str, int]
    wanted: list[bool]
    """For each output of the whole program."""
    carried: list[np.ndarray]
    """What the rank before has computed. From the last stage, the program's outputs."""


class Order(NamedTuple):
    """A call that each rank makes of its executable."""

    method: str
    arguments: tuple[int, ...] = ()


class Failure(NamedTuple):
    """It takes a micro-batch's place, from a rank that can never run again."""

    error: Error


def whole_name(stage: Entry) -> str:
    return stage.name.rpartition(".")[0]


def joined(stages: Sequence[Entry]) -> Entry:
    """The program that the stages make up."""
    first, inputs = stages[0], [buffer for buffer in stages[0].buffers if buffer.role == "input"]
    outputs = [buffer for buffer in stages[-1].buffers if buffer.role == "output"]
    lists = ("weights", "dispatches", "index_limits")
    whole: dict[str, Any] = {name: tuple(item for stage in stages for item in getattr(stage, name)) for name in lists}
    whole |= {name: sum(getattr(stage, name) for stage in stages) for name in ("weight_bytes", "page_bytes")}
    sizes = dict.fromkeys(size for stage in stages for size in stage.bounds)
    whole["bounds"] = {size: min(stage.bounds[size] for stage in stages if size in stage.bounds) for size in sizes}
    whole |= {name: any(getattr(stage, name) for stage in stages) for name in ("own_cache", "shares_windows")}
    whole["own_cache"] &= not whole["shares_windows"]  # A stage with none of the windows cannot tell whose they are.
    whole["shares"] = first.shares and STEP
    return first.model_copy(update=whole | {"name": whole_name(first), "buffers": (*inputs, *outputs)})


def whole_programs(ranks: Sequence[Sequence[Entry]]) -> dict[str, Entry]:
    """From the stages that each rank has."""
    stages = [stage for own in ranks for stage in own]
    return {name: joined([each for each in stages if whole_name(each) == name]) for name in map(whole_name, stages)}


class Stages:
    """What one rank runs: its stage of the step, and those of second programs."""

    def __init__(self, manifest: Manifest, step: Entry, executable: Executable) -> None:
        self.executable = executable
        lacking = {whole_name(entry) for entry in manifest.programs.values() if not entry.shares}
        sharers = {whole_name(entry): entry for entry in manifest.sharing(step) if whole_name(entry) not in lacking}
        self.entries, self._executables = {STEP: step} | sharers, {STEP: executable}
        last = {whole_name(entry): entry for stage in manifest.stages for entry in (stage, *manifest.sharing(stage))}
        self._ending = {name for name, entry in self.entries.items() if entry is last[name]}

    def advanced(self, batch: MicroBatch) -> MicroBatch:
        """It passes unchanged through a rank that has no stage of its program."""
        if (entry := self.entries.get(batch.program)) is None:
            return batch
        if batch.program not in self._executables:
            assert isinstance(self.executable, SharesMemory)
            self._executables[batch.program] = self.executable.share_with(entry)
        results = [np.empty(each.size(batch.sizes), np.uint8) for each in entry.buffers if each.role == "output"]
        if batch.program in self._ending:  # An empty array with room behind it, which nobody copies or sends.
            results = [
                array if is_wanted else array[:0] for array, is_wanted in zip(results, batch.wanted, strict=True)
            ]
        arguments = [*batch.inputs, *batch.carried, *results]
        self._executables[batch.program].run(arguments, [batch.sizes[name] for name in entry.bounds])
        return batch._replace(carried=results)


def follow(ring: Ring, stages: Stages) -> None:
    """The life of every rank but the first."""
    is_last, executable = ring.rank == ring.size - 1, stages.executable
    while True:
        message = ring.receive()
        if isinstance(message, Failure) or (isinstance(message, Order) and not is_last):
            ring.send(message)
        try:
            if isinstance(message, MicroBatch):
                done = stages.advanced(message)
                ring.send(done.carried if is_last else done)
            elif isinstance(message, Order):
                getattr(executable, message.method)(*message.arguments)
                if message.method == "close":
                    return ring.close()
        except Error:
            if (failure := executable.failure) is None:
                raise
            if isinstance(message, MicroBatch):
                ring.send(Failure(type(failure)(f"rank {ring.rank} on {socket.gethostname()}: {failure}")))
