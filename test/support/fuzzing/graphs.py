"""Seeded graphs that mix the ops that fuse, in ways that no model does."""

import random

from support.fuzzing.families import size
from support.small_programs import tensor
from vyrec.dialects import nn
from vyrec.dialects.functions import erf, exp, sigmoid, silu, softplus, tanh
from vyrec.formats.catalogue import WEIGHT_FORMATS

UNARY = (tanh, erf, sigmoid, silu, softplus, lambda x: exp(tanh(x)), lambda x: x, lambda x: 2.0)


class RandomGraph:
    """Each step adds ops that read `x`, and may read any earlier value too."""

    def __init__(self, g, seed):
        self.g, self.values, self.random = g, [], (draw := random.Random(seed))
        self.heads = draw.choice([1, 2, 3, 3, 5, 8])
        self.expert_count = self.heads + draw.randint(1, 9)
        self.formats = draw.choices(list(WEIGHT_FORMATS.values()), k=draw.randint(1, 2))
        blocks = [format.weights * draw.randint(1, 3) for format in self.formats if format.weights > 1]
        self.widths = [size(draw, 2, 130), size(draw, 2, 130), *blocks * 3]
        self.limits = {}
        """For each input of indices, the size that they stay below."""
        self.mixes_rows = False

    def build(self, count):
        pick = self.random.choice
        self.values.append(self.input(["n", *pick([[], [], [self.heads]]), pick(self.widths)]))
        anywhere = [self.unary, self.binary, self.broadcast, self.norm, self.matmul, self.matmul, self.gated, self.view]
        anywhere += [self.reshape]
        by_rank = {
            2: [self.routed, self.experts, self.embed, self.add, self.rounded, self.streams, self.rearranged],
            3: [self.rope, self.rope, self.combine, self.experts],
        }
        for _ in range(count):
            x = pick(self.values) if self.random.random() < 0.25 else self.values[-1]
            self.values.append(pick(anywhere + by_rank[len(nn.shape_of(x))])(x, list(nn.shape_of(x))))
            if self.random.random() < 0.3:  # Its rounding for a product is a consumer with rules of its own.
                self.values.append(self.matmul(y := self.values[-1], list(nn.shape_of(y))))
        outputs = [value for value in self.values[1:] if not value.uses or self.random.random() < 0.1]
        return {f"y{number}": value for number, value in enumerate(outputs)}

    def input(self, shape):
        return self.g.input(f"x{len(self.g.inputs)}", shape)

    def indices(self, shape, limit):
        self.limits[name := f"x{len(self.g.inputs)}"] = limit
        return self.g.input(name, shape, "u32")

    def other(self, shape):
        return self.random.choice([value for value in self.values if list(nn.shape_of(value)) == shape])

    def width(self):
        return 1 if self.random.random() < 0.05 else self.random.choice(self.widths)

    def perhaps(self, shape):
        return self.g.weight(shape) if self.random.random() < 0.5 else None

    def unary(self, x, shape):
        return self.g.map(self.random.choice(UNARY), shape, x)

    def binary(self, x, shape):
        return self.g.map(lambda a, b: a * 0.5 + tanh(b), shape, *self.random.sample([x, self.other(shape)], 2))

    def broadcast(self, x, shape):
        *outer, width = shape
        wide = [*outer, 6 if width == 1 else width]
        sizes = self.random.choice([wide[-1:], [1], [*outer, 1], ["n", *[1] * len(outer[1:]), wide[-1]], wide[1:]])
        result = wide if sizes[-1] > 1 else shape
        return self.g.map(lambda a, b: a + b, result, x, self.input(sizes) if "n" in sizes else self.g.weight(sizes))

    def add(self, x, shape):
        return self.g.op(nn.AddOp, shape, *self.random.sample([x, self.other(shape)], 2), scale=0.5)

    def norm(self, x, shape):
        if len(shape) == 2 and self.random.random() < 0.2:
            return self.g.op(nn.LayerNormOp, shape, x, self.g.weight(shape[1:]), self.g.weight(shape[1:]), eps=0.1)
        return self.g.op(nn.RmsNormOp, shape, x, self.perhaps(shape[-1:]), eps=0.1)

    def rounded(self, x, shape):
        narrow = self.g.map(lambda x: x, tensor(shape, self.random.choice(["f16", "bf16"])), x)
        return self.g.op(nn.ConvertOp, shape, narrow)

    def product(self, x, shape, outputs, format):
        weight = self.g.weight([*shape[1:-1], outputs, shape[-1]], format)
        return self.g.op(nn.MatmulOp, [*shape[:-1], outputs], x, weight, precise=self.random.random() < 0.1)

    def format(self, width):
        fitting = [format.name for format in self.formats if width % format.weights == 0]
        return self.random.choice(fitting or ["f32", "f16", "bf16"])

    def matmul(self, x, shape):
        return self.product(x, shape, self.width(), self.format(shape[-1]))

    def gated(self, x, shape):
        """Two products that one task can compute, or that differ in one way so that it cannot."""
        outputs, format = self.width(), self.format(shape[-1])
        other = self.random.choice([lambda: x, lambda: x, lambda: self.other(shape), lambda: self.input(shape)])()
        formats = format, self.random.choice([format, format, self.format(shape[-1])])
        pair = [self.product(each, shape, outputs, own) for each, own in zip((x, other), formats, strict=True)]
        result = [*shape[:-1], outputs]
        pair = [self.random.choice([self.unary, self.norm, lambda y, _: y, lambda y, _: y])(y, result) for y in pair]
        return self.g.map(lambda up, gate: up * tanh(gate), result, *pair)

    def route(self, top_k):
        """From an input, so that no rounding can change the choice."""
        rule = {"scoring": self.random.choice(["softmax", "sigmoid"]), "normalise": self.random.random() < 0.5}
        logits, bias = self.input(["n", self.expert_count]), self.perhaps([self.expert_count])
        types = (tensor(["n", top_k]), tensor(["n", top_k], "u32"))
        return self.g.op(nn.RouteOp, types, logits, bias, top_k=top_k, **rule)

    def through_experts(self, x, shape):
        """Their results, and their weights."""
        weights, experts = self.route(top_k := shape[1] if len(shape) == 3 else self.heads)
        order, runs = self.g.op(nn.SortByExpertOp, (experts.type, tensor([self.expert_count, 3], "u32")), experts)
        weight = self.g.weight([self.expert_count, outputs := self.width(), shape[-1]], self.format(shape[-1]))
        return self.g.op(nn.MatmulOp, ["n", top_k, outputs], x, weight, order=order, runs=runs), weights

    def routed(self, x, shape):
        return self.through_experts(x, shape)[0]

    def experts(self, x, shape):
        y, weights = self.through_experts(x, shape)
        return self.g.op(nn.CombineOp, ["n", nn.shape_of(y)[-1]], y, weights)

    def combine(self, x, shape):
        return self.g.op(nn.CombineOp, ["n", shape[-1]], x, self.input(shape[:2]))

    def rope(self, x, shape):
        if (width := shape[-1]) < 2:
            return self.unary(x, shape)
        angles = self.input(["n", 2, self.random.choice([2, 2 * self.random.randint(1, width // 2), width // 2 * 2])])
        settings = {flag: self.random.random() < 0.2 for flag in ("leading", "back")}
        settings["pairs"] = self.random.choice(["adjacent", "adjacent", "halves"])
        settings["hadamard"] = self.random.choice([1, 1, 1, *(n for n in (2, 8, 32) if width % n == 0)])
        if self.random.random() < 0.2:
            return self.g.op(nn.RopeOp, shape, x, angles, self.perhaps([width]), eps=0.1, **settings)
        return self.g.op(nn.RopeOp, shape, x, angles, **settings)

    def embed(self, x, shape):
        if self.random.random() < 0.5:
            tokens = self.g.op(nn.ReshapeOp, tensor(["n"], "u32"), self.route(1)[1])
        else:
            tokens = self.indices(["n"], self.expert_count)
        table = self.g.weight([self.expert_count, shape[-1]], self.format(shape[-1]))
        return self.g.op(nn.AddOp, shape, x, self.g.op(nn.EmbedOp, shape, table, tokens))

    def streams(self, x, shape):
        """A product inside a hyper-connection."""
        count = self.random.randint(2, 4)
        whole, outputs = ["n", count * shape[-1]], count * (2 + count)
        residual = self.random.choice([lambda: self.g.op(nn.RepeatOp, whole, x), lambda: self.input(whole)])()
        weights = map(self.g.weight, ([outputs, whole[1]], [outputs], [3]))
        logits = self.g.op(nn.StreamLogitsOp, ["n", outputs], residual, *weights, eps=0.1)
        mixing = self.g.op(nn.SinkhornOp, ["n", outputs - count], logits, iterations=3, eps=1e-3)
        read = self.g.op(nn.JoinStreamsOp, shape, residual, logits, eps=1e-3) if self.random.random() < 0.7 else x
        branch = self.product(read, shape, shape[-1], self.format(shape[-1]))
        return self.g.op(nn.MixStreamsOp, whole, residual, branch, mixing)

    def rearranged(self, x, shape):
        match self.random.randrange(3):
            case 0:
                other = self.random.choice([value for value in self.values if len(nn.shape_of(value)) == 2])
                return self.g.op(nn.ConcatOp, ["n", shape[1] + nn.shape_of(other)[1]], [x, other])
            case 1:
                return self.g.op(nn.TakeColumnsOp, shape, x, self.indices(shape[1:], shape[1]))
        self.mixes_rows = True
        return self.g.op(nn.TakeRowsOp, shape, x, self.indices(["n"], "n"), back=self.random.randrange(3))

    def reshape(self, x, shape):
        """Of a new value, since a slice has gaps."""
        x = self.unary(x, shape) if isinstance(x.owner, nn.SliceOp) else x
        if len(shape) == 3:
            return self.g.op(nn.ReshapeOp, ["n", shape[1] * shape[2]], x)
        heads = self.heads if shape[1] % self.heads == 0 else 1
        return self.g.op(nn.ReshapeOp, ["n", heads, shape[1] // heads], x)

    def view(self, x, shape):
        width = self.random.choice([shape[-1] - 3, *self.widths])
        if 0 < width < shape[-1]:
            return self.g.op(nn.SliceOp, [*shape[:-1], width], x, start=self.random.randint(0, shape[-1] - width))
        return self.g.map(tanh, shape, x)
