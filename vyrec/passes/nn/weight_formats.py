"""The formats that a weight may be given when its values change at load."""

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.formats.catalogue import BF16, F32, Q8_0, WEIGHT_FORMATS
from vyrec.formats.encoding import Format
from vyrec.kernels.pack import QUANTISERS

CONVERSIONS = {name: format for name, format in WEIGHT_FORMATS.items() if not format.is_quantised or name in QUANTISERS}


def must_keep_format(weight: SSAValue) -> bool:
    """Indices are exact, and a view has the format of what it views."""
    return nn.format_of(weight).is_integer or any(
        isinstance(reader, nn.ViewOp) or (isinstance(reader, nn.NnOp) and weight in reader.precise_operands())
        for reader in (use.operation for use in weight.uses)
    )


def format_after(stored: Format, value: SSAValue, exact: bool) -> Format:
    """The format in which to keep new values of a weight that was kept in `stored`."""
    shape = nn.shape_of(value)
    if exact or len(shape) == 1 or must_keep_format(value):
        return F32
    if not stored.is_quantised:
        return stored
    # Rounding to fewer bits a second time would add as much error again, and undo any change of under half a step.
    return Q8_0 if shape[-1] % Q8_0.weights == 0 else BF16
