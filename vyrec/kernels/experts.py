"""Choosing experts, sorting tokens by them, and adding up their outputs."""

import math

from vyrec.dialects import alu, exec, loop, nn
from vyrec.dialects.block import index
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.functions import exp, sigmoid, softplus, total
from vyrec.kernels.language import At, Columns, Kernel, Ref, ceil_div
from vyrec.kernels.rows import each_block


class Ranking:
    """Draws the columns of a block best first, ties to the lower one. Even NaNs give distinct, open columns."""

    def __init__(self, k: Kernel, keys: Value, columns: Value, is_open: Value, count: int) -> None:
        self.k, self.keys, self.count = k, keys.equals(keys).select(keys, -math.inf), count
        self.open = Variable(is_open.select(columns, count))
        """Each column's index while it can be drawn, else `count`."""

    def draw(self) -> tuple[Value, Value]:
        """Close the best open column, and give its index and key."""
        keys = (self.open.value < self.count).select(self.keys, -math.inf)
        best = self.k.reduce("max", keys)
        column = self.k.reduce("min", keys.equals(best).select(self.open.value, self.count))
        self.open.value = self.open.value.equals(column).select(self.count, self.open.value)
        return column, best


def in_best_groups(k: Kernel, rule: nn.Rule, keys: Value, columns: Value, experts: int, width: int) -> Value:
    groups, size = rule.groups, experts // rule.groups
    group_of = columns // size
    group_keys = Variable(k.full(0.0, columns=width))
    for group in k.loop(0, groups, [group_keys]):
        members = Ranking(k, keys, columns, group_of.equals(group), experts)
        best = sum(members.draw()[1] for _ in range(rule.group_top))
        group_keys.value = columns.equals(group).select(best, group_keys.value)
    ranking = Ranking(k, group_keys.value, columns, columns < groups, groups)
    kept = Variable(k.full(0, columns=width, element=index))
    for _ in k.loop(0, rule.kept_groups, [ranking.open, kept]):
        kept.value = group_of.equals(ranking.draw()[0]).select(1, kept.value)
    return kept.value > 0


def score_experts(
    k: Kernel, rule: nn.Rule, logits: Ref, bias: Ref | None, token: Value
) -> tuple[Ranking, Value, Value]:
    """A token's ranking, and the one block that holds all of its experts: their numbers and their scores."""
    count = logits.shape[1]
    width = ceil_div(count, k.tiling.columns) * k.tiling.columns
    columns = k.columns(0, count, width)
    z = columns.outside(logits[token, columns], -math.inf)
    if rule.scoring == "softmax":
        powers = exp(z - k.reduce("max", z))
        scores = powers / k.reduce("add", powers)
    else:
        scores = sigmoid(z) if rule.scoring == "sigmoid" else columns.outside(softplus(z), 0.0).apply(alu.SqrtOp)
    # Every scoring keeps the order of `z`, but rounding can make distinct scores equal.
    keys = scores + bias[columns] if bias is not None else z if rule.group_top == 1 else scores
    is_open = (
        in_best_groups(k, rule, keys, columns, count, width) if rule.kept_groups < rule.groups else columns < count
    )
    return Ranking(k, keys, columns, is_open, count), columns, scores


def chosen_expert(k: Kernel, op: nn.RouteOp, at: At, logits: Ref, bias: Ref | None = None, **unread: Ref) -> Value:
    """One of a token's `experts`, by itself."""
    token, slot = at
    ranking, expert = score_experts(k, op.rule, logits, bias, token)[0], Variable(k.scalar(0))
    for _ in k.loop(0, slot + 1, [ranking.open, expert]):
        expert.value = ranking.draw()[0]
    return expert.value


def route(k: Kernel, op: nn.RouteOp, logits: Ref, result: Ref, experts: Ref, **optional: Ref) -> None:
    with k.grid(logits.shape[0]) as (token,):
        ranking, columns, scores = score_experts(k, op.rule, logits, optional.get("bias"), token)
        top_k = op.top_k.data
        slots_wide = ceil_div(top_k, k.tiling.columns) * k.tiling.columns
        slots = k.columns(0, top_k, slots_wide)
        chosen, weights = (Variable(k.full(0, columns=slots_wide, element=kind)) for kind in (index, scores.element))
        for slot in k.loop(0, top_k, [ranking.open, chosen, weights]):
            if op.table is None:
                expert, _ = ranking.draw()
            else:
                expert = optional["table"][optional["tokens"][token], slot.min(top_k - 1)]
            weight = k.reduce("add", columns.equals(expert).select(scores, 0.0))
            chosen.value = slots.equals(slot).select(expert, chosen.value)
            weights.value = slots.equals(slot).select(weight, weights.value)
        if op.normalise.data:
            weights.value = weights.value / (k.reduce("add", weights.value) + 1e-20)
        if op.expert_scales is not None:
            weights.value = weights.value * optional["expert_scales"][chosen.value]
        experts[token, slots] = chosen.value
        result[token, slots] = weights.value * op.scale.data


def sort_by_expert(k: Kernel, op: nn.SortByExpertOp, experts: Ref, result: Ref, runs: Ref) -> None:
    """A task counts the token-expert pairs that sort before its expert's, so it waits for no other to list those."""
    tokens, chosen = experts.shape
    slots, count = k.scalar(tokens * chosen), runs.shape[0]

    def places_before(*keys: Value) -> list[Value]:
        """How many slots have `expert * slots + slot` below each key."""
        counts = [Variable(k.full(0, columns=k.tiling.columns, element=index)) for _ in keys]
        for others in k.column_blocks(slots, counts):
            theirs = others.outside(experts[0, others], count) * slots + others
            for key, counted in zip(keys, counts, strict=True):
                counted.value = (theirs < key).select(counted.value + 1, counted.value)
        return [k.reduce("add", counted.value) for counted in counts]

    with k.grid(count if op.period else slots.min(count)) as (run,):
        # In a small batch, each pair has a task, and an expert's first does the work. Otherwise each expert has one.
        is_small_batch = slots < (0 if op.period else count)
        expert = is_small_batch.select(experts[0, run.min(slots - 1)], run)
        start, own = places_before(expert * slots, expert * slots + is_small_batch.select(run, 0))
        end = Variable(start)
        for others in k.column_blocks((start.equals(own) & (expert < count)).select(slots, 0), [end]):
            is_mine = others.outside(experts[0, others], count).equals(expert)
            found = k.reduce("add", ones := is_mine.select(1, 0, index))
            for _ in k.only_if(found > 0):
                result[0, Columns(k.scan(ones) + end.value, others.start, None, is_mine)] = others.whole
            end.value += found
        named = expert % op.period.data if op.period else expert.min(count - 1)
        runs[run, 0], runs[run, 1], runs[run, 2] = named, start, end.value


def fetch(k: Kernel, op: exec.FetchOp, order: Ref, runs: Ref, stack: Ref) -> None:
    tokens, chosen = order.shape
    with k.grid(k.scalar(tokens * chosen).min(runs.shape[0])) as (run,):
        for _ in k.only_if(runs[run, 1] < runs[run, 2]):
            k.emit(loop.FetchOp, None, stack.buffer, runs[run, 0])


def combine(k: Kernel, op: nn.CombineOp, outputs: Ref, weights: Ref, result: Ref) -> None:
    for token, columns in each_block(k, result):
        sums = Variable(k.full(0.0, columns=k.tiling.columns))
        for slot in k.loop(0, weights.shape[1], [sums]):
            sums.value = outputs[token, slot, columns].fma(weights[token, slot], sums.value)
        result[token, columns] = sums.value


def split_experts(
    k: Kernel, op: nn.SplitExpertsOp, experts: Ref, ranks: Ref, result: Ref, cold: Ref, on_host: Ref
) -> None:
    count, hot = ranks.shape[0], op.hot.data
    for token, slots in each_block(k, result):
        expert = slots.outside(experts[token, slots], 0)
        result[token, slots] = rank = ranks[expert].to(index)
        cold[token, slots] = (rank < hot).select(2 * count, rank - hot)
        on_host[token, slots] = (rank < hot).select(expert + count, expert)


def combine_split(
    k: Kernel, op: nn.CombineSplitOp, outputs: Ref, others: Ref, ranks: Ref, weights: Ref, result: Ref
) -> None:
    for token, columns in each_block(k, result):
        sums = k.full(0.0, columns=k.tiling.columns)
        for slot in range(weights.shape[1]):
            at = token, slot, columns
            sums = (ranks[token, slot] < op.hot.data).select(outputs[at], others[at]).fma(weights[token, slot], sums)
        result[token, columns] = sums


def combine_block(k: Kernel, op: nn.CombineOp, at: At, outputs: Ref, weights: Ref, result: Ref) -> None:
    """Of a block with a row for each of a token's experts. They may lie in different warps."""
    (token, slots, columns), count, width = at, weights.shape[1], k.tiling.columns
    weighted, own = k.local(count, width), k.columns(0, width)
    weighted[slots, own] = outputs[at] * weights[token, slots]
    result[token, columns] = total(weighted[slot, own] for slot in range(count))
