"""An empty loop reads no memory. Where one does, the process crashes."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from vyrec.backends.vulkan import spirv
from vyrec.backends.vulkan.spirv.assembler import assemble
from vyrec.dialects.text import parse
from vyrec.runtime.gpu.plan import Plan
from vyrec.runtime.manifest import Condition, Kernel, Launch, Operand
from vyrec.runtime.vulkan.context import VulkanContext

KERNEL = """
builtin.module attributes {vyrec.target = "TARGET", vyrec.stage = "vec"} {
  vec.function @sum {role = "kernel", sizes = ["n"], subgroups = 2} (%x: !vec.ptr, %n: i32) {
    %0 = alu.constant {value = 0} : i32
    %1 = alu.constant {value = 1} : i32
    %4 = alu.constant {value = 4} : i32
    %8 = alu.constant {value = 8} : i32
    %sum = scf.for %i = %0 to %n step %1 iter_args(%before = %1) -> (i32) : i32 {
      %half = scf.for %j = %0 to %8 step %4 iter_args(%a = %before) -> (i32) : i32 {
        %b = vec.load %x, %j {plus = 4} : i32
        %c = alu.add %a, %b : i32
        scf.yield %c : i32
      }
      vec.system {kind = "barrier"}
      %after = scf.for %k = %0 to %8 step %4 iter_args(%d = %half) -> (i32) : i32 {
        %e = vec.load %x, %k {plus = 4} : i32
        %f = alu.add %d, %e : i32
        scf.yield %f : i32
      }
      scf.yield %after : i32
    }
    vec.store %x, %0, %sum
    vec.return %n
  }
}
"""
"""The driver computes an address in the first inner loop, and uses it again in the second."""


def run(adapter, n):
    """The first word of a buffer in which 10 and 100 follow it."""
    text = KERNEL.replace("TARGET", str(adapter.profile))
    code = assemble(spirv.translate(parse(text))["sum"])
    kernels = {"sum": Kernel(sizes=("n",), tasks=(1,), code_offset=0, code_bytes=len(code))}
    launch = Launch(kernel="sum", phase=0, operands=(Operand("arguments", 0, 0),), condition=Condition(()))
    entry = SimpleNamespace(
        launches=[launch], dispatches=[SimpleNamespace(weight_bytes=0)], buffers=["x"], bounds={"n": n}
    )
    with closing(VulkanContext(adapter, adapter.profile)) as context:
        artifact = SimpleNamespace(code_of={"sum": code}.get, manifest=SimpleNamespace(kernels=kernels))
        context.kernels.load(artifact, [entry])
        x, staging = context.device_buffer("x", 12), context.host_buffer("x", 12)
        (words := staging.bytes.view(np.uint32))[:] = 0, 10, 100
        binding = Plan(entry, kernels, {}).bind({"n": n}, [x.start.address])
        with context.queue.at_once() as commands:
            commands.copy(staging.start, x.start, 12)
            commands.barrier()
            commands.launch(binding, binding.calls)
            commands.barrier()
            commands.copy(x.start, staging.start, 12)
        return int(words[0])


@pytest.mark.matrices  # Only the newer lavapipe, which has them, crashes.
@pytest.mark.parametrize(("n", "expected"), [(0, 1), (3, 661)])
def test_loops_inside_one_that_may_be_empty(adapter, n, expected):
    assert run(adapter, n) == expected
