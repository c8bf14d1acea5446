"""Finds the matrices of INT4, INT8 and NVFP4 checkpoints, each in several tensors, by the names of plain ones."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from vyrec.dialects.nn import Shape
from vyrec.errors import CheckpointError
from vyrec.formats.catalogue import E2M1, E4M3, F16
from vyrec.formats.encoding import Format
from vyrec.formats.grouped import SCALE_BITS
from vyrec.formats.packings import PACKINGS, PackedScales, Window
from vyrec.formats.safetensors.quantisation import mark_of
from vyrec.formats.safetensors.schemes import Kind, Scheme
from vyrec.formats.scaled import Scales
from vyrec.models.block_scales import NEVER_QUANTISED
from vyrec.models.stored_tensors import StoredTensors
from vyrec.models.tensor_index import AssumedTensors

WEIGHT = ".weight"
OF_ACTIVATIONS = re.compile(
    r"\.(input_scale|input_global_scale|input_zero_point|output_scale|[qkv]_(scale|zero_point))$"
)
"""They serve to round activations and the KV cache, which vyrec rounds in its own way."""
NEEDLESS = {"compressed-tensors": ("weight_shape", "weight_zero_point"), "gptq": ("bias",), "gptq_v2": ("bias",)}
"""Beside a matrix. Symmetric quants may come with zero points, and AutoGPTQ gave every matrix a bias, of zeros."""


def scales_of(name: str, kind: Kind, format: str, width: int, g_idx: str) -> PackedScales:
    source = f"{name.removesuffix(WEIGHT)}.{PACKINGS[kind.packing].names['scales']}"
    format, group = E4M3.name if kind.quants is E2M1 else format, min(kind.group or width, width)
    g_idx = "ascending" if g_idx and group == width else g_idx
    return PackedScales(source, format, (1, group), packing=kind.packing, has_zeros=kind.has_zeros, g_idx=g_idx)


def fills_words(kind: Kind, shape: Shape) -> bool:
    return len(shape) > 1 and shape[-1] % (kind.group if kind.quants is E2M1 else kind.quants.weights) == 0


@dataclass(frozen=True, kw_only=True)
class PackedTensors(StoredTensors):
    scheme: Scheme
    found: dict[str, PackedScales] = field(default_factory=dict)
    """By the name of the first matrix."""

    def kinds_of(self, name: str) -> list[Kind]:
        """Those that the matrix may have, if it is packed."""
        module, tensors = name.removesuffix(WEIGHT), self.checkpoint.tensors
        return [kind for kind in self.scheme.kinds if module != name and f"{module}.{mark_of(kind)}" in tensors]

    def __contains__(self, name: str) -> bool:
        return super().__contains__(name) or bool(self.kinds_of(name))

    def has_shape(self, name: str, shape: Shape) -> bool:
        kinds = self.kinds_of(name)
        return any(not self.misfits(name, kind, shape) for kind in kinds) if kinds else super().has_shape(name, shape)

    def scales(self, name: str, kind: Kind, shape: Shape) -> PackedScales:
        names, module = PACKINGS[kind.packing].names, name.removesuffix(WEIGHT)
        scales, groups = (self.checkpoint.tensors.get(f"{module}.{names.get(role)}") for role in ("scales", "groups"))
        # GPTQ stores each column's group even where that follows from its place.
        is_scattered = kind.act_order or groups and kind.packing == "compressed-tensors"
        g_idx = "scattered" if is_scattered else "ascending" if groups else ""
        format = scales.encoding if scales and scales.encoding in SCALE_BITS else F16.name
        return scales_of(name, kind, format, shape[-1], g_idx)

    def misfits(self, name: str, kind: Kind, shape: Shape) -> list[Window]:
        windows = self.scales(name, kind, shape).windows(kind.quants, shape, 0, range(1))
        if not fills_words(kind, shape) or len(shape) > 2:
            return windows
        return [window for window in windows if not window.is_held_by(self.checkpoint.tensors.get(window.name))]

    def claim(self, names: Sequence[str], shape: Shape, role: str) -> Format:
        if not (kinds := self.kinds_of(first := names[0])):
            if packed := next(filter(self.kinds_of, names), None):
                raise self.unlike(packed, first)
            return super().claim(names, shape, role)
        if len(kinds) > 1:  # Two kinds may have the same shapes, and differ in act-order or zero points.
            stated = self.scheme.kind_of(first.removesuffix(WEIGHT))
            kinds.sort(key=lambda kind: (len(self.misfits(first, kind, shape)), kind != stated, not kind.has_zeros))
        if misfits := self.misfits(first, kind := kinds[0], shape):
            raise self.refusal(misfits[0].name, misfits[0], kind, shape)
        self.found[first] = scales = self.scales(first, kind, shape)
        ends, tensors = PACKINGS[kind.packing].names, self.checkpoint.tensors
        windows = scales.windows(kind.quants, shape, 0, range(1))
        for name in names:
            module = name.removesuffix(WEIGHT)
            is_plain = name in tensors and f"{module}.{mark_of(kind)}" not in tensors
            if is_plain or not scales.g_idx and f"{module}.{ends.get('groups')}" in tensors:
                raise self.unlike(name, first)
            for window in windows:
                if not window.is_held_by(tensors.get(own := f"{module}.{ends[window.role]}")):
                    raise self.refusal(own, window, kind, shape)
                self.claimed.add(own)
            self.claimed.update(f"{module}.{end}" for end in NEEDLESS.get(kind.packing, ()))
        return kind.quants

    def claim_scales(self, source: str, names: Sequence[str], quants: Format) -> Scales:
        if (scales := self.found.get(names[0])) is None:
            return super().claim_scales(source, names, quants)
        return replace(scales, source=source.removesuffix(WEIGHT) + "." + PACKINGS[scales.packing].names["scales"])

    def refuse_unclaimed(self) -> None:
        self.claimed.update(filter(OF_ACTIVATIONS.search, self.checkpoint.tensors.keys() - self.claimed))
        super().refuse_unclaimed()

    def unlike(self, name: str, first: str) -> CheckpointError:
        return CheckpointError(
            f"{self.checkpoint.path}: {name.removesuffix(WEIGHT)} is not quantised as {first.removesuffix(WEIGHT)} is. "
            "Save the experts of a layer in one format."
        )

    def refusal(self, name: str, window: Window, kind: Kind, shape: Shape) -> CheckpointError:
        path, cure = self.checkpoint.path, "Use the config.json that came with these weights."
        if (tensor := self.checkpoint.tensors.get(name)) is None:
            return CheckpointError(f"{path}: {kind} needs {name}, which is not among the weights. {cure}")
        if len(shape) != 2:
            return CheckpointError(
                f"{tensor.file}: {tensor.name} is quantised as {kind}, which vyrec reads only for single matrices. "
                "Use a checkpoint that has a tensor for each expert."
            )
        encoding, wanted = window.stored_type
        return CheckpointError(
            f"{tensor.file}: {tensor.name} is {tensor.encoding.upper()} {list(tensor.shape)}, but by {path} it should "
            f"be {encoding.upper()} {list(wanted)}, for a matrix of {list(shape)} as {kind}. {cure}"
        )


@dataclass(frozen=True, kw_only=True)
class AssumedPackedTensors(AssumedTensors):
    scheme: Scheme
    found: dict[str, tuple[Kind, int]] = field(default_factory=dict)

    def claim(self, names: Sequence[str], shape: Shape, role: str) -> Format:
        is_linear = names[0].endswith(WEIGHT) and len(shape) == 2 or role.startswith("experts")
        is_spared = not is_linear or NEVER_QUANTISED.search(names[0])
        kind = None if is_spared else self.scheme.kind_of(names[0].removesuffix(WEIGHT))
        if kind is None or not fills_words(kind, shape) or math.prod(shape[:-1]) == 1:
            return super().claim(names, shape, role)
        self.found[names[0]] = kind, shape[-1]
        return kind.quants

    def claim_scales(self, source: str, names: Sequence[str], quants: Format) -> Scales:
        if names[0] not in self.found:
            return super().claim_scales(source, names, quants)
        kind, width = self.found[names[0]]
        g_idx = "scattered" if kind.act_order else "ascending" if kind.packing.startswith("gptq") else ""
        return scales_of(
            source, kind, self.format.name if kind.packing == "compressed-tensors" else F16.name, width, g_idx
        )
