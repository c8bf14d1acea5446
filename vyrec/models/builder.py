"""What every part of a model builds its ops with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.emitter import Value
from vyrec.dialects.graph import Graph
from vyrec.dialects.syntax import Op
from vyrec.errors import ConfigError
from vyrec.formats.catalogue import U32
from vyrec.models.decoder import Decoder, Rope
from vyrec.models.tensor_index import TensorIndex
from vyrec.models.tensor_names import Names
from vyrec.models.weights import Weights

BOUNDS = {"tokens": 512, "outputs": 512, "page_entries": 2**31 - 1}
INPUTS = {"tokens": "tokens", "positions": "tokens", "tables": "tokens", "pages": "page_entries", "rows": "outputs"}
MOST_PARTS = 8
"""Of one `nn.concat`. A GPU's kernel takes only so many arguments."""


class Builder:
    """An `nn` program under construction that takes a step's inputs. Its methods append ops and return their values."""

    name: ClassVar[str] = "step"
    """Of the program."""

    def __init__(self, model: Decoder, names: Names, index: TensorIndex) -> None:
        self.model = model
        """The `Decoder` that is being built."""
        self.hidden = model.hidden
        """The width of the residual stream."""
        self.graph = Graph(self.name, BOUNDS)
        """`graph.add(Op, result_type, **operands_and_attributes)` appends any op."""
        self.weights = Weights(self.graph, names, index)
        """The `Weights` outside the layers. `weights.of_layer(n)` gives those of a layer."""
        self.inputs = {name: self.graph.input(name, nn.Tensor.of([size], U32)) for name, size in INPUTS.items()}
        """The program's inputs by name: `tokens`, `positions`, `tables`, `pages`, `rows` and any that `input` adds."""
        self.outputs: dict[str, SSAValue] = {}
        """Those that `output` has named so far."""
        self._angles: dict[tuple[Rope, int], SSAValue] = {}

    def input(self, name: str, type: nn.Tensor) -> SSAValue:
        """The input of that name, which is added if the program does not have it yet."""
        if name not in self.inputs:
            self.inputs[name] = self.graph.input(name, type)
        return self.inputs[name]

    def output(self, name: str, value: SSAValue) -> SSAValue:
        """Make `value` a named output too, and return it. Its first size must be `tokens` or `outputs`."""
        if name in self.outputs or name in self.inputs:
            raise ConfigError(f"@{self.name} already has a buffer named '{name}'. Give the output another name.")
        self.outputs[name] = value
        return value

    def enter(self, layer: int, part: str) -> None:
        """Label the ops from here on, as `layers.3.moe`. Profiles, placement and the KV cache go by these labels."""
        self.graph.layer = f"layers.{layer}.{part}"

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """Label ops as another part of the same layer for a while."""
        outer = self.graph.layer
        self.graph.layer = f"{outer.rpartition('.')[0]}.{name}"
        yield
        self.graph.layer = outer

    def apply(self, kind: type[Op], x: SSAValue, **named: Any) -> SSAValue:
        """An op whose result has the type of its operand `x`. `named` are its other operands and its attributes."""
        return self.graph.add(kind, nn.tensor_of(x), x=x, **named)

    def map(self, function: Callable[..., Value], x: SSAValue, *others: SSAValue) -> SSAValue:
        """An `nn.map` in the shape of `x`, as `self.map(lambda y, b: y + b, y, bias)`. Of weights, it runs at load."""
        return self.graph.append(nn.MapOp.applying(function, nn.Tensor.of(nn.shape_of(x)), x, *others))

    def norm(self, x: SSAValue, gain: SSAValue | None = None) -> SSAValue:
        """The RMS norm of the last axis, with the weight `gain` if there is one.

        It comes before each part of a layer, before the head, and in `Gqa`'s heads.
        """
        if gain is not None and (offset := self.model.gain_offset):
            gain = self.map(lambda weight: weight + offset, gain)
        return self.apply(nn.RmsNormOp, x, gain=gain, eps=self.model.eps)

    def linear(self, x: SSAValue, weight: SSAValue) -> SSAValue:
        """`x @ weight.T`, for a weight of `[outputs, inputs]`."""
        result = nn.Tensor.of([nn.shape_of(x)[0], nn.shape_of(weight)[0]])
        return self.graph.add(nn.MatmulOp, result, x=x, weight=weight)

    def add(self, h: SSAValue, branch: SSAValue) -> SSAValue:
        """`h + residual_scale * branch`: a residual connection."""
        return self.graph.add(nn.AddOp, nn.tensor_of(h), residual=h, branch=branch, scale=self.model.residual_scale)

    def take_rows(self, x: SSAValue, back: int = 0) -> SSAValue:
        """Of a value with a row for each token, the rows of the tokens that need logits, or those `back` before."""
        result = nn.Tensor.of(["outputs", *nn.shape_of(x)[1:]], nn.format_of(x))
        return self.graph.add(nn.TakeRowsOp, result, x=x, rows=self.inputs["rows"], back=back)

    def split_heads(self, x: SSAValue, heads: int) -> SSAValue:
        """`[tokens, heads * width]` as `[tokens, heads, width]`."""
        tokens, whole = nn.shape_of(x)
        return self.graph.add(nn.ReshapeOp, nn.Tensor.of([tokens, heads, whole // heads]), x=x)

    def join_heads(self, x: SSAValue) -> SSAValue:
        """The inverse of `split_heads`."""
        tokens, heads, width = nn.shape_of(x)
        return self.graph.add(nn.ReshapeOp, nn.Tensor.of([tokens, heads * width]), x=x)

    def slice(self, x: SSAValue, start: int, width: int) -> SSAValue:
        """`x[..., start : start + width]`. Nothing is copied."""
        part = nn.Tensor.of([*nn.shape_of(x)[:-1], width], nn.format_of(x))
        return self.graph.add(nn.SliceOp, part, x=x, start=start)

    def concat(self, *parts: SSAValue) -> SSAValue:
        """Their rows, side by side."""
        if len(parts) > MOST_PARTS:
            return self.concat(self.concat(*parts[:MOST_PARTS]), *parts[MOST_PARTS:])
        (rows, _), width = nn.shape_of(parts[0]), sum(nn.shape_of(part)[1] for part in parts)
        result = nn.Tensor.of([rows, width], nn.format_of(parts[0]))
        return self.graph.add(nn.ConcatOp, result, parts) if parts[1:] else parts[0]

    def rope_angles(self, rope: Rope, lag: int = 0) -> SSAValue:
        """The cos/sin table of `rope` at each token's position less `lag`. All layers that ask for it share it."""
        if (rope, lag) not in self._angles:
            pairs, label, self.graph.layer = len(rope.frequencies), self.graph.layer, ""
            self._angles[rope, lag] = self.graph.add(
                nn.RopeAnglesOp,
                nn.Tensor.of(["tokens", 2, rope.width]),
                positions=self.inputs["positions"],
                frequencies=self.graph.add(nn.ConstantOp, nn.Tensor.of([pairs]), values=rope.frequencies),
                divisors=self.weights("rope_divisors", pairs) if self.weights.has("rope_divisors") else None,
                pairs=rope.pairs,
                magnitude=rope.magnitude,
                lag=lag,
            )
            self.graph.layer = label
        return self._angles[rope, lag]
