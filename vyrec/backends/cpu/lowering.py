"""A CPU's part of the pipeline."""

from vyrec.backends.choose_dots import ChooseDots
from vyrec.backends.cpu.generate_interface import GenerateInterface
from vyrec.backends.cpu.generate_serving import GenerateServing
from vyrec.backends.cpu.generate_workers import GenerateWorkers
from vyrec.backends.cpu.keep_tiles import KeepTiles
from vyrec.backends.cpu.pace_prefetch import PacePrefetch
from vyrec.backends.cpu.partition_weights import PartitionWeights
from vyrec.backends.cpu.schedules import CpuSchedules
from vyrec.backends.cpu.unpack_once import UnpackOnce
from vyrec.passes.backend import Hook, Lowering

LOWERING = Lowering(
    CpuSchedules,
    passes={
        # A copy has another layout, so the weights are noted before it, and the methods come after.
        Hook.AFTER_TILING: (PartitionWeights(), UnpackOnce(), PacePrefetch(), ChooseDots()),
        Hook.AFTER_CLEAN_UP: (KeepTiles(),),
        Hook.LAST: (GenerateWorkers(), GenerateServing()),
    },
    on_request={GenerateInterface: GenerateWorkers.name},  # Only a library has it.
)
