"""Finds the scales of FP8 and FP4 matrices, or says what they would be for a config without weights."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from vyrec.dialects.nn import Shape
from vyrec.errors import CheckpointError
from vyrec.formats.catalogue import E2M1, E4M3, E8M0, F32
from vyrec.formats.checkpoint import Checkpoint, StoredTensor
from vyrec.formats.encoding import Format
from vyrec.formats.safetensors.quantisation import CURE
from vyrec.formats.scaled import FP4_BLOCK, SCALE_FORMATS, Scales

USUAL_BLOCK = (128, 128)
"""What transformers takes where a config names none."""
BLOCK_SCALES = [name for name in SCALE_FORMATS if name != E4M3.name]
NEVER_QUANTISED = re.compile(
    r"(?<!engram\.)embed|(^|lm_)head\.|\.gate\.weight|router|weights_proj|compressor|hc_|conv1d|[qk]_weight"
)
"""The matrices that published checkpoints leave in a wider format."""
TABLE, TABLE_BLOCK = ".engram.embed.", (1, 32)
"""Each row of Engram's tables is read by itself, and has scales of its own."""


def gguf_scale_name(source: str) -> str:
    return source.removesuffix(".weight") + ".scale"


def scale_names(source: str) -> tuple[str, str]:
    """As V3 names a matrix's scales, and as V4 does."""
    return f"{source}_scale_inv", gguf_scale_name(source)


@dataclass(frozen=True)
class Fp8Scheme:
    """What a config says of its checkpoint."""

    block: tuple[int, int] | None = USUAL_BLOCK
    fp4_experts: bool = False
    exponent_scales: bool = False
    """Whether scales are `X.scale` in E8M0, not `X.weight_scale_inv` in F32."""
    spared: Sequence[str] = ()
    """Names of modules that are not quantised."""

    def block_of(self, quants: Format, source: str) -> tuple[int, int] | None:
        return FP4_BLOCK if quants is E2M1 else TABLE_BLOCK if TABLE in source else self.block

    def assumed_quants(self, name: str, shape: Shape, role: str) -> Format | None:
        is_spared = NEVER_QUANTISED.search(name) or any(f".{module}." in f".{name}" for module in self.spared)
        if len(shape) < 2 or is_spared or self.block is None:
            return None
        return E2M1 if self.fp4_experts and role.startswith("experts") and shape[-1] % 2 == 0 else E4M3

    def assumed_scales(self, source: str, quants: Format) -> Scales:
        format = E8M0 if self.exponent_scales or quants is E2M1 else F32
        return Scales(
            scale_names(source)[self.exponent_scales], format.name, self.block_of(quants, source) or USUAL_BLOCK
        )


def find_gguf_scales(checkpoint: Checkpoint, matrix: StoredTensor) -> Scales:
    """One for each matrix of the tensor. The converter leaves them out if they are all 1."""
    if len(matrix.shape) < 2:
        raise CheckpointError(
            f"{matrix.file}: {matrix.name} is a vector, but is stored as {matrix.encoding.upper()}. Convert it again."
        )
    tensor = checkpoint.tensors.get(gguf_scale_name(matrix.name))
    scales = Scales(tensor.name if tensor else "", F32.name, (matrix.shape[-2], matrix.shape[-1]))
    if tensor and not tensor.holds(F32.name, scales.shape(matrix.shape)):
        raise CheckpointError(
            f"{tensor.file}: {tensor.name} is {tensor.encoding.upper()} {list(tensor.shape)}, but {matrix.name} needs "
            f"F32 {list(matrix.shape[:-2]) or [1]}. Convert or fetch the file again."
        )
    return scales


def find_scales(checkpoint: Checkpoint, scheme: Fp8Scheme, source: str, matrices: Sequence[StoredTensor]) -> Scales:
    """Those of `matrices`, the tensors that `source` names."""
    first, stored = matrices[0], matrices[0].encoding.upper()
    if len(first.shape) < 2:
        raise CheckpointError(f"{first.file}: {first.name} is a vector, but is stored as {stored}. Save it as BF16.")
    if (block := scheme.block_of(first.format, source)) is None:
        raise CheckpointError(
            f"{first.file}: {first.name} is stored as {stored}, but weight_block_size in {checkpoint.path} is null. "
            "Use a checkpoint with block scales."
        )
    names = scale_names(source)
    name = next((name for name in names if name.format(0) in checkpoint.tensors), None)
    formats = list[str]()
    for number, matrix in enumerate(matrices):
        if name is None or (tensor := checkpoint.tensors.get(name.format(number))) is None:
            wanted = " or ".join(each.format(number) for each in ([name] if name else names))
            raise CheckpointError(
                f"{matrix.file}: {matrix.name} is stored as {stored}, but its scales, {wanted}, are not among the "
                "weights. Fetch the model again."
            )
        formats.append(format := tensor.seen_as(E8M0.name).encoding)
        if first.format is E2M1 and format == E4M3.name:
            raise CheckpointError(
                f"{tensor.file}: the weights are quantised as NVFP4, which vyrec cannot read with these names "
                f"({tensor.name} is stored as {format.upper()}). {CURE}"
            )
        if format not in BLOCK_SCALES or format != formats[0]:
            cure = formats[0] if number else " or ".join(BLOCK_SCALES)
            raise CheckpointError(
                f"{tensor.file}: {tensor.name} is stored as {format.upper()}. Save these scales as {cure.upper()}."
            )
        if tensor.shape != (shape := (scales := Scales(name, format, block)).shape(matrix.shape)):
            stated = "FP4's blocks of" if first.format is E2M1 else f"the weight_block_size of {checkpoint.path},"
            stated = "a table's blocks of" if TABLE in source else stated
            raise CheckpointError(
                f"{tensor.file}: {tensor.name} has shape {list(tensor.shape)}, but {matrix.name} of "
                f"{list(matrix.shape)} needs {list(shape)} with {stated} {list(block)}. "
                "Use the config.json that came with these weights."
            )
    return scales
