"""Puts a slice of each packed matrix, and so of each expert, on every NUMA node, whose workers then multiply it.

Pages go where they are first touched. A memory policy for each slice would need more mappings than a process may have.
"""

import mmap
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from vyrec.runtime.cpu.memory import HUGE_PAGE, use_small_pages
from vyrec.runtime.cpu.topology import Node
from vyrec.runtime.manifest import Weight

LEAST_HUGE_PAGES = 4
"""In a slice. With fewer, too much of it would share a page with its neighbours."""


def slices_of(weight: Weight, memory: np.ndarray, nodes: Sequence[Node]) -> list[np.ndarray]:
    """For each node, its bytes of each matrix: the same share of the panels as it has of the workers."""
    matrices = memory[weight.offset :][: weight.size].reshape(weight.matrices, -1)
    panels, workers = weight.matrix_bytes // weight.panel_bytes, nodes[-1].workers.stop
    starts = [panels * node.workers.start // workers * weight.panel_bytes for node in nodes]
    return np.split(matrices, starts[1:], axis=1)


def touch(part: np.ndarray) -> None:
    part[:, :: mmap.PAGESIZE] = 0


def slice_across(nodes: Sequence[Node], memory: np.ndarray, weights: Iterable[Weight]) -> None:
    """Before anything is written there."""
    packed = [weight for weight in weights if nodes and weight.is_held and weight.panel_rows > 1]
    for weight in (weight for weight in packed if weight.matrix_bytes < len(nodes) * LEAST_HUGE_PAGES * HUGE_PAGE):
        use_small_pages(memory[weight.offset :][: weight.size])
    with ExitStack() as stack:
        pools = [ThreadPoolExecutor(len(node.workers), "vyrec-numa", node.enter) for node in nodes]
        for pool in pools:
            stack.callback(pool.shutdown, cancel_futures=True)
        parts = (pair for weight in packed for pair in zip(pools, slices_of(weight, memory, nodes), strict=True))
        for future in [pool.submit(touch, part) for pool, part in parts]:
            future.result()
