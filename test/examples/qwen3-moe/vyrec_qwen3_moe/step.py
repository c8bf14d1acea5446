"""Qwen3's attention, which normalises each head of the queries and keys before it rotates them."""

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.models.decoder import Gqa
from vyrec.models.step import Step
from vyrec.models.weights import Weights
from vyrec_qwen3_moe.head_norm import HeadNormOp


class Qwen3Step(Step):
    def gqa(self, x: SSAValue, weights: Weights, gqa: Gqa) -> SSAValue:
        head, hidden = gqa.rope.width, self.hidden
        q = self.linear(x, weights("query", gqa.heads * head, hidden))
        k = self.linear(x, weights("key", gqa.key_heads * head, hidden))
        v = self.linear(x, weights("value", gqa.key_heads * head, hidden))
        q = self.norm_heads(q, weights("query_head_gain", head))
        k = self.norm_heads(k, weights("key_head_gain", head))
        attended = self.attend(nn.RotaryAttentionOp, q, gqa, keys=k, values=v)
        return self.linear(attended, weights("output", hidden, gqa.heads * head))

    def norm_heads(self, x: SSAValue, gain: SSAValue) -> SSAValue:
        (tokens, width), (head,) = nn.shape_of(x), nn.shape_of(gain)
        heads = self.graph.add(nn.ReshapeOp, nn.Tensor.of([tokens, width // head, head]), x=x)
        normed = self.apply(HeadNormOp, heads, gain=gain, eps=self.model.eps)
        return self.graph.add(nn.ReshapeOp, nn.tensor_of(x), x=normed)
