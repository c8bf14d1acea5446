"""Takes one kernel out of a module, and gives it a program of its own."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.ir import Block, SSAValue

from vyrec.dialects import exec, nn, vec
from vyrec.dialects.buffer import Buffer, Layout
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.dialects.module import Names, symbols
from vyrec.dialects.rules.calls import effects_of
from vyrec.errors import CompileError, ConfigError
from vyrec.formats.catalogue import U32
from vyrec.targets.gpu import SMALL_BATCH
from vyrec.tools.check.release_kernels import domains_by_name
from vyrec.tools.check.samples import concrete

REPEATS = 4
"""Dispatches in a run, which spread the cost of starting it."""
DEFAULT_SIZES = {"rows": 256, "width": 256, "stored_rows": 256}
PAGE_SIZES = ("page_entries", "cache_pages", "expanded_pages")


def kernels_of(module: ModuleOp) -> dict[str, "LoneKernel"]:
    return {
        name: LoneKernel(module, op)
        for name, op in symbols(module).items()
        if isinstance(op, exec.KernelOp) or isinstance(op, vec.FunctionOp) and op.role.data == "kernel"
    }


@dataclass(frozen=True)
class LoneKernel:
    module: ModuleOp
    op: exec.KernelOp | vec.FunctionOp

    @property
    def name(self) -> str:
        return self.op.sym_name.data

    @cached_property
    def dispatches(self) -> list[exec.DispatchOp]:
        ops = (op for program in self.module.ops if isinstance(program, exec.ProgramOp) for op in program.walk())
        return [op for op in ops if isinstance(op, exec.DispatchOp) and op.callee.data == self.name]

    @cached_property
    def root(self) -> nn.NnOp | None:
        """None once tiling has replaced it."""
        ops = self.op.ops if isinstance(self.op, exec.KernelOp) else []
        is_untiled = ops and all(isinstance(op, nn.NnOp) for op in ops)
        return cast(nn.NnOp, cast(exec.KernelOp, self.op).root) if is_untiled else None

    @cached_property
    def buffers(self) -> dict[str, Layout]:
        """In order, by name."""
        arguments = self.op.body.block.args
        names = dict[SSAValue, str]()
        if isinstance(self.op, exec.KernelOp):
            types = list(self.op.body.block.arg_types)
            names = {value: name for name, value in self.op.buffers().items()} if self.root else {}
        elif isinstance(stated := self.op.attributes.get("buffers"), ArrayAttr):
            types = list(stated.data)
        else:
            types = list(self.dispatches[0].operand_types) if self.dispatches else []
        layouts = [type.data for type in types if isinstance(type, Buffer)]
        if not layouts or len(layouts) != len(types) or len(types) > len(arguments):
            raise CompileError(
                f"@{self.name} does not say what its pointers hold. "
                "Give it `attributes {buffers = [...]}` as --emit vec prints them, or a dispatch."
            )
        buffers = dict[str, Layout]()
        for argument, layout in zip(arguments, layouts, strict=False):
            name = names.get(argument) or argument.name_hint
            buffers[name if name and name not in buffers else f"%{argument.index}"] = layout
        return buffers

    @property
    def reads(self) -> int:
        """How many of the buffers are inputs."""
        if self.dispatches:
            return len(self.dispatches[0].reads)
        return min(effects_of(self.op, symbols(self.module)).written, default=len(self.buffers) - 1)

    @property
    def size_names(self) -> list[str]:
        named = [size for layout in self.buffers.values() for size in layout.shape if isinstance(size, str)]
        return list(dict.fromkeys([*named, *(self.op.sizes.data if isinstance(self.op, vec.FunctionOp) else ())]))

    @cached_property
    def domains(self) -> dict[str, nn.Domain]:
        """What each buffer may hold."""
        if not (summary := exec.summary_of(self.op)):
            return domains_by_name({name: layout.shape for name, layout in self.buffers.items()})
        exec.check_summary(summary, self.name, len(self.buffers))
        return dict(zip(self.buffers, summary.domains, strict=True))

    @property
    def kv_length(self) -> int:
        """That gives it all of its work: whole blocks, a full window, and twice the rows that it keeps."""
        stated = [domain for domain in self.domains.values() if isinstance(domain, nn.Positions)]
        return max((max(each.full, 2 * each.ratio if each.ratio > 1 else 0) for each in stated), default=0)

    def sizes(self, given: dict[str, int]) -> dict[str, int]:
        """Those given, and for the rest values that fit them."""
        names = self.size_names
        if unknown := given.keys() - set(names):
            cure = f"Use {', '.join(names)}." if names else "Leave out --size."
            raise ConfigError(f"@{self.name} has no size '{min(unknown)}'. {cure}")
        # A GPU's kernel for many rows is timed on many.
        least = {size: low for op in self.dispatches[:1] for size, low, _ in op.when.data if low > SMALL_BATCH}
        sizes = {name: given.get(name, DEFAULT_SIZES.get(name, nn.PAGE if name in least else 1)) for name in names}
        tokens = sizes.get("tokens", 1)
        pages = math.ceil(tokens / nn.PAGE)
        usual = pages + 1 + math.ceil(self.kv_length / nn.PAGE)
        entries = next((given[name] for name in PAGE_SIZES if name in given), usual)
        derived = dict.fromkeys(PAGE_SIZES, entries) | {"cache_rows": tokens + nn.PAGE}
        fewest = {"page_entries": pages, "cache_pages": entries, "cache_rows": tokens, "trail_entries": tokens}
        if "expanded_pages" in names:
            fewest |= {"page_entries": max(pages, given.get("expanded_pages", 0)), "expanded_pages": entries}
        if slots := next((each.rows for each in self.domains.values() if isinstance(each, nn.SlotMapping)), 0):
            # Slots repeat further back, which saves memory.
            derived["cache_pages"] = max(entries, math.ceil((tokens + min(self.kv_length, 2 * nn.PAGE)) / slots))
            derived["trail_entries"] = max(entries * nn.PAGE, tokens)
            fewest["cache_pages"] = max(entries, math.ceil(tokens / slots))
        if count := next((each.count for each in self.domains.values() if isinstance(each, nn.StatePages)), 0):
            derived = dict.fromkeys(("cache_pages", "state_entries"), 2 * count * sizes.get("segments", 1))
            fewest = derived | {"tokens": sizes.get("segments", 1)}
        sizes |= {name: size for name, size in derived.items() if name in names and name not in given}
        for name, needed in fewest.items():
            if sizes.get(name, needed) < needed:
                raise ConfigError(f"{name} is {sizes[name]}, too few for the other sizes. Make it at least {needed}.")
        for name, layout in self.buffers.items():
            if concrete(layout.shape, sizes)[-1] % layout.format.weights:
                raise ConfigError(
                    f"The rows of {name} are {layout.format} blocks. "
                    f"Make {layout.shape[-1]} a multiple of {layout.format.weights}."
                )
            if layout.panels and layout.format.row_bytes(concrete(layout.shape, sizes)[-1]) % (
                unit := 1 if layout.format.is_quantised else layout.panels.unit
            ):
                raise ConfigError(
                    f"The rows of {name} are cut in units of {unit} bytes. Make {layout.shape[-1]} fill them."
                )
        return sizes

    def alone(self, sizes: dict[str, int]) -> tuple[ModuleOp, str]:
        """A module with only this kernel, and the name of a program that takes each buffer as raw memory."""
        raw = [nn.Tensor.of([math.ceil(layout.size(sizes) / 4)], U32) for layout in self.buffers.values()]
        body = Block(arg_types=map(Buffer.of, raw))
        views = [
            exec.ViewOp.of(Buffer(layout), memory)
            for layout, memory in zip(self.buffers.values(), body.args, strict=True)
        ]
        body.add_ops(views)
        buffers, names = [view.result for view in views], list(self.buffers)
        for _ in range(REPEATS):
            body.add_op(exec.DispatchOp.of(None, buffers[: self.reads], buffers[self.reads :], callee=self.name))
            body.add_op(exec.BarrierOp.of(None))
        name, bounds = Names(self.module).fresh("alone"), [(size, UNBOUNDED) for size in sizes]
        interface = {"inputs": names[: self.reads], "outputs": names[self.reads :], "bounds": bounds}
        program = exec.ProgramOp.of(None, sym_name=name, **interface, body=body)
        called = {op.callee.data for op in self.op.walk() if isinstance(op, vec.CallOp)}
        helpers = [op.clone() for name, op in symbols(self.module).items() if name in called]
        return ModuleOp([*helpers, self.op.clone(), program], dict(self.module.attributes)), name
