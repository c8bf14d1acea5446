"""Seeded graphs that mix the ops that fuse, in ways that no model does."""

import random

from support.small_programs import tensor
from vyrec.dialects import nn
from vyrec.dialects.functions import tanh

WIDTHS = (1, 6, 45, 64, 256)
HEADS, EXPERTS = 3, 5


class RandomGraph:
    """Each step adds ops that read `x`, and may read any earlier value too."""

    def __init__(self, g, seed):
        self.g, self.random, self.values = g, random.Random(seed), []

    def build(self, count):
        pick = self.random.choice
        self.values.append(self.input(["n", *pick([[], [], [HEADS]]), pick(WIDTHS[1:])]))
        anywhere = [self.unary, self.binary, self.broadcast, self.norm, self.matmul, self.gated, self.view]
        by_rank = {
            2: [self.routed, self.experts, self.embed, self.add, self.rounded],
            3: [self.rope, self.rope, self.combine, self.experts],
        }
        for _ in range(count):
            x = pick(self.values) if self.random.random() < 0.25 else self.values[-1]
            self.values.append(pick(anywhere + by_rank[len(nn.shape_of(x))])(x, list(nn.shape_of(x))))
        outputs = [value for value in self.values[1:] if not value.uses or self.random.random() < 0.1]
        return {f"y{number}": value for number, value in enumerate(outputs)}

    def input(self, shape):
        return self.g.input(f"x{len(self.g.inputs)}", shape)

    def other(self, shape):
        return self.random.choice([value for value in self.values if list(nn.shape_of(value)) == shape])

    def unary(self, x, shape):
        return self.g.map(self.random.choice([tanh, tanh, lambda x: x, lambda x: 2.0]), shape, x)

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
        return self.g.op(nn.RmsNormOp, shape, x, None, eps=0.1)

    def rounded(self, x, shape):
        narrow = self.g.map(lambda x: x, tensor(shape, self.random.choice(["f16", "bf16"])), x)
        return self.g.op(nn.ConvertOp, shape, narrow)

    def product(self, x, shape, outputs, format):
        return self.g.op(
            nn.MatmulOp, [*shape[:-1], outputs], x, self.g.weight([*shape[1:-1], outputs, shape[-1]], format)
        )

    def format(self, width):
        return self.random.choice(["f32", "f16", *["q8_0"] * 2 * (width % 256 == 0)])

    def matmul(self, x, shape):
        return self.product(x, shape, self.random.choice(WIDTHS), self.format(shape[-1]))

    def gated(self, x, shape):
        outputs, format = self.random.choice(WIDTHS), self.format(shape[-1])
        pair, result = [self.product(x, shape, outputs, format) for _ in range(2)], [*shape[:-1], outputs]
        pair = [self.random.choice([self.unary, self.norm, lambda y, _: y, lambda y, _: y])(y, result) for y in pair]
        return self.g.map(lambda up, gate: up * tanh(gate), result, *pair)

    def routed(self, x, shape):
        choice = (tensor(["n", HEADS]), tensor(["n", HEADS], "u32"))
        _, experts = self.g.op(nn.RouteOp, choice, self.input(["n", EXPERTS]), None, top_k=HEADS, scoring="softmax")
        order, runs = self.g.op(nn.SortByExpertOp, (choice[1], tensor([EXPERTS, 3], "u32")), experts)
        outputs = self.random.choice(WIDTHS)
        weight = self.g.weight([EXPERTS, outputs, shape[-1]], self.format(shape[-1]))
        return self.g.op(nn.MatmulOp, ["n", HEADS, outputs], x, weight, order=order, runs=runs)

    def experts(self, x, shape):
        y = self.routed(x, shape)
        return self.combine(y, list(nn.shape_of(y)))

    def combine(self, x, shape):
        return self.g.op(nn.CombineOp, ["n", shape[-1]], x, self.input(shape[:2]))

    def rope(self, x, shape):
        if shape[-1] < 2:
            return self.unary(x, shape)
        angles = self.input(["n", 2, self.random.choice([2, shape[-1] // 2 * 2])])
        return self.g.op(nn.RopeOp, shape, x, angles, pairs=self.random.choice(["adjacent", "adjacent", "halves"]))

    def embed(self, x, shape):
        choice = (tensor(["n", 1]), tensor(["n", 1], "u32"))
        _, chosen = self.g.op(nn.RouteOp, choice, self.input(["n", EXPERTS]), None, top_k=1, scoring="softmax")
        tokens = self.g.op(nn.ReshapeOp, tensor(["n"], "u32"), chosen)
        return self.g.op(nn.AddOp, shape, x, self.g.op(nn.EmbedOp, shape, self.g.weight([EXPERTS, shape[-1]]), tokens))

    def view(self, x, shape):
        if shape[-1] > 6:
            return self.g.op(nn.SliceOp, [*shape[:-1], shape[-1] - 3], x, start=1)
        return self.g.map(tanh, shape, x)
