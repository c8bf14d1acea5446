"""A GPU's part of the pipeline, whatever its API."""

from vyrec.backends.choose_dots import ChooseDots
from vyrec.backends.gpu.cast_activations import CastActivations
from vyrec.backends.gpu.chunk_delta_rule import ChunkDeltaRule
from vyrec.backends.gpu.expand_mla import ExpandMla
from vyrec.backends.gpu.find_candidates import FindCandidates
from vyrec.backends.gpu.hoist_loads import HoistLoads
from vyrec.backends.gpu.insert_barriers import InsertBarriers
from vyrec.backends.gpu.pipeline_loads import PipelineLoads
from vyrec.backends.gpu.schedules import GpuSchedules
from vyrec.backends.gpu.skip_indexer import SkipIndexer
from vyrec.backends.gpu.specialise_for_decode import SpecialiseForDecode
from vyrec.backends.gpu.split_batch_attention import SplitBatchAttention
from vyrec.backends.gpu.unpack_kv_pages import UnpackKvPages
from vyrec.passes.backend import Hook, Lowering

LOWERING = Lowering(
    GpuSchedules,
    passes={
        Hook.BEFORE_FORMING_KERNELS: (FindCandidates(),),
        # One list of dispatches for decoding and another for prefill, which the passes after it rewrite apart.
        Hook.AFTER_FORMING_KERNELS: (SpecialiseForDecode(),),
        Hook.BEFORE_FUSION: (
            ExpandMla(),
            SplitBatchAttention(),
            UnpackKvPages(),
            CastActivations(),
            ChunkDeltaRule(),
            SkipIndexer(),
        ),
        Hook.AFTER_TILING: (ChooseDots(),),
        # Loads move across barriers, so the barriers come first.
        Hook.AFTER_CLEAN_UP: (InsertBarriers(), HoistLoads(), PipelineLoads()),
    },
)
