"""Give each weight that is not a plain copy of its stored bytes a program that loads it.

A loader packs one matrix of any size, so all the weights that change in the same way share one.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block
from xdsl.passes import ModulePass

from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import Buffer, Panels, layout_of
from vyrec.formats.encoding import Format
from vyrec.passes.kernel_library import Names

BOUNDS = (("rows", 2**31 - 1), ("width", 2**31 - 1))


class Packing(NamedTuple):
    stored: Format
    packed: Format
    panels: Panels | None
    transposed: bool

    @property
    def is_plain_copy(self) -> bool:
        return self.stored is self.packed and self.panels is None and not self.transposed

    def __str__(self) -> str:
        """As `bf16_to_q8_0_32x4_transposed`."""
        formats = self.stored.name if self.stored is self.packed else f"{self.stored}_to_{self.packed}"
        panels = f"_{self.panels.rows}x{self.panels.unit}" if self.panels else ""
        return formats + panels + "_transposed" * self.transposed

    def block(self) -> Block:
        """An empty body whose arguments are the stored and the packed matrix."""
        stored = nn.Tensor.of(["width", "rows"] if self.transposed else ["rows", "width"], self.stored)
        packed = nn.Tensor.of(["rows", "width"], self.packed)
        block = Block(arg_types=[Buffer.of(stored), Buffer.of(packed, panels=self.panels or ())])
        block.args[0].name_hint, block.args[1].name_hint = "stored", "packed"
        return block


def packing_of(weight: exec.WeightOp) -> Packing:
    layout = layout_of(weight.result)
    return Packing(weight.stored.format, layout.format, layout.panels, weight.transposed.data)


def add_loader(module: ModuleOp, packing: Packing, names: Names) -> StringAttr:
    work, calls = packing.block(), packing.block()
    work.add_op(exec.PackOp.of(None, *work.args, transposed=packing.transposed))
    kernel = exec.KernelOp.of(None, sym_name=names.fresh(f"pack_{packing}"), body=work)
    calls.add_ops([exec.DispatchOp.of(None, *calls.args, callee=kernel.sym_name), exec.BarrierOp.of(None)])
    name = names.fresh(f"load_{packing}")
    loader = exec.ProgramOp.of(None, sym_name=name, inputs=["stored"], outputs=["packed"], bounds=BOUNDS, body=calls)
    module.body.block.add_ops([kernel, loader])
    return loader.sym_name


@dataclass(frozen=True)
class FormLoaders(ModulePass):
    name = "form-loaders"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        names, loaders = Names(op), dict[Packing, StringAttr]()
        for weight in [weight for weight in op.walk() if isinstance(weight, exec.WeightOp) and weight.loader is None]:
            if not (packing := packing_of(weight)).is_plain_copy:
                if packing not in loaders:
                    loaders[packing] = add_loader(op, packing, names)
                weight.loader = loaders[packing]
