"""Builds small `nn` programs, compiles many at once, and runs each beside the reference."""

import struct
import tempfile
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import gguf
import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from support.blocks import DRAWN, random_blocks
from support.tensors import generator
from vyrec import reference
from vyrec.dialects import nn
from vyrec.dialects.module import configure
from vyrec.dialects.text import new_context, verify
from vyrec.driver.compiler import compile_module
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.driver.targets import device_for, target_for
from vyrec.formats.catalogue import A8_FORMATS, FORMATS
from vyrec.formats.checkpoint import Checkpoint, StoredTensor
from vyrec.passes.pipeline import PIPELINE
from vyrec.reference.numbers import steps_of
from vyrec.runtime.weights import StoredWeights
from vyrec.targets import from_text
from vyrec.targets.gpu import SMALL_BATCH

BOUND = 2048
"""Of every named size."""
MARGIN = 256
"""Bytes on each side of an argument. They are all ones: a NaN if they are read, and seen if they are written."""
MATRIX_ERROR = 2**-10
"""Cooperative matrices take both operands as float16, and each rounds by up to half of this."""


def with_roundings(module, without=()):
    """A copy of the module as it is just before its kernels are formed, when every rounding is written out."""
    module = module.clone()
    for pass_ in takewhile(lambda pass_: pass_.name != "form-kernels", PIPELINE["exec"]):
        if pass_.name not in without:
            pass_.apply(new_context(), module)
    return module


def tensor(shape, format="f32"):
    return nn.Tensor.of(shape, FORMATS[format])


def encoded(values, format):
    return gguf.quantize(np.asarray(values, np.float32), gguf.GGMLQuantizationType[format.upper()])


def random_weight(rng, shape, format):
    deviation = shape[-1] ** -0.5
    if format in DRAWN:
        return random_blocks(rng, format, np.prod(shape) // FORMATS[format].weights, deviation)
    return encoded(rng.normal(0, deviation, shape), format)


def random_input(rng, shape):
    """Normal values, but none so near a tie of an 8-bit rounding that float32 and float64 could part."""
    values = rng.normal(size=shape).astype(np.float32)
    for format in (format for format in A8_FORMATS if shape[-1] % format.weights == 0):
        values[np.abs(values / steps_of(format, values) % 1 - 0.5) < 1e-3] = 0
    return values


def uses_matrices(artifact, program):
    """By SPIR-V's OpCapability CooperativeMatrixKHR, or by PTX's instruction."""
    launches = artifact.manifest.programs[program].launches
    kernels = (artifact.manifest.kernels[launch.kernel] for launch in launches if not launch.on_host)
    codes = (artifact.code[kernel.code_offset :][: kernel.code_bytes] for kernel in kernels)
    return any(struct.pack("<2I", 2 << 16 | 17, 6022) in code or b"mma." in code for code in codes)


class Graph:
    """A program being built."""

    def __init__(self, name):
        self.name, self.block, self.inputs, self.weights = name, Block(), [], {}

    def input(self, name, shape, format="f32"):
        self.inputs.append(name)
        return self.block.insert_arg(tensor(shape, format), len(self.block.args))

    def weight(self, shape, format="f32", *, stored_shape=None, data=None, **settings):
        """Its bytes are `data`, or random."""
        source, stored = f"{self.name}.{len(self.weights)}", tensor(stored_shape or shape, format)
        data = random_weight(generator(0, source), stored.shape, format) if data is None else data
        self.weights[source] = stored, data.tobytes()
        return self.op(nn.WeightOp, tensor(shape, format), source=source, stored=stored, **settings)

    def op(self, kind, types, /, *operands, **named):
        """Adds an op and gives its results. A shape stands for a float32 tensor."""
        self.block.add_op(op := kind.of(tensor(types) if isinstance(types, list) else types, *operands, **named))
        return op.results[0] if len(op.results) == 1 else op.results

    def map(self, function, type, *inputs):
        self.block.add_op(op := nn.MapOp.applying(function, tensor(type) if isinstance(type, list) else type, *inputs))
        return op.result

    def finish(self, outputs, bound=BOUND):
        self.block.add_op(nn.OutputOp.of(None, list(outputs.values())))
        sizes = {size for argument in self.block.args for size in nn.shape_of(argument) if isinstance(size, str)}
        interface = {"inputs": self.inputs, "outputs": list(outputs), "bounds": [(s, bound) for s in sorted(sizes)]}
        return nn.ProgramOp.of(None, sym_name=self.name, body=self.block, **interface)


class Suite:
    """Programs that are compiled together, once for each target.

    Each is a function that fills a `Graph` and gives its result, or a dictionary of results.
    """

    def __init__(self, builders, *, without=(), bound=BOUND, **settings):
        self.bound = bound
        self.builders, self.without, self.settings, self.compiled = builders, without, settings, {}

    @cached_property
    def built(self):
        self.folder = tempfile.TemporaryDirectory()
        path, programs, tensors = Path(self.folder.name) / "weights", [], {}
        with path.open("wb") as file:
            for name, build in self.builders.items():
                outputs = build(graph := Graph(name))
                programs.append(graph.finish(outputs if isinstance(outputs, dict) else {"y": outputs}, self.bound))
                for source, (stored, data) in graph.weights.items():
                    tensors[source] = StoredTensor(source, path, file.tell(), stored.shape, stored.format.name)
                    file.write(data)
        verify(module := ModuleOp(programs), "a test's programs")
        return module, Checkpoint("gguf", path, {}, tensors)

    def load(self, name, target, threads=1):
        (module, checkpoint), options = self.built, Options(target=target, threads=threads)
        if target not in self.compiled:
            configure(module := module.clone(), target=target_for(options), **self.settings)
            forms = (with_roundings(module, [*self.without, *without]) for without in ((), ["quantise-activations"]))
            graphs = [{op.sym_name.data: op for op in form.ops} for form in forms]
            self.compiled[target] = graphs, compile_module(module, Toolchain().without(*self.without))
        graphs, artifact = self.compiled[target]
        executable = device_for(options).load(artifact, name, StoredWeights(checkpoint))
        entry, interpreters = (
            artifact.manifest.programs[name],
            [reference.Interpreter(g[name], checkpoint) for g in graphs],
        )
        halves = from_text(artifact.manifest.target).has_mma and self.settings.get("precision") == "fast"
        return Loaded(
            entry, executable, interpreters[0], uses_matrices(artifact, name), interpreters[1] if halves else None
        )


class Loaded:
    """A compiled program and its reference. A call gives named sizes and inputs; inputs left out are random."""

    def __init__(self, entry, executable, interpreter, uses_matrices, unrounded):
        """`unrounded` is the reference for many rows, where their activations stay in float16."""
        self.entry, self.executable, self.interpreter = entry, executable, interpreter
        self.uses_matrices, self.unrounded = uses_matrices, unrounded

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.executable.close()

    def run(self, **given):
        """Every argument by name, after the run."""
        sizes = {name: given[name] for name in self.entry.bounds if name in given}
        sizes |= {b.shape[0]: len(given[b.name]) for b in self.entry.buffers if b.name in given}
        arguments, memories = {}, []
        for buffer in self.entry.buffers:
            shape = [sizes[size] if isinstance(size, str) else size for size in buffer.shape]
            memories.append(memory := np.full(np.prod(shape) * buffer.dtype.itemsize + 2 * MARGIN, 0xFF, np.uint8))
            arguments[buffer.name] = array = memory[MARGIN:-MARGIN].view(buffer.dtype).reshape(shape)
            if buffer.name in given:
                array[...] = given[buffer.name]
            elif buffer.role == "input":
                array[...] = random_input(generator(0, buffer.name), shape)
        self.executable.run(list(arguments.values()), [sizes[name] for name in self.entry.bounds])
        assert all((memory[:MARGIN] & memory[-MARGIN:]).min() == 0xFF for memory in memories), "a stray write"
        return arguments

    def check(self, tolerance=3e-6, step=0.0, **given):
        """Compare each output with the reference, relative to its largest value, and give what `run` does.

        A result that is rounded to a narrow format may fall the other way by one `step`, in a few places.
        """
        arguments = self.run(**given)
        is_halved = self.unrounded is not None and len(next(iter(arguments.values()))) > SMALL_BATCH
        in_float16 = self.uses_matrices or is_halved
        tolerance, rarity = max(tolerance, MATRIX_ERROR * in_float16), 10 if in_float16 else 100
        inputs = {buffer.name: arguments[buffer.name] for buffer in self.entry.buffers if buffer.role == "input"}
        for name, expected in (self.unrounded if is_halved else self.interpreter)(**inputs).items():
            assert np.isfinite(expected).all()
            found, largest = arguments[name].astype(np.float64), np.abs(expected).max()
            np.testing.assert_allclose(found, expected, rtol=0, atol=max(tolerance, step) * largest, err_msg=name)
            assert (np.abs(found - expected) > tolerance * largest).sum() <= 1 + expected.size // rarity, name
        return arguments
