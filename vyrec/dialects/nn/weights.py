"""Values that are known when a model loads: weights from a checkpoint, and constants from its config."""

import math

from xdsl.dialects.builtin import StringAttr
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
)

from vyrec.dialects.nn.base import NnOp
from vyrec.dialects.nn.tensor import Shape, Tensor, format_of, shape_of, tensor_of
from vyrec.dialects.syntax import Flag, Int, Items, Op
from vyrec.formats.catalogue import E2M1, E4M3, F32, GROUPED, I32, MXFP4, NVFP4
from vyrec.formats.checkpoint import OtherFile
from vyrec.formats.encoding import Format
from vyrec.formats.packings import PackedScales
from vyrec.formats.scaled import QUANT_FORMATS, SCALE_FORMATS, Scales


class WeightLike(Op):
    """A vector, a matrix or a stack of matrices, cut from the checkpoint's tensor `source` of type `stored`.

    The stored tensor counts as a list of rows. Matrix `m` of a stack starts at row `first_row + m * row_step`.
    If `source` holds `{}`, matrix `m` comes from a tensor of its own, named with `m` in that place, or with
    `numbers[m]` if there are `numbers`.
    With `transposed`, each matrix is cut out and then transposed. Where the result's format is not the stored one,
    the values are converted while loading.

    A table of integers becomes `u32`. Loading refuses one with a negative value, or a value from `below` on.

    FP8 and FP4 quants are multiplied by the tensor `scale_source` of format `scale_format`. It has a value for each
    `block = [rows, columns]` of each stored matrix; blocks at the edges may be partial. A matrix that is a single
    block may also be in NVFP4, and may have an empty `scale_source`, which means 1.

    With a `packing`, the quants are INT4, INT8 or FP4, in the tensors that this tool writes in place of `source`. They
    may have `zero_points`, and a `g_idx` that gives each column's group: "ascending", "scattered" in act-order, or
    "sorted" if the result has its columns in the order of their groups. A table with `argsort` gives that order.

    With `file`, the tensors lie in that safetensors or GGUF file, or beside that `config.json`. Its path starts at the
    checkpoint's folder.
    With `adapter`, that file is a PEFT adapter's, which must still have this digest.

    With `inputs`, the weight is computed from those by its `loader`. `source` then only names it in messages, and
    `stored` is its shape in float32.

    With `picks`, the stack holds only those matrices, of the `out_of` that all this describes. It may have room to
    spare. A GPU's weight has the values of the weight of the module `@host` with the same `twin`.
    """

    source = prop_def(StringAttr)
    stored = prop_def(Tensor)
    first_row = prop_def(Int, default_value=Int(0))
    row_step = prop_def(Int, default_value=Int(0))
    transposed = prop_def(Flag, default_value=Flag(False))
    below = prop_def(Int, default_value=Int(0))
    scale_source = opt_prop_def(StringAttr)
    scale_format = opt_prop_def(StringAttr)
    block = opt_prop_def(Items)
    packing = opt_prop_def(StringAttr)
    zero_points = prop_def(Flag, default_value=Flag(False))
    g_idx = prop_def(StringAttr, default_value=StringAttr(""))
    argsort = prop_def(Flag, default_value=Flag(False))
    numbers = opt_prop_def(Items)
    file = opt_prop_def(StringAttr)
    adapter = opt_prop_def(StringAttr)
    inputs = opt_prop_def(Items)
    picks = opt_prop_def(Items)
    out_of = opt_prop_def(Int)
    twin = opt_prop_def(StringAttr)

    def whole_shape(self, shape: Shape) -> Shape:
        """That of the stack which it `picks` from."""
        return (self.out_of.data, *shape[1:]) if self.out_of else shape

    @property
    def stored_in(self) -> OtherFile | None:
        return OtherFile(self.file.data, self.adapter.data if self.adapter else "") if self.file else None

    def tensor_name(self, matrix: int) -> str:
        return self.source.data.replace("{}", str(self.numbers.data[matrix] if self.numbers else matrix))

    @property
    def scales(self) -> Scales | None:
        if self.scale_source is None or self.scale_format is None or self.block is None:
            return None
        usual = self.scale_source.data, self.scale_format.data, self.block.data
        if self.packing is None:
            return Scales(*usual)
        return PackedScales(*usual, packing=self.packing.data, has_zeros=self.zero_points.data, g_idx=self.g_idx.data)

    def starts(self, shape: Shape) -> set[int]:
        """The stored row at which each matrix starts."""
        step, shape = self.row_step.data, self.whole_shape(shape)
        return {self.first_row.data + matrix * step for matrix in range(math.prod(shape[:-2]) if step else 1)}

    def lossless_formats(self, shape: Shape) -> list[Format]:
        """Those that hold every value of a weight with scales, the smallest first."""
        assert self.scales
        cut = self.starts(shape), shape[-1], self.transposed.data
        return self.scales.lossless_formats(self.stored.format, self.stored.shape, *cut)

    def verify_scales(self, shape: Shape, format: Format) -> None:
        has_quants, scales = self.stored.format.name in QUANT_FORMATS, self.scales
        stated = [setting is not None for setting in (self.scale_source, self.scale_format, self.block)]
        self.require(
            stated == [has_quants or (self.stored.format is NVFP4 and scales is not None)] * 3,
            "bare quants and NVFP4, and only they, take scale_source, scale_format and block",
        )
        self.require(self.packing or not (self.zero_points.data or self.g_idx.data), "these need a `packing`")
        if scales is None:
            self.require(not self.packing, "a `packing` needs scales")
            return
        is_pair = list(map(type, scales.block)) == [int, int] and min(scales.block) > 0
        self.require(
            is_pair and min(len(shape), len(self.stored.shape)) > 1, "scales need a matrix and two block sizes"
        )
        self.require(scales.format in SCALE_FORMATS, f"scale_format must be one of {', '.join(SCALE_FORMATS)}")
        if isinstance(scales, PackedScales):
            fault = scales.grouping(self.stored.format).fault
            self.require(scales.block[0] == 1 and not fault, fault or "a packing has scales for each row")
        else:
            is_single = scales.format == F32.name and scales.block == self.stored.shape[-2:]
            needs_single = self.stored.format is NVFP4 or not scales.source
            self.require(is_single or not needs_single, "these scales must be one for each matrix, in f32")
            has_own = self.stored.format in (E4M3, E2M1, NVFP4) and scales.format != E4M3.name
            self.require(has_own, f"{self.stored.format} with scales in {scales.format} needs a `packing`")
        height, rows = self.stored.shape[-2], shape[-1 if self.transposed.data else -2]
        inside = all(start % height + rows <= height for start in self.starts(shape))
        self.require(inside, "a matrix with scales must lie within one stored matrix")
        if format.has_float_quants or format is MXFP4 or format in GROUPED:
            self.require(format in self.lossless_formats(shape), f"these blocks and scales do not fit {format}")
        self.require(format.name not in QUANT_FORMATS, f"{format} would lose the scales")

    def verify_cut(self, shape: Shape) -> None:
        static = all(isinstance(size, int) for size in shape + self.stored.shape)
        self.require(static and len(shape) <= 3, "a weight has one to three fixed sizes")
        self._verify_picks(shape)
        shape = self.whole_shape(shape)
        self.require(len(shape) > 1 or not self.transposed.data, "a vector cannot be transposed")
        self._verify_integers(shape)
        self._verify_origin(shape)
        self._verify_rows(shape)

    def _verify_picks(self, shape: Shape) -> None:
        if self.picks or self.out_of:
            picks, count = self.picks.data if self.picks else (), self.out_of.data if self.out_of else 0
            fit = len(shape) == 3 and 0 < len(picks) <= shape[0] and all(pick in range(count) for pick in picks)
            self.require(fit, "`picks` lists matrices below `out_of`, and no more than the stack holds")

    def _verify_integers(self, shape: Shape) -> None:
        stored = self.stored
        self.require(self.below.data >= 0, "`below` cannot be negative")
        self.require(stored.format.is_integer or not self.below.data, "only a table of integers takes `below`")
        is_table = stored.format is I32 and stored.shape == (math.prod(shape[-2:]),)
        self.require(is_table or not self.argsort.data, "`argsort` needs a vector in i32")
        is_simple = (len(shape) < 3 or self.argsort.data) and not self.transposed.data
        self.require(is_simple or not stored.format.is_integer, "integers cannot be stacked or transposed")

    def _verify_origin(self, shape: Shape) -> None:
        if self.numbers:
            fits = [type(number) for number in self.numbers.data] == [int] * math.prod(shape[:-2]) and not self.scales
            self.require(fits, "`numbers` needs an integer for each matrix, and no scales")
        self.require(self.file or not self.adapter, "`adapter` needs a `file`")
        if self.inputs:
            is_whole = self.stored == Tensor.of(shape, F32) and not (self.transposed.data or self.file)
            self.require(is_whole, "a computed weight has no file, and is `stored` in its own shape, in f32")

    def _verify_rows(self, shape: Shape) -> None:
        stored, (matrices, rows, width) = self.stored.shape, (1, 1, *shape)[-3:]
        if self.transposed.data:
            rows, width = width, rows
        self.require(width == stored[-1], f"rows of {width} cannot be cut from stored rows of {stored[-1]}")
        end = self.first_row.data + (matrices - 1) * self.row_step.data + rows
        inside = min(self.first_row.data, self.row_step.data) >= 0 and end <= math.prod(stored[:-1])
        self.require(inside, f"{self.source.data} has {math.prod(stored[:-1])} rows, but {end} are needed")


@irdl_op_definition
class WeightOp(NnOp, WeightLike):
    """A weight from the checkpoint. `panels = [rows, unit]` asks for the layout of that name in `!exec.buffer`.

    Its `place` is "held" in the device's memory, "mapped" and read in place, or "streamed" to a GPU for each use.
    """

    name = "nn.weight"
    panels = prop_def(Items, default_value=Items(()))
    place = prop_def(StringAttr, default_value=StringAttr("held"))
    loader = opt_prop_def(StringAttr)

    def verify_(self) -> None:
        self.together("loader", "inputs")
        self.require(not self.loader or self.place.data != "mapped", "a computed weight cannot be read in place")
        self.choice("place", "held", "mapped", "streamed")
        self.verify_cut(shape_of(self.result))
        self.verify_scales(shape_of(self.result), format_of(self.result))
        self.require(list(map(type, self.panels.data)) in ([], [int] * 2, [int] * 3), "panels must be [rows, unit]")


@irdl_op_definition
class ConstantOp(NnOp):
    """A short float32 vector that comes from the config, not from the checkpoint.

    With `ranks_of`, it holds the rank of each expert of that program of `@host`, which an adaptive cache may change.
    """

    name = "nn.constant"
    values = prop_def(Items)
    ranks_of = opt_prop_def(StringAttr)

    def verify_(self) -> None:
        self.require(all(type(value) in (int, float) for value in self.values.data), "values must be numbers")
        self.require(tensor_of(self.result) == Tensor.of([len(self.values.data)]), "the result must fit the values")
