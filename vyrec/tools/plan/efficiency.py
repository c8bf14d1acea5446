"""How far real steps stay from a device's peaks. These are the forecast's only fitted numbers.

`benchmarks/forecast.py` shows how well they hold. None belongs to a model or to a particular processor.
"""

import math
from dataclasses import dataclass, replace

from vyrec.targets import Target


@dataclass(frozen=True)
class Efficiency:
    """The defaults lose nothing, and so give the roofline."""

    reading: float = 1
    """The share of the bandwidth at which kernels read."""
    products: float = 1
    """The share of the arithmetic peak in products with weights, whose unpacking and scaling take the rest."""
    attention: float = 1
    """The same in attention, which also takes a softmax."""
    most_products: float = math.inf
    """The most that products reach, as a multiple of the float32 peak, where vector units must scale what tiles sum."""
    most_attention: float = math.inf
    """The same in attention, whose softmax they take."""
    overlap: float = 1
    """How much of the shorter of a dispatch's reading and arithmetic hides behind the longer."""
    activations: float = 0
    """How often each crosses the memory's bus. A CPU's caches hold many, and a GPU's tiles read them again."""
    extra_rows: float = 0
    """Unpacking a matrix, and its last tile's idle rows, cost as much as so many more tokens."""
    dispatch: float = 0
    """Seconds to start one, and to wait for its last task."""
    step: float = 0
    """Seconds that the host spends on a step and its logits."""
    hand_over: float = 0
    """Seconds to pass activations to the CPU or to the next rank, and to go on after it."""
    streaming: float = 1
    """The share of PCIe's bandwidth at which weights reach a GPU."""
    copy_overlap: float = 1
    """How much of the shorter of that streaming and the GPU's own work hides behind the longer."""


CPU = Efficiency(
    reading=0.85, products=0.55, attention=0.5, overlap=0.5, activations=0.5, extra_rows=1, step=1e-4, hand_over=1e-4
)
GPU = Efficiency(reading=0.85, overlap=0.55, activations=2, extra_rows=22, step=1.5e-4, streaming=0.95)


def efficiency_of(target: Target, threads: int) -> Efficiency:
    if target.is_host:
        own = replace(CPU, most_products=2.7, most_attention=1.2) if target.has_amx else CPU
        return replace(own, dispatch=5e-7 * math.log2(2 * threads))
    # Operands that reach tensor cores from registers spare shared memory, and a persistent kernel has no barriers.
    products, attention = (0.48, 0.57) if target.has_fragment_layout else (0.26, 0.22)
    own = replace(GPU, products=products, attention=attention)
    if target.has_resident_workgroups:  # Such a runtime also hands over within a launch, and has a copy stream.
        return replace(own, dispatch=1.1e-6, hand_over=5e-6, copy_overlap=0.55)
    return replace(own, dispatch=2e-6, hand_over=6e-5, copy_overlap=0)
