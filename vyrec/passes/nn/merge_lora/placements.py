"""Where the values of a weight lie in the parameters that an adapter was trained on."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from vyrec.dialects import nn
from vyrec.passes.nn.merge_lora import names


@dataclass(frozen=True)
class Placement:
    """As in `nn.weight`, matrix `m` starts at row `first_row + m * row_step`, or has a parameter of its own."""

    parameter: str
    shape: nn.Shape
    first_row: int = 0
    row_step: int = 0
    transposed: bool = False
    interleaved_head: int = 0
    """The width of a head whose rows GGUF has reordered from RoPE's NeoX order into interleaved pairs."""

    @property
    def module(self) -> str:
        return self.parameter.removesuffix(".weight")


def readers_of(value: SSAValue) -> Iterator[tuple[Operation, SSAValue]]:
    """Each with the value that it reads. An earlier pass may have put elementwise work in between."""
    for reader in (use.operation for use in value.uses):
        if isinstance(reader, nn.MapOp):
            yield from readers_of(reader.result)
        else:
            yield reader, value


def placements_of(weight: nn.WeightOp) -> list[Placement]:
    """All that an adapter may have used."""
    prefix, modules = names.modules_for(source := weight.source.data)
    shape, own = nn.shape_of(weight.result), modules[-1]
    for reader, value in readers_of(weight.result):
        if isinstance(reader, nn.GqaOp) and source.startswith("blk.") and value is not reader.output:
            letter = "q" if value is reader.query else "k" if value is reader.key else "v"
            head = nn.shape_of(reader.angles)[-1] if letter != "v" and reader.pairs.data == "adjacent" else 0
            if own in (names.JOINED, f"attn_{letter}"):
                return [Placement(f"{prefix}self_attn.{letter}_proj.weight", shape, interleaved_head=head)]
        if isinstance(reader, nn.MlaOp) and own in (names.KEY_UP, names.VALUE_UP):
            (heads, latent, keys), is_key = nn.shape_of(reader.key_up), own == names.KEY_UP
            rows = keys + nn.shape_of(reader.value_up)[1]
            return [
                Placement(f"{prefix}{names.KV_UP}.weight", (heads * rows, latent), keys * (not is_key), rows, is_key)
            ]
    if len(shape) == 3 and (experts := list(expert_placements(weight, prefix, modules))):
        return experts
    cut = weight.stored.shape, weight.first_row.data, weight.row_step.data, weight.transposed.data
    suffix = ".weight" if source.endswith(".weight") else ""
    return [Placement(prefix + module + suffix, *cut) for module in modules]


def expert_placements(weight: nn.WeightOp, prefix: str, modules: list[str]) -> Iterator[Placement]:
    """Whether a checkpoint stacks its experts says nothing of whether the adapter's model did."""
    count, rows, width = nn.shape_of(weight.result)
    if names.GATE_UP in modules:
        modules = [names.UP if weight.first_row.data else names.GATE]
    for module in {names.GATE, names.UP, names.DOWN}.intersection(modules):
        yield Placement(f"{prefix}{module}.weight", (rows, width))
        height = rows if module == names.DOWN else 2 * rows
        for stacked in names.STACKED_DOWN if module == names.DOWN else names.STACKED_GATE_UP:
            yield Placement(prefix + stacked, (count, height, width), rows * (module == names.UP), height)
