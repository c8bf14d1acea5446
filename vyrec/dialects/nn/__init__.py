"""The `nn` dialect: layers and their primitives, on tensors. Matrices are `[outputs, inputs]`."""

from xdsl.ir import Dialect

from vyrec.dialects.nn.access import Access, AllRows, Gathered, KvAppend, KvRows, KvWindow, RecurrentState, SameRow
from vyrec.dialects.nn.attention import (
    AttendOp,
    AttentionOp,
    AttentionSplitsOp,
    GqaOp,
    HeadsAttendOp,
    MergeSplitsOp,
    RotaryAttentionOp,
    SelfAttentionOp,
    operations_of_heads,
)
from vyrec.dialects.nn.base import Elementwise, NnOp, RowWise, StoresAnyFormat, SumsRows
from vyrec.dialects.nn.candidates import BestBlocksOp, BestValuesOp, BlockMaximaOp
from vyrec.dialects.nn.domains import (
    BlockTable,
    BlockTableOffsets,
    Domain,
    ExpertOffsets,
    Fraction,
    Index,
    LogDecay,
    Normal,
    Positions,
    Positive,
    SegmentStarts,
    SlotIndex,
    SlotMapping,
    SortedPairs,
    StatePages,
    StateSources,
    StateTargets,
    TopKRows,
    narrowest,
)
from vyrec.dialects.nn.elementwise import ConvertOp, Formula, MapOp, YieldOp
from vyrec.dialects.nn.engram import EngramGateOp, HashNgramsOp, LookUpOp, NgramRowsOp
from vyrec.dialects.nn.expansion import ExpandLatentsOp, TransposeWeightOp, UnpackPagesOp
from vyrec.dialects.nn.experts import CombineOp, MoeOp, RouteOp, RoutingOp, Rule, SortByExpertOp
from vyrec.dialects.nn.kv_cache import PAGE, CacheOp, CacheWriteOp, SlidingWriteOp, WritesCacheOp, rows_in_page
from vyrec.dialects.nn.latent import LatentAttentionOp, MlaLike, MlaOp, NopeMlaOp, PooledIndexerOp
from vyrec.dialects.nn.placement import CombineSplitOp, ExpertsOp, OffloadOp, SplitExpertsOp
from vyrec.dialects.nn.products import MatmulOp, ProductOp, TakeColumnsOp
from vyrec.dialects.nn.program import OutputOp, ProgramLike, ProgramOp
from vyrec.dialects.nn.recurrent import CausalConvOp, DeltaChunksOp, DeltaRuleOp, DeltaScanOp, RecurrentOp
from vyrec.dialects.nn.rope import RopeAnglesOp, RopeOp
from vyrec.dialects.nn.rows import AddOp, ConcatOp, EmbedOp, LayerNormOp, LmHeadOp, MlpOp, RmsNormOp, TakeRowsOp
from vyrec.dialects.nn.sparse_layers import CompressorOp, GatedPoolOp, IndexerOp, WindowAttentionOp, WindowRowsOp
from vyrec.dialects.nn.sparse_primitives import (
    BlockScoresOp,
    IndexerScoresOp,
    PoolOp,
    SparseAttentionOp,
    TopKBlocksOp,
    TopKIndicesOp,
)
from vyrec.dialects.nn.streams import JoinStreamsOp, MixStreamsOp, RepeatOp, SinkhornOp, StreamLogitsOp
from vyrec.dialects.nn.tensor import Shape, Tensor, format_of, shape_of, tensor_of
from vyrec.dialects.nn.views import ReshapeOp, SliceOp, TransposeOp, ViewOp
from vyrec.dialects.nn.weights import ConstantOp, WeightLike, WeightOp
from vyrec.dialects.syntax import ops_in

NN = Dialect("nn", ops_in(globals()), [Tensor])
