"""Runs one kernel on seeded inputs, times it, and compares it with the reference."""

import math
import statistics
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from vyrec.backends.cpu.generate_workers import GenerateWorkers
from vyrec.dialects import exec, nn
from vyrec.dialects.module import setting
from vyrec.dialects.text import new_context, parse
from vyrec.driver.compiler import apply_options, check_agrees, compile_module
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.errors import ConfigError
from vyrec.passes.target import target_of
from vyrec.reference.evaluation import results_of
from vyrec.reference.numbers import Array
from vyrec.reference.paging import Cache
from vyrec.runtime.device import Executable
from vyrec.runtime.devices import open_device
from vyrec.runtime.machine import show_bytes
from vyrec.tools.check.difference import error_of, slack_of, tolerance_of
from vyrec.tools.check.lock_step import FLIP_ALLOWANCE
from vyrec.tools.check.lone_kernel import REPEATS, LoneKernel
from vyrec.tools.check.memory import values_in, zeros
from vyrec.tools.check.operands import Filled, fill
from vyrec.tools.check.samples import concrete

TIMED_SECONDS, FEWEST_RUNS, MOST_RUNS = 0.3, 3, 1000
LARGEST_COMPARED = 1 << 27
"""Values in one buffer. The reference holds them all as float64."""


@dataclass(frozen=True)
class KernelReport:
    kernel: str
    target: str
    device: str
    threads: int
    sizes: dict[str, int]
    runs: int
    seconds: float
    """The median."""
    best_seconds: float
    tolerance: float
    compared: bool
    error: float | None
    """None where it was not compared, or is not finite."""
    ok: bool


def module_of(text: str, name: str, options: Options) -> ModuleOp:
    """A kernel cut from its module has lost the target and the precision, so the options may give them."""
    module = parse(text, name)
    stated = {key: "vyrec." + key in module.attributes for key in ("target", "precision")}
    check_agrees(module, replace(options, **{key: None for key in stated if not stated[key]}), name)  # type: ignore[arg-type]
    apply_options(module, replace(options, target=None) if stated["target"] else options)
    return module


def run_kernel(kernel: LoneKernel, given: dict[str, int], toolchain: Toolchain, seed: int) -> KernelReport:
    sizes, layouts, target = kernel.sizes(given), kernel.buffers, target_of(kernel.module)
    device = open_device(target, toolchain.options.threads, toolchain.options.device)
    if (needed := sum(layout.size(sizes) for layout in layouts.values())) > device.available_memory() // 3:
        raise ConfigError(
            f"@{kernel.name} has {show_bytes(needed)} of buffers, too much for the free memory. Use smaller sizes."
        )
    module, program = kernel.alone(sizes)
    toolchain.lower(module)
    GenerateWorkers().apply(new_context(), module)  # Text that has finished `vec` had other workers.
    artifact = compile_module(module)
    shapes = {name: concrete(layout.shape, sizes) for name, layout in layouts.items()}
    inputs = fill(dict(list(layouts.items())[: kernel.reads]), kernel.domains, sizes, seed)
    memories = {
        name: inputs[name][0] if name in inputs else zeros(layout.size(sizes)) for name, layout in layouts.items()
    }
    with closing(device.load(artifact, program)) as executable:
        if not target.is_host:  # Its own clock leaves out the copies of the buffers.
            executable.profile = np.zeros(len(artifact.manifest.programs[program].dispatches), np.int64)
        times = timed(executable, list(memories.values()), list(sizes.values()))
    tolerance, error = tolerance_of(module), 0.0
    root = kernel.root if max(map(math.prod, shapes.values())) <= LARGEST_COMPARED else None
    if root:
        assert isinstance(kernel.op, exec.KernelOp)
        rounds_inside = any(exec.is_produced(x) and nn.format_of(x).is_quantised for x in root.operands)
        tolerance *= slack_of(root) * (FLIP_ALLOWANCE if rounds_inside else 1)
        found = {name: values_in(memories[name], layouts[name], sizes) for name in layouts.keys() - inputs.keys()}
        error = error_against(kernel.op, inputs, found)
    return KernelReport(
        kernel=kernel.name,
        target=setting(module, "target"),
        device=device.name,
        threads=device.threads,
        sizes=sizes,
        runs=len(times) * REPEATS,
        seconds=statistics.median(times),
        best_seconds=min(times),
        tolerance=tolerance,
        compared=root is not None,
        error=error if root and math.isfinite(error) else None,
        ok=error <= tolerance,
    )


def timed(executable: Executable, arguments: Sequence[Array], sizes: Sequence[int]) -> list[float]:
    """Seconds a dispatch, in each run but the first."""
    executable.run(arguments, sizes)
    times, end = list[float](), time.perf_counter() + TIMED_SECONDS
    while len(times) < FEWEST_RUNS or len(times) < MOST_RUNS and time.perf_counter() < end:
        if (profile := executable.profile) is not None:
            profile[:] = 0
        started = time.perf_counter()
        executable.run(arguments, sizes)
        times.append((time.perf_counter() - started if profile is None else int(profile.sum()) / 1e9) / REPEATS)
    return times


def error_against(kernel: exec.KernelOp, inputs: dict[str, Filled], found: dict[str, Array]) -> float:
    names, root = {buffer: name for name, buffer in kernel.buffers().items()}, kernel.root
    values, written = dict[SSAValue, Any](), dict[str, SSAValue]()
    for op in kernel.body.block.ops:
        if isinstance(op, exec.ReadOp):
            stored = inputs[names[op.buffer]][1]()
            values[op.result] = stored.astype(np.uint32 if nn.format_of(op.result).is_integer else np.float64)
        elif isinstance(op, exec.WriteOp):
            written[names[op.buffer]] = op.value
        else:
            if isinstance(op, nn.WritesCacheOp):
                values[op.cache] = Cache()
            if isinstance(op, nn.RecurrentOp):
                values[op.state] = holding(before := values[op.state])
            is_last = op is kernel.ops[-1]
            values |= results_of(op, values, Cache(), rounds=not is_last)
    expected = {name: np.asarray(values[written[name]]) for name in found}
    if isinstance(root, nn.RecurrentOp):  # Here the new state has a buffer of its own.
        expected["new_state"][expected["new_state"] == before] = np.nan
    if isinstance(root, nn.SortByExpertOp):
        found, expected = (in_any_order(sort["result"], sort["runs"]) for sort in (found, expected))
    elif isinstance(root, nn.AttentionSplitsOp):  # KV splits without a page are unspecified.
        is_empty = expected["softmax"][:, :, 1] == 0
        expected["result"][is_empty] = expected["softmax"].swapaxes(2, 3)[is_empty] = np.nan
    return max(error_of(found[name][: len(each)], each, nn.format_of(written[name])) for name, each in expected.items())


def holding(data: Array) -> Cache:
    cache = Cache()
    cache.data = data.copy()
    return cache


def in_any_order(order: Array, offsets: Array) -> dict[str, Array]:
    """The expert that a sorting gives each token-expert pair, which is all that it promises."""
    experts = np.full(order.size, -1)
    for expert, start, end in offsets[: order.size]:
        experts[order.ravel()[start:end] % order.size] = expert
    return {"result": experts}
