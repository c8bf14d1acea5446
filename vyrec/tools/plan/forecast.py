"""What `vyrec bench` would measure: its prompt and its decoding, cut into steps as a run cuts them."""

from collections.abc import Iterator
from dataclasses import dataclass

from vyrec.runtime.prefill_chunks import PrefillChunks, has_large_steps
from vyrec.runtime.ranks.chunks import chunk_size, weight_read_cost
from vyrec.runtime.ranks.stages import joined
from vyrec.tools.bench.workload import Workload
from vyrec.tools.plan.efficiency import efficiency_of
from vyrec.tools.plan.step_time import Batch, Seconds, Stage, summed


@dataclass(frozen=True)
class Phase:
    tokens: int
    tokens_per_second: float
    bound: str
    """The largest of the `shares`."""
    shares: dict[str, float]
    """Of the time, by its cause, the largest first."""

    @classmethod
    def of(cls, tokens: int, seconds: float, steps: list[Seconds]) -> "Phase":
        busy = summed(part for step in steps for part in step.items())
        shares = {cause: busy[cause] / sum(busy.values()) for cause in sorted(busy, key=lambda cause: -busy[cause])}
        return cls(tokens, tokens / seconds, next(iter(shares)), shares)


@dataclass(frozen=True)
class Forecast:
    depth: int
    sequences: int
    prefill: Phase
    decode: Phase


def through(stages: list[Stage], batch: Batch) -> list[Seconds]:
    """Each stage's part of a step."""
    machine = stages[0].machine
    sending = efficiency_of(machine.cpu_target, 1).hand_over * (len(stages) > 1)
    return [summed([*stage.seconds(batch).items(), ("hand_overs", sending)]) for stage in stages]


def chunks_of(stages: list[Stage], start: int, end: int) -> Iterator[Batch]:
    step = joined([stage.step for stage in stages])
    while left := end - start:
        most = step.bounds["tokens"]
        if len(stages) > 1:
            most = min(chunk_size(left, weight_read_cost(step), len(stages)), most)
        elif has_large_steps(step):
            most = PrefillChunks(step).next(most, left, None, start)
        chunk = range(start, min(start + most, end))
        yield Batch([chunk], end - chunk.stop)
        start = chunk.stop


def prefill_of(stages: list[Stage], depth: int, tokens: int) -> Phase:
    """A rank starts on a chunk once it has finished the last, and the rank before it has finished this one."""
    ends, steps = [0.0] * len(stages), list[Seconds]()
    for batch in chunks_of(stages, depth, depth + tokens):
        ready = 0.0
        for rank, seconds in enumerate(through(stages, batch)):
            ready = ends[rank] = max(ends[rank], ready) + sum(seconds.values())
            steps.append(seconds)
    return Phase.of(tokens, ends[-1], steps)


def decode_of(stages: list[Stage], depth: int, tokens: int, sequences: int) -> Phase:
    """Its middle step stands for all. The sequences go round the ranks in as many groups."""
    groups, middle = min(len(stages), sequences), depth + tokens // 2
    together = min(-(-sequences // groups), *(stage.step.bounds["tokens"] for stage in stages))
    steps = through(stages, Batch([range(middle, middle + 1)] * together))
    times = [sum(step.values()) for step in steps]
    return Phase.of(tokens * sequences, tokens * max(sum(times), sequences / together * max(times)), steps)


def forecast_for(stages: list[Stage], workload: Workload, context: int) -> Forecast:
    work = workload.within(context)
    prefill = prefill_of(stages, work.depth, work.prefill)
    return Forecast(work.depth, work.sequences, prefill, decode_of(stages, work.depth, work.decode, work.sequences))
