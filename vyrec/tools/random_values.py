"""Random bytes that are valid in a format: blocks, quants, scales, indices and the parts of packed matrices."""

import numpy as np

from vyrec.formats.catalogue import A8_PAIRS, E2M1, E4M3, GROUPED, LARGEST_FACTOR, NVFP4
from vyrec.formats.dtypes import dtype_of
from vyrec.formats.encoding import Format
from vyrec.formats.grouped import INT4, INT8
from vyrec.formats.indices import INDEX_DTYPES
from vyrec.formats.packings import Window
from vyrec.formats.scaled import QUANT_FORMATS, Scales
from vyrec.reference.numbers import Array, decode, float_bits, write_floats

QUANT_DEVIATIONS = {E4M3: 100.0, E2M1: 3.0, INT4: 4.6, INT8: 74.0}
"""The usual spread of the quants in a block."""


def random_blocks(random: np.random.Generator, format: Format, count: int, deviation: float, mean: float = 0) -> Array:
    """`[count, format.size]` bytes. The quants of a quantised format are uniform, and its mean is what they give."""
    if format.name in QUANT_FORMATS:  # Their scales set the deviation.
        return made_up_quants(random, format, count)[:, None]
    if not format.is_quantised:
        values = random.normal(mean, deviation, (count, 1)) / format.unit
        return float_bits(format.fields["value"], values).view(np.uint8)
    blocks = random.integers(0, 256, (count, format.size), np.uint8)
    scales = {name: random.uniform(0.5, 1.5, (count, field.count)) for name, field in format.fields.items()}

    def store(name: str, values: Array) -> None:
        write_floats(blocks, format.fields[name], values)

    def scale_by(factor: float) -> None:
        for name in (name for name in format.scale_fields if not format.fields[name].is_integer):
            store(name, scales[name] * (factor if name == "factor" or "factor" not in format.fields else 1))

    if format in GROUPED and "zeros" in format.fields:  # A zero point is one of the quants.
        blocks[:, format.fields["zeros"].pieces[0].byte(0)] &= len(format.quant_range) - 1
    if format is A8_PAIRS:  # Halved quants make safe pairs.
        blocks[:, : format.weights].view(np.int8)[:] >>= 1
        factors = format.fields["both_factors"].pieces[0].byte(0)
        blocks[:, factors:].view("<u2")[:] = random.integers(1, LARGEST_FACTOR + 1, (count, 2))
    if format.has_float_quants:
        store("codes", decode(E4M3, made_up_quants(random, E4M3, count * format.weights)).reshape(count, -1))
    scale_by(1)
    scale_by(deviation / decode(format, blocks).std())
    if "total" in format.fields:
        store("total", decode(format, blocks).reshape(count, -1).sum(1, keepdims=True))
    return blocks


def made_up_quants(random: np.random.Generator, format: Format, count: int) -> np.ndarray:
    """`count` bytes."""
    if format is not E4M3:
        return random.integers(0, 256, count, np.uint8)
    values = random.normal(0, QUANT_DEVIATIONS[format], count).clip(-448, 448)
    return values.astype(dtype_of(E4M3.name)).view(np.uint8)


def made_up_scales(seed: int, scales: Scales, quants: Format, stored: tuple[int, ...], rows: range) -> np.ndarray:
    """The bytes of some rows of scales. They differ from block to block, and let the matrix keep a vector's size."""
    across, usual = scales.shape(stored)[-1], 1.0 if quants is NVFP4 else stored[-1] ** -0.5 / QUANT_DEVIATIONS[quants]
    choices = np.geomspace(usual / 2, usual * 1.5, 16).astype(np.float32)
    blocks = np.arange(rows.start * across, rows.stop * across, dtype=np.uint32) + np.uint32(seed % 2**32)
    return choices.astype(dtype_of(scales.format))[blocks * 2654435761 >> 28].view(np.uint8)


def made_up_indices(seed: int, format: Format, below: int, rows: range, width: int) -> np.ndarray:
    """The bytes of some rows of a table. A row has no value twice, where there are enough of them."""
    below = below or width
    firsts = (np.arange(rows.start, rows.stop) + seed % 2**20) * 2654435761 >> 16
    values = (firsts[:, None] + np.arange(width) * max(below // width, 1)) % below
    return values.astype(INDEX_DTYPES[format]).ravel().view(np.uint8)


def made_up_entries(seed: int, window: Window) -> Array:
    """The bytes of uniform quants, of zero points near their middle, or of scales that keep a vector's size."""
    grouping, (rows, columns) = window.grouping, (np.array(axis, np.uint32) for axis in (window.rows, window.columns))
    words = rows[:, None] * np.uint32(window.shape[1]) + columns + np.uint32(seed % 2**32)
    for shift in (16, 13):
        words *= np.uint32(2654435761)
        words ^= words >> shift
    usual = window.width**-0.5 / QUANT_DEVIATIONS[grouping.quants]
    if window.role == "zeros":
        ones = (2**32 - 1) // (2**grouping.bits - 1)
        words = (words & ones) + (grouping.quants.zero - 1 - grouping.tool.zero_offset) * ones
    elif window.role == "factor":
        words = np.array([1 / usual if grouping.tool.divides else usual], np.float32)
    elif window.role == "scales":
        choices = np.geomspace(0.5, 1.5, 16) * (1 if "factor" in grouping.parts else usual)
        words = choices.astype(np.float32).astype(dtype_of(window.format.name))[words >> 28]
    return words.ravel().view(np.uint8)
