"""What the programs of all drafters share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.graph import Graph
from vyrec.formats.catalogue import U32
from vyrec.models.decoder import Decoder
from vyrec.models.step import Step
from vyrec.models.tensor_index import TensorIndex
from vyrec.models.tensor_names import Names
from vyrec.models.weights import Weights

BLOCK = 128
"""Of logits, in the search for the largest."""


@dataclass(frozen=True)
class DraftLayers:
    """A drafter's layers, and where their tensors lie."""

    model: Decoder
    names: Names
    index: TensorIndex
    file: str | None
    """As in `Weights`."""
    first: int
    """The number that the checkpoint gives the first of them."""

    def weights(self, graph: Graph, target: Step) -> Weights:
        """The program numbers them on from the `target`'s last layer."""
        return Weights(graph, self.names, self.index, file=self.file, renumbering=self.first - len(target.model.stack))


class DraftProgram(Step, ABC):
    """Builds a drafter. It has the embedding and the head of the `target`, which the two programs then share."""

    def __init__(self, layers: DraftLayers, target: Step) -> None:
        of_target = {
            name: getattr(target.model, name) for name in ("vocabulary", "tied", "embedding_scale", "logit_scale")
        }
        super().__init__(replace(layers.model, **of_target), layers.names, layers.index)
        self.weights, self.target = layers.weights(self.graph, target), target
        self.first_layer = len(target.model.stack)

    @abstractmethod
    def tap_into(self, step: Step, h: SSAValue) -> None:
        """The target's `tap`."""

    def layers(self, h: SSAValue) -> SSAValue:
        for layer, kind in enumerate(self.model.stack, self.first_layer):
            h = self.layer_of_kind(h, layer, kind)
        self.graph.layer = "head"
        return h

    def largest(self, logits: SSAValue, count: int) -> tuple[SSAValue, SSAValue]:
        """The largest logits of each row and their tokens, the largest first. So no logits leave the device."""
        rows, width = nn.shape_of(logits)
        count = min(count, width)
        block = min(BLOCK, width // count)
        values, tokens = nn.Tensor.of([rows, count]), nn.Tensor.of([rows, count], U32)
        maxima = self.graph.add(nn.BlockMaximaOp, nn.Tensor.of([rows, -(-width // block)]), logits, block=block)
        blocks = self.graph.add(nn.BestBlocksOp, tokens, maxima)
        self.graph.append(best := nn.BestValuesOp.of([values, tokens], logits, blocks, block=block))
        return best.result, best.places

    @property
    def _vocabulary_weights(self) -> Weights:
        return replace(self.target.weights, graph=self.graph)
