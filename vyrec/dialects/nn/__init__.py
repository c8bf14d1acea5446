"""The `nn` dialect: layers and their primitives, on tensors."""

from xdsl.ir import Dialect

from vyrec.dialects.nn.access import Access, AllRows, Gathered, KvAppend, KvRows, KvWindow, RecurrentState, SameRow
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
from vyrec.dialects.nn.elementwise import Formula, MapOp, YieldOp
from vyrec.dialects.nn.engram import EngramGateOp, HashNgramsOp, LookUpOp, NgramRowsOp
from vyrec.dialects.nn.expansion import ExpandLatentsOp, TransposeWeightOp, UnpackPagesOp
from vyrec.dialects.nn.latent import LatentAttentionOp, MlaLike, MlaOp, NopeMlaOp, PooledIndexerOp
from vyrec.dialects.nn.layers import (
    AddOp,
    AttendOp,
    EmbedOp,
    GqaOp,
    LayerNormOp,
    LmHeadOp,
    MlpOp,
    MoeOp,
    RmsNormOp,
    RopeAnglesOp,
    RotaryAttentionOp,
    RoutingOp,
    Rule,
    SelfAttentionOp,
    TakeRowsOp,
)
from vyrec.dialects.nn.placement import CombineSplitOp, ExpertsOp, SplitExpertsOp
from vyrec.dialects.nn.primitives import (
    AttentionOp,
    AttentionSplitsOp,
    CacheWriteOp,
    CombineOp,
    ConcatOp,
    ConvertOp,
    HeadsAttendOp,
    MergeSplitsOp,
    RopeOp,
    RouteOp,
    SortByExpertOp,
    WritesCacheOp,
    operations_of_heads,
)
from vyrec.dialects.nn.products import MatmulOp, ProductOp, TakeColumnsOp
from vyrec.dialects.nn.recurrent import CausalConvOp, DeltaChunksOp, DeltaRuleOp, DeltaScanOp, RecurrentOp
from vyrec.dialects.nn.sparse_layers import CompressorOp, GatedPoolOp, IndexerOp, WindowAttentionOp, WindowRowsOp
from vyrec.dialects.nn.sparse_primitives import (
    BlockScoresOp,
    IndexerScoresOp,
    PoolOp,
    SlidingWriteOp,
    SparseAttentionOp,
    TopKBlocksOp,
    TopKIndicesOp,
)
from vyrec.dialects.nn.streams import JoinStreamsOp, MixStreamsOp, RepeatOp, SinkhornOp, StreamLogitsOp
from vyrec.dialects.nn.structure import (
    PAGE,
    CacheOp,
    ConstantOp,
    OffloadOp,
    OutputOp,
    ProgramLike,
    ProgramOp,
    ReshapeOp,
    SliceOp,
    TransposeOp,
    ViewOp,
    WeightLike,
    WeightOp,
    rows_in_page,
)
from vyrec.dialects.nn.tensor import Shape, Tensor, format_of, shape_of, tensor_of
from vyrec.dialects.syntax import ops_in

NN = Dialect("nn", ops_in(globals()), [Tensor])
