"""Runs a compiled program a layer at a time, and keeps what each dispatch writes.

The passes see the whole model, as in any compile. Only afterwards is the list of dispatches cut into stages: programs
that call the same kernels, hold just their own weights, and leave every buffer where the host can read it. A stage also
ends before a dispatch that would overwrite one of its results.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from vyrec.backends.cpu.generate_workers.emitting import function
from vyrec.backends.cpu.generate_workers.table import choose_table, table_of
from vyrec.backends.dispatch_table import offset_of
from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, Layout, aligned, layout_of
from vyrec.dialects.module import Names
from vyrec.driver.compiler.manifest.launches import condition_of, functions_of
from vyrec.formats.catalogue import U32
from vyrec.passes.exec.plan_memory import plan_weights
from vyrec.reference.numbers import Array
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.device import Device
from vyrec.runtime.weights import WeightSource
from vyrec.tools.check.calls import Call
from vyrec.tools.check.layers import Depths
from vyrec.tools.check.memory import values_in, zeros

STAGE_BYTES = 16 << 20
"""Layers smaller than this share a stage, since loading one takes a GPU a while."""
Contents = dict[SSAValue, Array]
"""The bytes of buffers, between stages."""


@dataclass(eq=False)
class Written:
    """A buffer as a dispatch left it."""

    dispatch: exec.DispatchOp
    depth: int
    order: int
    layout: Layout
    values: Array
    output: str | None
    """Its name, if it is an output of the program."""
    sources: list["Written"]
    is_right: bool = False
    has_counterpart: bool = False
    """Whether the reference has a value of its shape. A pass may invent one, such as attention's partial results."""


def root(buffer: SSAValue) -> SSAValue:
    return exec.root_of(buffer)[0]


def is_resident(buffer: SSAValue) -> bool:
    return isinstance(buffer.owner, exec.WeightOp | exec.ConstantOp)


@dataclass
class Stage:
    name: str
    dispatches: list[exec.DispatchOp] = field(default_factory=list)
    given: dict[SSAValue, slice] = field(default_factory=dict)
    made: dict[SSAValue, slice] = field(default_factory=dict)
    """Both say where buffers lie in the argument of that name."""


def extent(places: dict[SSAValue, slice]) -> int:
    return max((place.stop for place in places.values()), default=aligned(1))


class Tracer:
    def __init__(self, program: exec.ProgramOp, depths: Depths, calls: Sequence[Call]) -> None:
        self.program, self.calls, self.ops = program, calls, list(program.body.block.ops)
        self.names = dict[SSAValue, str](
            zip(program.body.block.args, program.inputs.data + program.outputs.data, strict=True)
        )
        self.sizes = {size: max(call.sizes.get(size, 1) for call in calls) for size in program.largest}
        self.depths, last_written = dict[exec.DispatchOp, int](), dict[SSAValue, int]()
        for op in (op for op in self.ops if isinstance(op, exec.DispatchOp)):
            self.depths[op] = max(depths.of(op), 0, *(last_written.get(root(buffer), 0) for buffer in op.operands))
            last_written |= {root(buffer): self.depths[op] for buffer in op.writes}
        self.order = {dispatch: number for number, dispatch in enumerate(self.depths)}
        self.stages: list[Stage] = []
        self.ran, self.outputs = set[exec.DispatchOp](), [dict[str, Written]() for _ in calls]

    @cached_property
    def cache_bytes(self) -> int:
        pages = (layout_of(op.result).byte_strides({})[0] for op in self.ops if isinstance(op, exec.CacheOp))
        return max(pages, default=aligned(1)) * (self.calls[-1].cache_pages + 1)

    def size_of(self, buffer: SSAValue) -> int:
        return 0 if isinstance(buffer.owner, exec.CacheOp) else aligned(layout_of(buffer).size(self.sizes))

    def add_stages(self, module: ModuleOp) -> None:
        layers, names, held = defaultdict[int, list[exec.DispatchOp]](list), Names(module), 0
        for dispatch, depth in self.depths.items():
            layers[depth].append(dispatch)
        for _, dispatches in sorted(layers.items()):
            size = sum(map(self.size_of, {root(buffer) for op in dispatches for buffer in op.operands}))
            if not self.stages or held + size > STAGE_BYTES:
                self.stages.append(Stage(names.fresh("stage")))
                held = 0
            for dispatch in dispatches:
                if any(self.overwrites(dispatch, earlier) for earlier in self.stages[-1].dispatches):
                    self.stages.append(Stage(names.fresh("stage")))
                self.stages[-1].dispatches.append(dispatch)
            held += size
        add_programs(module, [self.program_of(stage) for stage in self.stages])

    def sizes_in(self, call: Call) -> dict[str, int]:
        return dict.fromkeys(self.sizes, 1) | call.sizes | {"cache_pages": call.cache_pages}

    def overwrites(self, dispatch: exec.DispatchOp, earlier: exec.DispatchOp) -> bool:
        shared = set(map(root, dispatch.writes)).intersection(map(root, earlier.writes))
        return any(map(self.size_of, shared)) and any(
            condition_of(dispatch).holds(sizes) and condition_of(earlier).holds(sizes)
            for sizes in map(self.sizes_in, self.calls)
        )

    def program_of(self, stage: Stage) -> exec.ProgramOp:
        written = {root(buffer) for op in stage.dispatches for buffer in op.writes}
        roots = dict.fromkeys(root(buffer) for op in stage.dispatches for buffer in op.operands)
        for buffer in (buffer for buffer in roots if not is_resident(buffer) and self.size_of(buffer)):
            places = stage.made if buffer in written else stage.given
            places[buffer] = slice(start := extent(places), start + self.size_of(buffer))
        lengths = extent(stage.given), extent(stage.made), self.cache_bytes
        body = Block(arg_types=[Buffer.of(nn.Tensor.of([length // 4], U32)) for length in lengths])
        given, made, cache = body.args
        twins = dict[SSAValue, SSAValue]()

        def twin(buffer: SSAValue) -> SSAValue:
            if buffer not in twins:
                match buffer.owner:
                    case exec.ViewOp() as view:
                        op: Operation = view.but(buffer=twin(view.buffer))
                    case exec.WeightOp() | exec.ConstantOp() as resident:
                        op = resident.clone()
                    case exec.CacheOp() as cached:
                        op = exec.ViewOp.of(buffer.type, cache, offset=offset_of(cached))
                    case _:
                        whole, places = (made, stage.made) if buffer in written else (given, stage.given)
                        op = exec.ViewOp.of(buffer.type, whole, offset=places[buffer].start)
                body.add_op(op)
                twins[buffer] = op.results[0]
            return twins[buffer]

        for dispatch in stage.dispatches:
            reads, writes = list(map(twin, dispatch.reads)), list(map(twin, dispatch.writes))
            body.add_ops([dispatch.but(reads=reads, writes=writes), exec.BarrierOp.of(None)])
        interface = {"inputs": ["given"], "outputs": ["made", "cache"], "bounds": self.program.bounds}
        program = exec.ProgramOp.of(None, sym_name=stage.name, **interface, body=body)
        plan_weights(program)
        return program

    def run(self, artifact: Artifact, device: Device, weights: WeightSource) -> Iterator[list[list[Written]]]:
        """For each stage in turn, what it wrote in each call."""
        last_stage = {buffer: stage for stage in self.stages for buffer in (*stage.given, *stage.made)}
        contents = [
            {b: call.stored[name] for b, name in self.names.items() if name in call.stored} for call in self.calls
        ]
        writers = [dict[SSAValue, Written]() for _ in self.calls]
        cache = zeros(self.cache_bytes)  # Of all stages, since layers may share their rows.
        for stage in self.stages:
            results = list[list[Written]]()
            with closing(device.load(keeping_contents(artifact, stage.name), stage.name, weights)) as executable:
                for sizes, content, writer in zip(map(self.sizes_in, self.calls), contents, writers, strict=True):
                    given, made = gathered(stage.given, content), gathered(stage.made, content)
                    executable.run([given, made, cache], [sizes[size] for size in self.sizes])
                    content |= {buffer: made[place] for buffer, place in stage.made.items()}
                    results.append(list(self.read_back(stage, sizes, content, cache, writer)))
                    for buffer in [buffer for buffer in content if last_stage.get(buffer) is stage]:
                        del content[buffer]
            for outputs, written in zip(self.outputs, results, strict=True):
                outputs |= {each.output: each for each in written if each.output}
                self.ran.update(each.dispatch for each in written)
            yield results

    def read_back(
        self, stage: Stage, sizes: dict[str, int], content: Contents, cache: Array, writer: dict[SSAValue, Written]
    ) -> Iterator[Written]:
        """`writer` has the latest write of each buffer, and is kept up to date."""
        for op in (op for op in stage.dispatches if condition_of(op).holds(sizes)):
            sources = [writer[root(buffer)] for buffer in op.reads if root(buffer) in writer]
            for buffer in op.writes:
                (whole, offset), layout = exec.root_of(buffer), layout_of(buffer)
                memory = cache[offset_of(whole.owner) :] if isinstance(whole.owner, exec.CacheOp) else content[whole]
                values, output = values_in(memory[offset:], layout, sizes), self.names.get(whole)
                writer[whole] = Written(op, self.depths[op], self.order[op], layout, values, output, sources)
                yield writer[whole]


def gathered(places: dict[SSAValue, slice], content: Contents) -> Array:
    memory = zeros(extent(places))
    for buffer in places.keys() & content.keys():
        memory[places[buffer]][: len(content[buffer])] = content[buffer]
    return memory


def keeping_contents(artifact: Artifact, name: str) -> Artifact:
    """A stage may update what an earlier one wrote, so a GPU must get its outputs as well as give them."""
    programs = artifact.manifest.programs
    buffers = tuple(
        buffer.model_copy(update={"role": "both"}) if buffer.role == "output" else buffer
        for buffer in programs[name].buffers
    )
    entry = programs[name].model_copy(update={"buffers": buffers})
    return replace(artifact, manifest=artifact.manifest.model_copy(update={"programs": programs | {name: entry}}))


def add_programs(module: ModuleOp, programs: list[exec.ProgramOp]) -> None:
    """Add them to a module that is fully lowered. A CPU's entry gets a table for each, and keeps any edit."""
    first = sum(isinstance(op, exec.ProgramOp) for op in module.ops)
    module.body.block.add_ops(programs)
    functions = functions_of(module)
    if entry := functions.get("vyrec_run"):
        kernels = {name: function for name, function in functions.items() if function.role.data == "kernel"}
        tables = [table_of(program, kernels) for program in programs]
        e = function(*entry.body.block.arg_types)
        choose_table(e, e.arguments[0], e.arguments[1], tables, first)
        Rewriter.inline_block(e.root, InsertPoint.at_start(entry.body.block), entry.body.block.args)
