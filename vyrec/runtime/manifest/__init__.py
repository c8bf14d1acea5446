"""All that the runtime must know about compiled programs, as plain data."""

from vyrec.runtime.manifest.buffers import ARRAY_FORMATS, Buffer
from vyrec.runtime.manifest.costs import Arithmetic, Cost, Dispatch, KvRead, WeightUse
from vyrec.runtime.manifest.launches import Allocation, Condition, Kernel, Launch, Operand, Region
from vyrec.runtime.manifest.programs import STEP, Entry, Manifest, WindowLayout
from vyrec.runtime.manifest.weights import Constant, Weight

__all__ = [
    "ARRAY_FORMATS",
    "Arithmetic",
    "Buffer",
    "Condition",
    "Constant",
    "Cost",
    "Dispatch",
    "Entry",
    "KvRead",
    "Kernel",
    "Launch",
    "Manifest",
    "Operand",
    "Region",
    "STEP",
    "Allocation",
    "Weight",
    "WeightUse",
    "WindowLayout",
]
