"""How far real steps stay from a device's peaks. These are the forecast's only fitted numbers.

`benchmarks/forecast.py` shows how well they hold. None belongs to a model or to a particular processor.
"""

import math
from dataclasses import dataclass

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
    overlap: float = 1
    """How much of the shorter of a dispatch's reading and arithmetic hides behind the longer."""
    activations: float = 0
    """The share of them that comes from memory. Caches hold the rest."""
    dispatch: float = 0
    """Seconds to start one, and to wait for its last task."""
    step: float = 0
    """Seconds that the host spends on a step and its logits."""
    hand_over: float = 0
    """Seconds to pass activations to the CPU or to the next rank, and to go on after it."""
    streaming: float = 1
    """The share of PCIe's bandwidth at which weights reach a GPU."""


def efficiency_of(target: Target, threads: int) -> Efficiency:
    if target.is_host:
        waits = 1e-6 * math.log2(2 * threads)
        return Efficiency(0.85, 0.55, 0.5, 0.5, 0.5, dispatch=waits, step=100e-6, hand_over=100e-6)
    dispatch = 1.2e-6 if target.has_resident_workgroups else 2.6e-6
    products = 0.5 if target.has_fragment_layout else 0.3
    return Efficiency(0.85, products, products, 0.5, 1, dispatch, step=150e-6, hand_over=100e-6, streaming=0.2)
