"""Streams experts to a GPU for a large step, each slice just before the dispatches that read it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vyrec.errors import ArtifactError
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.gpu.batches import Batch, Twin
from vyrec.runtime.gpu.pinned import PinnedArrays
from vyrec.runtime.manifest import Condition, Entry, Weight


@dataclass(eq=False)
class Slice:
    """Weights that are due at the start of `phase`, if `condition` holds."""

    phase: int
    condition: Condition
    weights: list[Weight]
    batches: list[Batch] | None = None
    """Of those weights, once they have been needed."""


def slices_of(entry: Entry) -> list[Slice]:
    due = defaultdict[tuple[int, Condition], list[Weight]](list)
    for weight in entry.weights:
        readers = (entry.launches[number] for number in weight.streamed_for)
        for moment in dict.fromkeys((launch.phase, launch.condition) for launch in readers):
            due[moment].append(weight)
    return [Slice(*moment, weights) for moment, weights in due.items()]


def twins_for(
    weights: Sequence[Weight], programs: Iterable[CpuExecutable], pinned: PinnedArrays | None
) -> dict[str, Twin]:
    """Those that the weights are filled from. Their memory is pinned where it lies, if the driver allows."""
    wanted, twins = {weight.twin for weight in weights if weight.from_twin}, dict[str, Twin]()
    for program in programs:
        if own := [weight for weight in program.entry.weights if weight.twin in wanted and weight.is_held]:
            place = pinned.pin_weights(program.weights) if pinned else None
            twins |= {weight.twin: Twin(weight, program.weights, place) for weight in own}
    for weight in (weight for weight in weights if weight.from_twin):
        host = twins[weight.twin].weight if weight.twin in twins else None
        if (
            not host
            or (host.rows, host.width) != (weight.rows, weight.width)
            or max(weight.held_matrices) >= host.matrices
        ):
            raise ArtifactError(
                f"The host holds no copy {weight.twin} that fits {weight.source}. Compile the model again."
            )
    return twins
