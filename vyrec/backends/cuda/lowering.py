"""CUDA's part of the pipeline: that of any GPU, and a few passes more."""

from vyrec.backends.cuda.generate_handover import GenerateHandover
from vyrec.backends.cuda.generate_persistent_kernel import GeneratePersistentKernel
from vyrec.backends.cuda.merge_bindings import MergeBindings
from vyrec.backends.cuda.prefetch_inputs import PrefetchInputs
from vyrec.backends.cuda.preload_weights import PreloadWeights
from vyrec.backends.gpu import lowering as gpu
from vyrec.passes.backend import Hook, Lowering

LOWERING = Lowering(
    gpu.LOWERING.schedules,
    passes={
        **gpu.LOWERING.passes,
        Hook.AFTER_FUSION: (MergeBindings(),),
        Hook.LAST: (PreloadWeights(), PrefetchInputs(), GenerateHandover(), GeneratePersistentKernel()),
    },
)
