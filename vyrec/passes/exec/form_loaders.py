"""Give each weight that is not a plain copy of its stored bytes a program that loads it.

A loader packs one matrix of any size, so all the weights that change in the same way share one. A computed
weight's `exec.loader` becomes a program that also does that work, on a bounded number of rows.
A GPU's weight whose `twin` the host holds is repacked from that one's layout.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, Layout, Panels, layout_of
from vyrec.dialects.exec.sizes import UNBOUNDED
from vyrec.dialects.module import Names, symbols, without_host
from vyrec.dialects.syntax import Flag, Int, Items
from vyrec.dialects.traversal import children, descendants
from vyrec.formats.encoding import Format
from vyrec.formats.packings import Grouping
from vyrec.formats.scaled import SCALE_FORMATS
from vyrec.passes.exec.computing_loaders import Computation, ComputationFormer, rounds
from vyrec.passes.exec.kernel_library import KernelLibrary
from vyrec.passes.exec.repacking import grouping_of, part_buffers, repack_kernel

BOUNDS = (("rows", UNBOUNDED), ("width", UNBOUNDED))
SCALED_BOUNDS = (*BOUNDS, *((size, UNBOUNDED) for size in ("stored_rows", "scale_rows", "scale_width")))


class Packing(NamedTuple):
    stored: Format
    packed: Format
    panels: Panels | None
    transposed: bool
    scales: Format | None = None
    scale_block: tuple[int, ...] = ()
    stochastic: bool = False
    grouping: Grouping | None = None
    stored_panels: Panels | None = None

    @property
    def is_plain_copy(self) -> bool:
        return self.stored is self.packed and self.panels == self.stored_panels and not self.transposed

    def __str__(self) -> str:
        """As `bf16_to_q8_0_32x4_transposed`."""
        formats = self.stored.name if self.stored is self.packed else f"{self.stored}_to_{self.packed}"
        formats = f"{self.grouping.packing.replace('-', '_')}_{formats}" if self.grouping else formats
        panels = f"_{self.panels.rows}x{self.panels.unit}" if self.panels else ""
        panels += f"_from_{self.stored_panels.rows}x{self.stored_panels.unit}" if self.stored_panels else ""
        scales = f"_by_{self.scales}_{'x'.join(map(str, self.scale_block))}" if self.scales else ""
        return formats + panels + "_transposed" * self.transposed + scales + "_stochastic" * self.stochastic

    @property
    def inputs(self) -> list[str]:
        if self.grouping:
            return list(self.grouping.parts)
        return ["stored", "scales"] if self.scales else ["stored"]

    def block(self) -> Block:
        """An empty body whose arguments are the inputs and the packed matrix."""
        rows, width = ("width", "rows") if self.transposed else ("rows", "width")
        inputs = [nn.Tensor.of(["stored_rows" if self.scales else rows, width], self.stored)]
        inputs += [nn.Tensor.of(["scale_rows", "scale_width"], self.scales)] if self.scales else []
        packed = nn.Tensor.of(["rows", "width"], self.packed)
        stored = (Buffer.of(input, panels=self.stored_panels or ()) for input in inputs)
        buffers = part_buffers(self.grouping).values() if self.grouping else stored
        block = Block(arg_types=[*buffers, Buffer.of(packed, panels=self.panels or ())])
        for argument, name in zip(block.args, [*self.inputs, "packed"], strict=True):
            argument.name_hint = name
        return block


def packing_of(weight: exec.WeightOp) -> Packing:
    layout = layout_of(weight.result)
    scales = (SCALE_FORMATS[weight.scales.format], weight.scales.block) if weight.scales else (None, ())
    packing = Packing(weight.stored.format, layout.format, layout.panels, weight.transposed.data, *scales)
    return packing._replace(grouping=grouping_of(weight))


def pack_kernel(packing: Packing, body: Block, names: Names) -> exec.KernelOp:
    stored, *scales, packed = body.args
    settings = {"transposed": packing.transposed, "block": packing.scale_block, "stochastic": packing.stochastic}
    body.add_op(exec.PackOp.of(None, stored, packed, *scales, **settings))
    return exec.KernelOp.of(None, sym_name=names.fresh(f"pack_{packing}"), body=body)


def add_loader(module: ModuleOp, packing: Packing, names: Names) -> StringAttr:
    calls, inputs, bounds = packing.block(), packing.inputs, SCALED_BOUNDS if packing.scales else BOUNDS
    if packing.grouping:
        kernel = repack_kernel(packing.grouping, packing.transposed, calls.arg_types, names)
        bounds = (*BOUNDS, *((size, UNBOUNDED) for part in calls.args[:-1] for size in layout_of(part).shape))
    else:
        kernel = pack_kernel(packing, packing.block(), names)
    dispatch = exec.DispatchOp.of(None, calls.args[:-1], calls.args[-1], callee=kernel.sym_name)
    calls.add_ops([dispatch, exec.BarrierOp.of(None)])
    name = names.fresh(f"load_{packing}")
    loader = exec.ProgramOp.of(None, sym_name=name, inputs=inputs, outputs=["packed"], bounds=bounds, body=calls)
    module.body.block.add_ops([kernel, loader])
    return loader.sym_name


class ComputedWeights:
    """Those that have the same `exec.loader`, and whose inputs and results are packed alike, share a program."""

    def __init__(self, module: ModuleOp) -> None:
        self.module, self.symbols, self.library = module, symbols(module), KernelLibrary(module)
        self.former = ComputationFormer(module, self.library, self.pack)
        self.computations, self.packers = dict[Hashable, Computation](), dict[Hashable, exec.KernelOp]()

    def give_program(self, weight: exec.WeightOp) -> None:
        loader, layout = exec.loader_of(weight, self.symbols), layout_of(weight.result)
        inputs = [each.weight for each in exec.inputs_of(weight)]
        stochastic = exec.rounds_stochastically(weight, layout.format)
        key = (
            loader,
            layout,
            stochastic,
            *((w.stored, w.transposed, w.scale_format, w.block, grouping_of(w), rounds(w)) for w in inputs),
        )
        if (computation := self.computations.get(key)) is None:
            name = self.library.names.fresh(f"{loader.sym_name.data}_to_{layout.format}")
            computation = self.computations[key] = self.former.form(name, loader, inputs, layout, stochastic)
            self.module.body.block.add_ops([*self.library.unplaced(), computation.program])
        weight.loader, weight.piece_rows = computation.program.sym_name, Int(computation.piece_rows)
        weight.inputs = Items(tuple(exec.Input.of(inputs[input], part) for input, part in computation.parts))

    def pack(
        self,
        stored: SSAValue,
        packed: SSAValue,
        *scales: SSAValue,
        transposed: bool = False,
        block: tuple[int, ...] = (),
        stochastic: bool = False,
        grouping: Grouping | None = None,
    ) -> list[Operation]:
        types, layout = [buffer.type for buffer in (stored, *scales, packed)], layout_of(packed)
        if (key := (*types, transposed, block, stochastic, grouping)) not in self.packers:
            if grouping:
                self.packers[key] = repack_kernel(grouping, transposed, types, self.library.names)
            else:
                scale_format = layout_of(scales[0]).format if scales else None
                packing = Packing(
                    layout_of(stored).format, layout.format, layout.panels, transposed, scale_format, block, stochastic
                )
                self.packers[key] = pack_kernel(packing, Block(arg_types=types), self.library.names)
            self.module.body.block.add_op(self.packers[key])
        dispatch = exec.DispatchOp.of(None, [stored, *scales], packed, callee=self.packers[key].sym_name)
        return [dispatch, exec.BarrierOp.of(None)]


def weights_in(module: ModuleOp) -> list[exec.WeightOp]:
    return descendants(module, exec.WeightOp)


def packing_from_twin(weight: exec.WeightOp, twins: Mapping[StringAttr, Layout]) -> Packing | None:
    """A weight that cannot be made from its twin comes from the checkpoint."""
    layout, twin = layout_of(weight.result), twins.get(weight.twin) if weight.twin else None
    if twin is None or twin.mapped or twin.format is not layout.format or (twin.panels and not layout.panels):
        return None
    weight.loader, weight.inputs, weight.from_twin = None, None, Flag(True)
    return Packing(layout.format, layout.format, layout.panels, transposed=False, stored_panels=twin.panels)


def form_loaders(module: ModuleOp, twins: Mapping[StringAttr, Layout]) -> None:
    computed, loaders = ComputedWeights(module), dict[Packing, StringAttr]()
    for weight in weights_in(module):
        packing = packing_from_twin(weight, twins) if twins else None
        if weight.loader:
            if weight.inputs and not weight.piece_rows.data:
                computed.give_program(weight)
        elif not ((packing := packing or packing_of(weight)).is_plain_copy or layout_of(weight.result).mapped):
            if packing not in loaders:
                loaders[packing] = add_loader(module, packing, computed.library.names)
            weight.loader = loaders[packing]
    for loader in children(module, exec.LoaderOp):
        module.body.block.erase_op(loader)


@dataclass(frozen=True)
class FormLoaders(ModulePass):
    name = "form-loaders"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with without_host(op) as host:
            on_host = weights_in(host) if host else []
            form_loaders(op, {weight.twin: layout_of(weight.result) for weight in on_host if weight.twin})
            if host:
                form_loaders(host, {})
