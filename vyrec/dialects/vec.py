"""The `vec` dialect: what a translator can print without deciding anything.

Control flow is `scf` and arithmetic is `alu`. A vector has one element for each lane of the target: a SIMD register on
a CPU, the invocations of a subgroup on a GPU. A scalar is the same in every lane.
"""

from collections.abc import Callable
from functools import cache

from xdsl.dialects.builtin import IntegerType, StringAttr, VectorType, i32, i64
from xdsl.ir import Attribute, Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_result_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import (
    IsTerminator,
    MemoryAllocEffect,
    MemoryReadEffect,
    MemoryWriteEffect,
    Pure,
    SymbolOpInterface,
)

from vyrec.dialects.alu import REDUCTIONS, element_of, lanes_of
from vyrec.dialects.nn.base import OPTIONAL_OPERANDS
from vyrec.dialects.shortcuts import IsolatedFromAbove, cached_by_identity
from vyrec.dialects.syntax import Flag, Int, Items, Op, ops_in

QUESTIONS, REQUESTS = ("clock", "task", "subgroup"), ("pause", "yield", "barrier")
DOTS = ("dot4", "signed_dot4", "maddubs", "add_pairs", "scale_pairs", "widen_pairs", "bf16_pairs", "mmla")


@irdl_attr_definition
class Pointer(ParametrizedAttribute, TypeAttribute):
    """The address of a byte."""

    name = "vec.ptr"


pointer = Pointer()


@cached_by_identity
@cache
def vectors_of(element: Attribute) -> Callable[[int], Attribute]:
    return cache(lambda lanes: VectorType(element, [lanes]) if lanes else element)


def vector(lanes: int, element: Attribute) -> Attribute:
    """Equal types are one object."""
    return vectors_of(element)(lanes)


@irdl_op_definition
class FunctionOp(Op):
    """A function, whose `role` is "kernel", "entry" (called by the runtime) or "helper".

    A kernel takes a pointer for each buffer, the value of each of its `sizes`, and a range of tasks to run. It returns
    how many tasks there are in all. On a GPU it takes no range: a workgroup of `subgroups` subgroups runs each task.
    It should leave registers for `occupancy` workgroups on a processor.
    There an entry is a persistent kernel, with `shared` bytes of shared memory. It lists the `kernels` whose tasks it
    runs, each with how many a workgroup runs at once.
    A `baseline` function uses only the instructions that every CPU of its architecture has.
    """

    name = "vec.function"
    sym_name = prop_def(StringAttr)
    role = prop_def(StringAttr, default_value=StringAttr("helper"))
    sizes = prop_def(Items, default_value=Items(()))
    subgroups = prop_def(Int, default_value=Int(1))
    occupancy = prop_def(Int, default_value=Int(1))
    kernels = prop_def(Items, default_value=Items(()))
    shared = prop_def(Int, default_value=Int(0))
    baseline = prop_def(Flag, default_value=Flag(False))
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), SymbolOpInterface())

    def verify_(self) -> None:
        self.require(self.role.data in ("kernel", "entry", "helper"), "the role must be kernel, entry or helper")
        self.require(isinstance(self.body.block.last_op, ReturnOp), "the body must end in vec.return")


@irdl_op_definition
class ReturnOp(Op):
    """Ends a function. Every function gives one integer."""

    name = "vec.return"
    value = operand_def(IntegerType)
    traits = traits_def(IsTerminator())


@irdl_op_definition
class CallOp(Op):
    """Calls a function of the module."""

    name = "vec.call"
    callee = prop_def(StringAttr)
    arguments = var_operand_def()
    result = result_def(i64)


@irdl_op_definition
class LocalOp(Op):
    """`size` bytes of scratch memory, aligned to a cache line, for as long as the function runs.

    On a GPU a workgroup shares it, and each access to it moves a word, or `unit` bytes, a lane.
    """

    name = "vec.local"
    size = prop_def(Int)
    unit = prop_def(Int, default_value=Int(4))
    result = result_def(Pointer)
    traits = traits_def(MemoryAllocEffect())


@irdl_op_definition
class TableOp(Op):
    """Read-only i64 values."""

    name = "vec.table"
    values = prop_def(Items)
    result = result_def(Pointer)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(all(type(value) is int for value in self.values.data), "the values must be integers")


@irdl_op_definition
class AddressOp(Op):
    """The pointer with that number."""

    name = "vec.address"
    number = operand_def(i64)
    result = result_def(Pointer)
    traits = traits_def(Pure())


class AccessOp(Op):
    """Memory at `base + offset + plus`, at any alignment on a CPU, and at the size of a lane's data on a GPU.

    The lanes of a vector lie side by side, or `spread` bytes further on each. Lanes outside `mask` touch no memory.
    """

    base = operand_def(Pointer)
    offset = operand_def(IntegerType)
    plus = prop_def(Int, default_value=Int(0))

    def verify_lanes(self, data: Attribute) -> None:
        lanes = {lanes_of(type) for type in self.operand_types[2:]}
        self.require(lanes <= {lanes_of(data)}, "mask and spread need the lanes of the data")


@irdl_op_definition
class LoadOp(AccessOp):
    """Reads a scalar or a vector. Lanes outside `mask` are zero."""

    name = "vec.load"
    spread = opt_operand_def(VectorType)
    mask = opt_operand_def(VectorType)
    result = result_def()
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(MemoryReadEffect())

    def verify_(self) -> None:
        self.verify_lanes(self.result.type)


@irdl_op_definition
class StoreOp(AccessOp):
    """Writes a scalar or a vector."""

    name = "vec.store"
    value = operand_def()
    spread = opt_operand_def(VectorType)
    mask = opt_operand_def(VectorType)
    irdl_options = OPTIONAL_OPERANDS
    traits = traits_def(MemoryWriteEffect())

    def verify_(self) -> None:
        self.verify_lanes(self.value.type)


@irdl_op_definition
class LoadWordsOp(AccessOp):
    """Reads two or four consecutive i32 in each lane, with one access. A GPU's is aligned to their whole size.

    If it is `streaming`, caches may evict those bytes first.
    """

    name = "vec.load_words"
    spread = opt_operand_def(VectorType)
    streaming = prop_def(Flag, default_value=Flag(False))
    words = var_result_def()
    traits = traits_def(MemoryReadEffect())

    def verify_(self) -> None:
        self.require(len(self.words) in (2, 4), "gives two or four words")
        self.verify_lanes(self.words[0].type)


@irdl_op_definition
class StoreWordsOp(AccessOp):
    """The inverse of `vec.load_words`, for vectors."""

    name = "vec.store_words"
    spread = operand_def(VectorType)
    words = var_operand_def(VectorType)
    traits = traits_def(MemoryWriteEffect())

    def verify_(self) -> None:
        self.require(len(self.words) in (2, 4), "takes two or four words")
        self.verify_lanes(self.words[0].type)


@irdl_op_definition
class PrefetchOp(AccessOp):
    """Asks for a cache line that will be read soon. Any address is allowed.

    One that is `pinned` keeps its place among the loads. LLVM would gather all of a long block's at its end.
    """

    name = "vec.prefetch"
    pinned = prop_def(Flag, default_value=Flag(False))


@irdl_op_definition
class FetchOp(AccessOp):
    """Asks the system to read `size` bytes of a mapped file soon. Any address is allowed."""

    name = "vec.fetch"
    size = prop_def(Int)


@irdl_op_definition
class AtomicOp(AccessOp):
    """A sequentially consistent access to an aligned i64, which gives the value that was there.

    The `kind` is "load", "swap" or "add" with one value, or "compare_swap" with the expected and the new value.
    """

    name = "vec.atomic"
    values = var_operand_def(i64)
    kind = prop_def(StringAttr)
    result = result_def(i64)

    def verify_(self) -> None:
        needed = {"load": 0, "swap": 1, "add": 1, "compare_swap": 2}.get(self.kind.data)
        self.require(len(self.values) == needed, f"'{self.kind.data}' with {len(self.values)} values is unknown")


@irdl_op_definition
class SystemOp(Op):
    """Asks the machine for something.

    On a CPU: to "pause" in a spin loop, to "yield" the core to another thread, or for its "clock". On a GPU: for the
    number of this workgroup's "task" or of this "subgroup", or to wait at a "barrier" for the whole workgroup. CUDA has
    a "clock" too, in nanoseconds.
    """

    name = "vec.system"
    kind = prop_def(StringAttr)
    result = opt_result_def(IntegerType)

    def verify_(self) -> None:
        self.require(
            self.kind.data in QUESTIONS + REQUESTS, f"the kind must be one of {', '.join(QUESTIONS + REQUESTS)}"
        )
        self.require((self.result is not None) == (self.kind.data in QUESTIONS), "only a question has a result")


@irdl_op_definition
class ProbeOp(Op):
    """A word of a CPU's features: x86's "cpuid" `at = [leaf, subleaf, register]` or "xcr0"; Arm's "hwcap", "hwcap2".

    "request_tiles" asks Linux to let this process use AMX, and gives 0 if it may.
    """

    name = "vec.probe"
    kind = prop_def(StringAttr)
    at = prop_def(Items, default_value=Items(()))
    result = result_def(i64)

    def verify_(self) -> None:
        at, needed = (
            self.at.data,
            {"cpuid": 3, "xcr0": 0, "request_tiles": 0, "hwcap": 0, "hwcap2": 0}.get(self.kind.data),
        )
        self.require(len(at) == needed, f"'{self.kind.data}' at {len(at)} numbers is unknown")
        self.require(all(type(n) is int for n in at) and (not at or at[2] in range(4)), "expected registers 0 to 3")


class LaneOp(Op):
    result = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class LanesOp(LaneOp):
    """Each lane's own number."""

    name = "vec.lanes"

    def verify_(self) -> None:
        self.require(lanes_of(self.result.type), "the result is a vector")


@irdl_op_definition
class SplatOp(LaneOp):
    """A scalar in every lane."""

    name = "vec.splat"
    x = operand_def()

    def verify_(self) -> None:
        self.require(lanes_of(self.result.type) and element_of(self.result.type) == self.x.type, "the types differ")


@irdl_op_definition
class PinOp(Op):
    """`x`, computed no later than here. LLVM would put off each of several sums until it is used, and spill."""

    name = "vec.pin"
    x = operand_def(VectorType)
    result = result_def(VectorType)

    def verify_(self) -> None:
        self.require(self.x.type == self.result.type, "the types differ")


@irdl_op_definition
class ShuffleOp(LaneOp):
    """Lane `i` takes element `picks[i]` of `lhs` and `rhs` laid end to end."""

    name = "vec.shuffle"
    lhs = operand_def(VectorType)
    rhs = operand_def(VectorType)
    picks = prop_def(Items)

    def verify_(self) -> None:
        lanes, picks = lanes_of(self.result.type), self.picks.data
        self.require(self.lhs.type == self.rhs.type == self.result.type, "the types differ")
        self.require(len(picks) == lanes and all(pick in range(2 * lanes) for pick in picks), "each lane picks one")


@irdl_op_definition
class SwapLanesOp(LaneOp):
    """Lane `i` takes the value of lane `i ^ distance`."""

    name = "vec.swap_lanes"
    x = operand_def(VectorType)
    distance = prop_def(Int)

    def verify_(self) -> None:
        self.require(self.x.type == self.result.type, "the types differ")
        self.require(0 < self.distance.data < lanes_of(self.x.type), "the distance must stay inside the vector")


@irdl_op_definition
class PackF16Op(LaneOp):
    """Two floats as float16, in the low and the high half of an i32."""

    name = "vec.pack_f16"
    low = operand_def(VectorType)
    high = operand_def(VectorType)


@irdl_op_definition
class FmaF16Op(LaneOp):
    """`x * factor + addend`, on the two float16 values in each i32."""

    name = "vec.fma_f16"
    x = operand_def(VectorType)
    factor = operand_def(VectorType)
    addend = operand_def(VectorType)


@irdl_op_definition
class LookupOp(LaneOp):
    """Each part of `width` bits in each i32 of `x` is an index into `table`, and gives way to that entry.

    Parts of 8 and 16 bits need a CPU's vectors, and bytes can pick among at most 16 entries.
    """

    name = "vec.lookup"
    x = operand_def()
    table = prop_def(Items)
    width = prop_def(Int, default_value=Int(32))

    def verify_(self) -> None:
        table, width = self.table.data, self.width.data
        self.require(self.x.type == self.result.type and element_of(self.x.type) == i32, "takes and gives i32")
        self.require(
            width == 32 or (width in (8, 16) and lanes_of(self.x.type)), "the width is 32, or 8 or 16 in a vector"
        )
        self.require(table and all(type(entry) is int for entry in table), "the table must hold integers")
        self.require(width > 8 or len(table) <= 16, "a byte picks among at most 16 entries")


@irdl_op_definition
class ReduceOp(LaneOp):
    """The "add", "max" or "min" of all lanes, in an order that is fixed for the target."""

    name = "vec.reduce"
    x = operand_def(VectorType)
    kind = prop_def(StringAttr)

    def verify_(self) -> None:
        self.require(self.kind.data in REDUCTIONS, "the kind must be add, max or min")
        self.require(element_of(self.x.type) == self.result.type, "the result is one element")


@irdl_op_definition
class FirstLaneOp(LaneOp):
    """The value of a vector whose lanes are all equal."""

    name = "vec.first_lane"
    x = operand_def(VectorType)

    def verify_(self) -> None:
        self.require(element_of(self.x.type) == self.result.type, "the result is one element")


@irdl_op_definition
class DotOp(LaneOp):
    """A dot-product instruction. Each 32-bit lane packs several numbers, and only "mmla" mixes lanes.

    | kind | operands | each lane |
    |---|---|---|
    | "dot4" | sum, u, s | `sum` plus the four products of unsigned bytes `u` and signed bytes `s` |
    | "signed_dot4" | sum, a, b | the same, with signed bytes on both sides |
    | "mmla" | sum, a, b | the same in lane `2i + j` of four, over half `i` of `a` and half `j` of `b` |
    | "maddubs" | u, s | those products added in pairs, as two 16-bit sums that saturate |
    | "add_pairs" | a, b | the 16-bit halves of `a` and `b`, added |
    | "scale_pairs" | a, b | the products of the signed 16-bit halves over 32,768, rounded |
    | "widen_pairs" | a, b | the two products of the signed 16-bit halves, added |
    | "bf16_pairs" | sum, a, b | the f32 `sum` plus the two products of the bfloat16 halves |
    """

    name = "vec.dot"
    arguments = var_operand_def(VectorType)
    kind = prop_def(StringAttr)

    def verify_(self) -> None:
        self.require(self.kind.data in DOTS, f"the kind must be one of {', '.join(DOTS)}")
        self.require(
            len(self.arguments) == 2 + (self.kind.data in ("dot4", "signed_dot4", "mmla", "bf16_pairs")),
            "wrong operand count",
        )


Vec = Dialect("vec", ops_in(globals()), [Pointer])
